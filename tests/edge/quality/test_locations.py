import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config
from hazecast_edge.config.sensors import LinearCalibration
from hazecast_edge.data.neighbours import NO_GROUP
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.quality.calibration import calibrate_pm25
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.locations import (
    assign_groups,
    get_calibration_name,
    list_location_changes,
    resolve_location,
)
from hazecast_edge.quality.screening import screen_hours
from tests.support.screening import START, make_table, parse_config, screen_series

RELOCATION_CONFIG = """
timezone = "UTC"
[sensors.a]
calibration.slope = 2
devices = [{ id = "old", until = 2026-03-01T02:00:00 }, { id = "new", from = 2026-03-01T02:00:00, calibration = "none" }]
[sensors.b]
devices = [{ id = "old", from = 2026-03-02 }]
"""  # noqa: E501


def calibrate_scalar(pm25, humidity, calibration):
    return float(calibrate_pm25(np.float32([pm25]), np.float32([humidity]), calibration)[0])


@pytest.mark.parametrize(
    ("atm", "expected"),
    [(10, 6.68), (30, 17.16), (40, 27.64), (100, 80.04), (210, 166.5), (235, 200.042), (500, 568.966)],
)
def test_epa_curve_matches_reference_values(atm, expected):
    assert (
        calibrate_scalar(atm, 50, "epa")
        == calibrate_scalar(atm, np.nan, "epa")
        == pytest.approx(expected, abs=0.001)
    )


@pytest.mark.parametrize(("cf1", "expected"), [(100, 53.45), (1000, 855.97)])
def test_epa_cf1_curve_matches_reference_values(cf1, expected):
    assert calibrate_scalar(cf1, 50, "epa-cf1") == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize("calibration", ["epa", "epa-cf1", LinearCalibration(offset=-3)])
def test_calibration_is_clipped_at_zero(calibration):
    assert calibrate_scalar(1, 90, calibration) == 0


@given(st.floats(0, 1990), st.floats(0, 100))
def test_epa_curve_is_monotonic(atm, humidity):
    assert 0 <= calibrate_scalar(atm, humidity, "epa") <= calibrate_scalar(atm + 1, humidity, "epa") <= 2000


def test_device_resolves_to_its_location_at_each_time():
    config = parse_config(RELOCATION_CONFIG)
    assert [resolve_location("old", START + hours * HOUR, config) for hours in (1, 2, 24)] == [
        "a",
        "old",
        "b",
    ]
    assert list_location_changes("old", config) == [START + 2 * HOUR, START + DAY]
    assert resolve_location("unlisted", START, config) == "unlisted"


def test_each_device_uses_its_own_calibration():
    assert screen_series([10, 11, 12, 13], RELOCATION_CONFIG)[0].tolist() == [20, 22, 12, 13]


def test_calibration_name_is_that_of_the_newest_device():
    config = parse_config(
        RELOCATION_CONFIG + '[sensors.c]\ncalibration = "EPA"\n[sensors.d]\ncalibration.offset = 1'
    )
    assert [get_calibration_name(name, config) for name in "acde"] == ["raw", "epa", "linear", "raw"]


@pytest.mark.parametrize("start", ["2026-03-01T02:30:00", '"2026-03-01 02:30"', "2026-03-01T01:30:00Z"])
def test_exclusion_removes_every_value_of_each_overlapping_hour(start):
    config = parse_config(
        f'timezone = "Europe/Oslo"\nsensors.a.exclude = [{{ from = {start}, until = 2026-03-01T03:00:00Z }}]'
    )
    table, health = screen_hours(make_table([5, 6, 7, 8], temperature=20), config)
    assert health[0].tolist() == [Health.OK, Health.EXCLUDED, Health.EXCLUDED, Health.OK]
    assert np.isnan(table.values[0, 1:3]).all()


def test_groups_follow_the_group_and_indoor_settings():
    config = parse_config(
        '[sensors]\na.group = "x"\nb.group = "x"\nc = { group = "x", indoor = true }\nd = {}'
    )
    assert assign_groups("abcde", config).tolist() == [1, 1, NO_GROUP, 0, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a.exclude = [{ from = 2026-03-01 }]", "sensors.a: 2026-03-01 has no zone"),
        ('a.exclude = [{ from = "01/02/2026" }]', "write it like 2026-03-14"),
        ("a.exclude = [{ from = 2026-03-01T00:00:00Z, until = 2026-03-01T00:00:00Z }]", "later than"),
        ('a.devices = ["x"]\nb.devices = [{ id = "x" }]', "x is at a too"),
        ('a.devices = [{ id = "x" }, { id = "y", calibration = "epa" }]', "calibrated differently"),
        ('a.calibration = "epa2021"', "takes none, epa, epa-cf1"),
        ("a.calibration.slope = nan", "slope"),
    ],
)
def test_invalid_sensor_setting_names_its_cause(tmp_path, text, cause):
    (file := tmp_path / "site.toml").write_text(f"[sensors]\n{text}")
    with pytest.raises(UserError, match=cause):
        load_config(file)
