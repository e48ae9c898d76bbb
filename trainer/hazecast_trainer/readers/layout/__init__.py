"""Detect the role of each column in a sheet, and the sensor that it belongs to."""
