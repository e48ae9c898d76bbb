"""`hazecast-edge setup`, against a real Mosquitto with retained readings, and a fake weather server."""

import subprocess
import tomllib

import pytest
from click.testing import CliRunner

from hazecast_edge.__main__ import main
from tests.support.agents import AgentProcess, connect_mqtt, receive_message, send_reading
from tests.support.servers import ROOT, Mosquitto, find_free_port, find_program, get_program_environment

PLANTOWER = '{"PMS5003": {"PM2.5": 12, "PM10": 15}}'


@pytest.fixture
def config_file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("TZ", "Europe/Warsaw")
    return tmp_path / "site.toml"


@pytest.fixture
def run_setup(config_file, weather_server):
    def run(broker_url, *options, answers=(), status=0):
        arguments = ["setup", "--config", config_file, "--broker", broker_url, "--seconds", 0.5, *options]
        arguments += ["--weather-server", weather_server.url]
        stdin = "".join(f"{answer}\n" for answer in answers)
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


def publish_retained(broker, messages):
    with connect_mqtt(broker.url) as client:
        for topic, payload in messages.items():
            client.publish(topic, payload, retain=True)


def test_yes_accepts_the_proposals_and_contacts_no_weather_service(
    run_setup, config_file, mosquitto, weather_server
):
    messages = {"tele/porch/SENSOR": PLANTOWER, "zigbee2mqtt/hall": '{"pm25": 4, "voc_index": 90}'}
    publish_retained(mosquitto, messages | {"hazecast/readings/shed": '{"pm25": 9}'})
    assert run_setup(mosquitto.url, "--yes").endswith("The page is at http://127.0.0.1:8096/\n")
    assert tomllib.loads(text := config_file.read_text()) == {
        "timezone": "Europe/Warsaw",
        "broker": {"url": mosquitto.url},
        "sources": [
            {"preset": "tasmota", "devices": ["porch"]},
            {"preset": "zigbee2mqtt", "devices": ["hall"]},
        ],
        "sensors": {
            "hall": {"indoor": True},
            "porch": {"indoor": False, "calibration": "epa"},
            "shed": {"indoor": False},
        },
        "answers": {"standard": "eu-2024"},
    }
    assert weather_server.queries == []

    assert "needs no change" in run_setup(mosquitto.url, "--yes")
    assert config_file.read_text() == text
    assert "Outlook:" in run_setup(mosquitto.url, "--yes", "--lat", -33.87, "--lon", 151.21)
    assert weather_server.queries[0]["latitude"] == "-33.87"


def test_answers_override_the_proposals_and_bad_ones_are_asked_again(
    run_setup, config_file, mosquitto, weather_server
):
    publish_retained(mosquitto, {f"tele/{name}/SENSOR": PLANTOWER for name in ("attic", "bench", "porch")})
    answers = [mosquitto.url.removeprefix("mqtt://"), "n", "1, 9", "1 3", "1", "n"]
    answers += ["Mars/Olympus", "Europe/London", "", "n", "London", "51.51°N, 0.13°W"]
    output = run_setup(f"mqtt://127.0.0.1:{find_free_port()}", answers=answers)
    settings = tomllib.loads(config_file.read_text())
    assert settings["broker"] == {"url": mosquitto.url}
    assert settings["sources"][0]["devices"] == ["attic", "porch"]
    assert settings["sensors"] == {"attic": {"indoor": True}, "porch": {"indoor": False}}
    assert settings["answers"] == {"standard": "uk"}
    assert settings["outlook"] == {"latitude": 51.51, "longitude": -0.13, "server": weather_server.url}
    assert output.index("your IP address") < output.index("Latitude, longitude")


def test_a_typed_password_is_saved_privately_and_a_refusal_changes_nothing(run_setup, config_file, tmp_path):
    command = [
        find_program("mosquitto_passwd", "mosquitto"),
        "-c",
        "-b",
        tmp_path / "users",
        "home",
        "a $#'b",
    ]
    subprocess.run(command, check=True, env=get_program_environment())
    with Mosquitto(tmp_path / "broker", f"password_file {tmp_path / 'users'}") as broker:
        assert "HAZECAST_MQTT_PASSWORD" in run_setup(broker.url, "--yes", status=1)
        run_setup(broker.url, answers=["home", "a $#'b"], status=1)  # the input ends, as with Ctrl-D
        assert not list(tmp_path.glob("site.*"))
        output = run_setup(broker.url, answers=["home", "wrong", "", "a $#'b", "n", "", "", "", ""])
        assert "a $#'b" not in output + config_file.read_text()
        assert (tmp_path / "site.password").stat().st_mode & 0o777 == 0o600
        run_setup(broker.url, "--yes")


