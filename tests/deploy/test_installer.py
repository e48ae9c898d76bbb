"""deploy/install.sh, always with a temporary --root, under which it starts no service."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.net.mqtt_client import connect_to_broker
from tests.deploy.test_find_python import write_script
from tests.support.agents import AgentProcess, connect_mqtt
from tests.support.servers import ROOT, Mosquitto, find_program, get_program_environment

pytestmark = pytest.mark.timeout(1800)


def run_command(*command, status=0, **variables):
    environment = get_program_environment() | {"PYTHON": sys.executable} | variables
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=environment, check=False
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result.stderr + result.stdout


@pytest.fixture
def root(tmp_path):
    find_program("systemd-sysusers", "systemd")
    (tmp_path / "root/etc/mosquitto/conf.d").mkdir(parents=True)
    return tmp_path / "root"


def run_installer(root, *options, **keyword_options):
    return run_command(ROOT / "deploy/install.sh", "--root", root, *options, **keyword_options)


def list_files(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_symlink() or path.is_file()}


def verify_units(root, *names):
    """Run `systemd-analyze` on the units `names`, beside copies of the system units that they depend on."""
    shutil.copytree("/lib/systemd/system", root / "lib/systemd/system", symlinks=True)
    (root / "bin").mkdir()
    for name in ("chown", "kill"):
        (root / "bin" / name).touch(0o755)  # systemd-analyze checks only that they are executable
    analyze = find_program("systemd-analyze", "systemd")
    assert run_command(analyze, "verify", f"--root={root}", "--man=no", "--recursive-errors=no", *names) == ""
    for name in names:
        if name.endswith(".service"):
            run_command(analyze, "security", "--offline=yes", f"--root={root}", "--threshold=20", name)


def verify_first_broker(root, directory, password):
    """Run Mosquitto with the generated login settings, on a loopback listener."""
    settings = (root / "etc/mosquitto/conf.d/home.conf").read_text().removeprefix("listener 1883\n")
    (password_file := directory / "password").write_text(password)
    with Mosquitto(directory / "first", settings) as broker:
        connect_to_broker(BrokerConfig(broker.url, "home", password_file)).disconnect()
        with pytest.raises(UserError, match="refused us"):
            connect_to_broker(BrokerConfig(broker.url))
    assert password in (root / "etc/hazecast/secrets.env").read_text()
    assert password not in (root / "etc/mosquitto/passwords").read_text()


def test_install_run_failed_upgrade_and_removal(root, tmp_path, mosquitto):
    (trial_config := tmp_path / "hazecast.toml").write_text('# My trial\nstate = "trial"\n')
    shutil.unpack_archive(ROOT / "tests/formats/1/backup.zip", tmp_path / "trial")
    with connect_mqtt(mosquitto.url) as sensor:
        sensor.publish("tele/porch/SENSOR", '{"SDS0X1": {"PM2.5": 23.8}}', retain=True)
    path = f"{os.environ['PATH']}:{Path(find_program('mosquitto_passwd', 'mosquitto')).parent}"
    setup_options = ["--yes", "--broker", mosquitto.url, "--seconds", "1"]
    output = run_installer(root, "--first-broker", "--adopt", trial_config, "--", *setup_options, PATH=path)
    assert "Installed hazecast" in output
    assert output.endswith("The page is at http://127.0.0.1:8096/\n")
    assert re.match(r"(?s)# My trial\n.*sensors.porch", (root / "etc/hazecast/site.toml").read_text())
    trial_database = next(tmp_path.glob("trial.adopted-*/state.db"))
    assert (root / "var/lib/hazecast/state.db").read_bytes() == trial_database.read_bytes()
    shutil.rmtree(root / "var/lib/hazecast")  # it has another device name than the agent below
    verify_first_broker(root, tmp_path, re.search(r"user home, password (\w{20})\n", output)[1])
    assert "already configured" in run_installer(root, "--first-broker", status=1)
    assert "would replace" in run_installer(root, "--adopt", trial_config, status=1)
    assert ".local" not in re.search(r"Give your sensors the broker (\S+),", output)[1]
    assert (root / "etc/passwd").read_text().startswith("hazecast:")
    assert (root / "etc/systemd/system/multi-user.target.wants/hazecast.service").is_symlink()
    assert (root / "etc/hazecast/secrets.env").stat().st_mode & 0o777 == 0o600
    assert (root / "etc/mosquitto/conf.d/hazecast.conf").exists()
    verify_units(root, "hazecast.service")

    password, passwords = "a $(b) \\c #d=", tmp_path / "passwords"
    run_command(find_program("mosquitto_passwd", "mosquitto"), "-c", "-b", passwords, "roof", password)
    with Mosquitto(tmp_path / "locked", f"password_file {passwords}") as broker:
        with (root / "etc/hazecast/secrets.env").open("a") as secrets:
            secrets.write(f"HAZECAST_MQTT_USERNAME=roof\nHAZECAST_MQTT_PASSWORD='{password}'")
        (root / "etc/hazecast/site.toml").write_text(f'name = "roof"\n[broker]\nurl = "{broker.url}"\n')
        program, agent = root / "usr/local/bin/hazecast-edge", AgentProcess(tmp_path)
        agent.command = [program, "run", "--http", "off"]
        with agent:
            assert "roof, running" in run_command(program, "status")

    assert "Nothing was installed or changed" in run_installer(
        root, status=1, PIP_NO_INDEX="1", PIP_FIND_LINKS=""
    )
    assert "roof, not running" in run_command(program, "status")

    run_installer(root, "--remove")
    remaining_files = {name for name in list_files(root) if "hazecast" in name}
    assert {"etc/hazecast/site.toml", "var/lib/hazecast/state.db"} <= remaining_files
    assert not [name for name in remaining_files if name.startswith(("opt", "usr", "etc/systemd"))]
    run_installer(root, "--purge")
    assert not [name for name in list_files(root) if "hazecast" in name]


@pytest.mark.long
def test_an_upgrade_keeps_the_configuration_and_can_add_retraining(root):
    run_installer(root)
    (root / "etc/hazecast/site.toml").write_text('prefix = "mine"\n')
    write_script(root / "usr/local/bin/hazecast", '[ "${0##*/}" != hazecast-edge ] || exit')  # as in 0.1.0
    write_script(root / "root/.local/state/hazecast-operator/models/old.onnx", "")
    run_installer(root, "--retrain")
    assert (root / "var/lib/hazecast-operator/models/old.onnx").exists()
    assert sorted(path.name for path in (root / "opt/hazecast").iterdir()) == ["b", "current"]
    assert (
        root / "etc/hazecast/site.toml"
    ).read_text() == 'prefix = "mine"\n\n[updates]\ntrust = ["signing.pub"]\n'
    assert (root / "etc/hazecast/signing.key").stat().st_mode & 0o777 == 0o600
    assert "--key" in run_command(root / "usr/local/bin/hazecast", "retrain", "--help")
    verify_units(root, "hazecast-retrain.service", "hazecast-retrain.timer")


def test_the_wrapper_shares_the_timers_state_and_tells_other_users_to_use_sudo(root, tmp_path):
    wrapper = write_script(root / "usr/local/bin/hazecast", (ROOT / "deploy/systemd/wrapper").read_text())
    write_script(root / "opt/hazecast/current/bin/hazecast", 'echo "$XDG_STATE_HOME"')
    write_script(tmp_path / "id", "echo 1000")
    output = run_command(wrapper, "rollback", PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert output.startswith("Note: without sudo")
    assert output.endswith(f"\n{root}/var/lib\n")


def test_a_32_bit_system_is_refused(root, tmp_path):
    write_script(tmp_path / "getconf", "echo 32")
    assert "This system is 32-bit" in run_installer(root, status=1, PATH=f"{tmp_path}:{os.environ['PATH']}")
    assert not list_files(root)


def test_an_unusable_python_is_refused_with_the_remedy(root, tmp_path):
    assert "unset PYTHON" in run_installer(root, status=1, PYTHON=str(tmp_path / "python"))
    assert not list_files(root)


def test_the_scripts_pass_shellcheck():
    scripts = [*ROOT.glob("deploy/**/*.sh"), ROOT / "deploy/systemd/wrapper", *ROOT.glob(".ci/*")]
    run_command(find_program("shellcheck", "shellcheck"), *scripts)
