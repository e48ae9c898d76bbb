"""Readings that the rest of a table contradicts: mixed sensors, a second time column, inverted sizes."""

import math
import random
from datetime import datetime, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_trainer.readers import read_outlooks
from tests.support.history import get_hourly_values, read_sources, write_file

START = datetime.fromisoformat("2024-01-13")
START_EPOCH = 1_705_104_000
HOUR_COUNT = 30
TIMES = [START + timedelta(hours=index) for index in range(HOUR_COUNT)]
EXPECTED_HOURS = {f"{time:%Y-%m-%d %H:%M}": 10.5 + index for index, time in enumerate(TIMES)}


def format_rows(row):
    """Format `row` for each hour. `t` is UTC, `west` is UTC-5, and `v` is the expected PM2.5."""
    return [
        row.format(
            t=time,
            west=time - timedelta(hours=5),
            v=10.5 + index,
            epoch=START_EPOCH + 3600 * index,
            local_epoch=START_EPOCH + 3600 * (index - 5),
            next_hour=time + timedelta(hours=1, seconds=3 + index % 5),
            next_day=START + timedelta(days=1 + index // 24, seconds=index),
        )
        for index, time in enumerate(TIMES)
    ]


def write_table(path, header, *rows):
    """Write a block of hours for each of `rows`."""
    return write_file(path, "\n".join([header, *(line for row in rows for line in format_rows(row)), ""]))


@pytest.fixture
def read_table(tmp_path):
    return lambda header, *rows, **options: read_sources(
        write_table(tmp_path / "data.csv", header, *rows), **options
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("obs_time,pm25,ingested_at", "{west},{v},{next_day}Z"),
        ("run_time,obs_time,pm25", "{next_day}Z,{west},{v}"),
        ("run_time,obs_time,pm25", "{next_hour}Z,{west},{v}"),
        ("fetched_at,date,hour,pm25", "{next_hour}Z,{west:%Y-%m-%d},{west.hour},{v}"),
        ("db_time,time,pm25", "{next_hour}Z,{t:%F %H}:00:17Z,{v}"),
        ("run_ts,measured,pm25", "{next_hour}Z,{west:%F %H}:00:17,{v}"),
        ("dateutc,pm25", "{t},{v}"),
        ("time,received_at,pm25", "1970-01-01 {t:%H:%M},{t}Z,{v}"),
        ("Date,Time,Timestamp,pm25", "{west:%Y/%m/%d},{west:%H:%M},{local_epoch},{v}"),
        ("Date,Time,Timestamp,pm25", "{west:%Y/%m/%d},{west:%H:%M},{epoch},{v}"),
        ("epoch,local_time,pm25", "{local_epoch},{west},{v}"),
    ],
)
def test_selects_time_of_reading(read_table, header, row):
    assert get_hourly_values(read_table(header, row, timezone="America/New_York")) == {"data": EXPECTED_HOURS}


def test_epoch_equal_to_zoneless_column_requires_time_option(read_table):
    table = "timestamp,datetime,pm25", "{epoch},{t},{v}"
    with pytest.raises(UserError, match=r"--column 'time=timestamp'.*--column 'time=datetime'"):
        read_table(*table, timezone="Europe/Warsaw")
    for options in ({}, {"timezone": "UTC"}, {"timezone": "Europe/Warsaw", "columns": ["time=timestamp"]}):
        assert get_hourly_values(read_table(*table, **options)) == {"data": EXPECTED_HOURS}


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("utc_offset", "-05:00"),
        ("tz", "-0500"),
        ("GMT Offset", "-5"),
        ("offset", "UTC-05:00"),
        ("utc_offset_min", "-300"),
        ("tzOffset", "-18000"),
    ],
)
def test_applies_offset_column(read_table, header, cell):
    history = read_table(f"date,{header},time,pm25", f"{{west:%Y-%m-%d}},{cell},{{west:%H:%M}},{{v}}")
    assert (get_hourly_values(history), history.raw.utc_offset) == ({"data": EXPECTED_HOURS}, -5 * 3600)


def test_offset_column_varies_by_row(read_table):
    history = read_table(
        "time,utc_offset,site,pm25", "{west},-05:00,a,{v}", "{t},+00:00,b,{v}", timezone="Asia/Tokyo"
    )
    assert get_hourly_values(history) == {"a": EXPECTED_HOURS, "b": EXPECTED_HOURS}


def test_number_under_bare_offset_header_is_not_a_zone(read_table):
    assert get_hourly_values(read_table("time,offset,pm25", "{t},2,{v}", timezone="UTC")) == {
        "data": EXPECTED_HOURS
    }


