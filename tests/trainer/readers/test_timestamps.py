"""Timestamp formats, date orders, time zones and daylight saving."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import UserError
from hazecast_trainer.readers import Hints, read_table
from hazecast_trainer.readers.timestamps.zones import convert_to_utc
from tests.support.history import get_hourly_values, read_sources, write_file


def read_hours(tmp_path, timestamps, /, header="time", **options):
    text = f"{header};pm25\n" + "".join(
        f"{timestamp};{index}\n" for index, timestamp in enumerate(timestamps)
    )
    return get_hourly_values(read_sources(write_file(tmp_path / "data.csv", text), **options))["data"]


@pytest.mark.parametrize(
    "timestamp",
    [
        "2024-03-13T14:05:00Z",
        "2024-03-13t14:05z",
        "2024-03-13 14:05:00.123456789+00",
        "2024-03-13 19:05:00 +0500",
        "2024-03-13 15:05:00 +0100 CET",
        "2024/3/13 14:05 UTC",
        "2024-03-13_14-05-00",
        "20240313T140500Z",
        "20240313140500",
        "2024031314",
        "13/03/2024 14:05",
        "3/13/24 2:05 PM",
        "3/13/2024, 2:05:00\u202fp.m.",
        "13.03.2024 14.05.00",
        "13-Mar-24 14:05",
        "13 March 2024 14h05",
        '"March 13, 2024 at 02:05PM"',
        "Wed, 13 Mar 2024 14:05:00 GMT",
        "Wed Mar 13 14:05:00 2024",
        "Wed Mar 13 2024 15:05:00 GMT+0100 (Central European Standard Time)",
        "14:05 13/03/2024",
        "2024年3月13日 14:05",
        "1710338700",
        "1710338700.5",
        "1710338700000",
        "1710338700000000",
        "1710338700000000000",
        "45364.58333",
        "45364,58681",
    ],
)
def test_parses_timestamp_formats(tmp_path, timestamp):
    assert read_hours(tmp_path, [timestamp], timezone="UTC") == {"2024-03-13 14:00": 0}


@given(
    st.lists(st.datetimes(datetime(2001, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=5),  # noqa: DTZ001
    st.sampled_from(
        [
            ("%Y-%m-%dT%H:%M:%S", None),
            ("%d/%m/%Y %H:%M:%S", "dmy"),
            ("%m/%d/%y %I:%M:%S %p", "mdy"),
            ("%y-%m-%d %H:%M:%S", "ymd"),
            ("%d %b %Y %H:%M:%S", None),
        ]
    ),
)
def test_strftime_output_round_trips(moments, format_and_order):
    time_format, date_order = format_and_order
    frame = pl.DataFrame({"time": [moment.strftime(time_format) for moment in moments]})
    parsed = read_table(frame, UTC, times=["time"], hints=Hints(date_order=date_order)).frame
    assert parsed["time"].to_list() == [
        int(moment.replace(microsecond=0, tzinfo=UTC).timestamp()) for moment in moments
    ]


def test_naive_timestamp_requires_timezone(tmp_path):
    with pytest.raises(UserError, match=r"2024-03-13 14:00, carry no time zone.*--timezone"):
        read_hours(tmp_path, ["2024-03-13 14:00"])
    with pytest.raises(UserError, match="--timezone"):
        read_hours(tmp_path, ["2024-03-13 14:00Z", "2024-03-13 15:00 IST"])


def test_explicit_offset_overrides_timezone_option(tmp_path):
    assert read_hours(tmp_path, ["2024-03-13 14:00Z"], timezone="Asia/Tokyo") == {"2024-03-13 14:00": 0}


def test_ambiguous_date_order_requires_option(tmp_path):
    timestamps = ["01/02/2024 23:00", "02/02/2024 00:00"]
    with pytest.raises(UserError, match=r"ambiguous.*01/02/2024.*--date-order dmy.*--date-order mdy"):
        read_hours(tmp_path, timestamps, timezone="UTC")
    assert "2024-01-02 23:00" in read_hours(tmp_path, timestamps, timezone="UTC", date_order="mdy")
    assert "2024-02-01 23:00" in read_hours(tmp_path, [*timestamps, "13/02/2024 00:00"], timezone="UTC")
    with pytest.raises(UserError, match="13/02/2024, which is not month first"):
        read_hours(tmp_path, [*timestamps, "13/02/2024 00:00"], timezone="UTC", date_order="mdy")


def test_ambiguous_two_digit_year_requires_option(tmp_path):
    with pytest.raises(UserError, match="--date-order ymd"):
        read_hours(tmp_path, ["24-03-15 23:00", "24-03-16 00:00"], timezone="UTC")


def test_rejects_mixed_date_orders(tmp_path):
    timestamps = [f"{day}/02/2024 08:00" for day in range(10, 28)] + ["02/28/2024 09:00"]
    with pytest.raises(UserError, match=r"day first \(13/02/2024\) and with the month first \(02/28/2024\)"):
        read_hours(tmp_path, timestamps, timezone="UTC")


def test_rejects_dates_partly_converted_by_spreadsheet(tmp_path):
    with pytest.raises(UserError, match="may have swapped day and month"):
        read_hours(tmp_path, ["2024-12-01 23:00:00", "13/01/2024 00:00"], timezone="UTC")


def test_infers_date_order_across_files(tmp_path):
    write_file(tmp_path / "log-2024-02-01.csv", "time,pm25\n01/02/2024 08:00,1\n01/02/2024 09:00,1\n")
    write_file(tmp_path / "log-2024-02-13.csv", "time,pm25\n13/02/2024 08:00,2\n")
    assert min(get_hourly_values(read_sources(tmp_path, timezone="UTC"))["log"]) == "2024-02-01 08:00"


def test_hour_24_implies_period_end_timestamps(tmp_path):
    timestamps = ["2024-03-13 23:00", "2024-03-13 24:00", "2024-03-14 01:00"]
    expected = {"2024-03-13 22:00": 0, "2024-03-13 23:00": 1, "2024-03-14 00:00": 2}
    assert read_hours(tmp_path, timestamps, timezone="UTC") == expected
    assert read_hours(tmp_path, timestamps, timezone="UTC", stamps="start")["2024-03-14 00:00"] == 1
    assert read_hours(tmp_path, ["2024-03-13 23:00Z"], stamps="end") == {"2024-03-13 22:00": 0}


@pytest.mark.parametrize("step", [1, -1])
def test_splits_repeated_daylight_saving_hour(tmp_path, step):
    timestamps = [f"2024-10-27 {clock}" for clock in ("01:30", "02:00", "02:30", "02:00", "02:30", "03:00")]
    values = read_hours(tmp_path, timestamps[::step], timezone="Europe/Warsaw")
    assert list(values) == ["2024-10-26 23:00", "2024-10-27 00:00", "2024-10-27 01:00", "2024-10-27 02:00"]
    assert list(values.values())[::step] == [0, 1.5, 3.5, 5]


def test_rejects_reading_in_skipped_daylight_saving_hour(tmp_path):
    with pytest.raises(UserError, match=r"2024-03-31 02:00.*--timezone \+01:00"):
        read_hours(tmp_path, ["2024-03-31 01:00", "2024-03-31 02:00"], timezone="Europe/Warsaw")


def test_local_standard_time_ignores_daylight_saving(tmp_path):
    values = read_hours(tmp_path, ["2024-07-13 12:00"], "Date (LST)", timezone="Europe/Warsaw")
    assert values == {"2024-07-13 11:00": 0}


@given(
    st.sampled_from(
        ["Europe/Warsaw", "America/Santiago", "Australia/Lord_Howe", "America/Havana", "Asia/Kathmandu"]
    ),
    st.integers(1_600_000_000, 1_700_000_000),
    st.sampled_from([600, 900]),
)
def test_wall_clock_times_round_trip_to_utc(zone_name, start, step):
    zone, utc = ZoneInfo(zone_name), start + step * np.arange(120 * 86_400 // step)
    daily_offsets = [datetime.fromtimestamp(time, zone).utcoffset() for time in utc[::96].tolist()]
    transition_day = next(
        (day for day in range(1, len(daily_offsets)) if daily_offsets[day] != daily_offsets[0]), 1
    )
    utc = utc[max(transition_day - 2, 0) * 96 : (transition_day + 1) * 96]
    wall_times = utc + [
        datetime.fromtimestamp(time, zone).utcoffset() // timedelta(seconds=1) for time in utc.tolist()
    ]
    assert (convert_to_utc(wall_times, zone, np.zeros(len(utc), int), "log") == utc).all()


def test_derives_standard_offset_from_mixed_offsets(tmp_path):
    text = "time,pm25\n2024-07-01T12:00+02:00,1\n2024-07-01T13:00+02:00,1\n2024-12-01T12:00+01:00,2\n"
    history = read_sources(write_file(tmp_path / "data.csv", text))
    assert history.raw.utc_offset == 3600
    assert list(get_hourly_values(history)["data"]) == [
        "2024-07-01 10:00",
        "2024-07-01 11:00",
        "2024-12-01 11:00",
    ]


def test_hour_grid_follows_hourly_data(tmp_path):
    assert "2024-03-13 08:00" in read_hours(tmp_path, ["2024-03-13T13:30+05:30", "2024-03-13T14:30+05:30"])
    assert "2024-03-13 08:30" in read_hours(tmp_path, ["2024-03-13T14:00+05:30", "2024-03-13T15:00+05:30"])


def test_drops_implausible_and_corrupt_timestamps_with_warnings(tmp_path):
    valid = [f"2024-03-13T{hour:02}:00Z" for hour in range(24)]
    invalid = [
        "1970-01-01T00:05Z",
        "2000-01-01T00:05Z",
        "2085-01-01T00:00Z",
        "2024-03-1#T08",
        "2024-02-30T08:00Z",
    ]
    history = read_sources(
        write_file(
            tmp_path / "data.csv",
            "time,pm25\n" + "".join(f"{timestamp},5\n" for timestamp in valid + invalid),
        )
    )
    assert history.raw.length == 24
    assert "2 of 29 rows" in history.warnings[0]
    assert "Left out 3 readings" in history.warnings[1]


def test_rejects_many_unparsable_timestamps(tmp_path):
    with pytest.raises(UserError, match="such as 'day 3'"):
        read_hours(tmp_path, ["2024-03-13T08:00Z"] * 20 + ["day 3"] * 6)


@pytest.mark.parametrize("template", ["2024-03-{}", "2024-03-{}T00:00:00Z", "{}/03/2024"])
def test_rejects_daily_readings_before_requiring_timezone(tmp_path, template):
    with pytest.raises(UserError, match="needs hourly or finer"):
        read_hours(tmp_path, [template.format(day) for day in range(10, 20)])
