"""Persistent MQTT sessions, driven from the agent's thread so that acknowledgements can follow a commit."""

import logging
import select
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from paho.mqtt.client import Client, MQTTMessageInfo
from paho.mqtt.reasoncodes import ReasonCode

from hazecast_edge.common.backoff import Backoff
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.net.mqtt_client import SessionGrant, connect_to_broker
from hazecast_edge.net.mqtt_connection import IncomingMessage, MqttConnection
from hazecast_edge.net.subscriptions import Subscriptions, describe_short_expiry

log = logging.getLogger(__name__)

INITIAL_RETRY_SECONDS, MAX_RETRY_SECONDS = 0.25, 15.0
MAX_UNACKNOWLEDGED = 1000
MIN_RECEIVE_WINDOW = 10  # the smallest among brokers that ignore the requested Receive Maximum
STALL_TIMEOUT = 1.0  # seconds without a message, after which the broker's window is assumed to be full
MIN_SAFE_EXPIRY_SECONDS = 86_400  # a shorter session expiry is an alarm, not only a logged warning

_UNACKNOWLEDGED_RECEIPT = MQTTMessageInfo(0)  # shared by all messages at QoS 0, which no broker confirms


class SessionOwner(Protocol):
    """The event loop that drives a session."""

    def call_soon(self, callback: Callable[[], object]) -> None: ...
    def set_alarm(self, subject: str, error_message: str | None) -> None: ...
    def on_session_change(self, session: MqttSession, error_message: str | None) -> None: ...


class Subscriber(Protocol):
    """The topic filters to subscribe to, and the receiver of their messages."""

    filters: list[str]

    def route_message(self, message: IncomingMessage) -> None: ...


class Selectable(Protocol):
    def fileno(self) -> int: ...