def test_rejects_zoneless_times_in_several_zones(read_table):
    with pytest.raises(UserError, match="several time zones: America/Denver, Europe/Oslo"):
        read_table(
            "time,timezone,site,pm25", "{t},Europe/Oslo,a,{v}", "{t},America/Denver,b,{v}", timezone="UTC"
        )


@pytest.mark.parametrize("header", ["Messpunkt", "id_equipo", "kit"])
@pytest.mark.parametrize("second_time", ["{t}", "{t:%Y-%m-%d %H}:07:31"])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_separates_sensors_under_any_header(read_table, header, second_time, is_interleaved):
    rows = ["{t}Z,a,{v}", f"{second_time}Z,b,99"]
    history = read_table(f"time,{header},pm25", *(["\n".join(rows)] if is_interleaved else rows))
    assert get_hourly_values(history) == {"a": EXPECTED_HOURS, "b": dict.fromkeys(EXPECTED_HOURS, 99)}


def test_separates_devices_that_share_a_label_in_one_table(read_table):
    history = read_table("time,sensor,Raum,pm25", "{t}Z,sds,a,{v}\n{t}Z,sds,b,99")
    assert history.raw.sensors == ("sds-a", "sds-b")


@settings(max_examples=15)
@given(st.integers(), st.integers(2, 5), st.sampled_from([60, 300, 1200]), st.sampled_from([0.02, 0.3, 1]))
def test_status_columns_never_split_one_sensor(seed, state_count, step, change_probability):
    generator, state, rows = random.Random(seed), 0, []
    for index in range(400):
        state = generator.randrange(state_count) if generator.random() < change_probability else state
        rows.append(
            (START_EPOCH + step * index, f"mode {state}", index % state_count, generator.uniform(5, 50))
        )
    frame = pl.DataFrame(rows, ["time", "link", "samples", "pm25"], orient="row")
    assert len(read_sources(frame).raw.sensors) == 1


@pytest.mark.parametrize("rows", [["{t}Z,1,{v}\n{t}Z,2,99"], ["{t}Z,1,{v}", "{t}Z,1,99"]])
def test_rejects_repeated_times_with_different_values(read_table, rows):
    with pytest.raises(UserError, match=r"10.5 and 99 at 2024-01-13T00:00.*--column sensor=.*--sensor NAME"):
        read_table("time,x,pm25", *rows)
    assert (
        get_hourly_values(read_table("time,x,pm25", *rows, sensor="roof"))["roof"]["2024-01-13 00:00"]
        == 54.75
    )


def test_accepts_identical_duplicate_rows(read_table):
    history = read_table("time,download,pm25", "{t}Z,first,{v}", "{t}Z,second,{v}")
    assert (get_hourly_values(history), history.warnings) == ({"data": EXPECTED_HOURS}, ())


