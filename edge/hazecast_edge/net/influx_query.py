"""Runs InfluxQL statements on `/query`, the one query endpoint that InfluxDB 1, 2 and 3 share."""

import base64
import re
from typing import Any
from urllib.parse import urlencode

import msgspec

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import InfluxConfig
from hazecast_edge.net.http_client import HttpRequestError, fetch_url

MAX_BYTES = 30_000_000  # per response


class Series(msgspec.Struct):
    """One series of a query result. Each row of `values` starts with its time in epoch seconds."""

    columns: list[str] = []
    values: list[list[Any]] = []
    tags: dict[str, str] = {}
    partial: bool = False


class _Result(msgspec.Struct):
    series: list[Series] = []
    error: str = ""
    partial: bool = False


class _Response(msgspec.Struct):
    results: list[_Result]


class InfluxQueryError(UserError):
    """The server did not run a statement."""


class QueryLimitError(InfluxQueryError):
    """The query exceeds a limit on rows, bytes or files. A shorter time range may succeed."""


def quote_identifier(name: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", name).replace("\n", r"\n") + '"'


def quote_string(value: str) -> str:
    return "'" + re.sub(r"[\\']", r"\\\g<0>", value).replace("\n", r"\n") + "'"


class InfluxQueryClient:
    """Queries one bucket."""

    def __init__(self, settings: InfluxConfig) -> None:
        self._settings = settings
        self.name = f"InfluxDB at {settings.url}"
        username, password = settings.read_credentials()
        basic_credentials = base64.b64encode(f"{username}:{password or ''}".encode()).decode()
        scheme, secret = ("Basic", basic_credentials) if username else ("Token", settings.read_token())
        self._headers = {"Authorization": f"{scheme} {secret}"} if secret else {}

    def run_query(self, statement: str) -> list[Series]:
        """Return the result of `statement`. Raises InfluxQueryError."""
        body = self._fetch_response(statement)
        truncation_error = QueryLimitError(f"{self.name} truncates the result. Raise its max-row-limit.")
        if len(body) > MAX_BYTES:
            raise truncation_error
        try:
            result = msgspec.json.decode(body, type=_Response).results[0]
        except msgspec.DecodeError, IndexError, RecursionError:
            raise InfluxQueryError(
                f"{self._settings.url} did not return an InfluxDB response. Check the address."
            ) from None
        if result.partial or any(series.partial for series in result.series) or "max-select" in result.error:
            raise truncation_error
        if result.error:
            self._check_file_limit(result.error)
            raise InfluxQueryError(
                f"{self.name} returned the error: {result.error[:300]}. Check the bucket's name, "
                f"{self._settings.bucket!r}, and on InfluxDB Cloud that it has a DBRP mapping."
            )
        return result.series

    def _fetch_response(self, statement: str) -> bytes:
        settings = self._settings
        query = urlencode({"db": settings.bucket, "epoch": "s", "q": statement})
        url = f"{settings.url.rstrip('/')}/query?{query}"
        body = b"" if statement.startswith("DELETE") else None  # a mutation requires POST
        try:
            return fetch_url(
                url, MAX_BYTES, ca_file=settings.ca_file, local=True, body=body, headers=self._headers
            )
        except HttpRequestError as error:
            self._check_file_limit(str(error))
            remedy = "Check the address, and that the server is running."
            if error.status in (401, 403):
                remedy = (
                    "Set HAZECAST_INFLUX_TOKEN, or HAZECAST_INFLUX_USERNAME and HAZECAST_INFLUX_PASSWORD, "
                    "to a login with that permission."
                )
            raise InfluxQueryError(f"Cannot query {self.name} ({error}). {remedy}") from None

    def _check_file_limit(self, reason: str) -> None:
        if "file limit" in reason:
            raise QueryLimitError(
                f"{self.name} limits the number of files that a query reads. Raise its --query-file-limit."
            ) from None
