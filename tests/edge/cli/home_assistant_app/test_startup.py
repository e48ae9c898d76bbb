"""The app's configuration, history and lifecycle, against a fake Supervisor and a fake Core."""

import platform
import re
import time
from urllib.request import urlopen

import pytest
import yaml

from hazecast_edge import __version__
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.cli import home_assistant_app
from hazecast_edge.cli._home_assistant_app.discovery import NotReadyError
from hazecast_edge.cli._home_assistant_app.history import import_history
from hazecast_edge.cli._home_assistant_app.options import AppOptions
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.storage.state import open_reader
from tests.support.commands import hazecast_edge
from tests.support.servers import ROOT
from tests.support.supervisor import APP_CONFIG, APP_TOKEN, AppProcess


@pytest.fixture(autouse=True)
def add_garden(core):
    entities = {"sensor.garden_pm2_5": (), "sensor.garden_temperature": ("temperature", "°F", 68)}
    core.add_device("Garden", entities)


def test_the_manifest_matches_the_code():
    translations = yaml.safe_load((ROOT / "translations/en.yaml").read_text())["configuration"]
    assert APP_CONFIG["schema"].keys() == translations.keys() == set(AppOptions.__struct_fields__)
    assert APP_CONFIG["schema"]["standard"] == f"list({'|'.join(STANDARDS)})?"
    assert APP_CONFIG["version"] == __version__
    assert APP_CONFIG.keys().isdisjoint(("ports", "host_network"))
    defaults = {parameter.name: parameter.default for parameter in home_assistant_app.command.params}
    assert defaults["listen"].endswith(f":{APP_CONFIG['ingress_port']}")
    dockerfiles = (ROOT / "Dockerfile", ROOT / "deploy/container/Dockerfile")
    assert len({re.search("ARG BASE=.*", path.read_text())[0] for path in dockerfiles}) == 1


def test_the_defaults_come_from_the_supervisor_and_contact_no_weather_service(supervisor, start_discovery):
    supervisor.broker_login = {"username": "addons", "password": "s3cret"}
    config = start_discovery().discover_site().config
    assert (config.broker.url, config.broker.read_credentials()) == (
        "mqtt://127.0.0.1:1883",
        ("addons", "s3cret"),
    )
    assert (config.timezone, config.answers.standard, config.outlook) == ("Europe/Warsaw", "eu-2024", None)


def test_options_override_the_defaults(supervisor, start_discovery):
    supervisor.broker = None
    options = {
        "broker": "nas.lan:1884",
        "username": "air",
        "password": "pw",
        "standard": "uk",
        "prefix": "flat",
    }
    config = start_discovery(weather=True, **options).discover_site().config
    assert (config.outlook.latitude, config.outlook.longitude) == (52.23, 21.01)
    assert (config.broker.url, config.broker.read_credentials()) == ("mqtt://nas.lan:1884", ("air", "pw"))
    assert (config.answers.standard, config.prefix) == ("uk", "flat")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"indoor": ["sensor.a"], "outdoor": ["sensor.a"]}, "sensor.a is in both"),
        ({"broker": "mqtt://user:hunter2@nas"}, "holds a password"),
        ({"prefix": "a/+"}, "without wildcards"),
    ],
)
def test_an_invalid_option_is_named(start_discovery, options, message):
    with pytest.raises(UserError, match=message) as error:
        start_discovery(**options).discover_site()
    assert "hunter2" not in str(error.value)


def test_the_command_needs_the_supervisors_token(supervisor, monkeypatch):
    monkeypatch.delenv("SUPERVISOR_TOKEN", raising=False)
    output = hazecast_edge("home-assistant-app", "--supervisor-url", supervisor.url, status=1)
    assert "SUPERVISOR_TOKEN is not set" in output


def test_the_user_is_notified_once_of_each_change(core, supervisor, start_discovery):
    broker, supervisor.broker = supervisor.broker, None
    for _ in range(2):
        with pytest.raises(NotReadyError, match="Install and start the Mosquitto"):
            start_discovery().discover_site()
    supervisor.broker, core.config["components"] = broker, []
    for _ in range(2):
        start_discovery().discover_site()
    first, second = core.notifications
    assert "Mosquitto" in first
    assert "add the MQTT integration" in second


@pytest.mark.parametrize(
    ("zone", "shift"), [("Europe/Warsaw", 0), ("Asia/Kolkata", 1800), ("Asia/Kathmandu", 900)]
)
def test_history_is_imported_once_and_later_gaps_are_filled(core, start_discovery, zone, shift):
    def import_values():
        discovery = start_discovery()
        site = discovery.discover_site()
        hour_count = import_history(discovery.client, site, discovery.records)
        discovery.save_records()
        with open_reader(site.config.state) as state:
            table = state.hours.read_range("raw", start + shift, start + shift + 2 * HOUR)
        return hour_count, table.get_column("pm25")[0].tolist(), table.get_column("temperature")[0, 0]

    start = int(time.time()) // HOUR * HOUR - 5 * HOUR
    core.config["time_zone"] = zone
    core.statistics = {
        "sensor.garden_pm2_5": {start - 400 * DAY: 3, start: 12.5, start + HOUR: None},
        "sensor.garden_temperature": {start: 50},
    }
    assert import_values() == (2, pytest.approx([12.5, float("nan")], nan_ok=True), 10)
    core.statistics["sensor.garden_pm2_5"] |= {start: 99, start + HOUR: 7}
    core.statistics_starts.clear()
    assert import_values() == (1, [12.5, 7], 10)
    assert min(core.statistics_starts) > start - 2 * DAY


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="malloc_stats is glibc's")
def test_the_threads_of_the_app_share_one_malloc_arena(core, supervisor, tmp_path):
    core.config["state"], app = "STARTING", AppProcess(tmp_path / "data", supervisor)
    script = "import atexit, ctypes; atexit.register(ctypes.CDLL(None).malloc_stats)"
    app.command[1:3] = "-c", f"{script}; from hazecast_edge.__main__ import main; main()"
    with app:
        app.wait_until(lambda: b"Waiting for Home Assistant to start" in supervisor.fetch_page())
        app.stop()
    assert re.findall(r"Arena \d+", app.read_log()) == ["Arena 0"]


def test_the_app_waits_then_forecasts_and_adds_a_sensor(core, supervisor, mosquitto, tmp_path):
    def wait_for_forecast(name):
        app.wait_until(lambda: supervisor.fetch_json("api/sensor", name=name).get("forecast"), name)

    def assert_only_ingress_connects():
        with pytest.raises(OSError, match=r"closed connection|reset by peer|Broken pipe"):
            urlopen(f"http://127.0.0.1:{supervisor.app_port}/", timeout=30)

    core.config["state"], core.statistics, supervisor.broker = "STARTING", None, mosquitto
    with AppProcess(tmp_path / "data", supervisor) as app:
        app.wait_until(lambda: b"Waiting for Home Assistant to start" in supervisor.fetch_page())
        assert_only_ingress_connects()
        core.config["state"] = "RUNNING"
        wait_for_forecast("Garden")
        assert_only_ingress_connects()
        assert b"turn it on in the app's Configuration tab" in supervisor.fetch_page("api/status")
        core.add_device("Porch", {"sensor.porch_pm2_5": ()})
        wait_for_forecast("Porch")
        app.stop()
    assert "Cannot import history from the recorder" in app.read_log()
    assert app.read_log().count("the agent restarts") == 1
    assert APP_TOKEN not in app.read_log()