def test_distinguishes_truncated_seconds_from_alternating_sensors():
    def read_with_bias(bias):
        rows = [
            (START_EPOCH + index // 2 * 60, 20 + math.sin(index / 9) + index % 2 * bias)
            for index in range(240)
        ]
        return read_sources(pl.DataFrame(rows, ["time", "pm25"], orient="row"))

    assert "are averaged" in read_with_bias(0).warnings[0]
    with pytest.raises(UserError, match="several sensors"):
        read_with_bias(8)


def test_rejects_unlabelled_sensors_with_interleaved_times(read_table):
    with pytest.raises(UserError, match=r"alternate between levels.*--column sensor="):
        read_table("time,pm25", "{t}Z,{v}", "{t:%F %H}:07:31Z,99")


def test_separates_sensors_with_irregular_times_but_not_categories():
    generator = random.Random(0)
    times = sorted(generator.sample(range(START_EPOCH, START_EPOCH + 48 * 3600), 500))
    labels = generator.choices("ab", k=len(times))
    values = [30 + 20 * math.sin(index / 80) + 8 * (label == "b") for index, label in enumerate(labels)]
    assert read_sources(pl.DataFrame({"time": times, "Ort": labels, "pm25": values})).raw.sensors == (
        "a",
        "b",
    )
    values = [generator.uniform(0, 50) for _ in times]
    labels = ["abcde"[int(value // 10)] for value in values]
    assert len(read_sources(pl.DataFrame({"time": times, "Ort": labels, "pm25": values})).raw.sensors) == 1


def test_outdoor_weather_serves_every_channel(read_table):
    history = read_table("time,Indoor Temp,Outdoor Temp,PM2.5 CH1,PM2.5 CH2", "{t}Z,21,4,{v},3")
    assert history.raw.get_column("temperature")[:, 0].tolist() == [4, 4]


def test_reads_weewx_archive_in_us_units(read_table):
    table = read_table("dateTime,usUnits,outTemp,windSpeed,barometer,pm2_5", "{epoch},1,23,10,29.9,{v}").raw
    assert [table.get_column(name)[0, 0] for name in ("temperature", "wind_speed")] == pytest.approx(
        [-5, 4.4704]
    )


def test_separates_files_that_share_a_label_unless_they_agree(tmp_path):
    roof = write_table(tmp_path / "roof.csv", "time,sensor,pm25", "{t}Z,SDS011,{v}")
    yard = write_table(tmp_path / "yard.csv", "time,sensor,pm25", "{t:%Y-%m-%d %H}:00:41Z,SDS011,99")
    copy = write_table(tmp_path / "copy.csv", "time,sensor,pm25", "{t}Z,SDS011,{v}")
    assert get_hourly_values(read_sources(roof, yard)) == {
        "SDS011 roof": EXPECTED_HOURS,
        "SDS011 yard": dict.fromkeys(EXPECTED_HOURS, 99),
    }
    assert get_hourly_values(read_sources(roof, copy)) == {"SDS011": EXPECTED_HOURS}


def test_repeated_title_key_is_not_a_sensor_name(read_table):
    assert read_table(",Sensor_Name,Sensor_Name\n\ntime,pm25,humidity", "{t}Z,{v},40").raw.sensors == (
        "data",
    )


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,parameter,statistic,value", "{t}Z,pm25,min,1\n{t}Z,pm25,mean,{v}\n{t}Z,pm25,max,99"),
        ("time,name,pm25", "{t}Z,Maximum,99\n{t}Z,Average,{v}\n{t}Z,P95,80"),
        ("time,Art,pm25", "{t}Z,corrected,3\n{t}Z,raw,{v}"),
    ],
)
def test_reads_one_statistic(read_table, header, row):
    assert get_hourly_values(read_table(header, row)) == {"data": EXPECTED_HOURS}


def test_rejects_table_of_maxima(read_table):
    with pytest.raises(UserError, match="30 values whose statistic is max"):
        read_table("time,statistic,pm25", "{t}Z,max,{v}")


def test_sensor_may_be_named_like_a_statistic(read_table):
    assert read_table("time,name,pm25", "{t}Z,Max,{v}\n{t}Z,Ada,3").raw.sensors == ("Ada", "Max")


@pytest.mark.parametrize("header", ["time,pm10,pm25", "time,pm25,pm1"])
def test_rejects_inverted_size_fractions_unless_confirmed(read_table, header):
    with pytest.raises(UserError, match=r"exceeds.*particle count.*--column pm25=HEADER"):
        read_table(header, "{t}Z,{v},950")
    assert "exceeds" in read_table(header, "{t}Z,{v},950", columns=["pm25=pm25"]).warnings[0]


def test_one_station_with_inverted_size_fractions_is_a_warning(read_table):
    history = read_table("time,site,pm25,pm10", "{t}Z,a,{v},5", "{t}Z,b,{v},60", "{t}Z,c,{v},60")
    assert "in most hours of a." in history.warnings[0]


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("temp,rh", "39.2,80", 4),
        ("temp,rh,dewpoint", "23,60,11.2", -5),
        ("temp,rh", "39.2,20", 39.2),
        ("temp,rh,dewpoint", "23,60,14.8", 23),
    ],
)
def test_infers_fahrenheit_from_humidity(read_table, header, cells, expected):
    history = read_table(f"time,pm25,{header}", f"{{t}}Z,{{v}},{cells}")
    assert get_hourly_values(history, "temperature") == {"data": dict.fromkeys(EXPECTED_HOURS, expected)}


@pytest.mark.parametrize(("timezone", "warning_count"), [("America/Chicago", 1), ("Australia/Sydney", 0)])
def test_warns_about_warm_unitless_temperature_in_american_winter(read_table, timezone, warning_count):
    warnings = read_table("time,pm25,temp", "{t}Z,{v},28", timezone=timezone).warnings
    assert ["temperature=temp:F" in warning for warning in warnings] == [True] * warning_count


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("PM2.5 validated,PM2.5 preliminary", {}),
        ("Datos validados,Datos no validados", {"columns": ["pm25=Datos*"]}),
        ("old,new", {"columns": ["pm25=*"], "sensor": "data"}),
    ],
)
def test_joins_exclusive_value_columns(tmp_path, header, options):
    rows = format_rows("{t}Z,{v},")[:20] + format_rows("{t}Z,,{v}")[20:]
    path = write_file(tmp_path / "data.csv", "\n".join([f"time,{header}", *rows]))
    assert get_hourly_values(read_sources(path, **options)) == {"data": EXPECTED_HOURS}


