import numpy as np
import pytest

from hazecast_edge.config.sensors import SensorConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.screening import screen_hours

HOUR_COUNT = 240
REFERENCE = SensorConfig(reference=True, latitude=52.2, longitude=21.0)


def screen_site(gains, **sensors):
    """Return the health [sensor, hour] of `monitor`, and of units that read `gains` times as much."""
    random, hours = np.random.default_rng(0), np.arange(HOUR_COUNT)
    air = 60 * np.exp(0.7 * np.sin(hours / 9) + 0.3 * np.sin(hours / 4))
    values = np.array([gain * air * random.normal(1, 0.02, HOUR_COUNT) for gain in (1, *gains)], np.float32)
    names = ("monitor", *(f"unit{index}" for index in range(len(gains))))
    return screen_hours(HourlyTable(0, names, ("pm25",), values[..., None]), Config(sensors=sensors)).health


def test_reference_is_never_outvoted():
    assert (screen_site([1.9] * 4)[0] == Health.ADRIFT).mean() > 0.5
    assert (screen_site([1.9] * 4, monitor=REFERENCE)[0] == Health.OK).all()


@pytest.mark.parametrize("final_gain", [0.5, 1.7])
def test_drift_from_the_reference_is_reported_and_the_values_are_kept(final_gain):
    gain = np.interp(np.arange(HOUR_COUNT), (100, 160), (1, final_gain))
    health = screen_site([gain, 1.2], monitor=REFERENCE)
    assert (health[1, :120] == Health.OK).all()
    assert (health[1, 200:] == Health.OFF_REFERENCE).all()
    assert (health[2] == Health.OK).all()
    assert not Health.OFF_REFERENCE.broken


@pytest.mark.parametrize(
    ("unit", "is_reported"),
    [
        (SensorConfig(latitude=52.2003, longitude=21.0, group="other"), True),
        (SensorConfig(latitude=52.2, longitude=21.01), False),
        (SensorConfig(group="other"), False),
        (SensorConfig(indoor=True), False),
        (SensorConfig(skip_checks=("reference",)), False),
    ],
)
def test_only_colocated_sensors_are_compared(unit, is_reported):
    assert (screen_site([1.7], monitor=REFERENCE, unit0=unit)[1, -1] == Health.OFF_REFERENCE) == is_reported
