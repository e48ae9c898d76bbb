"""The interface between the agent's event loop and its services.

A service reacts to forecasts, subscribes to a topic or runs a worker thread. It receives a `ServiceHost`
and the storage tables that it uses; `agent/supervisor.py` lists the services and their dependencies.
"""

from collections.abc import Callable, Mapping
from datetime import tzinfo
from typing import Protocol

from paho.mqtt.client import MQTTMessageInfo

from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import Clock
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.inference.model_file import Model

MessageHandler = Callable[[str, bytes], None]  # takes a topic and a payload; may raise BadMessageError


class ServiceHost(Protocol):
    """What the agent provides to every service. Only `call_soon` is thread-safe."""

    config: Config
    zone: tzinfo  # for local days and displayed times
    device_name: str
    clock: Clock

    def publish(
        self, topic: str, payload: bytes | str, retain: bool = False, qos: int = 0
    ) -> MQTTMessageInfo | None:
        """Publish to the site's broker. While disconnected, send nothing and return None."""

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Schedule `callback` on the agent's thread."""

    def request_commit(self, callback: Callable[[], object] | None = None) -> None:
        """Commit as soon as the current event has been dispatched, and then call `callback`."""

    def get_closing_hour(self) -> int | None:
        """Return the hour whose close is running or due, or None."""

    def set_alarm(self, subject: str, error_message: str | None) -> None:
        """Log `error_message` and show it in `status`, or clear the alarm on `subject` if it is None."""


class ModelHost(ServiceHost, Protocol):
    """What the agent additionally provides to the service that replaces its model and configuration."""

    local_config: Config  # `config` without the remote configuration

    @property
    def model(self) -> Model:
        """The serving model."""

    def switch_model(self, model: Model) -> None:
        """Serve `model` from now on. Raise UserError if it uses a different hour grid."""

    def request_rebuild(self) -> None:
        """Commit and stop, so that the supervisor builds a new agent from the stored configuration."""

    def commit(self) -> None:
        """Commit before returning, so that the caller can delete files that the old state referred to."""


class Service:
    """Base class of the services. Every hook runs on the agent's thread and must not block."""

    def __init__(self, host: ServiceHost) -> None:
        self.host = host

    def get_subscriptions(self) -> Mapping[str, MessageHandler]:
        """Return a handler for each exact topic. Retained messages are redelivered on every connection."""
        return {}

    def on_connect(self) -> None:
        """Handle a connection or reconnection to the site's broker."""

    def on_forecasts_stored(self, forecasts: ForecastSet) -> None:
        """Handle one batch of the closing hour's `forecasts`, which may not be committed yet."""

    def on_hour_stored(self, hour: int) -> None:
        """Write what must be committed atomically with `hour`. Slower work belongs in `on_hour_closed`."""

    def on_hour_closed(self, hour: int) -> None:
        """Handle the close of `hour`, whose values, sensor health and forecasts are committed."""

    def on_forecasts(self, forecasts: ForecastSet) -> None:
        """Handle committed or provisional `forecasts`. The newest hour's are resent on every connection."""

    def on_commit(self) -> None:
        """Handle a completed commit."""

    def on_tick(self) -> None:
        """Do periodic work. Called about once a second."""

    def on_model_failure(self, error: Exception) -> None:
        """Handle an `error` raised by the model. If this switches the model, the agent retries."""

    def stop(self) -> None:
        """Release resources. Must not write to the database, which may have failed."""