@pytest.mark.parametrize(
    "rows",
    [
        [("Time", "{t}"), ("PM2.5", "{v}"), ("Temperature (°C)", "4")],
        [("", "{t}"), ("PM2.5", "{v}")],
        [("Date", "{t:%d.%m.%Y}"), ("Hour", "{t:%H:%M}"), ("PM2.5", "{v}")],
        [("PM2.5", "{v}"), ("timestamp", "{epoch}")],
    ],
)
def test_reads_transposed_table(tmp_path, rows):
    lines = [",".join([header, *format_rows(cell)]) for header, cell in rows]
    path = write_file(tmp_path / "data.csv", "\n".join(["Hourly means", "", *lines]))
    assert get_hourly_values(read_sources(path, timezone="UTC")) == {"data": EXPECTED_HOURS}


def test_unknown_parameter_codes_are_reported_before_invalid_values(read_table):
    with pytest.raises(UserError, match=r"parameters are: 71\b.*--column pm25=PARAMETER"):
        read_table("time,parameter,value,valid", "{t}Z,71,{v},V\n{t}Z,71,0,N")


def test_reads_spanish_parameter_codes(read_table):
    history = read_table("time,MAGNITUD,value", "{t}Z,09,{v}\n{t}Z,6,0.3")
    assert get_hourly_values(history) == {"data": EXPECTED_HOURS}
    assert get_hourly_values(history, "co") == {"data": dict.fromkeys(EXPECTED_HOURS, 300)}


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("inTemp,outTemp", 4),
        ("Temperature,Outdoor Temperature", 4),
        ("temp_in_c,temp_out_c", 4),
        ("Indoor Temperature,x", None),
        ("Temperature in °C,x", 21),
    ],
)
def test_indoor_weather_is_not_read_as_outdoor(read_table, header, expected):
    temperatures = get_hourly_values(read_table(f"time,pm25,{header}", "{t}Z,{v},21,4"), "temperature")
    assert temperatures["data"].get("2024-01-13 00:00") == expected


def test_indoor_sensor_keeps_its_own_weather(read_table):
    history = read_table("time,Indoor PM2.5,Outdoor PM2.5,Indoor Temperature", "{t}Z,3,{v},21")
    assert get_hourly_values(history, "temperature") == {
        "Indoor": dict.fromkeys(EXPECTED_HOURS, 21),
        "Outdoor": {},
    }


def test_pm10_beside_pm100_is_pm1(read_table):
    history = read_table("time,pm10,pm25,pm100", "{t}Z,5,{v},60")
    assert [history.raw.get_column(name)[0, 0] for name in ("pm1", "pm10")] == [5, 60]


def test_row_below_header_names_weather_quantity(read_table):
    history = read_table("time,Beam-F,Beam-PM2.5\n,Temperature,Particles\n,fahrenheit,ug/m3", "{t}Z,50,{v}")
    assert get_hourly_values(history, "temperature") == {"data": dict.fromkeys(EXPECTED_HOURS, 10)}


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("time,site,pm25,no2,temp", "{t}Z,a,{v},,\n{t}Z,road,,70,\n{t}Z,mast,,,4"),
        ("time,site,parameter,value", "{t}Z,a,pm25,{v}\n{t}Z,road,no2,70"),
        ("last_changed,entity_id,state", "{t}Z,sensor.a_pm2_5,{v}\n{t}Z,sensor.road_no2,70"),
    ],
)
def test_station_without_pm25_is_a_sensor(read_table, header, row):
    assert get_hourly_values(read_table(header, row), "no2") == {
        "a": {},
        "road": dict.fromkeys(EXPECTED_HOURS, 70),
    }


@pytest.mark.parametrize(("name", "sensors"), [("road", ("a", "road")), ("no2", ("a",))])
def test_file_named_after_a_quantity_is_not_a_station(tmp_path, name, sensors):
    write_table(tmp_path / "a.csv", "time,pm25", "{t}Z,{v}")
    write_table(tmp_path / f"{name}.csv", "time,no2", "{t}Z,70")
    assert get_hourly_values(history := read_sources(tmp_path), "no2")[sensors[-1]] == dict.fromkeys(
        EXPECTED_HOURS, 70
    )
    assert history.raw.sensors == sensors


def test_outlook_infers_units_and_rejects_mixed_locations(tmp_path):
    row = "2024-01-13T00:00Z,{t}Z,59,41"
    path = write_table(tmp_path / "outlook.csv", "issued,time,temperature,dew_point", row)
    assert read_outlooks(path, Config())[0].values[0].tolist() == pytest.approx([15, 5])
    write_table(path, "issued,time,temperature,dew_point", row, row.replace("59", "61"))
    with pytest.raises(UserError, match="mixes locations"):
        read_outlooks(path, Config())
