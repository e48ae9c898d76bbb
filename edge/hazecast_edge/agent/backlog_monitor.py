"""Detects readings that a broker dropped from its queue while the agent was disconnected."""

from collections.abc import Sequence

import numpy as np

from hazecast_edge.data.clock import Clock
from hazecast_edge.data.times import DAY, HOUR, MINUTE, format_time
from hazecast_edge.net.mqtt_client import SESSION_EXPIRY_SECONDS
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.storage.reading_table import ReadingTable

_CHECK_INTERVAL = 20  # seconds
_MIN_OBSERVATION_TIME = 10 * MINUTE  # after a connection, in which a backlog may still fill a gap
_MIN_GAP, _MIN_GAP_RATIO = 5 * MINUTE, 4  # the ratio is to the usual interval between readings
_MIN_QUEUE_LENGTH = 80  # readings; brokers hold at least 100 messages
_ALARM_DURATION = DAY


class BacklogMonitor:
    """A full queue drops the newest messages, so it leaves a long backlog that ends before the connection."""

    def __init__(self, values: KeyValueStore, readings: ReadingTable, clock: Clock) -> None:
        self._values, self._readings, self._clock = values, readings, clock
        self._start: int | None = None  # of the backlog; None once it has been checked
        self.record_disconnection()

    def record_disconnection(self) -> None:
        now = int(self._clock.wall())
        if self._start is None:
            self._start = max(self._readings.get_newest_time(now), now - SESSION_EXPIRY_SECONDS)
        self._connected_at: float | None = None  # monotonic

    def record_connection(self) -> None:
        self._connected_at = self._clock.monotonic()
        self._next_check_time = self._connected_at + _CHECK_INTERVAL

    def check_backlog(self) -> str | None:
        """Look for a gap if that is due, and return the alarm about the last one, or None."""
        now, wall_time = self._clock.monotonic(), int(self._clock.wall())
        if self._start is not None and self._connected_at is not None and now >= self._next_check_time:
            self._next_check_time = now + _CHECK_INTERVAL
            connection_time = wall_time - int(now - self._connected_at)
            newest_time = self._readings.get_newest_time(wall_time)
            if newest_time >= connection_time - HOUR:
                gap = find_backlog_gap(
                    self._readings.count_by_minute(self._start, wall_time), connection_time
                )
                if gap or self._values.backlog_gap[1:] >= [self._start]:  # the backlog may have filled it
                    self._values.backlog_gap = list(gap or ())
            if now - self._connected_at >= (
                _MIN_OBSERVATION_TIME if newest_time >= connection_time else HOUR
            ):
                self._start = None
        if not (times := self._values.backlog_gap) or wall_time > times[1] + _ALARM_DURATION:
            return None
        return (
            f"No reading is dated from {format_time(times[0])} to {format_time(times[1])}. The broker's "
            "queue probably overflowed while the agent was disconnected. In Mosquitto, raise "
            "max_queued_messages, as deploy/mosquitto/hazecast.conf does."
        )


def find_backlog_gap(
    minute_counts: Sequence[tuple[int, int]], connection_time: int
) -> tuple[int, int] | None:
    """Return the gap between a backlog and `connection_time`, given (minute, reading count) pairs."""
    if len(minute_counts) < 2:
        return None
    minutes, counts = np.array(minute_counts).T
    intervals = np.diff(minutes)
    is_candidate = (minutes[:-1] < connection_time) & (minutes[1:] >= connection_time - HOUR - MINUTE)
    index = int(np.argmax(intervals * is_candidate))
    usual_interval = np.quantile(intervals[:index], 0.9) if index else MINUTE
    is_long = is_candidate[index] and intervals[index] > max(_MIN_GAP, _MIN_GAP_RATIO * usual_interval)
    if is_long and counts[: index + 1].sum() >= _MIN_QUEUE_LENGTH:
        return int(minutes[index]) + MINUTE, int(minutes[index + 1])
    return None
