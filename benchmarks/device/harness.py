"""A real Mosquitto, a fake InfluxDB that only counts, and one subscriber whose resource use is measured."""

import gzip
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import batched
from pathlib import Path

import numpy as np
from paho.mqtt.properties import VariableByteIntegers

from benchmarks.device.instrument import Gauges, map_gauges
from hazecast_edge.data.times import format_time
from tests.support.servers import Mosquitto, wait_until

DIRECTORY = Path(__file__).parent
START = 1_700_002_800

_CONNECT_PACKET = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0"  # MQTT 3.1.1, a clean session and no client id
_REPLY_BYTES = 4  # of a CONNACK or a PUBACK


class CountingInflux(ThreadingHTTPServer):
    """Counts `forecast` points and bytes, and keeps the lines of the first sensor's lead 24."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _CountingHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.point_count = 0
        self.bytes = 0
        self.samples = []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_):
        pass  # subscribers are killed in the middle of a connection

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()


class _CountingHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body, sink = self.rfile.read(int(self.headers["Content-Length"])), self.server
        sink.bytes += len(body) + len(self.requestline) + len(bytes(self.headers))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        sink.samples += [rest.partition(b"\n")[0] for rest in body.split(b"forecast,lead=24,sensor=s0 ")[1:]]
        sink.point_count += body.count(b"forecast,")
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


def simulate_pm25(sensors, times, rng):
    """Return values [sensor, time]: a shared sine wave, with independent noise for each sensor."""
    wave = 25 + 15 * np.sin(np.asarray(times) / 40_000)
    return (wave * rng.lognormal(0, 0.1, (sensors, len(wave)))).round(1)


def generate_readings(sensors, times, seed=0):
    """Yield (topic, payload) in time order."""
    rng = np.random.default_rng(seed)
    for reading_time in times:
        timestamp = format_time(reading_time).replace("+00:00", "Z")
        for sensor, value in enumerate(simulate_pm25(sensors, [reading_time], rng)[:, 0].tolist()):
            yield f"hazecast/readings/s{sensor}", f'{{"time": "{timestamp}", "pm25": {value}}}'


def print_table(header, rows):
    """Print a Markdown table whose columns but the first are aligned right."""
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    print("", lines[0], "|---|" + "--:|" * (len(header) - 1), *lines[1:], "", sep="\n", flush=True)


def _encode_publish(packet_id, topic, payload):
    body = len(topic).to_bytes(2) + topic.encode() + packet_id.to_bytes(2) + payload.encode()
    return b"\x32" + VariableByteIntegers.encode(len(body)) + body  # PUBLISH at QoS 1


class Subscriber:
    def __init__(self, process, log, sink, port, gauges):
        self.process, self.log, self.sink, self._port, self.gauges = process, log, sink, port, gauges

    def publish_messages(self, messages):
        """Publish in blocks on a plain socket, since paho would take longer than the measured program."""
        with socket.create_connection(("127.0.0.1", self._port)) as link, link.makefile("rb") as replies:
            link.sendall(_CONNECT_PACKET)
            replies.read(_REPLY_BYTES)
            for block in batched(messages, 1000, strict=False):
                link.sendall(b"".join(_encode_publish(index, *item) for index, item in enumerate(block, 1)))
                assert len(replies.read(_REPLY_BYTES * len(block))) == _REPLY_BYTES * len(block)

    def publish_backlog(self, messages):
        """Publish `messages` while the subscriber is paused, so that the publisher's rate does not matter."""
        self.process.send_signal(signal.SIGSTOP)
        self.publish_messages(messages)
        self.process.send_signal(signal.SIGCONT)

    def wait_until_idle(self):
        """Wait for a second in which the subscriber uses under 5% of a core."""
        previous = -1.0
        while (current := self.read_cpu_seconds()) - previous >= 0.05:
            previous = current
            time.sleep(1)

    def wait_until(self, predicate):
        wait_until(lambda: self._has_failed() or predicate(), "the subscriber", 600)
        assert not self._has_failed(), self.log.read_text()

    def _has_failed(self):
        return self.process.poll() is not None or "Traceback" in self.log.read_text()

    def read_cpu_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def read_peak_mebibytes(self):
        return (
            int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
        )


@contextmanager
def run_subscriber(kind, message_count=0, prepare_agent=None):
    """Yield a running subscriber. `kind` is agent (with its defaults), baseline or bare.

    `prepare_agent` takes the directory for `site.toml` and `state`, the gauges, and InfluxDB's URL.
    """
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(Mosquitto(directory / "broker"))
        sink = stack.enter_context(CountingInflux())
        (gauge_path := directory / "gauges").write_bytes(bytes(Gauges()))
        gauges = map_gauges(gauge_path)
        (directory / "site.toml").touch()
        if prepare_agent:
            prepare_agent(directory, gauges, sink.url)
        instrument = DIRECTORY / "instrument.py", gauge_path
        command = {
            "agent": [
                *instrument,
                *("-m", "hazecast_edge", "run", "--state", directory / "state", "--timezone", "UTC"),
                *("--config", directory / "site.toml"),
                *("--broker", broker.url, "--influx", sink.url, "--bucket", "air", "--http", "127.0.0.1:0"),
            ],
            "bare": [DIRECTORY / "bare.py", broker.port, message_count],
            "baseline": [*instrument, DIRECTORY / "baseline.py", broker.port, sink.url],
        }[kind]
        log = stack.enter_context((directory / "log").open("w"))
        process = stack.enter_context(
            subprocess.Popen([sys.executable, *map(str, command)], stdout=log, stderr=log)
        )
        stack.callback(process.kill)
        subscriber = Subscriber(process, directory / "log", sink, broker.port, gauges)
        subscriber.wait_until(lambda: "Listening to" in subscriber.log.read_text())
        yield subscriber
