"""Publishes history as live data: native readings and outlooks, in time order."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import numpy as np

from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook, encode_outlook, to_shortest_decimals
from hazecast_edge.data.times import HOUR
from hazecast_edge.net.mqtt_client import BlockingMqttClient
from hazecast_edge.net.topics import Topics


@dataclass(frozen=True, slots=True)
class Message:
    hour: int  # Unix seconds
    topic: str
    payload: bytes
    is_outlook: bool = False


def iter_messages(table: HourlyTable, outlooks: Sequence[Outlook], prefix: str) -> Iterator[Message]:
    """Yield a reading per sensor-hour of `table`, and each outlook before the first hour that may use it.

    That order lets the agent store an outlook before the hour closes. Outlooks from before the first hour
    are all sent, because the starter takes the usual weather from them.
    """
    topics = Topics(prefix)
    reading_topics = [topics.format_readings_topic(sensor) for sensor in table.sensors]
    pending = deque(sorted(outlooks, key=lambda outlook: outlook.issued))
    has_value = np.asarray(~np.isnan(table.values).all(axis=2))  # [sensor, hour]
    for hour_index in np.flatnonzero(has_value.any(axis=0)).tolist():
        hour = table.start + hour_index * HOUR
        while pending and pending[0].issued <= hour:
            yield Message(hour, topics.outlook_topic, encode_outlook(pending.popleft()), is_outlook=True)
        timestamp, sensor_indices = (
            datetime.fromtimestamp(hour, UTC),
            np.flatnonzero(has_value[:, hour_index]),
        )
        rows = to_shortest_decimals(table.values[sensor_indices, hour_index]).tolist()
        for sensor_index, row in zip(sensor_indices.tolist(), rows, strict=True):
            values = {name: x for name, x in zip(table.quantities, row, strict=True) if not math.isnan(x)}
            yield Message(
                hour, reading_topics[sensor_index], msgspec.json.encode({"time": timestamp, **values})
            )


def publish_message(client: BlockingMqttClient, message: Message) -> None:
    """Publish `message`, retained if it is an outlook."""
    client.publish(message.topic, message.payload, retain=message.is_outlook)


def limit_rate(messages: Iterable[Message], per_second: float) -> Iterator[Message]:
    """Yield `messages` at a fixed rate."""
    start = time.monotonic()
    for index, message in enumerate(messages):
        if (delay := start + index / per_second - time.monotonic()) > 0:
            time.sleep(delay)
        else:  # catch up on at most 0.1 s, so that a stall causes no burst
            start += max(0.0, -delay - 0.1)
        yield message


class _ForecastMessage(msgspec.Struct):
    origin: datetime


class FlowController:
    """Bounds the messages that the agent has yet to process, using its forecasts as acknowledgements.

    A broker's own acknowledgement is not enough: it drops messages when a slow subscriber's queue is full.
    """

    MAX_IN_FLIGHT = 500  # messages: half of Mosquitto's default queue
    # Seconds without a forecast, after which the agent counts as idle or absent. One that has just been
    # forecasting may only be slow, and would lose readings.
    IDLE_TIMEOUT, BUSY_TIMEOUT = 1.0, 15.0
    WAIT_TIMEOUT = 30.0

    def __init__(self, client: BlockingMqttClient, prefix: str, sensor_count: int) -> None:
        self._client = client
        # An hour closes only when the next hour's readings arrive, so the window must hold two hours.
        self._window = max(self.MAX_IN_FLIGHT, 2 * sensor_count + 2)
        self._sent_count = self._processed_count = 0
        self._timeout = self.IDLE_TIMEOUT
        self._sent_count_by_hour: dict[int, int] = {}  # cumulative, at the end of each hour
        client.subscribe(Topics(prefix).forecasts_filter)

    def throttle_messages(self, messages: Iterable[Message]) -> Iterator[Message]:
        """Yield `messages`, blocking while the window is full."""
        for message in messages:
            if self._is_window_full():
                self._wait_for_agent()
            self._sent_count += 1
            self._sent_count_by_hour[message.hour] = self._sent_count
            yield message

    def _is_window_full(self) -> bool:
        return self._sent_count - self._processed_count >= self._window

    def _wait_for_agent(self) -> None:
        for forecast in self._client.iter_messages(self.WAIT_TIMEOUT, self._timeout):
            with suppress(msgspec.DecodeError, KeyError):
                if not forecast.retain:
                    origin = int(
                        msgspec.json.decode(forecast.payload, type=_ForecastMessage).origin.timestamp()
                    )
                    self._processed_count = max(self._processed_count, self._sent_count_by_hour[origin])
            if not self._is_window_full():
                self._timeout = self.BUSY_TIMEOUT
                return
        self._processed_count, self._timeout = self._sent_count, self.IDLE_TIMEOUT
