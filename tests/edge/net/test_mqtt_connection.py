"""The buffered connection, against a scripted peer and against Mosquitto."""

import random
import select
import socket

import pytest
from paho.mqtt import client as paho

from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.net.mqtt_client import PROTOCOL_VERSIONS, connect_to_broker
from hazecast_edge.net.mqtt_connection import IncomingMessage, MqttConnection
from tests.support.certificates import create_certificate
from tests.support.servers import Mosquitto, wait_until

PINGRESP = b"\xd0\x00"


def encode_varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_publish(message, packet_id=1, properties=b""):
    """`properties` is None for MQTT 3.1.1."""
    topic = message.topic.encode(errors="surrogateescape")
    body = len(topic).to_bytes(2) + topic + (packet_id.to_bytes(2) if message.qos else b"")
    body += (b"" if properties is None else encode_varint(len(properties)) + properties) + message.payload
    return bytes([0x30 | message.qos << 1 | message.retain]) + encode_varint(len(body)) + body


def encode_puback(packet_id):
    return b"\x40\x02" + packet_id.to_bytes(2)


class ScriptedPeer:
    """The broker's end of a connection, after its CONNACK."""

    def __init__(self, version=paho.MQTTv5):
        self.messages, self.disconnect_reasons = [], []
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, "test", protocol=version, manual_ack=True)
        client.on_disconnect = lambda *arguments: self.disconnect_reasons.append(arguments[3])
        with socket.create_server(("127.0.0.1", 0)) as server:
            client.connect(*server.getsockname())
            self.socket = server.accept()[0]
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.settimeout(30)
        self.socket.recv(1000)
        self.connection = MqttConnection(client)
        self.send_bytes(b"\x20\x03\0\0\0" if version == paho.MQTTv5 else b"\x20\x02\0\0")
        assert client.is_connected()

    def send_bytes(self, data, on_message=None):
        self.socket.sendall(data)
        self.read_connection(on_message)

    def read_connection(self, on_message=None):
        assert select.select([self.connection], [], [], 30)[0]
        self.connection.read_messages(on_message or self.messages.append)

    def receive_bytes(self, byte_count):
        data = bytearray()
        while len(data) < byte_count:
            self.connection.write_packets()
            data += self.socket.recv(1 << 20)
        return data

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        if not self.disconnect_reasons:
            self.connection.disconnect()


@pytest.mark.parametrize("version", PROTOCOL_VERSIONS)
@pytest.mark.parametrize("seed", range(4))
def test_any_segmentation_gives_the_same_messages_and_acknowledgements(version, seed):
    rng, stream, expected, acknowledgements = random.Random(seed), b"", [], b""
    for packet_id in range(250, 300):
        payload = rng.randbytes(rng.choice([0, 1, 60, 127, 128, 400]) if packet_id != 270 else 17_000)
        topic = rng.choice(["a", "größe/" * 60])
        expected.append(message := IncomingMessage(topic, payload, rng.randint(0, 1), rng.random() < 0.5))
        properties = rng.randbytes(rng.choice([0, 5, 200])) if version == paho.MQTTv5 else None
        stream += encode_publish(message, packet_id, properties) + rng.choice([b"", PINGRESP])
        acknowledgements += encode_puback(packet_id) * message.qos
    with ScriptedPeer(version) as peer:
        while stream:
            size = rng.choice([1, 1, 2, 3, 50, 100 * seed + 1])
            peer.send_bytes(stream[:size])
            stream = stream[size:]
        assert (peer.messages, peer.disconnect_reasons) == (expected, [])
        assert not peer.connection.is_sending
        peer.connection.acknowledge_messages()
        assert peer.receive_bytes(len(acknowledgements)) == acknowledgements


def test_a_commit_inside_a_handler_acknowledges_only_earlier_messages():
    message = IncomingMessage("a", b"", 1, False)
    with ScriptedPeer() as peer:
        packets = encode_publish(message, 1) + encode_publish(message, 2)
        peer.send_bytes(packets, lambda _: peer.connection.acknowledge_messages())
        assert peer.receive_bytes(4) == encode_puback(1)
        assert peer.connection.unacknowledged_count == 1


def test_a_topic_that_is_not_utf8_is_acknowledged_and_skipped():
    with ScriptedPeer() as peer:
        peer.send_bytes(encode_publish(IncomingMessage("\udcff", b"", 1, False)))
        assert (peer.messages, peer.connection.unacknowledged_count) == ([], 1)


