import json
import subprocess
import sys
import time

import pytest

from hazecast_edge.data.times import format_time
from hazecast_edge.storage import database
from hazecast_edge.storage.state import open_reader
from tests.support.commands import hazecast_edge
from tests.support.history import get_hourly_values, read_sources, write_file

TABLE = (
    "time,sensor,pm25,humidity\n2024-03-13T09:00+01:00,'=roof,10,50\n2024-03-13T10:00+01:00,'=roof,20.5,\n"
)
EXPECTED_HOURS = {"=roof": {"2024-03-13 08:00": 10, "2024-03-13 09:00": 20.5}}


@pytest.fixture
def import_table(tmp_path):
    def run_import(text, *options, status=0):
        table = write_file(tmp_path / "hours.csv", text)
        return hazecast_edge("import", table, "--state", tmp_path / "state", *options, status=status)

    return run_import


@pytest.mark.parametrize(
    "text",
    [TABLE, "Hours\n\n" + TABLE.replace(",", ";").replace(".", ",").replace("time", "Time ") + "Total;;30,5"],
)
def test_table_is_imported(import_table, tmp_path, text):
    assert "2 hours are new" in import_table(text)
    assert get_hourly_values(read_sources(tmp_path / "state")) == EXPECTED_HOURS


def test_stored_values_are_kept_unless_overwritten(import_table, tmp_path):
    import_table(TABLE)
    assert "Nothing changed" in import_table(TABLE.replace(",10,", ",11,"))
    assert get_hourly_values(read_sources(tmp_path / "state")) == EXPECTED_HOURS
    import_table(TABLE.replace(",10,", ",11,"), "--overwrite")
    assert get_hourly_values(read_sources(tmp_path / "state"))["=roof"]["2024-03-13 08:00"] == 11


def test_export_round_trips_without_calibrating_twice(import_table, tmp_path):
    config = write_file(tmp_path / "site.toml", '[sensors."=roof"]\ncalibration = {slope = 0.5}')
    import_table(TABLE, "--config", config)
    hazecast_edge("export", "hours", "--state", tmp_path / "state", "--out", tmp_path / "old.csv.gz")
    hazecast_edge("import", tmp_path / "old.csv.gz", "--state", tmp_path / "new", "--config", config)
    hazecast_edge("export", "hours", "--state", tmp_path / "new", "--out", tmp_path / "new.csv")
    assert (tmp_path / "new.csv").read_text().splitlines()[1].endswith(",'=roof,5,50,10")


def test_import_without_a_configuration_uses_the_stored_settings(import_table, tmp_path):
    settings = 'devices = [{id = "=roof", from = 2020-01-01, calibration = {slope = 0.5}}]'
    config = write_file(tmp_path / "site.toml", f'timezone = "UTC"\n[sensors.school]\n{settings}')
    import_table(TABLE, "--config", config)
    import_table("time,sensor,pm25\n2024-03-13T06:00Z,'=roof,30\n")
    with open_reader(tmp_path / "state") as state:
        (table,) = state.hours.iter_chunks("screened")
    assert table.sensors == ("school",)
    assert table.get_column("pm25")[0, [0, -2, -1]].tolist() == [15, 5, 10.25]


def test_an_imported_sensor_that_is_silent_is_stale(import_table, tmp_path):
    import_table(TABLE)
    sensor = json.loads(hazecast_edge("status", "--json", "--state", tmp_path / "state"))["sensors"]["=roof"]
    assert (sensor["heard"], sensor["health"]) == ("2024-03-13T09:00:00+00:00", "stale")


def test_unfinished_hours_and_out_of_range_values_are_skipped(import_table, tmp_path):
    output = import_table(
        f"{TABLE}{format_time(int(time.time()) // 3600 * 3600 + 3600)},a,5,\n2024-03-13T12:00Z,'=roof,-9,\n"
    )
    assert "1 rows of hours that have not ended" in output
    assert "1 values outside" in output
    assert get_hourly_values(read_sources(tmp_path / "state")) == EXPECTED_HOURS


