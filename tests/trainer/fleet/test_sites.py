"""The fleet commands with a wildcard prefix, and with configurations. Devices are only retained statuses."""

import json

import pytest

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import load_config
from hazecast_edge.config.sensors import SensorConfig
from hazecast_edge.config.site import Config
from hazecast_edge.net.topics import ALL_DEVICES, Topics
from hazecast_edge.updates.manifest import MANIFEST_TYPES, compute_sha256
from hazecast_edge.updates.signatures import verify_statement
from hazecast_edge.updates.status_report import ConfigReport, Verdict
from hazecast_trainer.fleet import rollout, snapshot
from hazecast_trainer.fleet.retraining import fetch_site_configs
from hazecast_trainer.readers.site_names import qualify_sensor_settings
from tests.support.commands import hazecast
from tests.support.releases import Operator, publish_device_status

SITES, CITY = ("city", "city/north", "city/south/docks"), ("--prefix", "city/#")
MODEL_A, MODEL_B, CONFIG = b"a", b"b", b"threshold = 20"


@pytest.fixture
def city(operator, monkeypatch):
    monkeypatch.setattr(rollout, "validate_model", lambda *_: None)
    monkeypatch.setattr(rollout, "_read_model_format", lambda _: 1)
    monkeypatch.setattr(snapshot, "IDLE_TIMEOUT", 0.02)
    for site, name in zip((*SITES, "cityside"), ("hall", "gate", "gate", "gate"), strict=True):
        publish_device_status(operator, name, site)
    return operator


def publish_config(operator, data, *options, status=0):
    (operator.directory / "remote.toml").write_bytes(data)
    return operator.run("publish-config", operator.directory / "remote.toml", *options, status=status)


def get_releases(operator, site, kind="model"):
    """Return each audience's artifact, after verifying that its manifest is signed for `site`."""
    data_by_hash = {compute_sha256(data): data for data in (MODEL_A, MODEL_B, CONFIG)}
    manifest_type, releases = MANIFEST_TYPES[kind], {}
    for audience, line in operator.take_snapshot(site, manifest_type.KIND).manifests.items():
        artifact = verify_statement(line, manifest_type, site)[1].artifact
        releases[audience] = artifact and data_by_hash[artifact.sha256]
    return releases


def test_one_command_lists_every_site(city):
    verdict = Verdict(0, "refused", "bad threshold", 5)
    publish_device_status(city, "hall", "city", config=ConfigReport(compute_sha256(CONFIG), 5, verdict))
    devices = json.loads(hazecast("fleet", "--broker", city.url, *CITY, "--json"))
    assert tuple(device["site"] for device in devices) == SITES
    table = hazecast("fleet", "--broker", city.url, *CITY)
    assert [line.split()[::3][:2] for line in table.splitlines()[1:4]] == [
        ["city/hall", compute_sha256(CONFIG)[:12]],
        ["city/north/gate", "local"],
        ["city/south/docks/gate", "local"],
    ]
    assert "city/hall: configuration refused: bad threshold" in table


def test_staging_and_rollback_span_sites(city):
    city.publish(MODEL_A, *CITY)
    city.publish(MODEL_B, *CITY, "--to", "hall,city/north/gate")
    assert [get_releases(city, site) for site in (*SITES, "cityside")] == [
        {ALL_DEVICES: MODEL_A, "hall": MODEL_B},
        {ALL_DEVICES: MODEL_A, "gate": MODEL_B},
        {ALL_DEVICES: MODEL_A},
        {},
    ]
    city.run("rollback", *CITY)
    assert {model for site in SITES for model in get_releases(city, site).values()} == {MODEL_A}
    assert "Did you mean" in city.publish(MODEL_B, *CITY, "--to", "halll", status=1)


def test_one_distrusting_site_stops_the_release_to_all(city, tmp_path):
    publish_device_status(Operator(tmp_path / "other", city.url), "gate", "city/south/docks")
    assert "not trusted by city/south/docks/gate" in city.publish(MODEL_A, *CITY, status=1)
    assert get_releases(city, "city") == {}


def test_rollback_undoes_the_last_release_of_either_kind(city):
    city.publish(MODEL_A, *CITY)
    publish_config(city, CONFIG, *CITY)
    site_configs = fetch_site_configs(
        load_config(allow_wildcard=True, prefix="city/#", broker__url=city.url), city.signer
    )
    assert {site: config.threshold for site, config in site_configs.items()} == dict.fromkeys(SITES, 20)
    assert "back to the local configuration" in city.run("rollback", *CITY)
    assert get_releases(city, "city", "config") == {ALL_DEVICES: None}
    assert get_releases(city, "city") == {ALL_DEVICES: MODEL_A}
    assert "No earlier release" in city.run("rollback", *CITY, "--kind", "config", status=1)
    assert "back to the configured model" in city.run("rollback", *CITY)


def test_a_key_rotation_signs_every_sites_configuration_again(city, tmp_path):
    successor = Operator(tmp_path / "next", city.url)
    publish_config(city, CONFIG, *CITY)
    city.run("keys", "rotate", successor.key, *CITY)
    for site in SITES:
        assert successor.signer.key.encode() in city.take_snapshot(site, "config").manifests[ALL_DEVICES]


def test_an_invalid_configuration_is_not_published_and_an_old_device_is_named(city):
    assert "not a remote key" in publish_config(city, b'state = "x"', *CITY, status=1)
    assert "remote.toml: threshold" in publish_config(city, b"threshold = 0", *CITY, status=1)
    assert get_releases(city, "city", "config") == {}
    city.publish_retained(Topics("city").format_online_topic("hall"), b"true")
    assert "city/hall: no verdict: its Hazecast is too old" in publish_config(city, CONFIG, *CITY)


def test_each_site_keeps_its_own_sensor_settings_and_neighbours():
    site_configs = {"city/a": Config(sensors={"roof": SensorConfig(indoor=True, devices=("id1",))})}
    config = Config(prefix="city/#", sensors={"roof": SensorConfig(calibration="epa", devices=("id1",))})
    config = qualify_sensor_settings(config, ["roof@city/a", "roof@city/b"], site_configs)
    first, second = config.sensors.values()
    assert (first.indoor, first.calibration, second.indoor, second.calibration) == (
        True,
        "none",
        False,
        "epa",
    )
    assert first.group != second.group
    assert config.placements.keys() == {"id1@city/a", "id1@city/b"}


def test_an_agent_refuses_a_wildcard_prefix():
    with pytest.raises(UserError, match="without wildcards"):
        load_config(prefix="city/#")
