"""Describes the device from its state, for `status`, the web page and the fleet status alike."""

import time
from typing import Any, get_args

from hazecast_edge import __version__
from hazecast_edge.data.times import format_time
from hazecast_edge.inference.adaptation import compute_live_skill
from hazecast_edge.quality.health import Health
from hazecast_edge.storage import database
from hazecast_edge.storage.integrity import get_corruption_alarms
from hazecast_edge.storage.key_value_store import CounterName
from hazecast_edge.storage.sensor_table import SensorRow
from hazecast_edge.storage.state import State
from hazecast_edge.storage.weather_status import describe_weather
from hazecast_edge.storage.write_failures import get_disk_alarms


def describe_state(state: State) -> dict[str, Any]:
    """Return the summary, every sensor and the newest rejects, as `status --json` prints them."""
    now = time.time()
    adaptation = {
        target: state.sensors.read_adaptation(target) for target in state.sensors.list_adapted_targets()
    }

    def describe_skills(sensor_id: int) -> dict[str, Any]:
        states = ((target, by_id.get(sensor_id)) for target, by_id in adaptation.items())
        return {target: compute_live_skill(row) for target, row in states if row is not None}

    return summarize_state(state) | {
        "sensors": {
            row.name: describe_sensor(row, now) | {"skills": describe_skills(sensor_id)}
            for sensor_id, row in enumerate(state.sensors.list_rows())
        },
        "remote_config": _describe_remote_config(state.values.update_state),
        "rejects": state.rejects.list_newest(10),
    }


def summarize_state(state: State) -> dict[str, Any]:
    """Return the part of the status whose size does not grow with the number of sensors."""
    values, totals, directory = state.values, state.counters.get_totals(), state.directory
    outlook_issued = state.outlooks.get_last_issue_time()
    return {
        "software": __version__,
        "name": values.device_name,
        "running": database.is_locked(directory),
        "model_sha256": values.model_sha256,
        "model": values.model_summary,
        "update": values.update_state.get("verdict"),
        "page": values.page_url,
        "closed_hour": _format_optional_time(values.closed_hour or None),
        "outlook_issued": _format_optional_time(outlook_issued),
        "weather": describe_weather(values, outlook_issued),
        **{name: totals[name] for name in get_args(CounterName)},
        "readings_held": state.readings.count_pending(),
        "influx": state.outbox.enabled,
        "outbox_pending": state.outbox.count_pending(),
        "alarms": values.alarms | get_disk_alarms(directory) | get_corruption_alarms(directory),
    }


def describe_sensor(row: SensorRow, now: float) -> dict[str, Any]:
    """Return one sensor's entry in the status, at the wall time `now`."""
    health = get_current_health(row, now)
    return {
        "heard": _format_optional_time(row.last_seen),
        "health": health.name.lower(),
        "reason": health.reason,
        "broken": health.broken,
        "skill": None if row.adaptation_state is None else compute_live_skill(row.adaptation_state),
    }


def get_current_health(row: SensorRow, now: float) -> Health:
    """Return the stored health, or STALE if the sensor is overdue: no hour closes if all are silent."""
    return Health.STALE if row.is_silent(now) else Health(row.health)


def _describe_remote_config(update_state: dict[str, Any]) -> dict[str, Any] | None:
    """Return the remote configuration in force and the last verdict on one, or None if none was received."""
    confirmed = (config for config in update_state.get("configs", ()) if config["is_confirmed"])
    in_force: dict[str, Any] = next(confirmed, {})
    description = {key: in_force.get(key) for key in ("sha256", "sequence", "summary")}
    verdict = update_state.get("config_verdict")
    return description | {"verdict": verdict} if in_force or verdict else None


def _format_optional_time(seconds: int | None) -> str | None:
    return None if seconds is None else format_time(seconds)
