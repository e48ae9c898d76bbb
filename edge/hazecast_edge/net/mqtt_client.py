"""The MQTT handshake that all clients share, and a blocking client for command-line tools."""

import queue
import secrets
import select
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import batched
from typing import Any, NamedTuple, Protocol, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from hazecast_edge.common.errors import UserError

KEEPALIVE_SECONDS = 60
CONNACK_TIMEOUT = 10  # seconds
PROTOCOL_VERSIONS = (MQTTProtocolVersion.MQTTv5, MQTTProtocolVersion.MQTTv311)
# The protocol's maximum of unacknowledged incoming messages. It keeps a burst in flight rather than in the
# broker's queue, which drops messages above its limit (1,000 in Mosquitto).
RECEIVE_MAXIMUM = 65_535
MAX_PACKET_BYTES = 32_000_000  # an MQTT 5 broker drops larger messages, so they cannot exhaust memory
SESSION_EXPIRY_SECONDS = 30 * 86_400  # how long the broker queues readings for a disconnected agent
MAX_FILTERS_PER_PACKET = 8  # AWS IoT closes the connection above this
QUOTA_EXCEEDED_CODE = 151

_UNSUPPORTED_VERSION_CODE = 132
_AUTHENTICATION_FAILURE_CODES = (134, 135)


class BrokerError(UserError):
    """The broker is unreachable, or has refused a request."""


class BrokerLoginError(BrokerError):
    """The broker has refused the credentials, or requires some."""


class SessionGrant(NamedTuple):
    """The broker's CONNACK, which `connect_to_broker` stores as the client's user data."""

    is_resumed: bool
    expiry_seconds: int  # an MQTT 3.1.1 broker does not report it, so it is the requested value there


class BrokerEndpoint(Protocol):
    """The connection settings that `BrokerConfig` provides."""

    url: str

    @property
    def address(self) -> tuple[str, int]: ...
    @property
    def login_settings(self) -> str: ...
    def read_credentials(self) -> tuple[str | None, str | None]: ...
    def create_tls_context(self) -> ssl.SSLContext | None: ...


def connect_to_broker(
    broker: BrokerEndpoint,
    session: str | None = None,
    will: tuple[str, str] | None = None,
    versions: Sequence[MQTTProtocolVersion] = PROTOCOL_VERSIONS,
) -> Client:
    """Return a client connected with the first of `versions` that `broker` accepts. Raise BrokerError.

    No message has been read yet. `session` is the client id of a persistent session, whose messages need a
    manual `ack`. `will` is the (topic, payload) of the retained last will.
    """
    try:
        for version in versions:
            client = _open_client(broker, version, session, will)
            reason_code = _wait_for_connack(client)
            if reason_code is not None and not reason_code.is_failure:
                return client
            client.disconnect()
            # An older broker may reject MQTT 5 by closing the connection or by not responding.
            if reason_code is not None and reason_code.value != _UNSUPPORTED_VERSION_CODE:
                break
    except ssl.SSLCertVerificationError as error:
        raise BrokerError(
            f"Cannot trust the broker at {broker.url}: {error.verify_message}. "
            "Check [broker] ca_file and the system clock."
        ) from None
    except (OSError, UnicodeError) as error:
        raise BrokerError(
            f"Cannot reach the broker at {broker.url}: {error}. Check the address, and that it is running."
        ) from None
    if reason_code is None:
        raise BrokerError(
            f"The broker at {broker.url} does not respond. Check the port, and whether it needs mqtts://."
        )
    is_login_failure = reason_code.value in _AUTHENTICATION_FAILURE_CODES
    remedy = f" Check the login, in {broker.login_settings}." if is_login_failure else ""
    error_type = BrokerLoginError if is_login_failure else BrokerError
    raise error_type(f"The broker at {broker.url} refused us: {reason_code}.{remedy}")


def _open_client(
    broker: BrokerEndpoint, version: MQTTProtocolVersion, session: str | None, will: tuple[str, str] | None
) -> Client:
    is_mqtt5 = version == MQTTProtocolVersion.MQTTv5
    client = Client(
        CallbackAPIVersion.VERSION2,
        client_id=session or f"hazecast{secrets.token_hex(6)}",
        clean_session=None if is_mqtt5 else not session,
        protocol=version,
        reconnect_on_failure=False,
        manual_ack=bool(session),
    )
    client.max_inflight_messages = 0  # unlimited: callers apply their own limit
    client.username_pw_set(*broker.read_credentials())
    if tls_context := broker.create_tls_context():
        client.tls_set_context(tls_context)
    if will:
        client.will_set(*will, qos=1, retain=True)
    if is_mqtt5:
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.ReceiveMaximum = RECEIVE_MAXIMUM
        properties.MaximumPacketSize = MAX_PACKET_BYTES
        properties.SessionExpiryInterval = SESSION_EXPIRY_SECONDS if session else 0
        client.connect(*broker.address, KEEPALIVE_SECONDS, clean_start=not session, properties=properties)
    else:
        client.connect(*broker.address, KEEPALIVE_SECONDS)
    return client


