"""The service that stores each outlook received on MQTT or fetched from the configured source."""

from collections.abc import Mapping

from msgspec.structs import replace

from hazecast_edge.data.outlook import decode_outlook, encode_outlook
from hazecast_edge.net.topics import Topics
from hazecast_edge.service import MessageHandler, Service, ServiceHost
from hazecast_edge.storage.feed_state import load_feed_state, save_feed_state
from hazecast_edge.storage.hour_table import HourTable
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.storage.message_tables import OutlookTable
from hazecast_edge.weather.thinning import OutlookThinner


class OutlookService(Service):
    def __init__(
        self, host: ServiceHost, outlooks: OutlookTable, hours: HourTable, values: KeyValueStore
    ) -> None:
        super().__init__(host)
        self._outlooks, self._quantities = outlooks, host.config.known_quantities
        self._thinner = OutlookThinner(outlooks, values, self._quantities)
        self._feed = None
        if settings := host.config.outlook:
            # Imported on demand: it loads an HTTP client, which a site without a provider does not need.
            from hazecast_edge.weather.feed import OutlookFeed, create_provider

            self._feed = OutlookFeed(
                host, create_provider(settings, self._quantities), outlooks, hours, values
            )
        elif (state := load_feed_state(values)).source:
            save_feed_state(values, replace(state, source=None, attribution=(), error=None, past_error=None))

    def get_subscriptions(self) -> Mapping[str, MessageHandler]:
        return {Topics(self.host.config.prefix).outlook_topic: self._on_message}

    def on_tick(self) -> None:
        if self._feed:
            self._feed.start_due_request()

    def on_hour_closed(self, hour: int) -> None:
        self._thinner.thin_outlooks(hour)

    def _on_message(self, _topic: str, payload: bytes) -> None:
        if payload:  # an empty payload only clears the retained message
            outlook = decode_outlook(payload, self._quantities)
            self._outlooks.add_outlook(outlook.issued, encode_outlook(outlook))
