"""Which remote configuration an agent starts with."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from hazecast_edge.config.services import UpdatesConfig
from hazecast_edge.config.site import Config
from hazecast_edge.storage.state import open_writer
from hazecast_edge.updates.handlers import CONFIRMATION_TIMEOUT, ConfigHandler
from hazecast_edge.updates.manifest import compute_sha256
from hazecast_edge.updates.remote_config import load_effective_config, revert_unconfirmed_config
from hazecast_edge.updates.update_manager import UpdateManager
from hazecast_edge.updates.update_state import InstalledConfig

LOCAL_CONFIG = Config(threshold=10, updates=UpdatesConfig(trust=(Path("signing.pub"),)))
NEW_HASH, GOOD_HASH = (compute_sha256(b"threshold = %d" % value) for value in (30, 20))


@pytest.fixture
def values(tmp_path):
    """Yield a state with an unconfirmed threshold of 30, and a confirmed one of 20."""
    with open_writer(tmp_path) as state:
        state.values.remote_configs = {NEW_HASH: "threshold = 30", GOOD_HASH: "threshold = 20"}
        UpdateManager.from_storage(state.values).set_configs(
            InstalledConfig(NEW_HASH, 2, ""), InstalledConfig(GOOD_HASH, 1, "", is_confirmed=True)
        )
        yield state.values


def test_three_starts_without_a_confirmation_restore_the_last_good_one(values):
    assert [load_effective_config(LOCAL_CONFIG, values).threshold for _ in range(8)] == [30] * 3 + [20] * 5
    assert "ended the agent 3 times" in values.update_state["config_verdict"]["reason"]


def test_a_startup_error_reverts_only_an_unconfirmed_one(values):
    assert [revert_unconfirmed_config(values, ValueError("failed")) for _ in range(2)] == [True, False]
    assert load_effective_config(LOCAL_CONFIG, values).threshold == 20


def test_a_damaged_one_is_skipped(values):
    values.remote_configs |= {NEW_HASH: "threshold = 31"}
    assert load_effective_config(LOCAL_CONFIG, values).threshold == 20


def test_without_a_trusted_key_only_the_local_file_applies(values):
    assert load_effective_config(Config(threshold=10), values).threshold == 10


def test_one_with_which_the_agent_cannot_subscribe_is_reverted(values):
    rebuilds, clock = [], SimpleNamespace(monotonic=lambda: 0)
    host = SimpleNamespace(clock=clock, request_rebuild=lambda: rebuilds.append(True))
    handler = ConfigHandler(host, UpdateManager.from_storage(values), values, lambda _: None)
    handler.revert_if_unreachable()
    assert not rebuilds
    clock.monotonic = lambda: CONFIRMATION_TIMEOUT + 1
    handler.revert_if_unreachable()
    assert (rebuilds, load_effective_config(LOCAL_CONFIG, values).threshold) == ([True], 20)
