"""`check` fails wherever `run` would refuse to start."""

import socket
import sqlite3
from contextlib import closing

import pytest

from hazecast_edge.storage.state import open_writer
from tests.support.commands import hazecast_edge
from tests.support.models import build_tiny_model


@pytest.fixture
def run_check(tmp_path, mosquitto):
    with open_writer(tmp_path) as state:
        state.set_utc_offset(0, "the test")
        state.sensors.register_name("kitchen")
        state.commit()

    def run(settings, status):
        (config_path := tmp_path / "site.toml").write_text(settings)
        options = ["--config", config_path, "--state", tmp_path, "--broker", mosquitto.url, "--seconds", 0]
        return hazecast_edge("check", *options, status=status)

    return run


def test_another_hour_grid_fails(run_check, tmp_path):
    assert "start at :00 UTC, but those of Asia/Kolkata at :30" in run_check('timezone = "Asia/Kolkata"', 1)
    (tmp_path / "model.onnx").write_bytes(build_tiny_model(utc_offset=19_800))
    assert "but those of the model at :30" in run_check('model = "model.onnx"', 1)
    assert "The model's hours start at :30" in run_check('model = "model.onnx"\ntimezone = "UTC"', 1)


def test_a_newer_state_fails(run_check, tmp_path):
    with closing(sqlite3.connect(tmp_path / "state.db")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "written by a newer Hazecast" in run_check("", 1)


def test_a_page_address_in_use_fails(run_check):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "Cannot serve the page" in run_check(f'web.listen = "127.0.0.1:{server.getsockname()[1]}"', 1)


def test_a_misspelt_section_gets_the_similar_name(run_check):
    assert "Did you mean kitchen?" in run_check("sensors.kitchn.indoor = true", 0)


def test_an_unknown_clock_setting_is_refused(run_check):
    assert '`clock` must be "arrival" or a time zone' in run_check('sensors.kitchen.clock = "5"', 1)
