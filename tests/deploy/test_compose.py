"""Checks of the Compose stack that need no container engine. No container is built or run."""

import json
import os
import re
import shutil
import subprocess
import sys
from getpass import getuser
from pathlib import Path

import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config
from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.agents import AgentProcess, connect_mqtt
from tests.support.commands import hazecast_edge
from tests.support.servers import ROOT, Server, find_program, skip_or_fail


@pytest.fixture
def directory(tmp_path):
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns(".env", "site"))
    return tmp_path / "deploy/container"


def run_compose_config(directory, *options):
    compose = shutil.which("docker-compose") or skip_or_fail(
        "docker-compose (conda-forge has it) is not on PATH"
    )
    command = [compose, *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


def load_services(directory, *setup_arguments, profile=None):
    subprocess.run([directory / "setup.sh", *setup_arguments], check=True)
    result = run_compose_config(directory, *(["--profile", profile] if profile else []))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


@pytest.fixture
def services(directory):
    return load_services(directory)


def test_there_are_no_default_passwords(directory):
    assert "run ./setup.sh first" in run_compose_config(directory).stderr
    subprocess.run([directory / "setup.sh"], check=True)
    generated = (directory / ".env").read_text()
    assert len(set(re.findall(r"_PASSWORD=([0-9a-f]{32})\n", generated))) == 6
    assert (directory / ".env").stat().st_mode & 0o777 == 0o600
    subprocess.run([directory / "setup.sh"], check=True)
    assert (directory / ".env").read_text() == generated


def test_images_are_pinned_ports_are_on_loopback_and_mounts_exist(services):
    assert services.keys() == {"agent", "mosquitto", "influxdb", "grafana"}
    for service in services.values():
        assert "build" in service or re.search(r":\d+\.\d+\.\d+$", service["image"])
        assert [port["host_ip"] for port in service["ports"]] == ["127.0.0.1"]
        assert all(Path(mount["source"]).exists() for mount in service["volumes"] if mount["type"] == "bind")
    provisioning = (ROOT / "deploy/grafana/provisioning/datasources/hazecast.yaml").read_text()
    assert set(re.findall(r"\$(\w+)", provisioning)) <= services["grafana"]["environment"].keys()


def test_the_influxdb_image_is_of_a_maintained_series(services):
    version = services["influxdb"]["image"].removeprefix("influxdb:")
    assert (1, 13) <= tuple(map(int, version.split("."))) < (2,)  # the variables are those of version 1


def test_the_commands_of_broker_and_agent_work_together(services, directory, tmp_path, influxdb):
    """Run both with local paths and ports substituted for the containers'."""
    broker = Server(tmp_path / "mosquitto")

    def replace_container_paths(text):
        text = text.replace("/mosquitto/", f"{broker.directory}/").replace("$$", "$")
        text = text.replace("listener 1883", f"user {getuser()}\nlistener {broker.port} 127.0.0.1")
        text = text.replace("mosquitto:1883", f"127.0.0.1:{broker.port}").replace(
            "0.0.0.0:8096", "127.0.0.1:0"
        )
        return text.replace("http://influxdb:8086", influxdb.url).replace(
            "/etc/hazecast", str(directory / "site")
        )

    for mount in services["mosquitto"]["volumes"]:
        target = Path(replace_container_paths(mount["target"]))
        (target.parent if mount["type"] == "bind" else target).mkdir(parents=True, exist_ok=True)
        if mount["type"] == "bind":
            target.write_text(replace_container_paths(Path(mount["source"]).read_text()))
    programs = [Path(find_program(name, "mosquitto")).parent for name in ("mosquitto", "mosquitto_passwd")]
    variables = services["mosquitto"]["environment"] | {"PATH": os.pathsep.join(map(str, programs))}
    broker.command = ["env", *map("=".join, variables.items()), "/bin/sh"]
    broker.command += map(replace_container_paths, services["mosquitto"]["command"][1:])

    site_file = directory / "site/site.toml"
    site_file.write_text(replace_container_paths(site_file.read_text()))
    environment = os.environ | {
        name: replace_container_paths(value) for name, value in services["agent"]["environment"].items()
    }
    agent = AgentProcess(
        tmp_path, *map(replace_container_paths, services["agent"]["command"][1:]), environment=environment
    )
    with broker, agent, pytest.raises(UserError, match="refused us"):
        connect_mqtt(f"mqtt://127.0.0.1:{broker.port}").__enter__()  # anonymous, unlike the agent


def test_the_sites_own_broker_replaces_the_bundled_one_and_its_login(services, directory):
    site_file = directory / "site/site.toml"
    site_file.write_text(site_file.read_text().replace("mosquitto:1883", "hub.example:1883"))
    own_services = load_services(directory)
    assert "mosquitto" not in own_services
    assert "--broker" not in own_services["agent"]["command"]
    assert own_services["agent"]["environment"]["HAZECAST_MQTT_PASSWORD"] == ""
    env_file = directory / ".env"
    env_file.write_text(env_file.read_text().replace("MQTT_PASSWORD=''", "MQTT_PASSWORD='mine'"))
    assert load_services(directory)["agent"]["environment"]["HAZECAST_MQTT_PASSWORD"] == "mine"
    assert load_config(site_file).broker.url == "mqtt://hub.example:1883"


def test_the_setup_script_refuses_a_broker_url_that_would_not_take_effect(services, directory):
    for url, message in (
        ("mqtt://localhost", "container itself"),
        ("mqtt://hub", "already"),
        ("hub", "look like"),
    ):
        result = subprocess.run([directory / "setup.sh", url], capture_output=True, text=True, check=False)
        assert (result.returncode, message in result.stderr) == (1, True)


def test_the_retraining_job_reads_the_state_and_reaches_the_agent(directory, tmp_path, mosquitto):
    """Run its entry point with local paths. The history is too short to train on, which keeps this quick."""
    job = load_services(directory, "mqtt://hub.example:1883", profile="retrain")["retrain"]
    assert job["build"]["args"] == {"EXTRAS": "[train]"}
    assert {mount["target"] for mount in job["volumes"]} >= {
        "/var/lib/hazecast",
        "/var/lib/hazecast-operator",
    }
    site_file, script = directory / "site/site.toml", directory / "retrain.sh"
    site_text = site_file.read_text().replace("mqtt://hub.example:1883", mosquitto.url)
    site_file.write_text(f'{site_text}[updates]\ntrust = ["signing.pub"]\n')
    script.write_text(script.read_text().replace("/var/lib", str(tmp_path)))
    environment = (
        os.environ
        | job["environment"]
        | {
            "HAZECAST_CONFIG": str(site_file),
            "XDG_STATE_HOME": str(tmp_path),
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            "MPLCONFIGDIR": str(tmp_path / "cache"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
    )
    public_key = subprocess.check_output(["sh", script, "public-key"], env=environment)
    (directory / "site/signing.pub").write_bytes(public_key)
    write_hourly_csv(tmp_path / "history.csv", [simulate_site(days=3, sensor_count=1).table])
    hazecast_edge("import", tmp_path / "history.csv", "--state", tmp_path / "hazecast", "--timezone", "UTC")
    with AgentProcess(tmp_path, "--state", tmp_path / "hazecast", environment=environment):
        assert "too few new days" in subprocess.check_output(["sh", script], env=environment, text=True)
