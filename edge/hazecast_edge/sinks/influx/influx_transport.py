"""HTTP requests to InfluxDB's write endpoints, and the choice between those endpoints."""

import gzip
import re
from typing import Any, Literal, NamedTuple

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import InfluxConfig

TIMEOUT_MILLISECONDS = 60_000
TOO_LARGE_STATUS = 413
_BAD_LINE_STATUSES = (400, 422)
_SAFE_BODY_BYTES = 16_384  # below every server's size limit
_V1_PATH, _V2_PATH = "/write", "/api/v2/write"

# "tsm" is version 1 or 2. "unknown" is any other receiver of line protocol, or a proxy that hides /ping.
ServerKind = Literal["tsm", "v3", "cloud", "unknown"]


class InfluxWriteError(UserError):
    """The lines were not stored and must be retried, after `retry_after` seconds if that is nonzero."""

    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status, self.retry_after = status, retry_after


class MissingBucketError(InfluxWriteError):
    """The bucket does not exist, so every point that was written to it is gone."""


class Response(NamedTuple):
    status: int  # 0 for a TLS failure
    reason: str
    headers: dict[str, str]  # with lower-case names


class InfluxTransport:
    """The only user of influxdb-client, whose point and batching APIs are avoided because they lose data.

    The library is imported lazily, which saves its memory on a site without InfluxDB.
    """

    def __init__(self, settings: InfluxConfig) -> None:
        from influxdb_client import InfluxDBClient

        self._settings = settings
        self._username, password = settings.read_credentials()
        token = f"{self._username}:{password or ''}" if self._username else settings.read_token()
        self._client = InfluxDBClient(
            settings.url,
            token=token,
            auth_basic=bool(self._username),
            timeout=TIMEOUT_MILLISECONDS,
            ssl_ca_cert=settings.ca_file and str(settings.ca_file),
        )
        # Only /write accepts a Basic login on version 2. The last path that worked comes first.
        prefers_v2 = (token or settings.org) and not self._username
        self._paths = [_V2_PATH, _V1_PATH] if prefers_v2 else [_V1_PATH, _V2_PATH]
        self._server_kind: ServerKind | None = None

    def close(self) -> None:
        self._client.close()

    def get_server_kind(self) -> ServerKind:
        """Identify the server by the headers of /ping. The result is cached until a write fails."""
        if self._server_kind is None:
            try:
                headers = self._send_request("GET", "/ping").headers
            except ConnectionError as error:
                raise self._create_connection_error(error) from None
            version, build = headers.get("x-influxdb-version", ""), headers.get("x-influxdb-build", "")
            # A self-hosted 2.0 reports the build "cloud2" with an empty version.
            if "cloud" in (version + build).lower() and (version or build != "cloud2"):
                self._server_kind = "cloud"
            elif re.match(r"v?3\.", version):
                self._server_kind = "v3"
            else:
                self._server_kind = "tsm" if version or build else "unknown"
        return self._server_kind

    def post_lines(self, body: bytes) -> Response | None:
        """Post `body`, and return the response if the server rejects its content or size.

        Raises InfluxWriteError for any other failure.
        """
        try:
            return self._interpret_response(self._post_to_first_served_path(body))
        except InfluxWriteError:
            self._server_kind = None
            raise

    def _post_to_first_served_path(self, body: bytes) -> Response:
        # Cloud's /write creates a bucket NAME/autogen with a retention of 3 days, so it is never used.
        if self.get_server_kind() == "cloud":
            if self._username:
                raise InfluxWriteError(
                    "InfluxDB Cloud requires HAZECAST_INFLUX_TOKEN. Remove the user name and the password."
                )
            return self._post_body(_V2_PATH, body)
        response = self._post_body(self._paths[0], body)
        # Version 1.6 has only /write, a proxy may forward only /api/v2, and version 2 needs `org` there.
        is_path_missing = response.status == 404 and not (_names_bucket(response) or _names_org(response))
        if is_path_missing or (_names_org(response) and not self._settings.org):
            self._paths.reverse()
            response = self._post_body(self._paths[0], body)
        return response

    def _interpret_response(self, response: Response) -> Response | None:
        settings, (status, reason, headers) = self._settings, response
        if 200 <= status < 300:
            return None
        if _names_org(response):
            remedy = "Check [influx] org."
        elif status in (*_BAD_LINE_STATUSES, TOO_LARGE_STATUS):
            return response
        elif status == 404:
            raise (MissingBucketError if _names_bucket(response) else InfluxWriteError)(
                f"InfluxDB at {settings.url} has no database or bucket {settings.bucket!r} ({reason}). "
                "Create it, or correct the name."
            )
        elif status in (401, 403):
            remedy = "Check HAZECAST_INFLUX_TOKEN, or the user name and HAZECAST_INFLUX_PASSWORD."
        else:
            remedy = "Trying again." if status else "Check [influx] ca_file, and the clock."
        retry_after = headers.get("retry-after", "")
        raise InfluxWriteError(
            f"InfluxDB at {settings.url} answered {status} ({reason}). {remedy}",
            status,
            min(int(retry_after), 3600) if retry_after.isdecimal() else 0,
        )

    def _post_body(self, path: str, body: bytes) -> Response:
        settings, headers, payload = self._settings, {"Content-Type": "text/plain; charset=utf-8"}, body
        target = {"db" if path == _V1_PATH else "bucket": settings.bucket}
        if settings.org and path == _V2_PATH:
            target["org"] = settings.org
        if settings.gzip:
            payload, headers["Content-Encoding"] = gzip.compress(body, 6, mtime=0), "gzip"
        query = [*target.items(), ("precision", "s")]
        try:
            return self._send_request("POST", path, query_params=query, header_params=headers, body=payload)
        except ConnectionError as error:
            # Some servers close the connection on an oversized body, instead of responding with 413.
            if isinstance(error, ConnectionResetError) and len(body) > _SAFE_BODY_BYTES:
                self._post_body(path, b"\n")  # raises if the server is unreachable
                return Response(TOO_LARGE_STATUS, "it closed the connection", {})
            raise self._create_connection_error(error) from None

    def _send_request(self, method: str, path: str, **arguments: Any) -> Response:
        """Raise ConnectionResetError if the server closes the connection, or else ConnectionError."""
        from influxdb_client.rest import ApiException
        from urllib3.exceptions import HTTPError, ProtocolError

        try:
            _, status, headers = self._client.api_client.call_api(path, method, **arguments)
            reason = ""
        except ApiException as error:
            status, headers = error.status, error.headers
            reason = " ".join(str(error.body or error.reason).split())
        except (HTTPError, OSError, UnicodeError) as error:
            error_type = ConnectionResetError if isinstance(error, ProtocolError) else ConnectionError
            raise error_type(str(getattr(error.__cause__, "strerror", None) or error)) from None
        return Response(
            status,
            reason if len(reason) < 400 else f"{reason[:300]} ... {reason[-80:]}",
            {name.lower(): value for name, value in (headers or {}).items()},
        )

    def _create_connection_error(self, error: ConnectionError) -> InfluxWriteError:
        return InfluxWriteError(
            f"Cannot reach InfluxDB at {self._settings.url}: {error}. Check the address, and that it runs."
        )


def _names_bucket(response: Response) -> bool:
    return bool(re.search("bucket|database|dbrp", response.reason, re.IGNORECASE))


def _names_org(response: Response) -> bool:
    pattern = r"orgID or org|\borg(anization)?\b[^,=]* (not found|required)"
    return response.status in (400, 404) and bool(re.search(pattern, response.reason))
