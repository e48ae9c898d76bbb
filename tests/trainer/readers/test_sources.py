"""File formats, directories and data frames as sources, and the naming of sensors."""

import gzip
import zipfile
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config
from hazecast_edge.config.site import Config
from hazecast_trainer.readers import read_outlooks, read_table
from hazecast_trainer.readers.sources import csv_blocks
from tests.support.history import get_hourly_values, read_sources, write_file

HOUR_1, HOUR_2 = "2024-03-13 08:00", "2024-03-13 09:00"
EXPECTED_HOURS = {HOUR_1: 10, HOUR_2: 20.5}
CLEAN_CSV = f"time,sensor,pm25\n{HOUR_1}Z,Żory,10\n{HOUR_2}Z,Żory,20.5\n"
DATETIMES = [datetime(2024, 3, 13, hour, tzinfo=UTC) for hour in (8, 9)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_CSV.replace("\n", "\r\n"),
        CLEAN_CSV.replace("\n", "\r"),
        "\ufeff" + CLEAN_CSV.rstrip(),
        CLEAN_CSV.replace(",", ";").replace(".", ","),
        CLEAN_CSV.replace(",", "\t"),
        CLEAN_CSV.replace(",", " | "),
        CLEAN_CSV.replace("\n", ",\n"),
        CLEAN_CSV.replace("\n", "\n\n,,\n  \n"),
        CLEAN_CSV.replace("time,sensor,pm25", '"TIME" ,Sensor , PM 2.5\n,,(µg/m³)'),
        CLEAN_CSV.replace("Ż", "Z\u0307", 1).replace("10\n", "10\x1a\x1a\n\0\0"),
        f"Air, by the hour\nExported,2024-04-01 10:00\nRows,2\n\n{CLEAN_CSV}Total,,30.5\n",
        CLEAN_CSV + CLEAN_CSV,
    ],
)
def test_reads_delimited_text_variants(tmp_path, text):
    assert get_hourly_values(read_sources(write_file(tmp_path / "data.CSV", text))) == {
        "Żory": EXPECTED_HOURS
    }


def test_other_encodings_require_option(tmp_path):
    (path := tmp_path / "data.csv").write_text(CLEAN_CSV, "utf-16")
    with pytest.raises(UserError, match=r"not UTF-8.*--encoding"):
        read_sources(path)
    assert get_hourly_values(read_sources(path, encoding="utf-16")) == {"Żory": EXPECTED_HOURS}
    path.write_text(CLEAN_CSV + f"{HOUR_1}Z,Łory,1\n", "cp1250")
    with pytest.raises(UserError, match=r"xa3ory.*not UTF-8.*--encoding"):
        read_sources(path)
    assert read_sources(path, encoding="cp1250").raw.sensors == ("Łory", "Żory")


def test_reads_cp1252_header_without_encoding_option(tmp_path):
    (path := tmp_path / "data.csv").write_text(f"time,PM2.5 (µg/m³),Temp (°F)\n{HOUR_1}Z,10,50\n", "cp1252")
    history = read_sources(path)
    assert get_hourly_values(history) == {"data": {HOUR_1: 10}}
    assert get_hourly_values(history, "temperature") == {"data": {HOUR_1: 10}}


def test_reads_gzip_zip_and_parquet(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(CLEAN_CSV.encode()))
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("export/data.csv", CLEAN_CSV)
        archive.writestr("readme.txt", "Thank you for downloading.")
    pl.DataFrame({"t": DATETIMES, "site": "Żory", "pm25": [10.0, 20.5], "*": [[1], [2]]}).write_parquet(
        tmp_path / "c"
    )
    for name in ("a.gz", "b.zip", "c"):
        assert get_hourly_values(read_sources(tmp_path / name)) == {"Żory": EXPECTED_HOURS}


