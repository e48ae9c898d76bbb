"""Calibration of low-cost sensors against a co-located reference monitor.

`regression` fits one sensor, `study` runs it for a site and writes the configuration, and
`calibration_report` compares the result with the US EPA's performance targets.
"""
