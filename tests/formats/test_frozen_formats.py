"""Every release must open what earlier ones stored. Add a migration if it cannot: never edit the files."""

import json
import zipfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hazecast_edge.inference.metadata import MODEL_FORMAT
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.storage import state
from hazecast_edge.storage.integrity import find_corruption
from hazecast_edge.storage.schema import MIGRATIONS
from tests.formats.make import STORED_HOURS, TRAFFIC
from tests.support.commands import hazecast_edge
from tests.support.traffic import create_agent

FROZEN = sorted(Path(__file__).parent.glob("[0-9]*"), key=lambda directory: int(directory.name))


def read_schema(directory):
    with state.open_writer(directory) as database:
        query = "SELECT t.name, c.* FROM sqlite_master t, pragma_table_info(t.name) c ORDER BY 1, 2"
        return database.db.execute(query).fetchall()


@pytest.mark.parametrize("frozen", FROZEN, ids=lambda directory: directory.name)
def test_an_agent_resumes_from_a_frozen_state(frozen, tmp_path, mosquitto, influxdb):
    load_model(str(frozen / "model.onnx"))  # also verifies its test vectors
    agent = create_agent(tmp_path, mosquitto.url, influxdb.url, "--trust", frozen / "signing.pub")
    hazecast_edge("restore", frozen / "backup.zip", "--state", agent.state)
    assert read_schema(agent.state) == read_schema(tmp_path)

    expected = json.loads((frozen / "status.json").read_text())
    assert expected.items() <= agent.get_status().items()
    for table in ("hours", "forecasts"):
        hazecast_edge("export", table, "--state", agent.state, "--out", tmp_path / "now.csv")
        frozen_table = pl.read_csv(frozen / f"{table}.csv.gz")
        assert_frame_equal(pl.read_csv(tmp_path / "now.csv").select(frozen_table.columns), frozen_table)

    with agent:
        TRAFFIC.publish(mosquitto.url, TRAFFIC.get_closing_messages(STORED_HOURS, TRAFFIC.hours))
        agent.wait_for_status(
            model_sha256=expected["model_sha256"],
            forecasts_issued=TRAFFIC.sensors * TRAFFIC.hours,
            outbox_pending=0,
            alarms={},
        )
    with state.open_reader(agent.state) as database:
        assert find_corruption(database.db) is None
        assert database.db.execute("PRAGMA integrity_check").fetchall() == [
            ("ok",)
        ]  # also checks the indexes


def test_the_current_formats_are_frozen():
    with zipfile.ZipFile(FROZEN[-1] / "backup.zip") as backup:
        user_version = int.from_bytes(backup.read("state.db")[60:64])
    assert (user_version, load_model(str(FROZEN[-1] / "model.onnx")).info.format) == (
        len(MIGRATIONS),
        MODEL_FORMAT,
    )
