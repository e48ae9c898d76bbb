"""The queue through which other threads and signal handlers reach the event loop."""

import queue
import socket
from collections.abc import Callable
from contextlib import suppress


class CallbackQueue:
    """Passes callbacks from other threads to the loop. A socket pair lets `select` wait on it."""

    def __init__(self) -> None:
        self._callbacks: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def put(self, callback: Callable[[], object]) -> None:
        """Enqueue `callback` and wake the loop. Safe in any thread and in a signal handler."""
        self._callbacks.put(callback)
        with suppress(OSError):  # the socket is closed, or already full of wake-up bytes
            self._writer.send(b"!")

    def drain_callbacks(self) -> list[Callable[[], object]]:
        """Remove and return the queued callbacks. Blocks unless `select` reported the queue readable."""
        self._reader.recv(65536)
        return [self._callbacks.get() for _ in range(self._callbacks.qsize())]

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