@pytest.mark.parametrize(
    "text",
    [
        '# Mine\n[[sources]]\npreset = "tasmota"  # two\ndevices = [\n  "porch",  # east\n]\n\n'
        '# The hall\n[sensors.porch]\ngroup = "a"\n\n[keep]\nreadings_days = 3  # enough\n',
        '\ufeff# Mine\r\nsources = [{ preset = "tasmota", devices = "porch" }]\r\nsensors = { porch = {} }',
        'sensors.porch.group = "a"  # Mine\nkeep.readings_days = 3\n'
        'sources = [{preset = "tasmota", devices = ["porch"]}]',
        '[sensors.garden]  # Mine\n[[sources]]\npreset = "tasmota"\ndevices = ["porch"]\nname = "garden"\n'
        '[keep]\n[sensors.old]\ngroup = "b"\n[[sources]]\ntopic = "air/{device}"',
    ],
    ids=["headings", "inline tables", "dotted keys", "renamed and interleaved"],
)
def test_a_second_run_adds_a_sensor_and_keeps_settings_and_comments(run_setup, config_file, mosquitto, text):
    config_file.write_bytes(text.encode())
    config_file.chmod(0o640)
    publish_retained(mosquitto, {"tele/porch/SENSOR": PLANTOWER, "tele/shed 2.0/SENSOR": PLANTOWER})
    output = run_setup(mosquitto.url, "--yes")
    assert "New sensors: 1." in output
    assert "ok    shed 2.0\n" in output
    old_settings, new_text = tomllib.loads(text.lstrip("\ufeff")), config_file.read_text()
    settings = tomllib.loads(new_text)
    assert settings["sensors"].pop("shed 2.0") == {"indoor": False, "calibration": "epa"}
    if "shed 2.0" in settings["sources"][0]["devices"]:
        settings["sources"][0]["devices"].remove("shed 2.0")
    else:
        assert settings["sources"].pop() == {"preset": "tasmota", "devices": ["shed 2.0"]}
    assert settings == old_settings | {"broker": {"url": mosquitto.url}}  # no new index or time zone
    assert all(f"#{line.partition('#')[2]}" in new_text for line in text.splitlines())
    assert config_file.stat().st_mode & 0o777 == 0o640


def test_a_running_agent_is_a_new_site_until_it_has_readings_and_its_output_is_no_sensor(
    run_setup, config_file, mosquitto, tmp_path
):
    agent = AgentProcess(tmp_path, "--broker", mosquitto.url)

    def run_setup_on_state():
        config_file.write_text(f'state = "{agent.state}"\n')
        run_setup(mosquitto.url, "--yes")
        return tomllib.loads(config_file.read_text())

    with agent, connect_mqtt(mosquitto.url) as client:
        assert run_setup_on_state()["answers"] == {"standard": "eu-2024"}
        client.subscribe("hazecast/answers/+")
        send_reading(client, "garden", None, pm25=9)
        receive_message(client)
        agent.wait_for_status(readings_accepted=1)
        assert run_setup_on_state().keys() == {"state", "broker"}


def test_the_templates_commented_section_can_be_enabled_afterwards(run_setup, config_file, mosquitto):
    config_file.write_text((ROOT / "deploy/site.toml").read_text())
    run_setup(mosquitto.url, "--yes")
    settings = tomllib.loads(config_file.read_text().replace("# [influx]", "[influx]"))
    assert (settings["timezone"], settings["influx"]) == ("Europe/Warsaw", {})


def test_bad_input_is_refused_and_a_failed_check_sets_the_status(
    run_setup, config_file, mosquitto, weather_server
):
    assert "together" in run_setup(mosquitto.url, "--lat", 1, status=2)
    assert "not changed" in run_setup(mosquitto.url, "--yes", "--lat", "nan", "--lon", 2, status=1)
    config_file.write_text("prefix = town\n")
    assert "needs quotes" in run_setup(mosquitto.url, "--yes", status=1)
    config_file.write_text("")
    weather_server.override_response = lambda query: (400, {"error": True, "reason": "no"})
    assert "FAIL  Outlook" in run_setup(mosquitto.url, "--yes", "--lat", 1, "--lon", 2, status=1)
    assert "latitude = 1" in config_file.read_text()
