"""Corruption detection, recovery, backup and restore, on a real agent's state."""

import random
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from hazecast_edge.config.site import Config
from hazecast_edge.data.times import HOUR, MICROSECONDS_PER_SECOND
from hazecast_edge.storage.backup import restore_backup
from hazecast_edge.storage.integrity import ROW_INVARIANTS, CorruptStateError, find_corruption
from hazecast_edge.storage.recovery import salvage_database
from hazecast_edge.storage.replacement import finish_replacement
from hazecast_edge.storage.state import open_reader, open_writer
from hazecast_edge.storage.status import describe_state
from tests.support.commands import hazecast_edge
from tests.support.corruption import PAGE_SIZE, corrupt_pages, find_pages
from tests.support.forecasts import make_forecast_batch
from tests.support.servers import ROOT

BACKUP_PATH = ROOT / "tests/formats/1/backup.zip"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Return an intact state directory, with many pages of readings and every forecast sent."""
    directory = tmp_path_factory.mktemp("original")
    restore_backup(BACKUP_PATH, directory)
    with open_writer(directory) as state:
        for second in range(3000):
            time_us = (state.values.closed_hour + HOUR + second) * MICROSECONDS_PER_SECOND + 1
            state.readings.add_reading(time_us, 0, {"pm25": 12.5})
        state.outbox.set_cursor("forecasts", state.outbox.get_newest_id("forecasts"))
        state.commit()
    return directory


@pytest.fixture
def directory(original, tmp_path):
    return shutil.copytree(original, tmp_path / "state")


def read_rows(directory, table):
    with closing(sqlite3.connect(directory / "state.db")) as db:
        return set(db.execute(f"SELECT * FROM {table}"))


def find_symptom(directory):
    try:
        with open_reader(directory) as state:
            return find_corruption(state.db)
    except CorruptStateError as error:
        return error.symptom


def recover_and_verify(directory):
    """Salvage the database, check that every recovered row can be decoded, and return the summary."""
    summary, _ = salvage_database(Config(state=directory), lambda: None)
    with open_writer(directory) as state:
        assert find_corruption(state.db) is None
        list(state.forecasts.iter_sets())
        list(state.hours.read_after(0, 1000))
        describe_state(state)
    return summary


def test_an_intact_state_shows_no_corruption_and_is_recovered_completely(directory, original):
    assert find_symptom(directory) is None
    recover_and_verify(directory)
    for table in ROW_INVARIANTS:
        assert read_rows(directory, table) == read_rows(original, table)


@pytest.mark.parametrize("table", ["readings", "forecasts"])
@pytest.mark.parametrize("leaf_indices", [[0], [-1], [0, 2, 3, 6, -1]])
def test_only_the_rows_of_corrupt_pages_are_lost(directory, original, table, leaf_indices):
    leaves, original_rows = find_pages(directory, table, leaves=True), read_rows(original, table)
    pages, data = [leaves[index] for index in leaf_indices], (directory / "state.db").read_bytes()
    cell_count = sum(int.from_bytes(data[(page - 1) * PAGE_SIZE :][3:5]) for page in pages)
    corrupt_pages(directory, pages)
    assert find_symptom(directory)
    recover_and_verify(directory)
    recovered_rows = read_rows(directory, table)
    assert recovered_rows < original_rows
    # In a WITHOUT ROWID table, the parent page holds the rows on either side of a leaf.
    assert 0 <= len(original_rows - recovered_rows) - cell_count <= 2 * len(pages)

    with open_reader(original) as state:
        original_cursor = state.outbox.get_cursor("forecasts")
    with open_writer(directory) as state:
        cursor = state.outbox.get_cursor("forecasts")
        assert cursor == state.outbox.get_newest_id("forecasts")
        assert (cursor < original_cursor) == (table == "forecasts" and -1 in leaf_indices)
        origin = state.values.closed_hour + HOUR
        state.forecasts.add_batch(
            make_forecast_batch({state.sensors.list_names()[0]: 5}, origin=origin), "sha"
        )
        assert [forecasts.origin for forecasts in state.forecasts.read_after(cursor, 10)[1]] == [origin]


def test_names_are_recovered_from_their_index(directory, original):
    corrupt_pages(directory, find_pages(directory, "sensors") + find_pages(directory, "quantities"))
    recover_and_verify(directory)
    recovered_names = {row[:2] for row in read_rows(directory, "sensors")}
    assert recovered_names == {row[:2] for row in read_rows(original, "sensors")}
    assert read_rows(directory, "hours") == read_rows(original, "hours")


def test_a_lost_mqtt_session_is_reported(directory, original):
    corrupt_pages(directory, find_pages(directory, "facts"))
    assert "not the MQTT session" in recover_and_verify(directory)
    assert read_rows(directory, "forecasts") == read_rows(original, "forecasts")


def test_a_truncated_file_keeps_its_earlier_rows(directory, original):
    with (directory / "state.db").open("r+b") as file:
        file.truncate(file.seek(0, 2) * 2 // 3 + 100)
    assert find_symptom(directory)
    assert "session" not in recover_and_verify(directory)
    assert len(read_rows(directory, "forecasts")) > len(read_rows(original, "forecasts")) / 2


@pytest.mark.parametrize(
    "content", [b"not a database" * 3, random.Random(0).randbytes(50_000)], ids=["text", "noise"]
)
def test_a_file_that_is_no_database_gives_an_empty_state(directory, content):
    (directory / "state.db").write_bytes(content)
    assert "0 rows of readings" in recover_and_verify(directory)
    assert (directory / "damaged-1/state.db").read_bytes() == content


@pytest.mark.parametrize("seed", range(20))
def test_random_corruption_leaves_a_usable_state(directory, seed):
    rng, data = random.Random(seed), bytearray((directory / "state.db").read_bytes())
    for _ in range(rng.choice([1, 5, 40])):
        size = rng.choice([1, 16, 512, PAGE_SIZE, 4 * PAGE_SIZE])
        start = rng.randrange(len(data) - size) // size * size
        data[start : start + size] = rng.choice([rng.randbytes(size), bytes(size), b"\xff" * size])
    (directory / "state.db").write_bytes(data)
    find_symptom(directory)
    recover_and_verify(directory)


def test_only_the_newest_quarantine_directories_are_kept(directory):
    for _ in range(5):
        recover_and_verify(directory)
    assert sorted(path.name for path in directory.glob("damaged*")) == ["damaged-3", "damaged-4", "damaged-5"]


@pytest.mark.parametrize("rename_count", range(1, 5))
def test_a_replacement_interrupted_between_renames_is_finished(
    directory, original, monkeypatch, rename_count
):
    allowed_renames, rename = iter(range(rename_count)), Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda path, target: (next(allowed_renames), rename(path, target)))
        with pytest.raises((StopIteration, RuntimeError)):
            salvage_database(Config(state=directory), lambda: None)
    finish_replacement(directory)
    expected = read_rows(original, "readings")
    assert read_rows(directory, "readings") == read_rows(directory / "damaged-1", "readings") == expected


def test_commands_report_corruption_and_keep_an_existing_backup(directory, tmp_path):
    corrupt_pages(directory, find_pages(directory, "hours"))
    backup_path, csv_path = shutil.copy(BACKUP_PATH, tmp_path), tmp_path / "hours.csv"
    csv_path.write_text("time,sensor,pm25\n2025-01-01T00:00Z,roof,10\n")
    for command in (
        ["backup", "--out", backup_path],
        ["export", "hours", "--out", tmp_path / "x.csv"],
        ["import", csv_path],
    ):
        assert "is damaged" in hazecast_edge(*command, "--state", directory, status=1)
    assert Path(backup_path).read_bytes() == BACKUP_PATH.read_bytes()


def test_a_restore_quarantines_the_old_database_and_includes_the_models(directory, original, tmp_path):
    (directory / "models").mkdir(exist_ok=True)
    (directory / "models/0123.onnx").write_bytes(b"model")
    hazecast_edge("backup", "--state", directory, "--out", tmp_path / "new.zip")
    assert "replaced-1" in hazecast_edge("restore", BACKUP_PATH, "--state", directory)
    assert read_rows(directory, "readings") < read_rows(directory / "replaced-1", "readings")
    hazecast_edge("restore", tmp_path / "new.zip", "--state", tmp_path / "card")
    assert (tmp_path / "card/models/0123.onnx").read_bytes() == b"model"
    assert read_rows(tmp_path / "card", "readings") == read_rows(original, "readings")


def test_an_invalid_backup_changes_nothing(directory, original, tmp_path):
    valid_bytes, invalid_path = BACKUP_PATH.read_bytes(), tmp_path / "invalid.zip"
    for content in (
        b"",
        valid_bytes[:-500],
        valid_bytes[:5000] + bytes(100) + valid_bytes[5100:],
        {"notes.txt": "?"},
        {"state.db": ""},
    ):
        if isinstance(content, dict):
            with zipfile.ZipFile(invalid_path, "w") as archive:
                archive.writestr(*content.popitem())
        else:
            invalid_path.write_bytes(content)
        assert "Nothing was changed" in hazecast_edge("restore", invalid_path, "--state", directory, status=1)
    assert read_rows(directory, "readings") == read_rows(original, "readings")
    output = hazecast_edge("backup", "--state", directory, "--out", directory / "state.db", status=1)
    assert "inside the state" in output
