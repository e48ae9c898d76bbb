"""`hazecast demo`, as a process, with its embedded broker and the real agent."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest

from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.servers import is_listening, wait_until

LAST_LINE = r"\n(\d+) readings in, (\d+) forecasts out\n\Z"


@contextmanager
def run_demo(directory, *arguments):
    """Yield the demo's process, and a function that returns its output so far."""
    (directory / "tmp").mkdir()
    environment = os.environ | {"TMPDIR": str(directory / "tmp"), "XDG_CACHE_HOME": str(directory / "cache")}
    command = [sys.executable, "-m", "hazecast_trainer", "demo", *map(str, arguments)]
    with (directory / "out").open("w") as output_file:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output_file, stderr=output_file, env=environment
        )
    try:
        yield process, (directory / "out").read_text
    finally:
        process.kill()
        process.wait()


def test_the_demo_trains_forecasts_and_prints_the_agents_counts(tmp_path):
    with run_demo(tmp_path, "--seconds", 3) as (process, read_output):
        assert process.wait(280) == 0, read_output()
    reading_count, forecast_count = map(int, re.search(LAST_LINE, read_output()).groups())
    assert reading_count >= forecast_count > 0
    assert all(
        phrase in read_output() for phrase in ("Simulated", "Trained a model", "●", "http://127.0.0.1:")
    )
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.long)])
def test_a_short_history_uses_the_starter_and_the_agent_exits_with_the_demo(tmp_path, stop_signal):
    write_hourly_csv(tmp_path / "h.csv", [simulate_site(days=2, sensor_count=1, utc_offset=19_800).table])
    with run_demo(tmp_path, tmp_path / "h.csv") as (process, read_output):
        page_url = wait_until(lambda: re.search(r"http://\S+", read_output()), "the first forecast", 120)[0]
        with urlopen(page_url, timeout=30) as response:
            assert b"Hazecast" in response.read()
        process.send_signal(stop_signal)
        status = process.wait(60)
    wait_until(lambda: not is_listening(urlsplit(page_url).port), "the agent to exit")
    assert "starter model" in read_output()
    if stop_signal == signal.SIGINT:
        assert status == 0
        assert re.search(LAST_LINE, read_output())
        assert not list((tmp_path / "tmp").iterdir())
