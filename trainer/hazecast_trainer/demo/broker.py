"""An in-process MQTT broker on loopback. It has no authentication or persistence: for the demo only."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from amqtt.adapters import StreamWriterAdapter
from amqtt.broker import Broker

LOOPBACK = "127.0.0.1"
_BROKER_CONFIG = {
    "listeners": {"default": {"type": "external"}},
    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
}


@contextmanager
def run_embedded_broker() -> Iterator[str]:
    """Run a broker on a free port in a background thread, and yield its URL."""
    for logger_name in ("amqtt", "transitions", "asyncio"):  # these log every disconnection
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    port: Future[int] = Future()
    stop = threading.Event()
    thread = threading.Thread(
        target=asyncio.run, args=(_serve_clients(port, stop),), name="broker", daemon=True
    )
    thread.start()
    try:
        yield f"mqtt://{LOOPBACK}:{port.result(timeout=30)}"
    finally:
        stop.set()
        thread.join(timeout=3)


async def _serve_clients(port: Future[int], stop: threading.Event) -> None:
    broker = Broker(_BROKER_CONFIG)
    await broker.start()

    async def handle_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # amqtt would parse an MQTT 5 CONNECT as 3.1.1 and block. Closing makes the client retry with 3.1.1.
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            if b"MQTT\x05" not in (header := await reader.readexactly(12)):
                await broker.external_connected(
                    _PrefixedReader(header, reader), StreamWriterAdapter(writer), "default"
                )
        writer.close()

    server = await asyncio.start_server(handle_client, LOOPBACK, 0)
    port.set_result(server.sockets[0].getsockname()[1])
    await asyncio.to_thread(stop.wait)
    server.close()


class _PrefixedReader:
    """An amqtt reader that returns `prefix`, which was already consumed, before the rest of `stream`."""

    def __init__(self, prefix: bytes, stream: asyncio.StreamReader) -> None:
        self._prefix, self._stream = prefix, stream
        self.feed_eof = stream.feed_eof

    async def read(self, n: int) -> bytes:
        buffered, self._prefix = self._prefix[:n], self._prefix[n:]
        return buffered + await self._stream.readexactly(n - len(buffered))
