"""Selects the remote configuration that is in force, and falls back to the last good one.

A new one is committed as unconfirmed, and confirmed once an agent has started with it and subscribed.
"""

import sqlite3
from contextlib import closing, suppress

from msgspec.structs import replace

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.overlay import apply_overlay, parse_overlay
from hazecast_edge.config.site import Config
from hazecast_edge.storage.database import DATABASE_FILE, connect_with_version
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.updates.manifest import ConfigManifest, compute_sha256
from hazecast_edge.updates.signatures import abbreviate_hex
from hazecast_edge.updates.status_report import REVERTED
from hazecast_edge.updates.update_manager import MAX_CRASHES, UpdateManager
from hazecast_edge.updates.update_state import InstalledConfig


def load_effective_config(local_config: Config, values: KeyValueStore) -> Config:
    """Return `local_config` with the newest installed remote configuration that works, and count the start.

    The caller commits before it builds the agent, so that a start that kills the process is counted.
    """
    manager = UpdateManager.from_storage(values)
    while manager.state.configs:
        newest, *fallbacks = manager.state.configs
        if newest.start_count >= MAX_CRASHES:
            revert_config(manager, f"ended the agent {newest.start_count} times in a row")
            continue
        try:
            if not local_config.updates.trust:
                raise UserError("no key is trusted")
            config = apply_overlay(local_config, parse_overlay(_read_verified(values, newest)))
        except UserError as error:
            revert_config(manager, f"no longer applies: {error}", can_retry=True)
            continue
        if not newest.is_confirmed:
            manager.set_configs(replace(newest, start_count=newest.start_count + 1), *fallbacks)
        return config
    return local_config


def read_remote_config(local_config: Config) -> tuple[InstalledConfig, bytes] | None:
    """Return the remote configuration in the state directory and its file, without changing the state."""
    if not (local_config.state / DATABASE_FILE).is_file():
        return None
    # Not `open_reader`, which refuses a state that is not yet migrated.
    with suppress(sqlite3.Error), closing(connect_with_version(local_config.state)[0]) as db:
        values = KeyValueStore(db)
        if configs := UpdateManager.from_storage(values).state.configs:
            return configs[0], _read_verified(values, configs[0])
    return None


def revert_unconfirmed_config(values: KeyValueStore, error: Exception) -> bool:
    """Remove an unconfirmed configuration, with which the agent raised `error`. Return False if none."""
    manager = UpdateManager.from_storage(values)
    if not manager.state.configs or manager.state.configs[0].is_confirmed:
        return False
    revert_config(manager, f"stopped the agent: {error}")
    return True


def revert_config(manager: UpdateManager, failure: str, can_retry: bool = False) -> None:
    """Remove the newest configuration. With `can_retry`, it is validated again when it is next received."""
    failed, *fallbacks = manager.state.configs
    manager.set_configs(*fallbacks)
    reason = f"configuration {abbreviate_hex(failed.sha256)} {failure}"
    if can_retry:
        manager.allow_retry(ConfigManifest.KIND, failed.sequence)
    else:
        previous = f"configuration {abbreviate_hex(fallbacks[0].sha256)}" if fallbacks else "the local file"
        reason = f"{REVERTED} {previous}, as {reason}"
    manager.record_verdict("returned", reason, failed.sequence, ConfigManifest.KIND)


def _read_verified(values: KeyValueStore, config: InstalledConfig) -> bytes:
    data = values.remote_configs.get(config.sha256, "").encode()
    if compute_sha256(data) != config.sha256:
        raise UserError("the stored remote configuration is damaged")
    return data