def _wait_for_connack(client: Client) -> ReasonCode | None:
    reason_codes: list[ReasonCode] = []

    def record_connack(_client: Client, _data: Any, flags: Any, code: ReasonCode, properties: Any) -> None:
        expiry_seconds = getattr(properties, "SessionExpiryInterval", SESSION_EXPIRY_SECONDS)
        client.user_data_set(SessionGrant(flags.session_present, expiry_seconds))
        reason_codes.append(code)

    client.on_connect = record_connack
    deadline = time.monotonic() + CONNACK_TIMEOUT
    while not reason_codes and (socket := client.socket()):
        if not select.select([socket], [], [], max(deadline - time.monotonic(), 0))[0]:
            break
        client.loop_read()
    return reason_codes[0] if reason_codes else None


def batch_filters(filters: Iterable[str]) -> list[list[str]]:
    """Split `filters` into lists that each fit one SUBSCRIBE or UNSUBSCRIBE packet."""
    return [list(batch) for batch in batched(filters, MAX_FILTERS_PER_PACKET, strict=False)]


class BlockingMqttClient:
    """A QoS 1 client. Leaving its `with` block waits until the broker has acknowledged every message."""

    MAX_IN_FLIGHT = 16  # below the smallest common broker limit, Mosquitto's 20

    def __init__(self, broker: BrokerEndpoint) -> None:
        self._broker = broker
        self._received: queue.Queue[MQTTMessage] = queue.Queue()
        self._condition = threading.Condition()
        self._in_flight_count = 0
        self._error_message: str | None = None

    def __enter__(self) -> Self:
        self._client = client = connect_to_broker(self._broker)
        client.on_message = lambda _client, _data, message: self._received.put(message)
        client.on_publish = lambda _client, _data, _mid, code, _: self._on_ack("a message", code)
        client.on_subscribe = lambda _client, _data, _mid, codes, _: self._on_ack("a topic", *codes)
        client.on_unsubscribe = lambda *_: self._on_ack("to unsubscribe")
        client.on_disconnect = self._on_disconnect
        client.loop_start()
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        try:
            if exception_type is None:
                self.flush()
        finally:
            self._client.disconnect()
            self._client.loop_stop()

    def publish(self, topic: str, payload: bytes | str, retain: bool = False) -> None:
        self._send_request(lambda: self._client.publish(topic, payload, qos=1, retain=retain))

    def subscribe(self, *filters: str) -> None:
        for batch in batch_filters(filters):
            self._send_request(partial(self._client.subscribe, [(topic, 1) for topic in batch]))
        self.flush()

    def unsubscribe(self, *filters: str) -> None:
        for batch in batch_filters(filters):
            self._send_request(partial(self._client.unsubscribe, batch))
        self.flush()

    def iter_messages(self, seconds: float, idle_timeout: float | None = None) -> Iterator[MQTTMessage]:
        """Yield the messages that arrive within `seconds`, or until `idle_timeout` seconds pass with none."""
        deadline = time.monotonic() + seconds
        while (remaining := deadline - time.monotonic()) > 0:
            try:
                yield self._received.get(timeout=min(remaining, idle_timeout or remaining))
            except queue.Empty:
                break
        self.flush()

    def flush(self) -> None:
        """Block until the broker has acknowledged every request. Raise BrokerError if one has failed."""
        self._wait_for_acks(max_in_flight=0)

    def _send_request(self, send: Callable[[], object]) -> None:
        self._wait_for_acks(self.MAX_IN_FLIGHT - 1)
        with self._condition:
            self._in_flight_count += 1
        send()

    def _wait_for_acks(self, max_in_flight: int) -> None:
        with self._condition:
            if not self._condition.wait_for(
                lambda: self._error_message or self._in_flight_count <= max_in_flight, KEEPALIVE_SECONDS
            ):
                self._error_message = "stopped responding. Check the network, and try again"
            if self._error_message:
                raise BrokerError(f"The broker at {self._broker.url} {self._error_message}.")

    def _on_ack(self, subject: str, *reason_codes: ReasonCode) -> None:
        with self._condition:
            self._in_flight_count -= 1
            for code in reason_codes:
                if code.is_failure:
                    limit = "quotas" if code.value == QUOTA_EXCEEDED_CODE else "access list"
                    self._error_message = f"refused {subject}: {code}. Check its {limit} for this user"
            self._condition.notify_all()

    def _on_disconnect(self, *_: Any) -> None:
        with self._condition:
            self._error_message = self._error_message or "closed the connection. Check its log, and try again"
            self._condition.notify_all()
