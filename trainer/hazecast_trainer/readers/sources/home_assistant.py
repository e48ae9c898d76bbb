"""Read history from Home Assistant's long-term statistics."""

import os
import time

import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.aliases import parse_label
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_edge.net.home_assistant_api import EntityState, HomeAssistantClient, InvalidResponseError
from hazecast_edge.net.http_client import HttpRequestError
from hazecast_trainer.readers.layout.series import group_by_owner
from hazecast_trainer.readers.sources.sheets import Sheet

_TOKEN_VARIABLE = "HAZECAST_HOME_ASSISTANT_TOKEN"
_STATISTICS_START = 1_609_459_200  # long-term statistics were introduced in 2021


def read_home_assistant(server_url: str, start: int | None) -> Sheet:
    """Return a long table of hourly means since `start`. Unlike states, statistics never expire."""
    if not (token := os.environ.get(_TOKEN_VARIABLE)):
        raise UserError(
            f"Set {_TOKEN_VARIABLE} to a long-lived access token of a Home Assistant administrator."
        )
    try:
        return _read_statistics(HomeAssistantClient(server_url, token), start or _STATISTICS_START)
    except InvalidResponseError:
        raise UserError(
            f"{server_url} did not return a Home Assistant response. Check the address."
        ) from None
    except HttpRequestError as error:
        remedy = "Check the address, and that it is release 2025.6 or later, with its recorder running."
        if error.status == 401:
            remedy = f"Only an administrator may read statistics: check {_TOKEN_VARIABLE}."
        raise UserError(f"Cannot read Home Assistant ({error}). {remedy}") from None


def _read_statistics(client: HomeAssistantClient, start: int) -> Sheet:
    title = f"Home Assistant at {client.url}"
    if not (entities := _select_entities(client.fetch_states())):
        raise UserError(f"{title} has no PM2.5 entity with statistics (state_class: measurement).")
    frames = []
    for entity_id, hours in client.iter_hourly_means(entities, start, int(time.time())):
        name, unit = entities.get(entity_id, (entity_id, None))
        frame = pl.DataFrame(
            [(hour.start, hour.mean) for hour in hours], {"time": str, "mean": float}, orient="row"
        )
        frames.append(frame.with_columns(entity_id=pl.lit(name), unit=pl.lit(unit, pl.String)))
    if not frames:
        names = format_input_names(list(entities))
        raise UserError(f"{title} has no hourly statistics of {names} in that period.")
    return Sheet(title, pl.concat(frames).with_columns(timezone=pl.lit(client.fetch_config().time_zone)))


def _select_entities(states: list[EntityState]) -> dict[str, tuple[str, str | None]]:
    """Map the entity ids of PM2.5 devices to a name that `parse_label` understands and a unit."""
    states_by_name, labels = {}, {}
    for state in states:
        entity_id, device_class = state.entity_id, state.attributes.device_class
        # The device class is more reliable than the id, which users can edit.
        id_label, class_label = parse_label(entity_id), parse_label(str(device_class))
        is_measurement = str(state.attributes.state_class).startswith("measurement")
        if is_measurement and (class_label or (id_label and not device_class)):
            is_consistent = not class_label or (
                id_label and id_label.quantity.removesuffix("_b") == class_label.quantity
            )
            name = entity_id if is_consistent else f"{entity_id} {device_class}"
            if label := parse_label(name):
                states_by_name[name], labels[name] = state, label
    if not any(label.quantity == "pm25" for label in labels.values()):
        return {}
    return {
        states_by_name[name].entity_id: (name, states_by_name[name].attributes.unit_of_measurement)
        for names in group_by_owner(labels, names_are_entities=True).values()
        for name in names
    }
