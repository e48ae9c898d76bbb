"""Detection of LoRaWAN sources that publish at QoS 0, which no broker queues while the agent is down."""

import logging
from collections.abc import Sequence

from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from hazecast_edge.ingest.routes import Route

log = logging.getLogger(__name__)


class QosMonitor:
    """Logs the `qos_warning` of each source's preset, once."""

    def __init__(self, routes: Sequence[Route]) -> None:
        decoders = (route.decode for route in routes)
        self._unreported = {
            decoder
            for decoder in decoders
            if isinstance(decoder, PayloadDecoder) and decoder.layout.qos_warning
        }

    def record_message(self, topic: str) -> None:
        """Record that a message arrived on `topic` at QoS 0."""
        for decoder in [decoder for decoder in self._unreported if decoder.matches_topic(topic)]:
            self._unreported.remove(decoder)
            log.warning("%.200r: %s", topic, decoder.layout.qos_warning)