def test_skipped_columns_and_rows_are_reported(import_table):
    output = import_table(TABLE.replace("humidity", "traffic") + ",'=roof,7,\n\n")
    assert "no known quantity: traffic." in output
    assert "1 rows of" in output


def test_column_of_another_sensor_is_skipped(import_table, tmp_path):
    assert "indoor humidity" in import_table(TABLE.replace("humidity", "indoor humidity"))
    assert read_sources(tmp_path / "state").raw.quantities == ("pm25",)


def test_table_needs_any_pollutant(import_table):
    assert "no column of a pollutant" in import_table(TABLE.replace("pm25", "temperature"), status=1)
    assert "2 hours are new" in import_table(TABLE.replace("pm25", "no2"))


def test_table_without_values_is_rejected(import_table):
    assert "Found no hours" in import_table("time,sensor,pm25\n2024-03-13T09:00Z,roof,\n", status=1)


def test_non_utf8_sensor_name_is_rejected(tmp_path):
    (table := tmp_path / "hours.csv").write_bytes(TABLE.replace("roof", "Kraków").encode("latin-1"))
    assert "--encoding" in hazecast_edge("import", table, "--state", tmp_path / "state", status=1)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_table_is_rejected(tmp_path, encoding):
    (table := tmp_path / "hours.csv").write_bytes(TABLE.encode(encoding))
    assert "not UTF-8" in hazecast_edge("import", table, "--state", tmp_path / "state", status=1)


def test_cp1252_header_is_read(tmp_path):
    (table := tmp_path / "hours.csv").write_bytes(TABLE.replace("pm25", "PM2.5 (µg/m³)").encode("cp1252"))
    hazecast_edge("import", table, "--state", tmp_path / "state")
    assert get_hourly_values(read_sources(tmp_path / "state")) == EXPECTED_HOURS


def test_new_state_adopts_a_half_hour_grid_and_rejects_other_hours(import_table, tmp_path):
    import_table(TABLE.replace("+01:00", "+05:30"))
    assert min(get_hourly_values(read_sources(tmp_path / "state"))["=roof"]) == "2024-03-13 03:30"
    assert read_sources(tmp_path / "state").raw.utc_offset == 5.5 * 3600
    assert "not the start of one of this site's hours" in import_table(TABLE, status=1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-03-13T11:05+01:00,a,1,", "hazecast inspect"),
        ("2024-03-13T11:00,a,1,", "--timezone"),
        ("13/03/2024 11:00,a,1,", "not an ISO time"),
        ("2024-03-13T11:00Z,a,about 1,", "'about 1'"),
        ("2024-03-13T11:00Z,,1,", "name is empty"),
        ("2024-03-14T08:00Z,'=roof,99,", "both 10 and 99"),
        ("2024-03-13T11:00Z,a,1,5,50", "more cells"),
    ],
)
def test_rejected_table_changes_nothing(import_table, tmp_path, monkeypatch, row, message):
    monkeypatch.setattr("hazecast_edge.ingest.backfill.importer._BATCH_ROW_COUNT", 1)
    import_table(TABLE)
    assert message in import_table(TABLE.replace("-13T", "-14T") + row, status=1)
    assert get_hourly_values(read_sources(tmp_path / "state")) == EXPECTED_HOURS


def test_locked_state_is_not_modified(import_table, tmp_path):
    with database.lock_directory(tmp_path / "state"):
        assert "Stop it first" in import_table(TABLE, status=1)


def test_import_needs_no_data_frame_library(tmp_path):
    block_imports = "import sys; sys.modules.update(polars=None, pandas=None, hazecast_trainer=None)"
    command = [
        sys.executable,
        "-c",
        f"{block_imports}; from hazecast_edge.__main__ import main; main()",
        "import",
    ]
    subprocess.run(
        [*command, write_file(tmp_path / "a.csv", TABLE), "--state", tmp_path / "state"], check=True
    )
    assert get_hourly_values(read_sources(tmp_path / "state")) == EXPECTED_HOURS
