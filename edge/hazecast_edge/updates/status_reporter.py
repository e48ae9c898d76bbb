"""Keeps the device's retained status message current, with few enough messages for a metered link."""

import time
from collections.abc import Callable

import msgspec

from hazecast_edge import __version__
from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_edge.inference.adaptation import compute_mean_live_skill
from hazecast_edge.net.topics import Topics
from hazecast_edge.service import ModelHost
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.storage.outbox import Outbox
from hazecast_edge.storage.sensor_table import SensorTable
from hazecast_edge.storage.status import get_current_health
from hazecast_edge.updates.keyring import Keyring
from hazecast_edge.updates.manifest import ConfigManifest, Manifest
from hazecast_edge.updates.status_report import MAX_NAMED_SENSORS, ConfigReport, LiveSkill, StatusReport
from hazecast_edge.updates.update_manager import UpdateManager

HEARTBEAT_INTERVAL = HOUR
MAX_SCORED_SENSORS = 200  # a larger site's skill is computed from a sample


class RateLimiter:
    """A token bucket that holds `BURST` tokens and gains one every `INTERVAL` seconds."""

    BURST, INTERVAL = 30, 15 * MINUTE

    def __init__(self, monotonic: Callable[[], float]) -> None:
        self._monotonic, self._empty_time = monotonic, float("-inf")

    def try_acquire(self) -> bool:
        """Take a token, and return whether one was available."""
        now = self._monotonic()
        empty_time = max(self._empty_time, now - self.BURST * self.INTERVAL) + self.INTERVAL
        if empty_time <= now:
            self._empty_time = empty_time
        return empty_time <= now


class StatusReporter:
    """Publishes the device's `StatusReport` when it changes, at a limited rate, and at least hourly."""

    def __init__(
        self,
        host: ModelHost,
        values: KeyValueStore,
        sensors: SensorTable,
        outbox: Outbox,
        manager: UpdateManager,
        keyring: Keyring,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._host, self._values, self._sensors, self._outbox = host, values, sensors, outbox
        self._manager, self._keyring, self._monotonic = manager, keyring, monotonic
        self._rate_limiter = RateLimiter(monotonic)
        self._last_report: StatusReport | None = None
        self._last_publish_time = self._next_check_time = 0.0

    def publish_status(self, report: StatusReport | None = None) -> None:
        """Publish `report`, or the current status, regardless of the rate limit."""
        report = report or self._build_report()
        topic = Topics(self._host.config.prefix).format_status_topic(self._host.device_name)
        if self._host.publish(topic, msgspec.json.encode(report), retain=True, qos=1):
            self._last_report, self._last_publish_time = report, self._monotonic()

    def publish_if_due(self) -> None:
        """Publish the status if the heartbeat is due, or if it changed and the rate limit allows."""
        if self._last_report is None or (now := self._monotonic()) < self._next_check_time:
            return
        report = self._build_report()
        self._next_check_time = now + max(3, report.sensors / 50)  # each check reads every sensor's row
        has_changed = msgspec.structs.replace(report, time=self._last_report.time) != self._last_report
        is_heartbeat_due = now - self._last_publish_time >= HEARTBEAT_INTERVAL
        if is_heartbeat_due or (has_changed and self._rate_limiter.try_acquire()):
            self.publish_status(report)

    def _build_report(self) -> StatusReport:
        now, rows, model = int(time.time()), self._sensors.list_rows(), self._host.model
        broken = [
            (row.name, health.name.lower()) for row in rows if (health := get_current_health(row, now)).broken
        ]
        sample = rows[:: len(rows) // MAX_SCORED_SENSORS + 1]
        skill = compute_mean_live_skill(row.adaptation_state for row in sample)
        return StatusReport(
            time=now,
            software=__version__,
            model_sha256=model.sha256,
            trained_until=model.info.trained_until,
            sequence=self._manager.state.get_highest_sequence(Manifest.KIND, self._keyring.trusted),
            keys=tuple(sorted(self._keyring.trusted)),
            owners=tuple(sorted(self._keyring.owners)),
            backlog=self._outbox.count_pending(),
            skill=LiveSkill(**{name: round(value, 2) for name, value in skill.items()}) if skill else None,
            sensors=len(rows),
            broken=len(broken),
            broken_sensors=dict(broken[:MAX_NAMED_SENSORS]),
            verdict=self._manager.state.verdict,
            config=self._build_config_report() if self._keyring.trusted else msgspec.UNSET,
            has_outlook=bool(self._values.weather_usage.get("in_use")) or msgspec.UNSET,
        )

    def _build_config_report(self) -> ConfigReport:
        state = self._manager.state
        sha256 = next((config.sha256 for config in state.configs if config.is_confirmed), None)
        sequence = state.get_highest_sequence(ConfigManifest.KIND, self._keyring.trusted)
        return ConfigReport(sha256, sequence, state.config_verdict)
