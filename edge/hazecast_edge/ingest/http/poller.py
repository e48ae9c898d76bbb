"""Polling of sources that do not push, such as PurpleAir's local JSON and Home Assistant's entities."""

import logging
import threading
import time
from urllib.parse import quote, urlsplit

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.sources import as_tuple
from hazecast_edge.data.readings import DeliveryCallback
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from hazecast_edge.ingest.decoders.records import MAX_BYTES
from hazecast_edge.net.http_client import HttpRequestError, fetch_url

log = logging.getLogger(__name__)

_SETTING_BY_STATUS: dict[int | None, str] = {
    401: "the token",
    403: "the token",
    404: "the name",
    502: "that the server is running",
}


class Poller:
    """Polls the URLs of one source."""

    def __init__(self, decoder: PayloadDecoder) -> None:
        self.decoder, source, layout = decoder, decoder.source, decoder.layout
        self._token = source.read_token()
        if source.token_variable and not self._token:
            raise UserError(
                f"Polling {self.label} needs a token. Put it in {source.token_variable} or a token_file."
            )
        url = source.url or ""
        if urlsplit(url).path in ("", "/") and not urlsplit(url).query:
            url = f"{url.rstrip('/')}/{layout.poll}"
        fields = [path for paths in layout.fields.values() for path in as_tuple(paths)[:1]]
        # Keyed by the name shown in logs and status reports, because a URL may contain a key.
        self.urls = (
            {f"{self.label}/{field}": url.replace("{field}", quote(field, safe="")) for field in fields}
            if "{field}" in url
            else {self.label: url}
        )

    @property
    def label(self) -> str:
        """The source's host and port."""
        return urlsplit(self.decoder.source.url or "").netloc

    def fetch_payload(self, url_name: str) -> bytes:
        """Return the response body of `urls[url_name]`. Raise UserError on failure."""
        ca_file = self.decoder.source.ca_file
        try:
            return fetch_url(self.urls[url_name], MAX_BYTES, token=self._token, ca_file=ca_file, local=True)
        except HttpRequestError as error:
            setting = _SETTING_BY_STATUS.get(error.status, "the address")
            raise UserError(f"Cannot poll {url_name} ({error}). Check {setting}.") from None

    def run(self, deliver: DeliveryCallback, stop_event: threading.Event) -> None:
        """Poll until `stop_event` is set. Log only the start and the end of each outage."""
        failing_names: set[str] = set()
        while not stop_event.is_set():
            next_poll_time = time.monotonic() + self.decoder.layout.every_seconds
            for url_name in self.urls:
                try:
                    payload = self.fetch_payload(url_name)
                except UserError as error:
                    if url_name not in failing_names:
                        log.warning("%s Retrying at each interval.", error)
                    failing_names.add(url_name)
                    continue
                if url_name in failing_names:
                    log.info("%s is responding again.", url_name)
                    failing_names.remove(url_name)
                if not stop_event.is_set():
                    deliver(url_name, payload, self.decoder)
            stop_event.wait(next_poll_time - time.monotonic())
