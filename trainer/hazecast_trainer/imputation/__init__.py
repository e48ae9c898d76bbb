"""Fills gaps in hourly PM2.5, by repeated marker interpolation (RMI) or a baseline method."""
