"""Resolves the device's time zone, MQTT client id and name, and keeps them stable across restarts."""

import re
import secrets
import socket
import time
from datetime import tzinfo

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import (
    create_fixed_zone,
    find_grid_mismatch,
    get_standard_offset,
    get_system_zone,
)
from hazecast_edge.inference.model_file import Model
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.storage.state import State


def resolve_time_zone(state: State, config: Config, model: Model) -> tzinfo:
    """Store the site's standard UTC offset, and return the zone in which local days are counted.

    Raise UserError if the model, the configured zone and the stored hours disagree on the hour grid.
    """
    zone, offset, source = select_time_zone(state.values.utc_offset, config, model)
    state.set_utc_offset(offset, source)
    return zone


def select_time_zone(stored_offset: int | None, config: Config, model: Model) -> tuple[tzinfo, int, str]:
    """Return the zone of local days, the standard UTC offset and its source. Raise UserError."""
    zone = config.zone or get_system_zone()
    zone_offset = get_standard_offset(zone, int(time.time()))
    offset, source = model.info.utc_offset, "the model"
    if offset is None:
        offset, source = zone_offset, str(zone)
        if not config.zone and stored_offset is not None and find_grid_mismatch(stored_offset, zone_offset):
            offset = stored_offset  # a change of the system zone must not move the hour grid
    elif config.zone and (mismatch := find_grid_mismatch(offset, zone_offset)):
        raise UserError(
            f"The model's hours start at {mismatch[0]} UTC, but those of {zone} at {mismatch[1]}. "
            "Train it with the same --timezone."
        )
    return zone if config.zone or offset == zone_offset else create_fixed_zone(offset), offset, source


def resolve_client_id(values: KeyValueStore) -> str:
    """Return the MQTT client id. It is random per state, so agents never take over each other's session."""
    client_id = values.mqtt_client_id or f"hazecast{secrets.token_hex(6)}"
    values.mqtt_client_id = client_id
    return client_id


def resolve_device_name(values: KeyValueStore, config: Config) -> str:
    """Return the configured, stored or generated name. New Pis share a host name, hence the suffix."""
    host_name = re.sub(r"[^A-Za-z0-9]+", "-", socket.gethostname().partition(".")[0]).strip("-")[:40]
    name = config.name or values.device_name or f"{host_name or 'device'}-{resolve_client_id(values)[-4:]}"
    values.device_name = name
    return name
