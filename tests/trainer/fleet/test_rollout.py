"""The fleet commands against a real broker. Devices are represented only by their retained statuses."""

import shutil
import stat
import time

import pytest

from hazecast_edge.net.topics import ALL_DEVICES
from hazecast_edge.updates.keyring import KeyList, Keyring
from hazecast_edge.updates.manifest import Manifest, compute_sha256
from hazecast_edge.updates.signatures import verify_statement
from hazecast_edge.updates.status_report import LiveSkill, Verdict
from hazecast_trainer.fleet import rollout, snapshot
from tests.support.agents import connect_mqtt
from tests.support.commands import hazecast
from tests.support.models import build_tiny_model
from tests.support.releases import SITE, TOPICS, Operator, make_signer, publish_device_status

MODEL_A, MODEL_B, MODEL_C = (letter * 100_000 for letter in (b"a", b"b", b"c"))
UNTRUSTED_SIGNER, REAL_VALIDATE_MODEL = make_signer(9), rollout.validate_model


@pytest.fixture(autouse=True)
def _skip_validation(monkeypatch):
    monkeypatch.setattr(rollout, "validate_model", lambda *_: None)
    monkeypatch.setattr(rollout, "_read_model_format", lambda _: 1)
    monkeypatch.setattr(snapshot, "IDLE_TIMEOUT", 0.02)


def get_manifests(operator):
    """Return the manifests on the broker, by audience."""
    return {
        name: verify_statement(line, Manifest, SITE)[1]
        for name, line in operator.take_snapshot().manifests.items()
    }


def get_released_models(operator):
    model_by_hash = {compute_sha256(model): model for model in (MODEL_A, MODEL_B, MODEL_C)}
    return {
        name: manifest.artifact and model_by_hash[manifest.artifact.sha256]
        for name, manifest in get_manifests(operator).items()
    }


def clear_broker(broker):
    broker.stop(kill=True)
    broker.start()


def test_keygen_writes_a_private_file_and_never_overwrites_a_key(tmp_path):
    hazecast("keygen", "--out", tmp_path / "new" / "keys")
    key = tmp_path / "new/keys/signing.key"
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    before = key.read_bytes()
    assert "already holds a key" in hazecast("keygen", "--out", key.parent, status=1)
    assert key.read_bytes() == before


def test_invalid_model_is_not_published(operator, monkeypatch):
    monkeypatch.setattr(rollout, "validate_model", REAL_VALIDATE_MODEL)
    assert "NaN" in operator.publish(build_tiny_model(defect="nan"), status=1)
    assert "over 32 MiB" in operator.publish(bytes(33 * 2**20), status=1)
    assert get_manifests(operator) == {}


def test_broker_retains_only_the_chunks_of_current_releases(operator):
    operator.publish_unchecked(MODEL_C)
    # Chunks without a manifest, as an interrupted publish leaves them.
    operator.publish_retained(TOPICS.format_manifest_topic(ALL_DEVICES), b"")
    operator.publish(MODEL_A)
    operator.publish(MODEL_B, "--to", "roof")
    assert get_released_models(operator) == {ALL_DEVICES: MODEL_A, "roof": MODEL_B}
    assert operator.take_snapshot().chunk_counts == {compute_sha256(MODEL_A): 2, compute_sha256(MODEL_B): 2}
    operator.publish(MODEL_B)
    with connect_mqtt(operator.url) as client:
        client.subscribe(f"{SITE}/updates/#")
        retained = {message.topic for message in client.iter_messages(5, idle_timeout=0.3)}
    assert retained == {
        TOPICS.format_manifest_topic(ALL_DEVICES),
        TOPICS.format_chunk_topic(compute_sha256(MODEL_B), 0),
        TOPICS.format_chunk_topic(compute_sha256(MODEL_B), 1),
    }


