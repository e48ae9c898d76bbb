"""Copies stored hours and forecasts to InfluxDB, verifies the copy and repairs it."""
