"""The README's commands and the service, as a new user runs them on a bare Debian 12 under a real systemd."""

import json
import re
import shutil
import time
import tomllib

import pytest

from hazecast_edge.data.hourly_csv import write_hourly_csv
from hazecast_edge.data.times import DAY
from hazecast_trainer.demo.simulation import simulate_site
from tests.support.debian_machine import CLONE, FIRST_RELEASE_COMMIT, TIME_ZONE, USER, machine  # noqa: F401
from tests.support.debian_root import copy_interpreter
from tests.support.models import build_tiny_model
from tests.support.servers import wait_until

# ruff: noqa: F811
pytestmark = [pytest.mark.long, pytest.mark.timeout(3600)]

PLANTOWER = '{"PMS5003": {"PM2.5": 12, "PM10": 15}}'
INSTALL_PREREQUISITES = "sudo apt install -y make python3-venv"


def publish_message(machine, topic, payload, options=""):
    machine.run(f"mosquitto_pub -h localhost -p 1883 -q 1 {options} -t {topic} -m '{payload}'")


def fetch_page(machine, path):
    """Return the body at `path`, once its status is 200."""
    code = f"import urllib.request as r; print(r.urlopen('http://127.0.0.1:8096{path}').read().decode())"
    return wait_until(lambda: machine.run(f'python3 -c "{code}" 2>/dev/null || sleep 1'), path)


def wait_for_forecast(machine, sensor):
    def fetch_forecast():
        return json.loads(fetch_page(machine, f"/api/sensor?name={sensor}"))["forecast"]

    return wait_until(fetch_forecast, f"a forecast for {sensor}")


def get_status(machine):
    return json.loads(machine.run("sudo hazecast-edge status --json"))


def read_settings(machine):
    return tomllib.loads((machine.root / "etc/hazecast/site.toml").read_text())


def assert_service_is_healthy(machine):
    assert json.loads(fetch_page(machine, "/healthz")) == {"status": "ok", "alarms": {}}
    assert machine.run("systemctl show --value -p NRestarts hazecast") == "0\n"
    assert "Traceback" not in machine.run("sudo journalctl -u hazecast")


def test_make_demo_and_make_test_need_only_debians_python(machine):
    machine.run(INSTALL_PREREQUISITES)
    assert "forecasts out" in machine.run('make demo ARGS="--seconds 5"')
    tests = "tests/formats/test_frozen_formats.py tests/system/test_page.py -k 'resumes or empty_page'"
    assert re.search(r"\n\d+ passed in ", machine.run(f'make test ARGS="{tests}"'))  # and none skipped
    for program in ("sbin/mosquitto", "bin/influxd", "lib/chromium/chromium"):
        assert (machine.root / CLONE / ".servers/usr" / program).exists()


def test_make_demo_works_with_only_a_newer_python(machine):
    executable = shutil.which("python3.15") or pytest.skip("needs python3.15 on PATH")
    copy_interpreter(machine.root / "usr/local", executable)
    machine.run("sudo apt install -y make; sudo apt autopurge -y python3.11-minimal")
    assert "forecasts out" in machine.run('make demo ARGS="--seconds 5"')


def test_a_first_installation_survives_a_reboot_retrains_and_is_removed(machine):
    login = install_with_first_broker(machine)
    assert "Hazecast" in fetch_page(machine, "/")
    publish_message(machine, "hazecast/readings/garden", '{"pm25": 14.2}', login)
    wait_for_forecast(machine, "garden")
    assert "Seccomp:\t2" in machine.run("cat /proc/$(systemctl show --value -p MainPID hazecast)/status")
    machine.run("sudo systemctl reload hazecast")
    assert_service_is_healthy(machine)

    machine.run("sudo systemctl stop hazecast")
    publish_message(machine, "hazecast/readings/queued", '{"pm25": 8}', login)
    machine.shut_down()
    machine.boot()
    for sensor in ("garden", "queued"):
        wait_for_forecast(machine, sensor)

    publish_message(machine, "tele/porch/SENSOR", PLANTOWER, f"{login} --retain")
    machine.run("sudo hazecast-edge setup --yes --seconds 2")
    assert read_settings(machine)["sources"] == [{"preset": "tasmota", "devices": ["porch"]}]
    publish_message(machine, "tele/porch/SENSOR", PLANTOWER, login)
    wait_for_forecast(machine, "porch")

    verify_retraining(machine)
    assert_service_is_healthy(machine)
    verify_removal(machine)


def install_with_first_broker(machine):
    """Answer the installer's questions, and return the options of `mosquitto_pub` for the printed login."""
    answers = {
        "install one on this computer?": "y",
        "Listen again?": "n",
        "time zone": "",
        "Which index?": "",
        "other computers": "",
        "Latitude, longitude": "",
    }
    output = machine.run("sudo deploy/install.sh", answers=answers)
    assert "The page is at http://127.0.0.1:8096/" in output
    assert (read_settings(machine)["timezone"], read_settings(machine)["answers"]) == (
        TIME_ZONE,
        {"standard": "eu-2024"},
    )
    address, password = re.search(r"broker (\S+), port 1883, user home, password (\w+)", output).groups()
    machine.run(f"mosquitto_pub -h {address} -u home -P {password} -t test -n")
    assert "not authorised" in machine.run(f"mosquitto_pub -h {address} -t test -n", status=5)
    return f"-u home -P {password}"


