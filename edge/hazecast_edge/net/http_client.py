"""A size-limited HTTP request that never leaves the requested origin."""

import gzip
import re
import ssl
import zlib
from collections.abc import Mapping
from email.message import Message
from http import HTTPStatus
from http.client import HTTPException, HTTPMessage
from pathlib import Path
from typing import IO, NamedTuple
from urllib.error import HTTPError
from urllib.parse import unquote_plus, urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, ProxyHandler, Request, build_opener

from hazecast_edge import __version__

TIMEOUT = 30  # seconds
USER_AGENT = f"hazecast/{__version__}"

_MAX_ERROR_BYTES, _EXCERPT_LENGTH = 16_000, 300  # more is read than shown, so that no secret is cut in two
_SECRET_PARAMETER = re.compile(
    r"(?:^|&)(?:p|[^&=]*(?:key|token|secret|pass|auth)[^&=]*)=([^&]+)", re.IGNORECASE
)


class HttpRequestError(Exception):
    """A request failed. The message names only the host, because the rest of a URL may contain a key."""

    def __init__(self, url: str, cause: str, status: int | None = None) -> None:
        super().__init__(f"{urlsplit(url).hostname}: {cause}")
        self.status = status


class HttpResponse(NamedTuple):
    status: int
    headers: Message
    body: bytes  # up to `max_bytes` + 1 bytes, so that the caller can detect an oversized response


class _RedirectHandler(HTTPRedirectHandler):
    """Follows a redirect only if `is_enabled`, and only to the same scheme, host and port."""

    def __init__(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled

    def redirect_request(
        self, req: Request, fp: IO[bytes], code: int, msg: str, headers: HTTPMessage, newurl: str
    ) -> Request | None:
        if not self._is_enabled or urlsplit(newurl)[:2] != urlsplit(req.full_url)[:2]:
            return None
        fp.close()  # the base class would read the redirect's body without a size limit
        return super().redirect_request(req, fp, code, msg, headers, newurl)


def fetch_url(
    url: str,
    max_bytes: int,
    token: str | None = None,
    ca_file: Path | None = None,
    local: bool = False,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
) -> bytes:
    """Return up to `max_bytes` + 1 bytes of the response, without following redirects.

    The request is a POST if it has a `body`. With `local`, it bypasses the environment's proxy, which would
    see the bearer `token`. Raise HttpRequestError on failure.
    """
    headers = {**(headers or {})} | ({"Authorization": f"Bearer {token}"} if token else {})
    return send_request(url, max_bytes, headers, body, ca_file=ca_file, local=local).body


def send_request(
    url: str,
    max_bytes: int,
    headers: Mapping[str, str],
    body: bytes | None = None,
    *,
    ca_file: Path | None = None,
    local: bool = False,
    follow_redirects: bool = False,
) -> HttpResponse:
    """Return a 2xx response, or a 304 to a conditional request. Raise HttpRequestError otherwise.

    `max_bytes` limits the body after gzip decompression.
    """
    try:
        # Loading the certificate authorities takes 20 ms of CPU, so an http:// URL gets an empty context.
        is_tls = urlsplit(url).scheme == "https"
        context = (
            ssl.create_default_context(cafile=ca_file) if is_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        )
        https_handler = HTTPSHandler(context=context)
        proxy_handler = ProxyHandler({} if local else None)
        opener = build_opener(_RedirectHandler(follow_redirects), https_handler, proxy_handler)
        request = Request(url, body, {"User-Agent": USER_AGENT, **headers})
        try:
            with opener.open(request, timeout=TIMEOUT) as response:
                content = _read_body(response, response.headers, max_bytes + 1)
                return HttpResponse(response.status, response.headers, content)
        except HTTPError as error:
            with error:
                if error.code == HTTPStatus.NOT_MODIFIED and "If-Modified-Since" in headers:
                    return HttpResponse(error.code, error.headers, b"")
                text = _read_body(error, error.headers, _MAX_ERROR_BYTES).decode(errors="replace")
            excerpt = "".join(filter(str.isprintable, _redact_secrets(text, url, headers)))[:_EXCERPT_LENGTH]
            raise HttpRequestError(url, f"HTTP {error.code} {excerpt}".strip(), error.code) from None
    except (OSError, HTTPException, ValueError, EOFError, zlib.error) as error:
        cause = getattr(error, "reason", error) if isinstance(error, OSError) else type(error).__name__
        raise HttpRequestError(url, str(cause)) from None


def _read_body(stream: IO[bytes] | HTTPError, headers: Message, byte_count: int) -> bytes:
    is_compressed = headers.get("Content-Encoding", "").lower() == "gzip"
    return (gzip.GzipFile(fileobj=stream, mode="rb") if is_compressed else stream).read(byte_count)


def _redact_secrets(text: str, url: str, headers: Mapping[str, str]) -> str:
    """Return `text` without the request's credentials, which a server's error page may quote."""
    secrets = [
        *_SECRET_PARAMETER.findall(urlsplit(url).query),
        *headers.get("Authorization", "").split()[-1:],
    ]
    for secret in secrets:
        text = text.replace(secret, "***").replace(unquote_plus(secret), "***")
    return text