def test_reads_workbook_with_titles_and_one_worksheet_per_sensor(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "air.xlsx") as workbook:
        date_format, time_format = (
            workbook.add_format({"num_format": code}) for code in ("dd/mm/yyyy hh:mm", "hh:mm")
        )
        workbook.add_worksheet("Notes").write_column(0, 0, ["Prepared in", 2024])
        workbook.add_worksheet("Empty")
        north, south = workbook.add_worksheet("north"), workbook.add_worksheet("south")
        north.write(0, 0, "Hourly means")
        north.write_row(2, 1, ["Date", "Time", "PM2.5"])
        south.write_row(0, 0, ["When", "PM2.5"])
        for index, value in enumerate(EXPECTED_HOURS.values()):
            north.write(3 + index, 1, DATETIMES[0].date(), date_format)
            north.write(3 + index, 2, time(8 + index), time_format)
            north.write(3 + index, 3, value)
            south.write(
                1 + index, 0, 45364 + (8 + index) / 24 - 1e-8, date_format
            )  # with the rounding error of fill-down
            south.write(1 + index, 1, value)
    assert get_hourly_values(read_sources(tmp_path / "air.xlsx", timezone="UTC")) == {
        "north": EXPECTED_HOURS,
        "south": EXPECTED_HOURS,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"time,pm25\n", "no rows of data"),
        (gzip.compress(CLEAN_CSV.encode())[:-12], "damaged or cut short"),
        (b"PK\x03\x04 cut short", "Cannot open"),
        (b"PAR1 cut short", "Cannot open"),
        (b"\xd0\xcf\x11\xe0 cut short", "Cannot open"),
        (CLEAN_CSV.replace("Żory", '"Żory', 1).encode() + CLEAN_CSV.encode(), "quote that is never closed"),
        (b"x" * 2_000_000, "a line of over"),
        (b"1," * 30_000, "over 20,000 columns"),
        (b"pm25,pm10\n5,6\n", "--column time="),
        (b"time,pm25\n2024-03-13T08:00Z,-999\n", "outside 0 to 2000"),
        (b"time,pm25\n2024-03-13T08:00Z,NA\n", r"no usable PM2\.5"),
        (b"sensor_type;timestamp;P2\nPPD42NS;2024-03-13T08:00Z;620\n", "counts particles"),
    ],
    ids=range(13),
)
def test_unusable_file_error_names_the_cause(tmp_path, content, message):
    (tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_sources(tmp_path / "data.csv")


def test_result_is_independent_of_block_size(tmp_path, monkeypatch):
    start = datetime(2024, 2, 1, tzinfo=UTC)
    rows = [
        f"{start + timedelta(minutes=10 * index):%d/%m/%Y %H:%M},s{index // 700},{index % 90}.5,"
        for index in range(2000)
    ]
    rows[900] += '"two\nlines, quoted"'
    rows[1200] += 'a 5" fan'
    rows[1500] = rows[1500].replace(".5,", " µg/m³,")
    path = write_file(tmp_path / "data.csv", "time,sensor,pm25,remark\n" + "\n".join(rows))
    single_block = read_sources(path, timezone="UTC")
    monkeypatch.setattr(csv_blocks, "_BLOCK_SIZE", 1000)
    monkeypatch.setattr(csv_blocks, "_CHUNK_SIZE", 100)
    assert get_hourly_values(read_sources(path, timezone="UTC")) == get_hourly_values(single_block)
    assert single_block.reports[0].row_count == 2000
    assert single_block.raw.start == start.timestamp()
    (tmp_path / "cut.gz").write_bytes(gzip.compress((path.read_bytes() + b"\n") * 5)[:-12])
    with pytest.raises(UserError, match="damaged or cut short"):
        read_sources(tmp_path / "cut.gz", timezone="UTC")
    write_file(path, path.read_text() + "\ntime,sensor,no2,remark\n20/02/2024 08:00,s0,5,\n")
    with pytest.raises(UserError, match="second table"):
        read_sources(path, timezone="UTC")


@pytest.mark.parametrize(
    ("file_names", "is_overlapping", "expected_names"),
    [
        (["pi/2024-03-13.csv", "pi/2024-03-14.csv"], False, ["pi"]),
        (["shed_20240313.csv", "shed_20240314.csv"], False, ["shed"]),
        (["shed-1.csv", "shed-2.csv"], False, ["shed"]),
        (["shed-1.csv", "shed-2.csv"], True, ["shed-1", "shed-2"]),
        (["shed.csv", "shed (1).csv"], True, ["shed"]),
        (["kitchen.csv", "garden.csv"], False, ["garden", "kitchen"]),
        (["a/data.csv", "b/data.csv"], True, ["a-data", "b-data"]),
        (["a/2024.csv", "b/2024.csv"], True, ["a", "b"]),
        (["2024031301.csv", "2024031302.csv"], True, ["2024031301", "2024031302"]),
    ],
)
def test_derives_sensor_names_from_file_names(tmp_path, file_names, is_overlapping, expected_names):
    for index, name in enumerate(file_names):
        day = 13 if is_overlapping else 13 + index
        write_file(tmp_path / name, f"time,pm25\n2024-03-{day}T08:00Z,5\n2024-03-{day}T09:00Z,5\n")
    write_file(tmp_path / ".hidden.csv", "nonsense")
    assert list(read_sources(tmp_path).raw.sensors) == expected_names
    assert read_sources(tmp_path, sensor="roof").raw.sensors == ("roof",)


def test_sensor_option_renames_single_sensor(tmp_path):
    assert get_hourly_values(read_sources(write_file(tmp_path / "a.csv", CLEAN_CSV), sensor="roof")) == {
        "roof": EXPECTED_HOURS
    }
    with pytest.raises(UserError, match="--sensor names one sensor"):
        read_sources(write_file(tmp_path / "a.csv", f"{CLEAN_CSV}{HOUR_1}Z,yard,1"), sensor="roof")


def test_selects_pm25_basis_for_calibration(tmp_path):
    def read_with_calibration(calibration, header):
        config = load_config(
            write_file(tmp_path / "site.toml", f'[sensors.a]\ncalibration = "{calibration}"')
        )
        return read_sources(
            write_file(tmp_path / "a.csv", f"time,{header}\n{HOUR_1}Z,40,60\n"), config=config
        )

    assert get_hourly_values(read_with_calibration("epa", "pm2_5_atm,pm2_5_cf_1")) == {"a": {HOUR_1: 40}}
    assert get_hourly_values(read_with_calibration("epa-cf1", "pm2_5_atm,pm2_5_cf_1")) == {"a": {HOUR_1: 60}}
    assert read_with_calibration("none", "pm2_5_atm,pm2_5_cf_1_b").raw.quantities == ("pm25",)
    with pytest.raises(UserError, match="expects the atm basis"):
        read_with_calibration("epa", "pm10,pm2_5_cf_1")


def test_reads_large_parquet_file_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("hazecast_trainer.readers.sources.data_frames._BATCH_ROWS", 7)
    times = [DATETIMES[0] + timedelta(hours=index) for index in range(30)]
    pl.DataFrame({"time": times, "pm25": range(30)}).write_parquet(tmp_path / "a.parquet")
    assert list(get_hourly_values(read_sources(tmp_path / "a.parquet"))["a"].values()) == [*range(30)]


def test_separate_weather_file_applies_to_pm25_sensors(tmp_path):
    weather = write_file(tmp_path / "airport.csv", f"time,temperature\n{HOUR_1}Z,4\n")
    history = read_sources(write_file(tmp_path / "air.csv", CLEAN_CSV), weather)
    assert get_hourly_values(history, "temperature") == {"Żory": {HOUR_1: 4}}


def test_maps_devices_to_locations_before_only_filter(tmp_path):
    config = """
        [sensors.roof]
        devices = [{id = "7", until = 2024-03-13T09:00:00Z}, {id = "8", from = 2024-03-13T09:00:00Z}]
        """
    config = load_config(write_file(tmp_path / "site.toml", config))
    path = write_file(
        tmp_path / "a.csv",
        f"time,sensor,pm25\n{HOUR_1}Z,7,10\n{HOUR_2}Z,7,3\n{HOUR_1}Z,8,4\n{HOUR_2}Z,8,20.5",
    )
    assert get_hourly_values(read_sources(path, config=config)) == {
        "roof": EXPECTED_HOURS,
        "7": {HOUR_2: 3},
        "8": {HOUR_1: 4},
    }
    assert get_hourly_values(read_sources(path, config=config, only=["R*"])) == {"roof": EXPECTED_HOURS}
    with pytest.raises(UserError, match="matches no sensor"):
        read_sources(path, only=["attic"])


@pytest.mark.parametrize("zone", [UTC, ZoneInfo("Europe/Warsaw"), "+01:00", None])
def test_reads_pandas_frame(zone):
    index = pd.DatetimeIndex(DATETIMES).tz_convert(zone)
    frame = pd.DataFrame(
        {"site": pd.Categorical(["a", "a"]), "PM2.5": [10, 20.5], "rh": pd.array([50, None])}, index
    )
    history = read_sources(frame, timezone=None if zone else "UTC")
    assert (get_hourly_values(history), get_hourly_values(history, "humidity")) == (
        {"a": EXPECTED_HOURS},
        {"a": {HOUR_1: 50}},
    )


def test_reads_outlook_saved_by_spreadsheet(tmp_path):
    text = """
        Weather forecasts
        Issued;Time;Temperature (°F);wind_speed
        13.03.2024 12:00;13.03.2024 14:00;50;1,5
        13.03.2024 00:00;13.03.2024 02:00;41;-999
        13.03.2024 00:00;13.03.2024 01:00;32;2
        """
    first, second = read_outlooks(write_file(tmp_path / "outlook.csv", text), Config(timezone="+01:00"))
    assert first.issued == datetime(2024, 3, 12, 23, tzinfo=UTC).timestamp()
    assert (first.times - first.issued).tolist() == [3600, 7200]
    assert first.quantities == ("temperature", "wind_speed")
    np.testing.assert_allclose(first.values, [[0, 2], [5, np.nan]], atol=1e-5)
    np.testing.assert_allclose(second.values, [[10, 1.5]], atol=1e-5)
    with pytest.raises(UserError, match="has the columns issued and time"):
        read_outlooks(write_file(tmp_path / "hours.csv", CLEAN_CSV), Config())


def test_read_table_matches_aliases_and_validates_cells(tmp_path):
    path = write_file(
        tmp_path / "f.csv", f"Sensor;Cut-off;Mean\n'=roof;{HOUR_1}Z;1,5\nyard;{HOUR_2}Z;\nTotal;;1,5\n"
    )
    schema = {
        "texts": ["sensor"],
        "times": ["origin"],
        "numbers": ["mean", "p90"],
        "aliases": {"origin": ["cutoff"]},
    }
    assert read_table(path, **schema, optional=["p90"]).frame.select("sensor", "origin", "mean").rows() == [
        ("=roof", DATETIMES[0].timestamp(), 1.5),
        ("yard", DATETIMES[1].timestamp(), None),
    ]
    with pytest.raises(UserError, match="has no column 'p90'"):
        read_table(path, **schema)
    with pytest.raises(UserError, match="'about 2' is not a number"):
        read_table(write_file(path, f"origin,mean\n{HOUR_1}Z,1\n{HOUR_2}Z,about 2\n"), numbers=["mean"])
