"""Destinations of forecasts and observations: InfluxDB, MQTT, Home Assistant and CSV files."""
