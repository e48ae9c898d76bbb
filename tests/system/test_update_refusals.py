"""One agent, on a real broker, receives every kind of release that it must refuse."""

import re

import msgspec
import pytest

from hazecast_edge.inference.metadata import MODEL_FORMAT
from hazecast_edge.updates.keyring import KeyList
from hazecast_edge.updates.manifest import MAX_MODEL_BYTES, ArtifactRef, compute_sha256, split_chunks
from hazecast_edge.updates.status_reporter import RateLimiter
from tests.support.devices import Device, send_hours
from tests.support.models import build_tiny_model, make_external, make_node, modify_model
from tests.support.releases import SITE, TOPICS, Operator, make_signer
from tests.support.servers import Mosquitto

SERVING, VALID = build_tiny_model(0.1), build_tiny_model(0.2, padding=150_000)
REVOKED, UNKNOWN_SIGNER = make_signer(1), make_signer(2)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("refusals")
    with Mosquitto(directory / "broker") as broker:
        operator = Operator(directory / "keys", broker.url)
        with Device(
            directory, broker.url, operator.public, settings="[updates]\ncheck_seconds = 1"
        ) as device:
            key_lists = KeyList(SITE, 1, publishers=(REVOKED.key,)), KeyList(SITE, 2, revoked=(REVOKED.key,))
            operator.publish_retained(TOPICS.keys_topic, b"\n".join(map(operator.signer.sign, key_lists)))
            send_hours(broker.url, range(73))
            device.wait_for_status(forecasts_issued=72)
            operator.publish_unchecked(SERVING)
            device.wait_for_model(SERVING)
            yield operator, device


def make_artifact(**changes):
    return ArtifactRef(
        **{"sha256": compute_sha256(VALID), "size": len(VALID), "format": MODEL_FORMAT} | changes
    )


def publish_modified_manifest(operator):
    operator.publish_unchecked(
        VALID, lambda manifest: operator.signer.sign(manifest).replace(b'"sequence":', b'"sequence":9')
    )


def publish_newer_envelope(operator):
    operator.publish_unchecked(
        VALID, lambda manifest: re.sub(b"/1 ", b"/2 ", operator.signer.sign(manifest), count=1)
    )


def publish_modified_chunk(operator):
    first, second, third = split_chunks(VALID)
    operator.publish_unchecked(VALID, chunks=[first, second[:-1] + b"!", third])


def publish_for_another_device(operator):
    operator.publish_unchecked(
        VALID, lambda manifest: operator.signer.sign(msgspec.structs.replace(manifest, audience="shed"))
    )


def add_external_data(model):
    make_external(model.graph.initializer[-1])


def add_random_operator(model):
    model.graph.node.append(make_node("RandomNormalLike", "last", "noise"))


def make_publisher(data=VALID, **changes):
    return lambda operator: operator.publish_unchecked(data, **changes)


def make_artifact_publisher(artifact):
    return lambda operator: operator.publish_unchecked(
        VALID, lambda manifest: operator.signer.sign(msgspec.structs.replace(manifest, artifact=artifact))
    )


CASES = {
    "no signature": make_publisher(encode=msgspec.json.encode),
    "an unknown key": make_publisher(encode=UNKNOWN_SIGNER.sign),
    "the revoked key": make_publisher(encode=REVOKED.sign),
    "the message was changed": publish_modified_manifest,
    "chunks on the broker were changed": publish_modified_chunk,
    "size or hash is not the manifest's": make_artifact_publisher(make_artifact(size=5)),
    "an old one": make_publisher(sequence=999),
    "another site": make_publisher(site="elsewhere"),
    "another audience": publish_for_another_device,
    "message has the newer format": publish_newer_envelope,
    "model has the newer format": make_artifact_publisher(make_artifact(format=MODEL_FORMAT + 1)),
    f"model has format {MODEL_FORMAT + 1}": make_publisher(build_tiny_model(format=MODEL_FORMAT + 1)),
    "another hour grid": make_publisher(build_tiny_model(utc_offset=19_800)),
    "oversized": make_artifact_publisher(make_artifact(size=MAX_MODEL_BYTES + 1)),
    "external data": make_publisher(modify_model(VALID, add_external_data)),
    "forbidden operator 'RandomNormalLike'": make_publisher(modify_model(VALID, add_random_operator)),
    "exceeded the CPU time limit": make_publisher(build_tiny_model(defect="hang"), backtest=False),
    "needs over 512 MB": make_publisher(build_tiny_model(defect="memory"), backtest=False),
    "NaN": make_publisher(build_tiny_model(defect="nan"), backtest=False),
    "clearly worse": make_publisher(build_tiny_model(25)),
}


@pytest.mark.parametrize("reason", CASES)
def test_an_invalid_release_is_refused_and_the_old_model_keeps_serving(site, reason):
    operator, device = site
    CASES[reason](operator)
    assert device.wait_for_verdict("refused", reason)["model_sha256"] == compute_sha256(SERVING)
    assert device.is_serving(SERVING)


def test_a_valid_release_is_accepted_amid_a_flood_of_invalid_messages(site):
    operator, device = site
    for number in range(60):
        operator.publish_retained(
            TOPICS.format_manifest_topic("*"),
            UNKNOWN_SIGNER.sign(KeyList(SITE, 2**53)) + b"x" * number * 2000,
        )
    operator.publish_unchecked(VALID, encode=UNKNOWN_SIGNER.sign, sequence=2**53)
    operator.publish_unchecked(VALID)
    operator.publish_retained(TOPICS.format_manifest_topic("*"), b"junk that takes the release's place")
    device.wait_for_model(VALID)
    send_hours(operator.url, range(73, 75))
    device.wait_for_status(forecasts_issued=74, readings_rejected=0)
    assert {path.stem for path in (device.state / "models").iterdir()} == {
        compute_sha256(SERVING),
        compute_sha256(VALID),
    }
    assert device.read_log().count("no signature") <= RateLimiter.BURST
