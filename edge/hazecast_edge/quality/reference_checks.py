"""The comparison of a sensor with a co-located reference monitor. Arrays are [sensor, hour], in µg/m³."""

import math
from collections.abc import Sequence

import numpy as np

from hazecast_edge.config.sensors import SensorConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Bools, Floats
from hazecast_edge.quality import rolling

MAX_COLOCATION_METRES = 100
WINDOW_HOURS = 48

_MAX_RELATIVE_BIAS = 0.35  # the US EPA's tolerance for a sensor's slope
_MIN_BIAS = 2  # µg/m³; smaller differences are within a reference monitor's own noise
_METRES_PER_DEGREE = 111_200
_DEFAULT_SENSOR = SensorConfig()


def are_colocated(sensor: SensorConfig, reference: SensorConfig) -> bool:
    """Return whether both are at one location: by coordinates if both have them, else by group."""
    if sensor.indoor != reference.indoor:
        return False
    if not (sensor.coordinates and reference.coordinates):
        return sensor.group == reference.group
    (latitude, longitude), (reference_latitude, reference_longitude) = (
        sensor.coordinates,
        reference.coordinates,
    )
    east_degrees = (longitude - reference_longitude) * math.cos(math.radians(latitude))
    return (
        math.hypot(latitude - reference_latitude, east_degrees) * _METRES_PER_DEGREE <= MAX_COLOCATION_METRES
    )


def detect_reference_drift(pm25: Floats, sensors: Sequence[str], config: Config) -> Bools:
    """Return where a sensor's two-day mean of calibrated `pm25` is far from every co-located reference's."""
    is_compared, agrees = np.zeros_like(pm25, bool), np.zeros_like(pm25, bool)
    reference_names = [
        name for name, sensor in config.sensors.items() if sensor.reference and name in sensors
    ]
    for reference_name in reference_names:
        locations = enumerate(config.sensors.get(name, _DEFAULT_SENSOR) for name in sensors)
        rows = [
            row
            for row, location in locations
            if not location.reference and are_colocated(location, config.sensors[reference_name])
        ]
        differences = pm25[rows] - pm25[sensors.index(reference_name)]
        bias = rolling.compute_mean(differences, WINDOW_HOURS)
        reference_mean = rolling.compute_mean(pm25[rows] - differences, WINDOW_HOURS)  # of the shared hours
        has_evidence = rolling.count_true(~np.isnan(differences), WINDOW_HOURS) >= 0.75 * WINDOW_HOURS
        is_compared[rows] |= has_evidence
        agrees[rows] |= has_evidence & (abs(bias) <= (_MAX_RELATIVE_BIAS * reference_mean).clip(_MIN_BIAS))
    return is_compared & ~agrees
