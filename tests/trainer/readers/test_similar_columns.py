"""Columns that resemble another role: a second timestamp, an air-quality grade, a sensor model."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.commands import hazecast
from tests.support.history import get_hourly_values, read_sources, write_file

TIMES = [datetime(2024, 3, 13, tzinfo=UTC) + timedelta(hours=index) for index in range(30)]
EXPECTED_HOURS = {f"{time:%Y-%m-%d %H:%M}": 10.5 + index for index, time in enumerate(TIMES)}


def write_table(tmp_path, header, row):
    """Write a `row` per hour, where `t` is the hour in UTC and the other times are shifted from it."""
    shifts = {"t": 0, "east": 5, "west": -5, "next": 1, "late": 72}
    rows = (
        row.format(
            v=10.5 + index,
            n=index,
            bit=index % 2,
            grade=("Good", "Moderate", "Bad")[index // 10],
            **{name: time.replace(tzinfo=None) + timedelta(hours=shift) for name, shift in shifts.items()},
        )
        for index, time in enumerate(TIMES)
    )
    return write_file(tmp_path / "data.csv", "\n".join([header, *rows, ""]))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("timestamp_local,timestamp,pm25", "{west}Z,{t}Z,{v}"),
        ("received_at,measured_at,pm25", "{late}Z,{t}Z,{v}"),
        ("time,pm25,updated_at", "{t},{v},{late}Z"),
        ("time,pm25,serviced", "{t},{v},2023-01-1{bit}T00:00Z"),
        ("date,hour,pm25,sunrise", "{t:%Y-%m-%d},{t.hour},{v},{t:%Y-%m-%d}T06:12Z"),
        ("Date,Time,AM/PM,pm25", "{t:%Y-%m-%d},{t:%I:%M},{t:%p},{v}"),
        ("Period,pm25", "{t:%Y-%m-%d %H:%M}-{next:%H:%M},{v}"),
        ("Period,pm25", "{t:%d.%m.%Y %H:%M} - {next:%d.%m.%Y %H:%M},{v}"),
        ("time,pm25", "{west:%Y-%m-%d %H:%M}-05:00,{v}"),
        ("Time (GMT\u221205:00),pm25", "{west},{v}"),
        ("Time (UTC + 5),pm25", "{east},{v}"),
        ("time_utc_plus_5,pm25", "{east},{v}"),
        ("timestamp(Asia/Karachi),pm25", "{east},{v}"),
        ("time,Time Zone,pm25", "{east},+05:00,{v}"),
        ("Time zone: UTC+05:00\ntime,pm25", "{east},{v}"),
        ("elevation,utc_offset_seconds,timezone\n9.0,-18000,America/New_York\n\ntime,pm2_5", "{west},{v}"),
        ("time,PM25_Measured,PM25", "{t},{bit},{v}"),
        ("time,pm25,Status", "{t},{v},{grade}"),
        ("time,pm25,Air quality", "{t},{v},Bad"),
        ("time,pm25,Status", "{t},{v},no error"),
        ("time,id,pm25", "{t},{n}a,{v}\n{t:%Y-%m-%d %H}:30:00,{n}b,{v}"),
        ("time,source,pm25,humidity", "{t},pms,{v},\n{t:%Y-%m-%d %H}:30:00,bme,,40"),
        ("time,parameter,value,unit", "{t},pm25,{v},ug/m3\n{t},pm25,900,particles/cm3"),
    ],
)
def test_selects_correct_time_and_value_columns(tmp_path, header, row):
    assert get_hourly_values(read_sources(write_table(tmp_path, header, row), timezone="UTC")) == {
        "data": EXPECTED_HOURS
    }


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [("sensor,location", "PMS5003,a", "PMS5003,b"), ("sn", "a", "b"), ("box_id", "a", "b")],
)
def test_separates_sensors_with_interleaved_timestamps(tmp_path, header, first, second):
    row = f"{{t}}Z,{first},{{v}}\n{{t:%Y-%m-%d %H:%M}}:17Z,{second},99"
    values = get_hourly_values(read_sources(write_table(tmp_path, f"time,{header},pm25", row)))
    assert values == {"a": EXPECTED_HOURS, "b": dict.fromkeys(EXPECTED_HOURS, 99)}


def test_prefers_outdoor_over_indoor_temperature(tmp_path):
    history = read_sources(
        write_table(tmp_path, "time,pm25,Indoor Temperature,Outdoor Temperature", "{t}Z,{v},21,4")
    )
    assert get_hourly_values(history, "temperature") == {"data": dict.fromkeys(EXPECTED_HOURS, 4)}


def test_groups_weight_concentration_entity_with_its_device(tmp_path):
    row = "sensor.porch_pm_2_5_m_weight_concentration,{v},{t}Z\nsensor.porch_humidity,40,{t}Z"
    history = read_sources(write_table(tmp_path, "entity_id,state,last_changed", row))
    assert get_hourly_values(history, "humidity") == {"porch": dict.fromkeys(EXPECTED_HOURS, 40)}


@pytest.mark.parametrize("command", [["inspect"], ["train"], ["forecast", "starter"]])
def test_commands_refuse_to_overwrite_their_input(tmp_path, command):
    path = write_table(tmp_path, "time,pm25", "{t}Z,{v}")
    original_bytes = path.read_bytes()
    assert "would replace" in hazecast(*command, path, "--out", path, status=1)
    assert path.read_bytes() == original_bytes
