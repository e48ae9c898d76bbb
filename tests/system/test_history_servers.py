"""History from a real InfluxDB 1 and a real Home Assistant."""

import time
from urllib.request import urlopen

import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.net import influx_query
from hazecast_edge.sinks.influx.line_protocol import escape_tag
from tests.support.commands import hazecast_edge
from tests.support.history import get_hourly_values, read_sources, write_file
from tests.support.home_assistant import home_assistant  # noqa: F401
from tests.support.servers import InfluxDB, find_free_port

START = int(time.time()) // DAY * DAY - 10 * DAY
NAME = 'a,b "c"=d\\'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    hours = range(START, START + 7 * DAY, HOUR)
    lines = [
        f"observation,sensor={escape_tag(NAME)} pm25={index / 2},pm25_raw={index},humidity=50 {hour}"
        for index, hour in enumerate(hours)
    ]
    lines += [f"observation,sensor=yard pm25=7 {START}", f"observation,sensor=yard,site=town pm25=90 {START}"]
    lines += [
        f'my\\ "air",host=pi,room={room} PM2.5={level + index % 2}i,temp_f=50,state="ok" {START + 60 * index}'
        for room, level in (("shed", 10), ("attic", 30))
        for index in range(180)
    ]
    with InfluxDB(tmp_path_factory.mktemp("influxdb")) as server:
        urlopen(f"{server.url}/write?db=air&precision=s", "\n".join(lines).encode()).close()
        yield server


def test_the_agents_hours_are_read_raw_and_for_one_site(server):
    hourly_values = get_hourly_values(read_sources(f"influx+{server.url}/air"))
    assert list(hourly_values[NAME].values()) == [*range(7 * 24)]
    assert list(hourly_values["yard"].values()) == [7]
    town = get_hourly_values(read_sources(f"influx+{server.url}/air", config=Config(prefix="town")))
    assert [*town] == ["yard"]
    with pytest.raises(UserError, match="other sites only: hazecast, town"):
        read_sources(f"influx+{server.url}/air", config=Config(prefix="village"))


def test_another_programs_measurement_is_read_as_a_file_would_be(server, monkeypatch):
    monkeypatch.setattr(
        influx_query, "MAX_BYTES", 3000
    )  # so that responses exceed it and ranges are bisected
    history = read_sources(f'influx+{server.url}/air/my "air"')
    assert {name: list(hours.values()) for name, hours in get_hourly_values(history).items()} == {
        "attic": [30.5] * 3,
        "shed": [10.5] * 3,
    }
    assert set(get_hourly_values(history, "temperature")["shed"].values()) == {10}


def test_the_from_parameter_excludes_earlier_hours(server):
    day = time.strftime("%Y-%m-%dT00:00+00:00", time.gmtime(START + 6 * DAY))
    assert read_sources(f"influx+{server.url}/air?from={day}").raw.length == 24


def test_a_device_is_restored_from_influxdb(server, tmp_path):
    config = write_file(tmp_path / "site.toml", f"[sensors.'{NAME}']\ncalibration = {{slope = 0.5}}")
    state = ["--state", tmp_path / "state", "--config", config]
    assert "168 hours are new" in hazecast_edge("import", "--influx", server.url, "--bucket", "air", *state)
    hazecast_edge("export", "hours", *state, "--out", tmp_path / "hours.csv")
    assert (tmp_path / "hours.csv").read_text().splitlines()[-1].endswith(",83.5,50,167")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("influx+{url}", "Name the bucket"),
        ("influx+{url}/nothing", "Check the bucket"),
        ('influx+{url}/air/x"; DROP DATABASE air', 'it has: my "air", observation'),
        ("influx+{url}/air?p=secret", "Secrets come from the environment"),
        ("influx+http://me:secret@127.0.0.1:{closed}/air", "holds a password"),
        ("influx+http://127.0.0.1:{closed}/air", "Check the address"),
        ("{url}/air.csv", "Download a file"),
    ],
)
def test_an_invalid_address_error_names_the_remedy(server, address, message):
    with pytest.raises(UserError, match=message) as error:
        read_sources(address.format(url=server.url, closed=find_free_port()))
    assert "secret" not in str(error.value)


@pytest.mark.long
def test_home_assistants_hourly_statistics_are_read(home_assistant, monkeypatch):  # noqa: F811
    entities = {
        "sensor.porch_dust": ("pm25", "μg/m³", "concentration", 12.5),
        "sensor.porch_dust_temperature": ("temperature", "°F", "temperature", 50),
        "sensor.kitchen_humidity": ("humidity", "%", "unitless", 40),
    }
    for entity, (device_class, unit, unit_class, mean) in entities.items():
        attributes = {"device_class": device_class, "state_class": "measurement", "unit_of_measurement": unit}
        home_assistant.call_api(f"states/{entity}", {"state": mean, "attributes": attributes})
        means = dict.fromkeys((START - 400 * DAY, START, START + HOUR), mean)
        home_assistant.import_statistics(entity, unit, unit_class, means)

    address = f"homeassistant+{home_assistant.url}"
    monkeypatch.setenv("HAZECAST_HOME_ASSISTANT_TOKEN", "wrong")
    with pytest.raises(UserError, match="Only an administrator"):
        read_sources(address)
    monkeypatch.setenv("HAZECAST_HOME_ASSISTANT_TOKEN", home_assistant.token)
    history = read_sources(address)
    assert history.raw.quantities == ("pm25", "temperature")
    assert list(get_hourly_values(history)["porch_dust"].values()) == [12.5] * 3
    assert list(get_hourly_values(history, "temperature")["porch_dust"].values()) == [10] * 3
    assert history.raw.start == START - 400 * DAY