def test_rollback_reverts_the_staged_model_and_then_one_release_at_a_time(operator):
    for model in (MODEL_A, MODEL_B, MODEL_B):
        operator.publish(model)
    operator.publish(MODEL_C, "--to", "roof,shed")
    for expected in (
        {ALL_DEVICES: MODEL_B, "roof": MODEL_B, "shed": MODEL_B},
        {ALL_DEVICES: MODEL_A},
        {ALL_DEVICES: None},
    ):
        operator.run("rollback")
        assert get_released_models(operator) == expected
        assert operator.take_snapshot().chunk_counts.keys() == {
            compute_sha256(model) for model in expected.values() if model
        }
    assert "No earlier release" in operator.run("rollback", status=1)


def test_rollback_can_target_one_device(operator):
    operator.publish(MODEL_A)
    operator.publish(MODEL_B)
    operator.run("rollback", "--to", "roof")
    assert get_released_models(operator) == {ALL_DEVICES: MODEL_B, "roof": MODEL_A}


def test_rollback_from_a_new_machine_warns_about_the_missing_model(operator, tmp_path):
    operator.publish(MODEL_A)
    operator.publish(MODEL_B)
    shutil.rmtree(tmp_path / "workstation")
    assert "only devices that kept it" in operator.run("rollback")
    assert get_released_models(operator) == {ALL_DEVICES: MODEL_A}
    assert get_manifests(operator)[ALL_DEVICES].chunks == ()


def test_sequence_increases_despite_a_new_machine_a_cleared_broker_and_a_slow_clock(
    operator, mosquitto, tmp_path
):
    operator.publish(MODEL_A)
    first_sequence = get_manifests(operator)[ALL_DEVICES].sequence
    for skew in (0, 10**11):
        clear_broker(mosquitto)
        shutil.rmtree(tmp_path / "workstation")
        publish_device_status(operator, sequence=first_sequence + skew if skew else 0)
        operator.publish(MODEL_B)
        assert get_manifests(operator)[ALL_DEVICES].sequence > first_sequence + skew


def test_forged_messages_neither_exhaust_sequences_nor_redirect_a_rollback(operator):
    operator.publish(MODEL_A)
    operator.publish(MODEL_B)
    publish_device_status(operator, sequence=2**53)
    operator.publish_unchecked(MODEL_C, UNTRUSTED_SIGNER.sign, sequence=2 * 10**12, earlier=(None,))
    operator.publish_retained(
        TOPICS.keys_topic, b"\n".join(UNTRUSTED_SIGNER.sign(KeyList(SITE, n + 1)) for n in range(200))
    )
    operator.run("keys", "add", Operator(operator.directory / "daily", "").public)
    operator.run("rollback")
    assert get_released_models(operator) == {ALL_DEVICES: MODEL_A}
    assert get_manifests(operator)[ALL_DEVICES].sequence < time.time() * 1000 + 1000
    keyring = Keyring(SITE, [operator.signer.key])
    keyring.apply_key_log(operator.take_snapshot().key_log)
    assert len(keyring.publishers) == 1


def test_key_changes_reach_old_and_new_pinned_keys_and_survive_broker_data_loss(
    operator, mosquitto, tmp_path
):
    successor, daily, lost = (Operator(tmp_path / name, operator.url) for name in ("next", "daily", "lost"))
    operator.run("keys", "add", daily.public)
    operator.run("keys", "add", lost.public)
    lost.publish(MODEL_A)
    assert "until you publish again" in operator.run("keys", "revoke", lost.signer.key[:12])
    operator.run("keys", "rotate", successor.key)
    clear_broker(mosquitto)
    daily.publish(MODEL_B)
    for pinned in (operator, successor):
        keyring = Keyring(SITE, [pinned.signer.key], operator.take_snapshot().key_log.splitlines())
        assert (keyring.owners, keyring.publishers) == ({successor.signer.key}, {daily.signer.key})
    assert "locks you out" in successor.run("keys", "revoke", successor.public, status=1)
    assert "is revoked" in successor.run("keys", "add", lost.public, status=1)
    publish_device_status(daily, owners=())
    assert "not change keys" in daily.run("keys", "revoke", successor.public, status=1)
    assert f"{daily.signer.key[:12]}  publisher  1 of 1" in hazecast("keys", "list", "--broker", daily.url)


