"""Fuzz targets for the parsers of model updates. No model is run."""

import json
from contextlib import suppress
from types import SimpleNamespace

import msgspec
import onnx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from google.protobuf.message import DecodeError

from hazecast_edge.inference.metadata import ALLOWED_OPERATORS
from hazecast_edge.net.topics import ALL_DEVICES
from hazecast_edge.updates.keyring import KeyList
from hazecast_edge.updates.manifest import MAX_CHUNKS, parse_chunk_count
from hazecast_edge.updates.release_queue import ReleaseQueue
from hazecast_edge.updates.signatures import Signer
from hazecast_edge.updates.status_report import LiveSkill, StatusReport, Verdict
from hazecast_edge.updates.update_manager import UpdateManager
from hazecast_edge.updates.update_state import UpdateState
from hazecast_edge.updates.verification.onnx_contents import check_onnx_contents
from hazecast_trainer.fleet import listing
from hazecast_trainer.fleet.snapshot import FleetSnapshot
from tests.support.models import build_tiny_model
from tests.support.releases import SITE, TOPICS, make_manifest, make_signer

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
OWNER, OTHER = Signer(KEY), make_signer(1)


def sign_body(kind, body):
    """Return `body` with a valid signature, since a mutated message would always fail verification."""
    header = b"hazecast-%b/1 " % kind
    return header + f"{OWNER.key} {KEY.sign(header + body).hex()} ".encode() + body


def make_release_target():
    manifest = make_manifest(b"model", 5, earlier=(None,))
    statements = manifest, KeyList(SITE, 1, (OTHER.key,), (OTHER.key,), (OWNER.key,))
    signed_statements = [OWNER.sign(statement) for statement in statements]

    def fuzz_input(data):
        assert 0 <= parse_chunk_count(data) <= MAX_CHUNKS
        queue = ReleaseQueue(SITE, [OWNER.key], manager := UpdateManager(), lambda *_: None)
        queue.receive_manifest(ALL_DEVICES, data)
        assert queue.get_due_release(0) is None or queue.get_due_release(0).manifest == manifest
        assert not queue.receive_key_log(data) or signed_statements[1] in data
        queue.receive_manifest(ALL_DEVICES, sign_body(b"release", data))
        if pending := queue.get_due_release(0):
            manager.install_model(pending.manifest)
            queue.resolve_release(pending, accepted=True)
        queue.receive_key_log(sign_body(b"keys", data))
        assert (
            msgspec.convert(json.loads(json.dumps(msgspec.to_builtins(manager.state))), UpdateState)
            == manager.state
        )

    return fuzz_input, [*signed_statements, *map(msgspec.json.encode, statements), b"hazecast-chunk/1 0/3\n"]


def make_contents_target():
    def check_parsed_message(part):
        if isinstance(part, onnx.NodeProto):
            assert part.op_type in ALLOWED_OPERATORS
        if isinstance(part, onnx.TensorProto):
            assert not part.data_location
        for field, value in part.ListFields():
            if field.message_type:
                for inner in value if field.is_repeated else [value]:
                    check_parsed_message(inner)

    def fuzz_input(data):
        check_onnx_contents(data)
        with suppress(DecodeError):
            check_parsed_message(onnx.load_from_string(data))

    nested = onnx.ModelProto()
    inner = nested.functions.add().node.add(op_type="Add").attribute.add().g
    inner.node.add(op_type="Exp")
    inner.sparse_initializer.add().values.data_location = onnx.TensorProto.DEFAULT
    return fuzz_input, [build_tiny_model(), nested.SerializeToString()]


def make_status_target():
    def fuzz_input(data):
        snapshot = FleetSnapshot(TOPICS)
        snapshot.apply_message(SimpleNamespace(topic=TOPICS.format_status_topic("roof"), payload=data))
        json.dumps(listing.to_json([snapshot]), allow_nan=False)
        text = listing.format_device_table([snapshot], TOPICS.prefix, 10**9) + listing.format_key_table(
            [snapshot]
        )
        assert text.replace("\n", "").isprintable()

    keys = (OWNER.key,)
    counts = dict.fromkeys(("time", "trained_until", "sequence", "backlog", "sensors", "broken"), 10**9)
    texts = {"software": "0.1.0", "model_sha256": OWNER.key, "broken_sensors": {"a": "stuck"}}
    verdict = Verdict(10**9, "refused", "why", 5)
    report = StatusReport(
        **counts, **texts, keys=keys, owners=keys, skill=LiveSkill(1, 2, 0.8), verdict=verdict
    )
    return fuzz_input, [msgspec.json.encode(report)]


UPDATE_TARGETS = {
    "release": make_release_target,
    "contents": make_contents_target,
    "status": make_status_target,
}
