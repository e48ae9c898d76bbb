"""Evaluates the alert rules, and delivers each alert to MQTT and the webhook across outages and restarts."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from itertools import filterfalse

import msgspec
from paho.mqtt.client import MQTTMessageInfo

from hazecast_edge.alerts.air_quality_rules import AirQualityRules
from hazecast_edge.alerts.alert_state import Alert, AlertState
from hazecast_edge.alerts.sensor_fault_rules import SensorFaultRules
from hazecast_edge.alerts.webhook import describe_failure, post_alert
from hazecast_edge.aqi.monitor import Exceedance, MonitorHost
from hazecast_edge.common.backoff import Backoff
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_edge.net.http_client import HttpRequestError
from hazecast_edge.net.topics import Topics
from hazecast_edge.quality.health import Health
from hazecast_edge.service import Service
from hazecast_edge.storage.hour_table import HourTable
from hazecast_edge.storage.key_value_store import Counters, KeyValueStore
from hazecast_edge.storage.sensor_table import DORMANCY_TIMEOUT, SensorTable

log = logging.getLogger(__name__)

MAX_QUEUED_ALERTS = 100  # per destination; beyond that the oldest are dropped and counted
MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 2.0, 15.0 * MINUTE
_SILENCE_CHECK_INTERVAL = 10 * MINUTE  # also lets the broker deliver its backlog before the first check
_GROUPING_DELAY = 2.0  # seconds, so that the sensors of one upload share an alert
_REPLAY_AGE = 6 * HOUR
_PERMANENT_STATUSES = (400, 413, 422)  # the body was rejected, so a retry cannot succeed


class AlertService(Service):
    host: MonitorHost

    def __init__(
        self,
        host: MonitorHost,
        values: KeyValueStore,
        counters: Counters,
        sensors: SensorTable,
        hours: HourTable,
    ) -> None:
        super().__init__(host)
        self._values, self._counters, self._sensors = values, counters, sensors
        self._hours, config = hours, host.config
        self._state = msgspec.convert(values.alert_state, AlertState)
        self._air_rules = AirQualityRules(self._state.air, config, host.zone, host.monitor)
        self._fault_rules = SensorFaultRules(self._state.faults, config)
        self._topic = Topics(config.prefix).alerts_topic
        self._webhook_url = config.answers.alerts.read_webhook_url()
        if not self._webhook_url:
            self._state.webhook_queue.clear()
        # By `id` of the alert, which stays in the stored queue until the broker acknowledges it.
        self._receipts: dict[int, MQTTMessageInfo] = {}
        self._last_silence_check_time = 0  # by the wall clock
        self._replay_idle_at = 0.0  # monotonic; until then, only a close evaluates exceedances
        self._next_post_at, self._backoff = 0.0, Backoff(MIN_RETRY_SECONDS, MAX_RETRY_SECONDS)
        self._next_silence_check_at = host.clock.monotonic() + _SILENCE_CHECK_INTERVAL

    def on_connect(self) -> None:
        self._remove_acknowledged()
        self._receipts.clear()  # the other alerts were lost with the previous connection
        self._next_silence_check_at = self.host.clock.monotonic() + _SILENCE_CHECK_INTERVAL

    def on_forecasts_stored(self, forecasts: ForecastSet) -> None:
        for batch in forecasts.batches.values():
            self._air_rules.add_batch(batch)

    def on_hour_stored(self, hour: int) -> None:
        if self._is_replayed(hour):  # keep a replay's alerts in the order of its hours
            alerts = self._evaluate_exceedances(lambda item: item.level.time < hour + HOUR)
            self._replay_idle_at = self.host.clock.monotonic() + _GROUPING_DELAY
        else:
            alerts = self._evaluate_due_exceedances()
        if self._state.air:
            self._air_rules.add_observations(self._hours.read_range("screened", hour, hour + HOUR))
        health = {name: Health(value) for name, value in self._sensors.list_unhealthy()}
        alerts += self._air_rules.evaluate_hour(hour) + self._fault_rules.evaluate_hour(hour, health)
        self._enqueue_alerts(alerts, self._publish_queued)

    def on_tick(self) -> None:
        now = self.host.clock.monotonic()
        if (hour := self.host.get_closing_hour()) and self._is_replayed(hour):
            self._replay_idle_at = now + _GROUPING_DELAY
        if now >= self._replay_idle_at and self.host.monitor.exceedances:
            self._enqueue_alerts(self._evaluate_due_exceedances(), self._publish_queued)
        if now >= self._next_silence_check_at and not self.host.clock.unsynchronized_reason:
            self._next_silence_check_at = now + _SILENCE_CHECK_INTERVAL
            if alerts := self._check_silent_sensors():
                self._enqueue_alerts(alerts, self._deliver_queued)
                return
        self._deliver_queued()

    def _is_replayed(self, hour: int) -> bool:
        return self.host.clock.wall() - hour > _REPLAY_AGE

    def _evaluate_due_exceedances(self) -> list[Alert]:
        """Return the alerts of the exceedances that have waited for `_GROUPING_DELAY`."""
        exceedances, now, alerts = self.host.monitor.exceedances, self.host.clock.wall(), []
        while exceedances and not _is_simultaneous(now, exceedances[0]):
            alerts += self._evaluate_exceedances(partial(_is_simultaneous, exceedances[0].arrival_time))
        return alerts

    def _evaluate_exceedances(self, is_due: Callable[[Exceedance], bool]) -> list[Alert]:
        exceedances = self.host.monitor.exceedances
        due = [*filter(is_due, exceedances)]
        exceedances[:] = filterfalse(is_due, exceedances)
        return self._air_rules.evaluate_exceedances(due, self._values.closed_hour % HOUR)

    def _deliver_queued(self) -> None:
        self._publish_queued()
        now = self.host.clock.monotonic()
        if self._webhook_url and self._state.webhook_queue and now >= self._next_post_at:
            self._next_post_at = float("inf")  # one request at a time and per tick: Slack's rate limit
            arguments = self._webhook_url, self._state.webhook_queue[0]
            threading.Thread(
                target=self._post_in_background, args=arguments, name="webhook", daemon=True
            ).start()

    def _check_silent_sensors(self) -> list[Alert]:
        now = int(self.host.clock.wall())
        min_timeout = self.host.config.answers.alerts.broken_hours * HOUR
        # The previous check has reported the sensors that were dormant by then.
        seen_since = min(self._last_silence_check_time, now) - max(min_timeout, DORMANCY_TIMEOUT)
        self._last_silence_check_time = now
        rows = [row for row in self._sensors.list_rows(seen_since) if row.health != Health.EXCLUDED]
        silent = [
            row.name
            for row in rows
            if row.last_seen and now - row.last_seen > max(min_timeout, row.silence_timeout)
        ]
        current_hour = now - (now - self._values.closed_hour) % HOUR  # on the site's hour grid
        return self._fault_rules.raise_silence_alerts(current_hour, silent)

    def _enqueue_alerts(self, alerts: list[Alert], deliver: Callable[[], None]) -> None:
        """Commit `alerts` before calling `deliver`, so that a restart does not raise them again."""
        for alert in alerts:
            log.info("Alert: %s. %s", alert.title, alert.message)
        queues = [self._state.mqtt_queue]
        if self._webhook_url:
            queues.append(self._state.webhook_queue)
        for queue in queues:
            queue += alerts
            if (excess := len(queue) - max(MAX_QUEUED_ALERTS, len(alerts))) > 0:
                self._counters.increment("alerts_dropped", excess)
                del queue[:excess]
        queued_ids = {*map(id, self._state.mqtt_queue)}
        self._receipts = {key: receipt for key, receipt in self._receipts.items() if key in queued_ids}
        self._save_state(commit=False)
        if alerts:
            self.host.request_commit(deliver)
        else:
            deliver()

    def _publish_queued(self) -> None:
        self._remove_acknowledged()
        for alert in self._state.mqtt_queue:
            if id(alert) not in self._receipts:
                if not (receipt := self.host.publish(self._topic, msgspec.json.encode(alert), qos=1)):
                    break
                self._receipts[id(alert)] = receipt

    def _remove_acknowledged(self) -> None:
        queue, receipts = self._state.mqtt_queue, self._receipts
        acknowledged = {key for key, receipt in receipts.items() if not receipt.rc and receipt.is_published()}
        if acknowledged:
            queue[:] = [alert for alert in queue if id(alert) not in acknowledged]
            self._receipts = {key: receipt for key, receipt in receipts.items() if key not in acknowledged}
            self._save_state(commit=True)

    def _post_in_background(self, url: str, alert: Alert) -> None:
        try:
            post_alert(url, alert)
        except HttpRequestError as error:
            self.host.call_soon(partial(self._handle_post_result, alert, error))
        else:
            self.host.call_soon(partial(self._handle_post_result, alert, None))

    def _handle_post_result(self, alert: Alert, error: HttpRequestError | None) -> None:
        message = f"Cannot post an alert to the webhook: {describe_failure(error)}." if error else None
        self.host.set_alarm("webhook", message)
        if error and error.status not in _PERMANENT_STATUSES:
            self._next_post_at = self.host.clock.monotonic() + self._backoff.record_failure()
            return
        self._next_post_at = 0
        self._backoff.reset()
        self._state.webhook_queue[:] = [queued for queued in self._state.webhook_queue if queued is not alert]
        if error:  # retrying would block the queue forever
            self._counters.increment("alerts_dropped")
        self._save_state(commit=True)

    def _save_state(self, commit: bool) -> None:
        self._values.alert_state = msgspec.to_builtins(self._state)
        if commit:
            self.host.request_commit()


def _is_simultaneous(wall_time: float, exceedance: Exceedance) -> bool:
    return abs(wall_time - exceedance.arrival_time) < _GROUPING_DELAY
