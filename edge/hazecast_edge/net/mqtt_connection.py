"""Buffered I/O for a connected paho client. No other module uses paho's private attributes.

paho makes three system calls for each incoming message and one for each acknowledgement, and its message
and property objects cost more than storing the reading. So this module reads and writes in blocks, decodes
PUBLISH, and encodes PUBACK and PUBLISH at QoS 0. paho handles every other packet, and the keepalive.
"""

import select
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from typing import Any

import msgspec
from paho.mqtt import client as paho
from paho.mqtt.enums import MessageType, MQTTProtocolVersion

_BLOCK_BYTES = 65_536  # per read, which bounds one loop iteration
_FLUSH_TIMEOUT, _PEER_CLOSE_TIMEOUT = 2.0, 1.0  # seconds
_PUBLISH = int(MessageType.PUBLISH)
_PUBACK_HEADER = bytes([MessageType.PUBACK, 2])  # the packet identifier follows
_PUBACK_BYTES = len(_PUBACK_HEADER) + 2
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class IncomingMessage(msgspec.Struct, gc=False):
    topic: str
    payload: bytes
    qos: int
    retain: bool


class _MalformedPacketError(Exception):
    pass


class MqttConnection:
    """Replaces the socket of `client`, which must have read nothing beyond its CONNACK."""

    def __init__(self, client: paho.Client) -> None:
        self.client = client
        self._socket: Any = client.socket()
        self._has_properties = client.protocol == MQTTProtocolVersion.MQTTv5
        self._input = bytearray()  # between reads, at most one incomplete packet
        self._acknowledgements = bytearray()  # the PUBACK packets of the delivered messages
        client._sock = self._proxy = _SocketProxy(self._socket)  # type: ignore[assignment, unused-ignore]
        client.on_socket_register_write = lambda *_: None  # makes paho defer writes to `loop_write`

    def fileno(self) -> int:
        return int(self._socket.fileno())

    @property
    def is_sending(self) -> bool:
        """Whether outgoing data is waiting for the socket."""
        return bool(self._proxy.output) or self.client.want_write()

    @property
    def has_buffered_input(self) -> bool:
        """Whether `read_messages` has work that `select` cannot see: decrypted TLS data, or a failure."""
        is_tls = isinstance(self._socket, ssl.SSLSocket)
        return self._proxy.has_failed or (is_tls and self._socket.pending() > 0)

    @property
    def unacknowledged_count(self) -> int:
        return len(self._acknowledgements) // _PUBACK_BYTES

    def read_messages(self, on_message: Callable[[IncomingMessage], None]) -> bool:
        """Read one block, handle its packets in order, and return whether any data arrived.

        A failure of the connection reaches the client's `on_disconnect`.
        """
        has_data = self._receive_block()
        try:
            self._handle_packets(on_message)
        except _MalformedPacketError:
            self._proxy.has_failed = True
        if self._proxy.has_failed:
            self.client.loop_read()
        return has_data

    def acknowledge_messages(self) -> None:
        """Queue a PUBACK for each QoS 1 message for which `on_message` has returned."""
        self._proxy.output += self._acknowledgements
        self._acknowledgements.clear()

    def publish_unacknowledged(self, topic: str, payload: bytes, retain: bool) -> None:
        """Queue a message at QoS 0, after all earlier packets. `topic` must have no wildcard."""
        output, name = self._collect_output(), topic.encode()
        header = len(name).to_bytes(2) + name + (b"\0" if self._has_properties else b"")
        length = len(header) + len(payload)
        output.append(_PUBLISH | retain)
        while length > 0x7F:
            output.append(length & 0x7F | 0x80)
            length >>= 7
        output.append(length)
        output += header
        output += payload

    def write_packets(self) -> None:
        """Send as much queued data as the socket accepts without blocking."""
        output = self._collect_output()
        try:
            while output:
                del output[: self._socket.send(output)]
        except _WOULD_BLOCK:
            pass
        except OSError:
            self._proxy.has_failed = True

    def disconnect(self) -> None:
        """Send the queued data and DISCONNECT, within `_FLUSH_TIMEOUT`, and close the socket."""
        self.client.on_disconnect, self._proxy.is_disconnecting = None, True
        self.client.disconnect()
        deadline = time.monotonic() + _FLUSH_TIMEOUT
        while self.is_sending and not self._proxy.has_failed and (timeout := deadline - time.monotonic()) > 0:
            select.select([], [self], [], timeout)
            self.write_packets()
        # Closing a socket with unread data sends a TCP reset, and the broker loses the last acknowledgements.
        deadline = time.monotonic() + _PEER_CLOSE_TIMEOUT
        with self._socket, suppress(OSError):
            while (timeout := deadline - time.monotonic()) > 0:
                self._socket.settimeout(timeout)
                if not self._socket.recv(_BLOCK_BYTES):
                    break

    def _collect_output(self) -> bytearray:
        """Move the packets in paho's queue to the output buffer, and return that."""
        if self.client.want_write():
            self.client.loop_write()
        return self._proxy.output

    def _receive_block(self) -> bool:
        byte_count = 0
        try:
            while byte_count < _BLOCK_BYTES:  # TLS returns one record per call
                if not (data := self._socket.recv(_BLOCK_BYTES)):
                    raise ConnectionError
                self._input += data
                byte_count += len(data)
        except _WOULD_BLOCK:
            pass
        except OSError:
            self._proxy.has_failed = True
        if byte_count:  # otherwise paho would time out while its PINGRESP waits behind a backlog
            self.client._last_bytes_received = paho.time_func()  # type: ignore[attr-defined, unused-ignore]
        return byte_count > 0

    def _handle_packets(self, on_message: Callable[[IncomingMessage], None]) -> None:
        """Consume the complete packets of the input buffer. This is the hot path."""
        buffer, start, size = self._input, 0, len(self._input)
        try:
            while start + 1 < size:
                header, length, body = buffer[start], buffer[start + 1], start + 2
                if length > 0x7F:
                    length, body = _read_varint(buffer, start + 1, size)
                if (end := body + length) > size:
                    break
                packet_start, start = start, end
                if header & 0xF0 == _PUBLISH:
                    self._handle_publish(header, body, end, on_message)
                elif not self._forward_packet(buffer[packet_start:end]):
                    break
        finally:
            del buffer[:start]

    def _handle_publish(
        self, header: int, start: int, end: int, on_message: Callable[[IncomingMessage], None]
    ) -> None:
        """Deliver the PUBLISH packet whose body is [`start`, `end`) of the input buffer."""
        buffer, qos = self._input, header >> 1 & 3
        if qos > 1 or end - start < 2:  # every subscription is at QoS 1
            raise _MalformedPacketError
        topic_end = start + 2 + (buffer[start] << 8 | buffer[start + 1])
        payload_start = topic_end + 2 * qos
        if self._has_properties:  # they are skipped: none affects a reading
            length, payload_start = _read_varint(buffer, payload_start, end)
            payload_start += length
        if payload_start > end:
            raise _MalformedPacketError
        try:
            topic = buffer[start + 2 : topic_end].decode()
        except UnicodeDecodeError:  # a conforming broker never delivers such a topic
            pass
        else:
            on_message(IncomingMessage(topic, bytes(buffer[payload_start:end]), qos, header & 1 == 1))
        if qos:  # only now, because `on_message` may commit and acknowledge
            self._acknowledgements += _PUBACK_HEADER + buffer[topic_end : topic_end + 2]

    def _forward_packet(self, packet: bytearray) -> bool:
        """Let paho handle `packet`, and return whether the connection is still open."""
        self._proxy.input = BytesIO(packet)
        self.client.loop_read()
        return self.client.socket() is not None


class _SocketProxy:
    """The socket as paho sees it. It reads from `input` and appends whole packets to `output`."""

    def __init__(self, socket: Any) -> None:
        self._socket = socket
        self.input, self.output = BytesIO(), bytearray()
        self.has_failed = self.is_disconnecting = False

    def recv(self, size: int) -> bytes:
        if not (data := self.input.read(size)) and not self.has_failed:
            raise BlockingIOError
        return data

    def send(self, packet: bytes) -> int:
        self.output += packet
        return len(packet)

    def close(self) -> None:
        if not self.is_disconnecting:  # paho calls this when DISCONNECT is still in `output`
            self._socket.close()


def _read_varint(buffer: bytearray, start: int, end: int) -> tuple[int, int]:
    """Return a variable byte integer and the offset after it, which exceeds `end` if it is incomplete."""
    if start < end and buffer[start] <= 0x7F:
        return buffer[start], start + 1
    value = 0
    for index in range(4):
        if start + index >= end:
            return 0, end + 1
        value |= (buffer[start + index] & 0x7F) << 7 * index
        if buffer[start + index] <= 0x7F:
            return value, start + index + 1
    raise _MalformedPacketError
