"""Startup and shutdown of the threads that serve the HTTP sources."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from hazecast_edge.config.site import Config
from hazecast_edge.data.readings import DeliveryCallback
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder

log = logging.getLogger(__name__)


@contextmanager
def run_http_sources(config: Config, deliver: DeliveryCallback) -> Iterator[None]:
    """Run a poller for each `url` source and a receiver for each `listen` address, until the block exits.

    Both are imported on demand, so that a site with only MQTT sources loads no HTTP code.
    """
    decoders_by_address: dict[tuple[str, int], list[PayloadDecoder]] = {}
    stop_event = threading.Event()
    with ExitStack() as stack:
        stack.callback(stop_event.set)  # pollers are not joined: one may be blocked on an unreachable sensor
        for source in config.sources:
            if source.listen:
                decoder = PayloadDecoder(source, config.known_quantities)
                decoders_by_address.setdefault(source.address, []).append(decoder)
            elif source.url:
                from hazecast_edge.ingest.http.poller import Poller

                poller = Poller(PayloadDecoder(source, config.known_quantities))
                arguments = (deliver, stop_event)
                threading.Thread(target=poller.run, args=arguments, name="poller", daemon=True).start()
        for decoders in decoders_by_address.values():
            from hazecast_edge.ingest.http.receiver import open_receiver

            server = open_receiver(decoders, deliver)
            server.start()
            stack.callback(server.stop)
            log.info("Receiving readings over HTTP on %s", decoders[0].source.listen)
        yield
