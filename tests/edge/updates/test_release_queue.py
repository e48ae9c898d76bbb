"""Which keys a device trusts, and which release it tries next."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.net.topics import ALL_DEVICES
from hazecast_edge.updates.keyring import KeyList, Keyring
from hazecast_edge.updates.manifest import compute_sha256
from hazecast_edge.updates.release_queue import MIN_RETRY_SECONDS, ReleaseQueue
from hazecast_edge.updates.update_manager import UpdateManager
from hazecast_edge.updates.update_state import UpdateState
from tests.support.releases import SITE, make_manifest, make_signer

ROOT, SUCCESSOR, PUBLISHER, UNTRUSTED = SIGNERS = [make_signer(number) for number in range(4)]


def sign_key_list(signer, site=SITE, **changes):
    return signer.sign(KeyList(site, 1, **{role: (subject.key,) for role, subject in changes.items()}))


class FakeDevice:
    def __init__(self, state=None):
        self.manager, self.rejections = UpdateManager(state), []
        self.queue = ReleaseQueue(
            SITE, [ROOT.key], self.manager, lambda reason, *_: self.rejections.append(reason)
        )

    def receive_release(self, sequence, audience=ALL_DEVICES, signer=ROOT):
        self.queue.receive_manifest(audience, signer.sign(make_manifest(b"model", sequence, audience)))

    def resolve_next(self, accepted=True):
        """Resolve the due release and return its sequence, or None if none is due."""
        if release := self.queue.get_due_release(0):
            self.queue.resolve_release(release, accepted)
            return release.manifest.sequence
        return None

    def simulate_restart(self):
        return FakeDevice(msgspec.json.decode(msgspec.json.encode(self.manager.state), type=UpdateState))


@pytest.fixture
def device():
    return FakeDevice()


def test_only_owners_can_change_keys():
    lists = (
        sign_key_list(ROOT, publishers=PUBLISHER),
        sign_key_list(PUBLISHER, revoked=ROOT),
        sign_key_list(UNTRUSTED, owners=UNTRUSTED),
    )
    keyring = Keyring(SITE, [ROOT.key], [*lists, sign_key_list(ROOT, "elsewhere", owners=UNTRUSTED)])
    assert (keyring.owners, keyring.publishers) == ({ROOT.key}, {PUBLISHER.key})


def test_rotated_key_cannot_sign_lists_or_releases(device):
    device.queue.receive_key_log(sign_key_list(ROOT, owners=SUCCESSOR, revoked=ROOT))
    device = device.simulate_restart()
    assert device.queue.receive_key_log(sign_key_list(ROOT, owners=UNTRUSTED)) is None
    device.receive_release(1)
    assert device.queue.keyring.trusted == {SUCCESSOR.key}
    assert "revoked key" in device.rejections[0]


def test_unpinning_a_key_removes_the_keys_it_added():
    assert Keyring(SITE, [SUCCESSOR.key], [sign_key_list(ROOT, publishers=PUBLISHER)]).trusted == {
        SUCCESSOR.key
    }


signers = st.sampled_from(SIGNERS)


@given(
    st.lists(st.tuples(signers, st.sampled_from(["owners", "publishers", "revoked"]), signers), max_size=12)
)
def test_revocation_is_permanent_and_keyring_is_rebuilt_from_its_lists(changes):
    keyring, revoked = Keyring(SITE, [ROOT.key]), set()
    for signer, role, subject in changes:
        if role == "revoked" and signer.key in keyring.owners:
            revoked.add(subject.key)
        keyring.apply_key_log(sign_key_list(signer, **{role: subject}))
        assert keyring.revoked == revoked
        assert not revoked & keyring.trusted
    assert vars(Keyring(SITE, [ROOT.key], keyring.applied_lists)) == vars(keyring)


def test_release_can_arrive_before_its_key_list(device):
    device.receive_release(5, signer=PUBLISHER)
    assert device.resolve_next() is None
    device.queue.receive_key_log(sign_key_list(ROOT, publishers=PUBLISHER))
    assert device.resolve_next() == 5


def test_revocation_withdraws_a_pending_release(device):
    device.queue.receive_key_log(sign_key_list(ROOT, publishers=PUBLISHER))
    device.receive_release(5, signer=PUBLISHER)
    device.queue.receive_key_log(sign_key_list(ROOT, revoked=PUBLISHER))
    assert device.resolve_next() is None


def test_revoking_a_stolen_key_cancels_its_sequence(device):
    device.queue.receive_key_log(sign_key_list(ROOT, publishers=PUBLISHER))
    device.receive_release(2**53, signer=PUBLISHER)
    device.resolve_next()
    device.receive_release(6)
    assert device.resolve_next() is None
    device.queue.receive_key_log(sign_key_list(ROOT, revoked=PUBLISHER))
    device.receive_release(7)
    assert device.resolve_next() == 7


def test_re_signed_release_is_not_retried_and_still_blocks_older_ones(device):
    device.receive_release(5)
    device.resolve_next(accepted=False)
    device.queue.receive_key_log(sign_key_list(ROOT, owners=SUCCESSOR, revoked=ROOT))
    device.receive_release(5, signer=SUCCESSOR)
    assert (device.resolve_next(), device.rejections) == (None, [])
    device.receive_release(4, signer=SUCCESSOR)
    assert "an old one" in device.rejections[0]


def test_redelivered_releases_cause_no_verdict(device):
    for _ in range(2):
        device.receive_release(3)
        device.receive_release(5, "roof")
        resolved = [device.resolve_next(), device.resolve_next()]
        assert device.rejections == []
        device = device.simulate_restart()
    assert resolved == [None, None]


def test_fleet_release_is_tried_after_a_staged_one_is_refused(device):
    device.receive_release(3)
    device.receive_release(5, "roof")
    assert [device.resolve_next(accepted=False), device.resolve_next()] == [5, 3]


def test_fleet_release_is_tried_while_a_staged_one_is_postponed(device):
    device.receive_release(3)
    device.receive_release(5, "roof")
    device.queue.get_due_release(0).schedule_retry(0)
    assert [device.resolve_next(), device.resolve_next()] == [3, None]
    assert device.queue.get_due_release(MIN_RETRY_SECONDS).manifest.sequence == 5


@given(st.lists(st.tuples(st.integers(1, 9), st.sampled_from([ALL_DEVICES, "roof"]), signers, st.booleans())))
def test_only_increasing_trusted_releases_are_accepted_in_any_order(messages):
    device, accepted = FakeDevice(), []
    for sequence, audience, signer, should_resolve in messages:
        device.receive_release(sequence, audience, signer)
        accepted.append(should_resolve and device.resolve_next())
    accepted = [sequence for sequence in [*accepted, device.resolve_next()] if sequence]
    assert accepted == sorted(set(accepted))
    assert accepted[-1:] == sorted(sequence for sequence, _, signer, _ in messages if signer is ROOT)[-1:]


def test_rolled_back_model_is_not_kept_as_a_fallback():
    manager = UpdateManager()
    for sequence, model in enumerate([b"a", b"b", b"c", b"d"], 1):
        manager.install_model(make_manifest(model, sequence))
    assert [model.sha256 for model in manager.state.models] == [
        compute_sha256(b"d"),
        compute_sha256(b"c"),
        compute_sha256(b"b"),
    ]
    manager.install_model(make_manifest(b"c", 5, rollback=True))
    assert [model.sha256 for model in manager.state.models] == [compute_sha256(b"c"), compute_sha256(b"b")]
    assert not manager.state.models[0].is_monitored
