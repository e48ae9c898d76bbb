import json
from datetime import datetime

import pytest

from hazecast_edge.config.loader import load_config
from hazecast_edge.data.times import create_fixed_zone
from hazecast_edge.ingest.discovery.proposal import propose_config
from hazecast_edge.ingest.discovery.scanner import SourceScanner
from hazecast_edge.ingest.routes import build_routes
from tests.support.payloads import load_payload_cases

CASES = load_payload_cases()


def scan_messages(messages):
    scanner = SourceScanner(load_config())
    for topic, payload in messages.items():
        scanner.add_message(topic, payload.encode())
    return scanner


def discover_and_decode(tmp_path, messages):
    """Return the readings that the proposed configuration decodes from each (topic, payload)."""
    scanner = SourceScanner(load_config())
    for topic, payload in messages:
        scanner.add_message(topic, payload.encode())
    (file := tmp_path / "site.toml").write_text(propose_config(scanner), "utf-8")
    decoders = dict.fromkeys(route.decode for route in build_routes(load_config(file))[1:])
    return [
        [reading for decode in decoders for reading in decode(topic, payload.encode())]
        for topic, payload in messages
    ]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ({"home/pm25/garden": "3", "home/pm25/kitchen": '"80"'}, {"home-garden": 3, "home-kitchen": 80}),
        ({"shed/tele/SENSOR": '{"SDS0X1": {"PM2.5": 4}}'}, {"shed": 4}),
        ({"telegraf/pi/air": "air,host=pi pm25=5"}, {"telegraf-pi-air": 5}),
        ({"telegraf/pi/air": '{"fields": {"pm25": 6}}'}, {"telegraf-pi-air": 6}),
    ],
)
def test_proposed_config_decodes_each_device_separately(tmp_path, messages, expected):
    readings = [reading for (reading,) in discover_and_decode(tmp_path, messages.items())]
    assert {reading.device: reading.values["pm25"] for reading in readings} == expected


def test_pm25_key_unknown_to_the_preset_is_reported():
    scanner = scan_messages({"tele/yard/SENSOR": '{"NEW": {"Pm25Mass": 4}, "BME280": {"Humidity": 50}}'})
    assert "fields.pm25" in scanner.unrecognized_topics["tele/yard/SENSOR"]


def test_two_pm25_sensors_on_one_node_are_reported():
    scanner = scan_messages(
        {f"yard/sensor/{name}/state": "3" for name in ("inside_pm25", "outside_pm25", "pm25_aqi")}
    )
    assert [*scanner.samples_by_source] == [(("preset", "esphome"),)]
    assert ["choose one" in error_message for error_message in scanner.unrecognized_topics.values()] == [True]


def test_unnamed_zone_is_proposed_as_an_offset(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "hazecast_edge.ingest.discovery.proposal.get_system_zone", lambda: create_fixed_zone(19_800)
    )
    (file := tmp_path / "site.toml").write_text(propose_config(scan_messages({})))
    assert load_config(file).zone == create_fixed_zone(19_800)


@pytest.mark.parametrize(
    "preset", ["ecowitt", "weewx", "rtl_433", "meshtastic", "qingping", "airlink", "airvisual"]
)
@pytest.mark.parametrize("topic", [None, "bridge/north"])
def test_preset_is_recognised_on_any_topic(preset, topic):
    case = next(case for name, case in CASES.items() if name.startswith(f"{preset}/"))
    ((settings, (sample,)),) = scan_messages(
        {topic or case["topic"]: case["payload"]}
    ).samples_by_source.items()
    assert settings[0] == ("preset", preset)
    assert sample.values["pm25"] == case["readings"][-1]["pm25"]


@pytest.mark.parametrize(
    ("identities", "expected"),
    [
        ([{"id": 90}, {"id": 14}], ["90", "14"]),
        ([{"id": 1}, {"id": 2}, {"id": 1}, {"id": 2}], ["1", "2", "1", "2"]),
        ([{"id": 1, "room": "a"}, {"id": 2, "room": "b"}, {"id": 3, "room": "a"}], ["a", "b", "a"]),
        ([{"meta": {"serialNumber": "x1"}}], ["x1"]),
        ([{"mac": "gateway", "node": "a"}, {"mac": "gateway", "node": "b"}], ["a", "b"]),
        ([{"id": 7}, {"id": 8}, {"id": 10}], ["town-air"] * 3),
    ],
)
def test_devices_on_one_topic_are_distinguished(tmp_path, identities, expected):
    messages = [("town/air", json.dumps(identity | {"pm25": 4})) for identity in identities]
    assert [reading.device for (reading,) in discover_and_decode(tmp_path, messages)] == expected


@pytest.mark.parametrize(("topic", "payload"), [("kerb", '{"no2": 41}'), ("kerb/sensor/no2/state", "41")])
def test_device_with_only_gases_is_found(tmp_path, topic, payload):
    ((reading,),) = discover_and_decode(tmp_path, [(topic, payload)])
    assert (reading.device, reading.values) == ("kerb", {"no2": 41})
    assert '# units.no2 = "ppb"' in (tmp_path / "site.toml").read_text("utf-8")


def test_devices_without_a_pollutant_are_not_proposed():
    assert not scan_messages({"meter": '{"p1": 230}', "hall": '{"temp": 20, "co2": 500}'}).samples_by_source


def test_detected_fahrenheit_is_written_to_the_configuration(tmp_path):
    discover_and_decode(tmp_path, [("yard", '{"pm25": 4, "temp": 77}')])
    assert load_config(tmp_path / "site.toml").sources[0].units["temperature"] == "°F"


def test_value_repeated_on_its_own_topic_is_not_a_second_device():
    scanner = scan_messages(
        {"rtl_433/pi/events": '{"id": 5, "pm2_5_ug_m3": 4}', "rtl_433/pi/devices/WH0290/5/pm2_5_ug_m3": "4"}
    )
    assert [*scanner.samples_by_source] == [(("preset", "rtl_433"),)]


@pytest.mark.parametrize(("qos", "note_count"), [(0, 1), (1, 0)])
def test_lorawan_at_qos_0_is_reported(qos, note_count):
    scanner = SourceScanner(load_config())
    scanner.add_message("application/1/device/a1/event/up", b'{"object": {"pm25": 4}}', qos)
    ((sample,),) = scanner.samples_by_source.values()
    assert ["chirpstack.toml" in note for note in sample.list_notes()] == [True] * note_count


def test_dead_first_module_is_reported():
    case = CASES["airgradient/dead_first_module_is_not_replaced_by_the_mean"]
    ((sample,),) = scan_messages({case["topic"]: case["payload"]}).samples_by_source.values()
    assert ["first module" in note for note in sample.list_notes()] == [True]


def test_sample_payloads_decode_to_their_expected_values(tmp_path, data_directory):
    *cases, unquoted = json.loads((data_directory / "inputs/payloads.json").read_text("utf-8"))
    assert "double quotes" in scan_messages({"sck": unquoted["payload"]}).unrecognized_topics["sck"]
    decoded = discover_and_decode(tmp_path, [(case["topic"], case["payload"]) for case in cases])
    name_pairs = set()
    for case, readings in zip(cases, decoded, strict=True):
        for reading, expected in zip(readings, case["expected"], strict=True):
            time = expected["time"] and datetime.fromisoformat(expected["time"]).timestamp() * 10**6
            assert (reading.time, reading.values) == (time, pytest.approx(expected["values"], abs=0.01))
            name_pairs.add((reading.device, expected["sensor"]))
    assert [len(set(names)) for names in zip(*name_pairs, strict=True)] == [len(name_pairs)] * 2
