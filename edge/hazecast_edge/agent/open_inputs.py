"""The connections that outlive an agent when it is rebuilt for a new configuration."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.config.site import Config
from hazecast_edge.data.readings import Decoder
from hazecast_edge.ingest.http.workers import run_http_sources
from hazecast_edge.net.mqtt_session import MqttSession

_COMMIT_TIMEOUT = 20.0  # seconds that an HTTP client waits for its readings to be stored


@dataclass
class HttpPayload:
    source: str
    payload: bytes
    decode: Decoder
    is_durable: bool  # whether its thread waits for `committed`
    committed: threading.Event = field(default_factory=threading.Event)
    rejection_reason: str | None = None


class OpenInputs:
    """MQTT sessions and HTTP sources. Closing them would lose QoS 0 messages and refuse sensors' requests."""

    def __init__(self) -> None:
        self.sessions: list[MqttSession] = []
        self._http_stack, self._http_settings = ExitStack(), object()
        self._http_payloads = deque[HttpPayload]()
        self._on_http_payload: Callable[[], object] = lambda: None

    def replace_sessions(self, sessions: list[MqttSession]) -> None:
        """Move each open connection to the one of `sessions` that can continue it, or else close it."""
        previous_sessions, self.sessions = self.sessions, sessions
        for previous in previous_sessions:
            if not any(session.take_over(previous) for session in sessions):
                previous.close()

    def start_http_sources(self, config: Config, on_payload: Callable[[], object]) -> None:
        """Run the HTTP sources of `config`, unless they already run. Their threads call `on_payload`."""
        self._on_http_payload = on_payload
        sources = [(source, source.read_token()) for source in config.sources if source.listen or source.url]
        if (settings := (sources, config.known_quantities)) != self._http_settings:
            self._stop_http_sources()
            self._http_stack.enter_context(run_http_sources(config, self._deliver_payload))
            self._http_settings = settings
        on_payload()  # for those that arrived between two agents

    def pop_http_payloads(self) -> Iterator[HttpPayload]:
        return (self._http_payloads.popleft() for _ in range(len(self._http_payloads)))

    def close(self) -> None:
        self._stop_http_sources()
        self.replace_sessions([])

    def _stop_http_sources(self) -> None:
        self._http_stack.close()
        self._http_settings = object()

    def _deliver_payload(self, source: str, payload: bytes, decode: Decoder, durable: bool = False) -> bool:
        """Queue `payload` from an HTTP thread.

        If `durable`, return whether it committed in time, and raise BadMessageError if it was rejected.
        """
        self._http_payloads.append(item := HttpPayload(source, payload, decode, durable))
        self._on_http_payload()
        if durable and item.committed.wait(_COMMIT_TIMEOUT) and item.rejection_reason:
            raise BadMessageError(item.rejection_reason)
        return not durable or item.committed.is_set()