@pytest.mark.parametrize(
    "packet",
    [
        b"\x30\0",
        b"\x32\x03\0\x09a",
        b"\x30\x04\0\x01a\x09",
        b"\x36\x06\0\x01a\0\x01\0",
        b"\x30" + b"\xff" * 5,
        b"\xf0\0",
    ],
)
def test_a_malformed_packet_closes_the_connection_after_the_earlier_messages(packet):
    message = IncomingMessage("a", b"1", 0, False)
    with ScriptedPeer() as peer:
        peer.send_bytes(encode_publish(message) + packet + encode_publish(message))
        assert (peer.messages, len(peer.disconnect_reasons)) == ([message], 1)


def test_messages_before_the_end_of_the_stream_are_delivered():
    message = IncomingMessage("a", b"1", 0, False)
    with ScriptedPeer() as peer:
        peer.socket.sendall(encode_publish(message))
        peer.socket.close()
        while not peer.disconnect_reasons:
            peer.read_connection()
        assert peer.messages == [message]


def test_incoming_messages_reset_the_keepalive_timer(monkeypatch):
    with ScriptedPeer() as peer:
        client, now = peer.connection.client, paho.time_func()
        monkeypatch.setattr(paho, "time_func", lambda: now)
        for _ in range(10):  # no PINGRESP arrives
            now += client.keepalive * 0.7
            peer.send_bytes(encode_publish(IncomingMessage("a", b"", 0, False)))
            client.loop_misc()
        assert not peer.disconnect_reasons
        for _ in range(2):
            now += client.keepalive
            client.loop_misc()
        assert peer.disconnect_reasons


@pytest.mark.parametrize("version", PROTOCOL_VERSIONS)
def test_unacknowledged_messages_keep_their_order_among_paho_packets(version):
    properties = b"" if version == paho.MQTTv5 else None
    with ScriptedPeer(version) as peer:
        peer.connection.client.publish("first", b"1", 1)
        expected = encode_publish(IncomingMessage("first", b"1", 1, False), 1, properties)
        for size in (0, 117, 118, 119, 20_000, 3_000_000):
            message = IncomingMessage("größe", bytes(size), 0, size % 2 == 0)
            peer.connection.publish_unacknowledged(message.topic, message.payload, message.retain)
            expected += encode_publish(message, properties=properties)
        assert peer.receive_bytes(len(expected)) == expected


def test_acknowledgements_never_split_a_partly_written_packet():
    outgoing = IncomingMessage("out", bytes(20_000_000), 0, False)
    with ScriptedPeer() as peer:
        peer.send_bytes(encode_publish(IncomingMessage("in", b"", 1, False), 7))
        peer.connection.client.publish(outgoing.topic, outgoing.payload)
        peer.connection.write_packets()
        assert peer.connection.is_sending
        peer.connection.acknowledge_messages()
        expected = encode_publish(outgoing) + encode_puback(7)
        assert peer.receive_bytes(len(expected)) == expected


@pytest.mark.parametrize("version", PROTOCOL_VERSIONS)
@pytest.mark.parametrize("scheme", ["mqtt", "mqtts"])
def test_mosquitto_redelivers_exactly_the_unacknowledged_messages(tmp_path, version, scheme):
    certificate, key = create_certificate(tmp_path)
    tls_settings = f"certfile {certificate}\nkeyfile {key}" if scheme == "mqtts" else ""
    payloads = [bytes([index]) * size for index, size in enumerate([1, 300_000, 60, 20_000, 5])]

    def receive_payloads(connection, count):
        messages = []

        def poll_connection():
            connection.write_packets()
            connection.read_messages(messages.append)
            return len(messages) >= count

        wait_until(poll_connection, "the messages")
        return [message.payload for message in messages]

    with Mosquitto(tmp_path / "broker", f"allow_anonymous true\n{tls_settings}") as server:
        url = server.url.replace("mqtt", scheme)
        broker = BrokerConfig(url, ca_file=certificate if tls_settings else None)
        connection = MqttConnection(connect_to_broker(broker, "session", versions=[version]))
        connection.client.subscribe("topic", 1)
        for payload in payloads:
            connection.client.publish("topic", payload, 1)
        assert receive_payloads(connection, len(payloads)) == payloads
        connection.acknowledge_messages()
        connection.client.publish("topic", b"unacknowledged", 1)
        assert receive_payloads(connection, 1) == [b"unacknowledged"]
        connection.disconnect()
        connection = MqttConnection(connect_to_broker(broker, "session", versions=[version]))
        assert receive_payloads(connection, 1) == [b"unacknowledged"]
        connection.disconnect()
