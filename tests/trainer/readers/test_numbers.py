"""Number parsing, unit conversion and hourly averaging."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config, CustomQuantity
from hazecast_trainer.readers import assembly
from tests.support.history import get_hourly_values, read_sources, write_file

START = 1_710_316_800


def read_cells(tmp_path, cells, header="pm25", **options):
    rows = "".join(f"{START + 3600 * hour};{cell}\n" for hour, cell in enumerate(cells))
    return read_sources(write_file(tmp_path / "data.csv", f"time;{header}\n{rows}"), **options)


def list_values(history, quantity="pm25"):
    return list(get_hourly_values(history, quantity)["data"].values())


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12,5", "1.250", "1.250,5", "1,250"], [12.5, 1250, 1250.5, 1.25]),
        (["12.5", "1,250", "1,250.5", "1.250"], [12.5, 1250, 1250.5, 1.25]),
        (["1\u00a0250,5", " 7 ", "1,2E+1", "\uff11\uff12"], [1250.5, 7, 12, 12]),
        (["0", "NA", "", "#N/A", "-999", "nan", "inf", "No data", "9999", "3"], [0, 3]),
    ],
)
def test_parses_number_formats(tmp_path, cells, expected):
    history = read_cells(tmp_path, cells)
    assert (list_values(history), history.warnings) == (expected, ())


def test_ambiguous_decimal_mark_requires_option(tmp_path):
    with pytest.raises(UserError, match=r"column pm25, the mark in 1,250.*--decimal"):
        read_cells(tmp_path, ["12", "1,250"])
    assert list_values(read_cells(tmp_path, ["12", "1,250"], decimal=",")) == [12, 1.25]
    assert list_values(read_cells(tmp_path, ["12", "1,250"], decimal=".")) == [12, 1250]
    assert list_values(read_cells(tmp_path, ["12;3,5", "1,250;4"], "pm25;pm10")) == [12, 1.25]


def test_non_numeric_cells_are_missing_with_warning(tmp_path):
    history = read_cells(tmp_path, ["5", "about 12", "<2", "7"])
    assert list_values(history) == [5, 7]
    assert "2 cells of pm25 are not numbers" in history.warnings[0]


def test_unquoted_decimal_comma_is_not_truncated(tmp_path):
    text = f"time,pm25\n{START},5\n{START + 3600},12,5\n{START + 7200},7\n"
    history = read_sources(write_file(tmp_path / "data.csv", text))
    assert list_values(history) == [5, 7]
    assert "more cells than the header" in history.warnings[0]
    with pytest.raises(UserError, match="more cells than the header"):
        read_sources(write_file(tmp_path / "data.csv", f"time,pm25\n{START},5,5\n{START + 3600},12,5\n"))


@pytest.mark.parametrize(
    ("header", "cell", "quantity", "expected"),
    [
        ("Temp (°F)", "50", "temperature", 10),
        ("temperature", "86", "temperature", 30),
        ("temperature", "283.15", "temperature", 10),
        ("temperature", "30", "temperature", 30),
        ("temperature", "50 °F", "temperature", 10),
        ("pressure", "100430", "pressure", 1004.3),
        ("pressure", "29.92", "pressure", 1013.21),
        ("RH", "0.55", "humidity", 55),
        ("NO2 [ppb]", "10", "no2", 18.8),
        ("CO mg/m3", "0.4", "co", 400),
        ("wind speed km/h", "36", "wind_speed", 10),
        ("wd", "NNW", "wind_direction", 337.5),
    ],
)
def test_infers_unit_from_header_cells_or_magnitude(tmp_path, header, cell, quantity, expected):
    assert list_values(read_cells(tmp_path, [f"5;{cell}"] * 3, f"pm25;{header}"), quantity) == [expected] * 3


def test_warns_when_magnitude_is_ambiguous(tmp_path):
    history = read_cells(tmp_path, ["5;0.4;48", "5;0.6;50"], "pm25;CO;temp")
    assert history.raw.quantities == ("pm25", "temperature")
    assert "--column 'co=CO:ppm'" in history.warnings[0]
    assert "--column 'temperature=temp:F'" in history.warnings[1]
    history = read_cells(
        tmp_path, ["5;0.4;50"], "pm25;CO;temp", columns=["co=CO:mg/m3", "temperature=temp:F"]
    )
    assert (list_values(history, "co"), list_values(history, "temperature"), history.warnings) == (
        [400],
        [10],
        (),
    )


def test_dew_point_inherits_temperature_unit(tmp_path):
    assert list_values(read_cells(tmp_path, ["5;86;50"] * 2, "pm25;temp;dewpoint"), "dew_point") == [10, 10]


def test_infers_unit_across_files_with_same_headers(tmp_path):
    write_file(tmp_path / "log-2024-03-13.csv", f"time,pm25,temp\n{START},5,32\n")
    write_file(tmp_path / "log-2024-03-14.csv", f"time,pm25,temp\n{START + 3600},5,68\n{START + 7200},5,77\n")
    assert list(get_hourly_values(read_sources(tmp_path), "temperature")["log"].values()) == [0, 20, 25]


def test_rejects_aqi_as_concentration(tmp_path):
    with pytest.raises(UserError, match="'AQI' is not a unit of pm25"):
        read_sources(write_file(tmp_path / "a.csv", f"time,parameter,value,unit\n{START},pm25,57,AQI\n"))
    with pytest.raises(UserError, match=r"Found no PM2\.5"):
        read_cells(tmp_path, ["57"], "PM2.5 AQI")


def test_reads_custom_quantity(tmp_path):
    config = Config(quantities={"traffic": CustomQuantity("vehicles/h", 0, 20_000)})
    assert list_values(
        read_cells(tmp_path, ["5;9999", "5;-1"], "pm25;Traffic", config=config), "traffic"
    ) == [9999]


@given(
    st.lists(
        st.tuples(st.integers(0, 4 * 3600), st.sampled_from("abc"), st.integers(0, 500)),
        min_size=1,
        max_size=300,
    ),
    st.sampled_from([7, 100_000]),
)
def test_hourly_value_is_mean_of_minute_means_in_any_row_order(rows, block_size):
    frame = pl.DataFrame(rows, ["time", "sensor", "pm25"], orient="row").with_columns(pl.col("time") + START)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(assembly, "_BLOCK_SIZE", block_size)
        table = read_sources(frame).raw
    minutes = frame.group_by("sensor", pl.col("time") // 60).agg(pl.mean("pm25"))
    hours = minutes.group_by("sensor", pl.col("time") // 60 * 3600).agg(pl.mean("pm25"))
    assert np.isfinite(table.values).sum() == len(hours)
    for sensor, hour, mean in hours.iter_rows():
        assert table.values[table.sensors.index(sensor), table.get_hour_index(hour), 0] == pytest.approx(mean)


def test_burst_of_readings_affects_only_its_minute():
    seconds = np.r_[np.arange(0, 3600, 60), np.zeros(5000, int)]
    frame = pl.DataFrame({"time": START + seconds, "pm25": np.where(seconds, 10.0, 70.0)})
    assert read_sources(frame).raw.values.ravel().tolist() == [11]
