import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.loader import load_config
from hazecast_edge.data.times import HOUR
from hazecast_edge.ingest.decoders import payload_decoder
from hazecast_edge.ingest.decoders.line_protocol import parse_line_records
from hazecast_edge.ingest.routes import build_routes
from hazecast_edge.net.topics import build_topic_filters, compile_topic_pattern, remove_redundant_filters
from tests.support.screening import parse_config
from tests.support.servers import ROOT


@pytest.fixture
def load_routes(tmp_path):
    def load_source(source):
        (file := tmp_path / "site.toml").write_text(source and f"[[sources]]\n{source}")
        return build_routes(load_config(file))

    return load_source


def test_default_config_has_only_the_native_route(load_routes):
    assert [route.filter for route in load_routes("")] == ["hazecast/readings/+"]


def test_each_allowed_device_gets_a_filter(load_routes):
    routes = load_routes('preset = "ESPHome"\ndevices = ["porch", "shed"]')
    assert [route.filter for route in routes[1:]] == ["porch/sensor/+/state", "shed/sensor/+/state"]


def test_long_allowlist_shares_one_filter_and_still_excludes_others(load_routes):
    _, route = load_routes(f'preset = "zigbee2mqtt"\ndevices = {[f"s{n}" for n in range(500)]}')
    assert route.filter == "zigbee2mqtt/+"
    assert [len(route.decode(f"zigbee2mqtt/{name}", b'{"pm25": 1}')) for name in ("s7", "kitchen")] == [1, 0]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ("a/b a/+ a/b a/+/c", "a/+ a/+/c"),
        ("a/+ a/# a a/+/#", "a/#"),
        ("a/+/# a/#", "a/#"),
        ("+/+ a/#", "+/+ a/#"),
        ("# $SYS/a a/#", "# $SYS/a"),
    ],
)
def test_redundant_filters_are_removed(filters, expected):
    assert remove_redundant_filters(filters.split()) == expected.split()


def test_source_broker_never_receives_site_credentials(load_routes, monkeypatch):
    monkeypatch.setenv("HAZECAST_MQTT_USERNAME", "site")
    monkeypatch.setenv("HAZECAST_MQTT_PASSWORD", "secret")
    site, other = load_routes('preset = "things-stack"\ndevices = "*"\nbroker.url = "mqtt://127.0.0.1:1"')
    assert site.broker.read_credentials() == ("site", "secret")
    assert other.broker.read_credentials() == (None, None)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ('preset = "tasmotta"', "Did you mean tasmota"),
        ('preset = "tasmota"', "list the devices"),
        ('preset = "tasmota"\ndevices = "*"\nname = "yard"', "would merge"),
        ('preset = "senml"', "where the readings come from"),
        ('topic = "air/porch"', "which device"),
        ('topic = "air/#/{device}"', "# comes last"),
        ('topic = "air/{sensor}"', "should look like"),
        ('topic = "air/{device}"\nformat = "value"', "need {field}"),
        ('topic = "air/{device}"\nformat = "csv"', "takes json, value"),
        ('topic = "air/{device}"\nfields.dust = "d"', "unknown quantity"),
        ('topic = "air/{device}"\nunits.pm25 = "ppb"', "not a unit of pm25"),
        ('topic = "air/{device}"\nlisten = "127.0.0.1:1"', "only one of"),
        ('preset = "airrohr"\nlisten = "8097"', "should look like 0.0.0.0:8097"),
        ('preset = "purpleair"\nurl = "127.0.0.1"', "should look like http"),
        ('preset = "home-assistant"\nurl = "http://127.0.0.1:1"\nname = "a"', "fields.pm25"),
    ],
)
def test_invalid_source_names_its_cause(load_routes, source, cause):
    with pytest.raises(UserError, match=cause):
        load_routes(source)


def test_raw_and_corrected_topics_do_not_mix(load_routes, monkeypatch):
    decode = load_routes('preset = "esphome"\ndevices = "*"')[1].decode

    def decode_field(field):
        return [reading.values for reading in decode(f"yard/sensor/{field}/state", b"20")]

    assert decode_field("pm_2_5_raw") == [{"pm25": 20}]
    assert decode_field("pm_2_5") == decode_field("pm_2_5_std") == []
    later_time = payload_decoder.time.monotonic() + HOUR
    monkeypatch.setattr(payload_decoder.time, "monotonic", lambda: later_time)
    assert decode_field("pm_2_5") == [{"pm25": 20}]  # the raw topic has expired


def test_two_pm25_sensors_on_one_device_are_rejected(load_routes):
    decode = load_routes('preset = "esphome"\ndevices = "*"')[1].decode
    decode("yard/sensor/inside_pm25/state", b"20")
    with pytest.raises(BadMessageError, match="choose one"):
        decode("yard/sensor/outside_pm25/state", b"3")


NAMES = st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1, max_size=12)


@given(st.sampled_from(["a/{device}", "+/x-{device}/#", "a/{device}/{field}"]), NAMES)
def test_allowed_name_round_trips_through_filter_and_pattern(template, name):
    name = name.replace("+", "").replace("#", "").replace("{", "").replace("}", "") or "a"
    topic = template.replace("+", "p").replace("/#", "").replace("{field}", "f").replace("{device}", name)
    (subscription,) = build_topic_filters(template, [name])
    assert topic_matches_sub(subscription, topic)
    assert compile_topic_pattern(template, [name]).fullmatch(topic)["device"] == name


@given(
    NAMES.filter(lambda name: "\\" not in name), st.floats(allow_nan=False, allow_infinity=False), st.text()
)
def test_line_protocol_round_trips_tags_numbers_and_strings(name, number, text):
    tag = name.replace(",", r"\,").replace("=", r"\=").replace(" ", r"\ ")
    quoted = text.replace("\\", "\\\\").replace('"', r"\"")
    (record,) = parse_line_records(f'air,sensor={tag} note="{quoted}",pm25={number} 5\n'.encode())
    assert (record["tags/sensor"], record["fields/note"], float(record["fields/pm25"])) == (
        name,
        text,
        number,
    )


@pytest.mark.parametrize("page", ["sensors.md", "health.md"])
def test_documented_examples_load(page):
    examples = re.findall(r"```toml\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    configs = [parse_config(re.sub(r'(\w+)_file = "', r'\1_env = "', example)) for example in examples]
    assert configs
    assert all(build_routes(config) and (config.sources or config.placements) for config in configs)
