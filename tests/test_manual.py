"""The README's commands run as written, and the manual's links resolve and its TOML examples load."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from urllib.request import urlopen

import pytest

from hazecast_edge.config.loader import load_config
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.times import DAY
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.agents import connect_mqtt
from tests.support.commands import hazecast
from tests.support.servers import ROOT, find_free_port, find_program, get_program_environment, wait_until

README = (ROOT / "README.md").read_text()
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def extract_commands(heading):
    section = README.partition(f"## {heading}")[2].partition("\n## ")[0]
    return [
        line for block in re.findall(r"```sh\n(.*?)```", section, re.DOTALL) for line in block.splitlines()
    ]


def test_a_hobbyist_gets_a_forecast_of_their_own_sensor(tmp_path, mosquitto):
    """tests/deploy covers the first three commands, which install the package."""
    lines = [line.replace("1883", str(mosquitto.port)) for line in extract_commands("Your own sensor")]
    assert lines[:3] == ["sudo deploy/install.sh", "make venv", ". .venv/bin/activate"]
    setup, run, publish, status = (shlex.split(line) for line in lines[3:])
    directories = [
        Path(sys.executable).parent,
        Path(find_program("mosquitto_pub", "mosquitto-clients")).parent,
    ]
    path = os.pathsep.join(map(str, [*directories, os.environ["PATH"]]))
    process_options = {
        "cwd": tmp_path,
        "env": get_program_environment() | {"PATH": path, "XDG_STATE_HOME": str(tmp_path)},
    }
    http_address = f"127.0.0.1:{find_free_port()}"

    with connect_mqtt(mosquitto.url) as sensor:

        def publish_tasmota_reading():
            sensor.publish("tele/porch/SENSOR", '{"Time": "2026-03-14T08:05:00", "SDS0X1": {"PM2.5": 23.8}}')

        def has_forecast(name):
            publish_tasmota_reading()
            try:
                with urlopen(f"http://{http_address}/api/sensor?name={name}") as response:
                    return json.load(response)["forecast"]
            except OSError:
                return None

        setup += ["--broker", mosquitto.url, "--seconds", "2"]
        with subprocess.Popen(setup, stdin=subprocess.PIPE, **process_options) as process:
            process.stdin.write(b"\n" * 10)  # accepts each proposal, and gives no location
            process.stdin.close()
            wait_until(lambda: publish_tasmota_reading() or process.poll() is not None)
        assert process.returncode == 0
        with subprocess.Popen([*run, "--http", http_address], **process_options) as agent:
            try:
                assert len(wait_until(lambda: has_forecast("porch"))["p50"]) == 96
                subprocess.run(publish, check=True, **process_options)
                wait_until(lambda: has_forecast("garden"))
            finally:
                agent.terminate()
    assert (
        "garden"
        in subprocess.run(status, capture_output=True, text=True, check=True, **process_options).stdout
    )


def test_an_analyst_trains_a_model_and_gets_a_verification_report(tmp_path):
    write_hourly_csv(
        tmp_path / "history.csv",
        [simulate_site(days=90, sensor_count=1, start=1_767_225_600 - 60 * DAY).table],
    )
    with chdir(tmp_path):
        for line in extract_commands("Your own model"):
            hazecast(*shlex.split(line)[1:], *(["--trials", 1] if " train " in line else []))
    assert "persistence" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("document", PAGES, ids=lambda document: document.name)
def test_links_resolve(document):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", document.read_text()):
        target = document.parent / file if file else document
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(example, id=document.name)
        for document in PAGES
        for example in re.findall(r"```toml\n(.*?)```", document.read_text(), re.DOTALL)
    ],
)
def test_toml_examples_load(tmp_path, example):
    (config_file := tmp_path / "site.toml").write_text(example)
    load_config(config_file)  # raises UserError for an unknown key or an invalid value
