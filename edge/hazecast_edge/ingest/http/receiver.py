"""An HTTP endpoint for sensors that POST their readings, such as airrohr and AirGradient."""

import base64
import hmac
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self
from urllib.parse import unquote

from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.data.readings import DeliveryCallback, Reading
from hazecast_edge.ingest.decoders.payload_decoder import PayloadDecoder
from hazecast_edge.ingest.decoders.records import MAX_BYTES
from hazecast_edge.net.http_server import REQUEST_TIMEOUT, HttpRequestHandler, HttpServer

MIN_TOKEN_LENGTH = 8  # AirGradient's firmware has room for little more

_Response = tuple[int, str]  # status code and text


@dataclass(frozen=True)
class AuthenticatedRoute:
    """A source's decoder, and the token that a request must present to reach it."""

    decoder: PayloadDecoder
    token: bytes

    @classmethod
    def from_decoder(cls, decoder: PayloadDecoder) -> Self:
        """Read the source's token. Raise UserError if it is missing or too short."""
        source = decoder.source
        token = source.read_token() or ""
        if len(token) < MIN_TOKEN_LENGTH:
            raise UserError(
                f"The receiver on {source.listen} needs a token of {MIN_TOKEN_LENGTH} characters or more, "
                f"in {source.token_variable} or a token_file. `openssl rand -hex 12` generates one."
            )
        return cls(decoder, token.encode())


def open_receiver(decoders: Sequence[PayloadDecoder], deliver: DeliveryCallback) -> HttpServer:
    """Return a bound server, not yet started, for `decoders`, whose sources share a `listen` address."""
    source, routes = decoders[0].source, [AuthenticatedRoute.from_decoder(decoder) for decoder in decoders]
    try:
        return HttpServer(source.address, partial(_PostHandler, routes, deliver))
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot receive on {source.listen}: {error}. Choose another `listen`.") from None


class _PostHandler(HttpRequestHandler):
    def __init__(self, routes: Sequence[AuthenticatedRoute], deliver: DeliveryCallback, *args: Any) -> None:
        self._routes, self._deliver = routes, deliver
        super().__init__(*args)

    def do_POST(self) -> None:  # noqa: N802
        status, text = self._process_post()
        headers = {"Content-Type": "text/plain; charset=utf-8", "X-Content-Type-Options": "nosniff"}
        challenge = {"WWW-Authenticate": 'Basic realm="hazecast"'} if status == 401 else {}
        self.send_reply(status, text.encode(errors="replace") + b"\n", headers | challenge)

    def _process_post(self) -> _Response:
        authorized = self._authenticate_request()
        if not authorized:
            return 401, "Send the token as a password, as a bearer token, or as the first path segment."
        matching = [(decoder, path) for decoder, path in authorized if decoder.matches_topic(path)]
        if not matching:
            valid_paths = (f"/{decoder.layout.path.strip('/')}" for decoder, _ in authorized)
            return 404, "Post to " + " or ".join(valid_paths)
        length = self.headers.get("Content-Length", "").strip()
        if not (length.isascii() and length.isdigit()):
            return 411, "Send a Content-Length."
        if len(length) > 9 or int(length) > MAX_BYTES:
            return 413, f"The message is larger than {MAX_BYTES // 1000} kB."
        payload = self.rfile.read(int(length))
        if len(payload) < int(length):
            return 400, "The body is shorter than its Content-Length."
        return self._store_readings([decoder for decoder, _ in matching], matching[0][1], payload)

    def _authenticate_request(self) -> list[tuple[PayloadDecoder, str]]:
        """Return the decoders whose token was presented, each with the request path minus the token."""
        path = unquote(self.path.partition("?")[0]).strip("/")
        first_segment, _, remainder = path.partition("/")
        credentials = ((first_segment.encode(), remainder), (self._get_header_token(), path))
        return [
            (route.decoder, route_path)
            for token, route_path in credentials
            for route in self._routes
            if hmac.compare_digest(token, route.token)
        ]

    def _get_header_token(self) -> bytes:
        scheme, _, secret = self.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "basic":
            return secret.strip().encode("latin-1", "replace")
        with suppress(ValueError):
            return base64.b64decode(secret).partition(b":")[2]
        return b""

    def _store_readings(self, decoders: Sequence[PayloadDecoder], path: str, payload: bytes) -> _Response:
        """Respond with 200 only after the readings are committed."""
        response = 422, "The message has no reading from a device in `devices`."

        def decode_payload(path: str, payload: bytes) -> Sequence[Reading]:
            nonlocal response
            try:
                readings = [item for decoder in dict.fromkeys(decoders) for item in decoder(path, payload)]
            except BadMessageError as error:
                response = 400, f"Refused: {error}."
                raise
            if readings:
                response = 200, "Received."
            return readings

        self.server.set_deadline(self.request, REQUEST_TIMEOUT)
        try:
            is_committed = self._deliver(path, payload, decode_payload, durable=True)
        except BadMessageError as error:
            return response if response[0] == 400 else (422, f"Refused: {error}.")
        return response if is_committed else (503, "The readings could not be stored. Send them again.")
