"""The agent's MQTT subscriptions for readings: a broker, a topic filter and a decoder for each."""

from typing import NamedTuple

from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.readings import Decoder
from hazecast_edge.ingest.decoders.native import create_native_decoder
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from hazecast_edge.net.topics import Topics, build_topic_filters


class Route(NamedTuple):
    broker: BrokerConfig
    filter: str
    decode: Decoder


def build_routes(config: Config) -> list[Route]:
    """Return the native route, then those of the MQTT sources.

    Filters may overlap, because each decoder ignores the messages of other sources.
    """
    quantities = config.known_quantities
    routes = [Route(config.broker, Topics(config.prefix).readings_filter, create_native_decoder(quantities))]
    for source in config.sources:
        if not (source.listen or source.url):
            decoder = PayloadDecoder(source, quantities)
            filters = build_topic_filters(decoder.layout.topic, source.allowed_devices)
            routes += [Route(source.broker or config.broker, topic, decoder) for topic in filters]
    return routes