def test_likely_operator_mistakes_are_reported(operator):
    assert "no device has reported" in operator.publish(MODEL_A, "--wait", status=3)
    publish_device_status(operator)
    output = operator.publish(MODEL_A, "--to", "rooff", "--wait", "--timeout", "0.1", status=3)
    assert "Did you mean roof?" in output
    assert "rooff: no verdict" in output
    assert "letters, digits" in operator.publish(MODEL_A, "--to", "a/#", status=2)


def test_an_untrusted_key_is_refused_before_anything_is_sent(operator, tmp_path):
    other = Operator(tmp_path / "other", operator.url)
    publish_device_status(operator)
    operator.publish(MODEL_A)
    before = operator.take_snapshot()
    assert "not trusted by roof" in other.publish(MODEL_B, status=1)
    assert "not trusted by roof" in other.run("rollback", status=1)
    assert "No device trusts" in other.run("keys", "add", operator.public, status=1)
    assert operator.take_snapshot() == before

    publish_device_status(other, "shed")  # `roof` would still lose its release
    assert "not trusted by roof" in other.publish(MODEL_B, status=1)
    other.publish(MODEL_B, "--to", "shed")
    assert "Warning" in other.publish(MODEL_B, "--force")


def test_a_key_that_an_offline_device_will_learn_from_the_key_log_is_trusted(operator, tmp_path):
    daily = Operator(tmp_path / "daily", operator.url)
    publish_device_status(operator)
    operator.run("keys", "add", daily.public)
    assert "Warning" not in daily.publish(MODEL_A)


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        (["refused", "accepted"], {ALL_DEVICES: MODEL_A}),
        (["returned"], {ALL_DEVICES: MODEL_A}),
        (["refused", "accepted", "accepted"], {ALL_DEVICES: MODEL_B, "d0": MODEL_A}),
        (["waiting"], {ALL_DEVICES: MODEL_B}),
    ],
)
def test_the_next_command_withdraws_a_release_that_was_refused_later(operator, outcomes, expected):
    operator.publish(MODEL_A)
    operator.publish(MODEL_B)
    sequence = get_manifests(operator)[ALL_DEVICES].sequence
    for index, outcome in enumerate(outcomes):
        publish_device_status(operator, f"d{index}", verdict=Verdict(0, outcome, "back to model a", sequence))
    operator.publish(MODEL_C, "--to", "canary")
    assert get_released_models(operator) == expected | {"canary": MODEL_C}
    operator.run("rollback")
    assert get_released_models(operator) == expected | {"canary": expected[ALL_DEVICES]}


def test_fleet_table_lists_devices_and_sanitizes_their_text(operator):
    assert "No device has reported" in hazecast("fleet", "--broker", operator.url)
    hours_ago = int(time.time()) - 3 * 3600
    verdict = Verdict(hours_ago, "refused", "too \x1b[31mslow", 5)
    publish_device_status(operator, time=hours_ago, backlog=1200, skill=LiveSkill(4, 5, 0.8), verdict=verdict)
    publish_device_status(operator, "shed", broken=1, broken_sensors={"garden": "stuck"}, keys=())
    operator.publish_retained(TOPICS.format_online_topic("shed"), b"true")
    operator.publish_retained(TOPICS.format_status_topic("garbled"), b"[" * 50_000)
    lines = [" ".join(line.split()) for line in hazecast("fleet", "--broker", operator.url).splitlines()]
    assert lines[1:] == [
        f"roof 0.1.0 {compute_sha256(b'model')[:12]} offline, 3 h ago 1,200 4.0 +20% 0 of 3 refused 3 h ago",
        f"shed 0.1.0 {compute_sha256(b'model')[:12]} online 0 - - 1 of 3 updates are off",
        "",
        "roof: refused: too ?[31mslow",
        "shed: sensor garden: stuck",
        "garbled: its status is malformed, or from a newer Hazecast",
    ]
    assert operator.get_fleet_status()["roof"]["verdict"]["reason"] == verdict.reason
