"""Alerts: the rules that raise and clear them, and their delivery to MQTT and a webhook."""
