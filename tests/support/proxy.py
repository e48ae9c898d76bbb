"""A TCP proxy on loopback whose connections can be made half-open."""

import select
import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, port):
        self._target, self._listener = ("127.0.0.1", port), socket.create_server(("127.0.0.1", 0))
        self.port, self.connection_count = self._listener.getsockname()[1], 0
        self._peers, self._last_dropped_connection, self._running = {}, 0, True
        self._thread = threading.Thread(target=self._run, daemon=True)

    def drop_traffic(self):
        """Discard all data on the current connections, and do not forward a close."""
        self._last_dropped_connection = self.connection_count

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._running = False
        self._thread.join()
        for endpoint in (self._listener, *self._peers):
            endpoint.close()

    def _run(self):
        while self._running:
            for endpoint in select.select([self._listener, *self._peers], [], [], 0.05)[0]:
                self._accept_connection() if endpoint is self._listener else self._forward_data(endpoint)

    def _accept_connection(self):
        client, server = self._listener.accept()[0], socket.create_connection(self._target)
        self.connection_count += 1
        self._peers |= {client: (server, self.connection_count), server: (client, self.connection_count)}

    def _forward_data(self, endpoint):
        (peer, connection_number), data = self._peers[endpoint], b""
        with suppress(OSError):
            data = endpoint.recv(65536)
        if connection_number > self._last_dropped_connection:
            with suppress(OSError):
                peer.sendall(data) if data else peer.shutdown(socket.SHUT_WR)
        if not data:
            del self._peers[endpoint]
            endpoint.close()
