"""An MQTT 5 proxy on loopback that enforces a hosted broker's documented quotas in front of Mosquitto."""

import socket
import socketserver
import threading
from contextlib import suppress
from typing import NamedTuple

from tests.support.background_serving import BackgroundServing

CONNACK, SUBSCRIBE, SUBACK, UNSUBSCRIBE = 2, 8, 9, 10
QUOTA_EXCEEDED = 0x97
SESSION_EXPIRY_PROPERTY = b"\x11"


class Quotas(NamedTuple):
    filters_per_packet: int  # the connection is closed above this
    subscriptions: int  # per connection; further filters are refused in the SUBACK
    session_expiry_seconds: int | None = None


AWS_IOT = Quotas(filters_per_packet=8, subscriptions=50, session_expiry_seconds=3600)
EMQX_SERVERLESS = Quotas(filters_per_packet=1000, subscriptions=10)


def read_packet(stream):
    """Return the first byte and the body of the next packet. Raise IndexError at the end of `stream`."""
    header, length = stream.read(1)[0], 0
    for shift in range(0, 28, 7):
        length |= ((byte := stream.read(1)[0]) & 127) << shift
        if byte < 128:
            break
    return header, stream.read(length)


def encode_packet(header, body):
    digits = [len(body) >> shift & 127 for shift in range(0, max(len(body).bit_length(), 1), 7)]
    return bytes([header, *(digit | 128 for digit in digits[:-1]), digits[-1]]) + body


def split_filters(body, has_options):
    """Return the (filter, encoded entry) pairs of a SUBSCRIBE or UNSUBSCRIBE without properties."""
    entries, offset = [], 3
    while offset < len(body):
        end = offset + 2 + int.from_bytes(body[offset : offset + 2])
        entries.append((body[offset + 2 : end], body[offset : end + has_options]))
        offset = end + has_options
    return entries


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        self._filters, self._grants_by_packet_id, self._lock = set(), {}, threading.Lock()
        with socket.create_connection(("127.0.0.1", self.server.broker_port)) as broker:
            responder = threading.Thread(target=self._forward_responses, args=(broker,), daemon=True)
            responder.start()
            with suppress(IndexError, OSError):
                self._forward_requests(broker)
            with suppress(OSError):
                broker.shutdown(socket.SHUT_RDWR)
            responder.join()

    def _forward_requests(self, broker):
        quotas = self.server.quotas
        while True:
            header, body = read_packet(self.rfile)
            if header >> 4 in (SUBSCRIBE, UNSUBSCRIBE):
                entries = split_filters(body, has_options=header >> 4 == SUBSCRIBE)
                if len(entries) > quotas.filters_per_packet:
                    return
                if header >> 4 == UNSUBSCRIBE:
                    self._filters -= {topic for topic, _ in entries}
                elif not (body := self._apply_subscription_quota(body, entries)):
                    continue
            broker.sendall(encode_packet(header, body))

    def _apply_subscription_quota(self, body, entries):
        """Return the SUBSCRIBE without the filters over the quota. If none is left, refuse it here."""
        for topic, _ in entries:
            if len(self._filters) < self.server.quotas.subscriptions:
                self._filters.add(topic)
        codes = bytes(1 if topic in self._filters else QUOTA_EXCEEDED for topic, _ in entries)
        if granted := b"".join(entry for topic, entry in entries if topic in self._filters):
            self._grants_by_packet_id[body[:2]] = codes
            return body[:3] + granted
        self._send_packet(SUBACK << 4, body[:3] + codes)
        return None

    def _forward_responses(self, broker):
        expiry_seconds = self.server.quotas.session_expiry_seconds
        with suppress(IndexError, OSError), broker.makefile("rb") as stream:
            while True:
                header, body = read_packet(stream)
                if header >> 4 == SUBACK:
                    body = body[:3] + self._grants_by_packet_id.pop(body[:2])
                elif header >> 4 == CONNACK and expiry_seconds is not None:
                    properties = body[3:] + SESSION_EXPIRY_PROPERTY + expiry_seconds.to_bytes(4)
                    body = body[:2] + bytes([len(properties)]) + properties
                self._send_packet(header, body)
        with suppress(OSError):
            self.request.shutdown(socket.SHUT_RDWR)

    def _send_packet(self, header, body):
        with self._lock:
            self.request.sendall(encode_packet(header, body))


class QuotaProxy(BackgroundServing, socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, broker_port, quotas):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.broker_port, self.quotas = broker_port, quotas
        self.url = f"mqtt://127.0.0.1:{self.server_address[1]}"
