"""An operator with a signing key, who can also publish releases that `hazecast publish` would refuse."""

import itertools
import json
import time

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hazecast_edge.config.site import Config
from hazecast_edge.inference.metadata import MODEL_FORMAT
from hazecast_edge.net.topics import ALL_DEVICES, Topics
from hazecast_edge.updates.manifest import (
    CONFIG_FORMAT,
    ArtifactRef,
    ConfigManifest,
    Manifest,
    compute_sha256,
    split_chunks,
)
from hazecast_edge.updates.signatures import Signer, read_signer
from hazecast_edge.updates.status_report import StatusReport
from hazecast_trainer.fleet.keys import generate_key_pair
from hazecast_trainer.fleet.snapshot import fetch_snapshots
from tests.support.agents import connect_mqtt
from tests.support.commands import hazecast

SITE = "hazecast"
TOPICS = Topics(SITE)


def make_signer(seed):
    return Signer(Ed25519PrivateKey.from_private_bytes(bytes([seed]) * 32))


def make_manifest(model, sequence, audience=ALL_DEVICES, **changes):
    artifact = ArtifactRef(compute_sha256(model), len(model), MODEL_FORMAT)
    manifest = Manifest(SITE, sequence, audience, artifact, tuple(map(compute_sha256, split_chunks(model))))
    return msgspec.structs.replace(manifest, **changes)


class Operator:
    def __init__(self, directory, url):
        self.directory, self.url = directory, url
        self.key, self.public = generate_key_pair(directory)
        self.signer = read_signer(self.key)
        self.sequences = itertools.count(1000)

    def run(self, *arguments, status=0):
        return hazecast(*arguments, "--broker", self.url, "--key", self.key, status=status)

    def publish(self, model, *options, status=0):
        (self.directory / "model.onnx").write_bytes(model)
        return self.run("publish", self.directory / "model.onnx", *options, status=status)

    def get_fleet_status(self):
        return {
            device["name"]: device for device in json.loads(hazecast("fleet", "--broker", self.url, "--json"))
        }

    def take_snapshot(self, site=SITE, kind=Manifest.KIND):
        with connect_mqtt(self.url) as client:
            return fetch_snapshots(client, Config(prefix=site), kind)[0]

    def publish_retained(self, topic, payload):
        with connect_mqtt(self.url) as client:
            client.publish(topic, payload, retain=True)

    def publish_unchecked(self, model, encode=None, chunks=None, **changes):
        """Publish `model` without validation, and return its manifest. `encode` replaces signing."""
        manifest = make_manifest(model, **{"sequence": next(self.sequences)} | changes)
        with connect_mqtt(self.url) as client:
            for index, chunk in enumerate(split_chunks(model) if chunks is None else chunks):
                client.publish(TOPICS.format_chunk_topic(compute_sha256(model), index), chunk, retain=True)
            client.publish(
                TOPICS.format_manifest_topic(manifest.audience),
                (encode or self.signer.sign)(manifest),
                retain=True,
            )
        return manifest

    def publish_unchecked_config(self, text, encode=None, **changes):
        """Publish the configuration `text` without validation, and return its manifest."""
        data, topics = text.encode(), Topics(SITE, ConfigManifest.KIND)
        artifact = ArtifactRef(compute_sha256(data), len(data), CONFIG_FORMAT)
        chunk_hashes = tuple(map(compute_sha256, split_chunks(data)))
        manifest = ConfigManifest(SITE, next(self.sequences), ALL_DEVICES, artifact, chunk_hashes)
        manifest = msgspec.structs.replace(manifest, **changes)
        with connect_mqtt(self.url) as client:
            for index, chunk in enumerate(split_chunks(data)):
                client.publish(topics.format_chunk_topic(artifact.sha256, index), chunk, retain=True)
            line = (encode or self.signer.sign)(manifest)
            client.publish(topics.format_manifest_topic(ALL_DEVICES), line, retain=True)
        return manifest


def publish_device_status(operator, name="roof", site=SITE, **changes):
    """Publish the retained status of a device that trusts `operator`."""
    keys = (operator.signer.key,)
    default_report = StatusReport(
        time=int(time.time()),
        software="0.1.0",
        model_sha256=compute_sha256(b"model"),
        trained_until=None,
        sequence=0,
        keys=keys,
        owners=keys,
        backlog=0,
        skill=None,
        sensors=3,
        broken=0,
        broken_sensors={},
        verdict=None,
    )
    operator.publish_retained(
        Topics(site).format_status_topic(name),
        msgspec.json.encode(msgspec.structs.replace(default_report, **changes)),
    )


@pytest.fixture
def operator(tmp_path, mosquitto, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "workstation"))
    return Operator(tmp_path / "keys", mosquitto.url)