class MqttSession:
    """One broker's session. Acknowledgements belong to one connection, so stale ones are never sent.

    `previous_filters` are those that a resumed session may still have. `online_topic`, if given, holds a
    retained "true" while connected and "false" otherwise. A refusal of `optional_filters` is not an error.
    """

    def __init__(
        self,
        owner: SessionOwner,
        broker: BrokerConfig,
        client_id: str,
        subscriber: Subscriber,
        previous_filters: Sequence[str] = (),
        online_topic: str | None = None,
        optional_filters: Sequence[str] = (),
    ) -> None:
        self.broker = broker
        self.connected_at: float | None = None  # monotonic
        self._owner, self._client_id, self._subscriber = owner, client_id, subscriber
        self._subscriptions = Subscriptions(subscriber.filters, previous_filters)
        self._online_topic = online_topic
        self._optional_filters = optional_filters
        self._connection: MqttConnection | None = None
        self._backoff = Backoff(INITIAL_RETRY_SECONDS, MAX_RETRY_SECONDS)
        self._last_acknowledged_count = 0
        self._next_connect_time = self._last_arrival_time = self._last_acknowledged_time = 0.0

    @property
    def filters(self) -> list[str]:
        return self._subscriptions.filters

    def fileno(self) -> int:
        """Return the socket's descriptor, or -1 while disconnected."""
        return self._connection.fileno() if self._connection else -1

    @property
    def is_sending(self) -> bool:
        """Whether outgoing data is waiting for the socket."""
        return self._connection is not None and self._connection.is_sending

    @property
    def has_buffered_input(self) -> bool:
        """Whether `read_socket` has work that `select` cannot see."""
        return self._connection is not None and self._connection.has_buffered_input

    @property
    def is_window_full(self) -> bool:
        """Whether the broker may be waiting for acknowledgements before it sends more."""
        count, now = self._connection.unacknowledged_count if self._connection else 0, time.monotonic()
        has_refilled = (
            count == self._last_acknowledged_count and now - self._last_acknowledged_time < STALL_TIMEOUT / 2
        )
        is_stalled = has_refilled or now - self._last_arrival_time >= STALL_TIMEOUT
        return count >= MAX_UNACKNOWLEDGED or (count >= MIN_RECEIVE_WINDOW and is_stalled)

    def keep_connected(self) -> None:
        """Send keepalive pings, which detect a half-open connection, or start a reconnection that is due."""
        if self._connection:
            self._connection.client.loop_misc()
        elif time.monotonic() >= self._next_connect_time:
            self._next_connect_time = float("inf")
            threading.Thread(target=self._connect_in_background, name="connect", daemon=True).start()

    def read_socket(self) -> None:
        """Pass a bounded block of the messages that have arrived to the subscriber."""
        if self._connection and self._connection.read_messages(self._subscriber.route_message):
            self._last_arrival_time = time.monotonic()

    def write_socket(self) -> None:
        """Send as much queued data as the socket accepts without blocking."""
        if self._connection:
            self._connection.write_packets()

    def publish(self, topic: str, payload: bytes | str, retain: bool, qos: int) -> MQTTMessageInfo | None:
        """Queue a message, and return its receipt. While disconnected, drop it and return None."""
        if not self._connection:
            return None
        if qos:
            return self._connection.client.publish(topic, payload, qos, retain)
        data = payload.encode() if isinstance(payload, str) else payload
        self._connection.publish_unacknowledged(topic, data, retain)
        return _UNACKNOWLEDGED_RECEIPT

    def acknowledge_messages(self) -> None:
        """Acknowledge every message received so far. Call it only after they are committed."""
        if self._connection and (count := self._connection.unacknowledged_count):
            self._last_acknowledged_count, self._last_acknowledged_time = count, time.monotonic()
            self._connection.acknowledge_messages()
            self.write_socket()

    def take_over(self, previous: MqttSession) -> bool:
        """Continue on the connection of an earlier agent's session, if it has the same login and last will.

        Return whether it did. Unlike a reconnection, this loses no message that is published at QoS 0.
        """
        identities = [(each.broker, each._client_id, each._online_topic) for each in (self, previous)]
        if not (connection := previous._connection) or identities[0] != identities[1]:
            return False
        previous._connection = None
        self._on_connect(connection)
        return True

    def close(self) -> None:
        """Flush queued data for up to two seconds, and disconnect."""
        if connection := self._connection:
            if self._online_topic:
                connection.client.publish(self._online_topic, "false", 1, retain=True)
            self._connection = None
            connection.disconnect()

    def _connect_in_background(self) -> None:
        """Connect on a worker thread, because DNS lookups and handshakes block."""
        will = (self._online_topic, "false") if self._online_topic else None
        try:
            client = connect_to_broker(self.broker, self._client_id, will)
        except UserError as error:
            self._owner.call_soon(partial(self._schedule_reconnect, str(error)))
        else:
            self._owner.call_soon(partial(self._on_connect, MqttConnection(client)))

    def _on_connect(self, connection: MqttConnection) -> None:
        self._connection, self.connected_at, client = connection, time.monotonic(), connection.client
        client.on_subscribe, client.on_disconnect = self._on_subscribe, self._on_disconnect
        self._subscriptions.send_requests(client)

    def _on_subscribe(
        self, client: Client, grant: SessionGrant, packet_id: int, reasons: list[ReasonCode], _: Any
    ) -> None:
        if not self._subscriptions.handle_suback(client, packet_id, reasons):
            return
        if self._online_topic:
            self.publish(self._online_topic, "true", retain=True, qos=1)
        url, denial = self.broker.url, self._subscriptions.describe_denial(self._optional_filters)
        warning = describe_short_expiry(url, grant)
        if warning and grant.expiry_seconds >= MIN_SAFE_EXPIRY_SECONDS:
            log.warning("%s", warning)
        else:
            self._owner.set_alarm(f"session expiry {url}", warning)
        self._owner.on_session_change(self, denial and f"The broker at {url} {denial}")

    def _on_disconnect(self, _client: Client, _data: Any, _flags: Any, reason: ReasonCode, _: Any) -> None:
        self._schedule_reconnect(f"Lost the broker at {self.broker.url}: {reason}. Connecting again.")

    def _schedule_reconnect(self, error_message: str) -> None:
        now = time.monotonic()
        if self.connected_at is not None and now - self.connected_at > MAX_RETRY_SECONDS:
            self._backoff.reset()  # the connection was stable
        self._connection, self.connected_at = None, None
        self._next_connect_time = now + self._backoff.record_failure()
        self._owner.on_session_change(self, error_message)


def poll_sessions(sessions: Sequence[MqttSession], wakeup: Selectable, timeout: float) -> list[Selectable]:
    """Write queued data, wait up to `timeout` seconds for input, and read it.

    Return those of `sessions` and `wakeup` that were readable.
    """
    for session in sessions:
        session.write_socket()
    connected = [session for session in sessions if session.fileno() >= 0]
    buffered = [session for session in connected if session.has_buffered_input]
    sending = [session for session in connected if session.is_sending]
    readable = [*select.select([wakeup, *connected], sending, [], 0 if buffered else timeout)[0], *buffered]
    for session in connected:
        if session in readable:
            session.read_socket()
    return readable