def verify_retraining(machine):
    """Publish a biased model by hand, so that the timer's unit has one to beat, then roll back."""
    machine.run("sudo deploy/install.sh --retrain")
    assert "Sun " in machine.run("systemctl list-timers hazecast-retrain.timer")
    (machine.root / CLONE / "biased.onnx").write_bytes(build_tiny_model(offset=100))
    machine.run("sudo hazecast publish biased.onnx --key /etc/hazecast/signing.key --wait")
    old_checksum = get_status(machine)["model_sha256"]
    table = simulate_site(days=40, sensor_count=1, start=int(time.time()) - 41 * DAY).table
    write_hourly_csv(machine.root / CLONE / "history.csv", [table])
    machine.run("sudo systemctl stop hazecast; sudo hazecast-edge import history.csv")
    machine.run("sudo systemctl start hazecast")

    machine.run("sudo systemctl start hazecast-retrain || true; sudo journalctl -u hazecast-retrain")
    assert machine.run("systemctl show --value -p Result hazecast-retrain") == "success\n"
    wait_until(lambda: get_status(machine)["model_sha256"] != old_checksum, "the retrained model")
    machine.run("sudo hazecast rollback --key /etc/hazecast/signing.key --wait")
    wait_until(lambda: get_status(machine)["model_sha256"] == old_checksum, "the previous model")
    assert len(list(machine.root.glob("var/lib/hazecast-operator/models/*.onnx"))) == 2


def verify_removal(machine):
    machine.run("sudo deploy/install.sh --remove")
    machine.run("pgrep -u hazecast", status=1)
    assert (machine.root / "var/lib/hazecast/state.db").exists()
    machine.run("sudo deploy/install.sh --purge")
    assert machine.run("sudo find /etc /opt /usr /var -name '*hazecast*'") == ""
    assert machine.run("systemctl is-system-running") == "running\n"


def test_an_upgrade_from_the_first_release_keeps_state_and_configuration(machine):
    machine.check_out(FIRST_RELEASE_COMMIT)
    machine.run("sudo apt install -y mosquitto mosquitto-clients")
    machine.run("sudo PYTHON=/srv/python/bin/python deploy/install.sh")
    config_text = 'name = "roof"  # Mine\nprefix = "mine"\n'
    (machine.root / "etc/hazecast/site.toml").write_text(config_text)
    machine.run("sudo systemctl restart hazecast")
    wait_until(lambda: "mine/readings" in machine.run("sudo journalctl -u hazecast"), "the subscription")
    publish_message(machine, "mine/readings/garden", '{"pm25": 14.2}')
    wait_for_forecast(machine, "garden")

    machine.check_out()
    machine.run("sudo deploy/install.sh")
    assert (machine.root / "etc/hazecast/site.toml").read_text() == config_text
    wait_for_forecast(machine, "garden")
    publish_message(machine, "mine/readings/shed", '{"pm25": 9}')
    wait_for_forecast(machine, "shed")
    assert get_status(machine)["readings_accepted"] == 2
    assert "/opt/hazecast/b/bin/python" in machine.run("pgrep -u hazecast -a")
    assert_service_is_healthy(machine)


def test_a_trial_with_a_typed_login_is_adopted_once_it_stops(machine):
    machine.run(f"{INSTALL_PREREQUISITES} mosquitto mosquitto-clients")
    machine.run(
        "sudo mosquitto_passwd -c -b /etc/mosquitto/users me secret;"
        "printf 'listener 1883\\npassword_file /etc/mosquitto/users\\n' |"
        "sudo tee /etc/mosquitto/conf.d/my.conf; sudo systemctl restart mosquitto"
    )
    login = "-u me -P secret"
    publish_message(machine, "tele/porch/SENSOR", PLANTOWER, f"{login} --retain")
    answers = {"User name": "me", "Password": "secret"} | dict.fromkeys(
        ("again?", "added?", "indoors?", "calibration?", "time zone", "index?", "computers", "Latitude"), ""
    )
    machine.run("make venv; . .venv/bin/activate; hazecast-edge setup --seconds 2", answers=answers)
    machine.run(
        ". .venv/bin/activate; hazecast-edge run --config hazecast.toml >trial.log 2>&1 & echo $! >pid"
    )
    wait_until(lambda: "Listening to" in (machine.root / CLONE / "trial.log").read_text(), "the trial agent")
    publish_message(machine, "hazecast/readings/garden", '{"pm25": 14.2}', login)
    wait_for_forecast(machine, "garden")

    def stop_trial():
        machine.run("kill $(cat pid); tail --pid $(cat pid) -f /dev/null")
        return "y"

    machine.run("sudo deploy/install.sh -- --yes --seconds 2", answers={"hazecast.toml again?": stop_trial})
    assert read_settings(machine)["sensors"]["porch"] == {"indoor": False, "calibration": "epa"}
    assert not (machine.root / f"home/{USER}/.local/state/hazecast").exists()
    wait_for_forecast(machine, "garden")
    publish_message(machine, "hazecast/readings/shed", '{"pm25": 9}', login)
    wait_for_forecast(machine, "shed")
    assert_service_is_healthy(machine)
