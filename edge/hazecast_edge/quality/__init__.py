"""Screening of raw hours, for files and live streams alike: locations, calibration and health checks."""
