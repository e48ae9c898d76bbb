"""The sections for external servers: `[broker]` and `[influx]`."""

import re
import ssl
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import unquote, urlsplit

from msgspec import Meta

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.section import Section, read_secret


def validate_url(url: str, *schemes: str) -> None:
    """Raise ValueError unless `url` has one of `schemes`, a valid host and port, and no password."""
    parts = urlsplit(url)
    is_valid_authority = re.fullmatch(r"(?:.*@)?(?:\[.+\]|[^\s:@]+)(?::0*[1-9]\d*)?", parts.netloc)
    # A / or # in a password ends the authority early, so the password appears as an invalid port.
    if parts.password is not None or (not is_valid_authority and re.search(":.*@", url.split("://", 1)[-1])):
        raise ValueError(
            "the URL holds a password; put it in a file or the environment (docs/configuration.md)"
        )
    if parts.scheme not in schemes or not is_valid_authority:
        raise ValueError(
            f"{url!r} should look like " + " or ".join(f"{scheme}://host:port" for scheme in schemes)
        )
    _ = parts.port  # raises ValueError above 65535


class BrokerConfig(Section):
    """`[broker]`: the site's MQTT broker."""

    username_env: ClassVar[str] = "HAZECAST_MQTT_USERNAME"

    url: str = "mqtt://localhost:1883"
    username: str | None = None
    password_file: Path | None = None
    password_env: str = "HAZECAST_MQTT_PASSWORD"
    ca_file: Path | None = None  # defaults to the system's certificate authorities
    cert_file: Path | None = None
    key_file: Path | None = None

    def __post_init__(self) -> None:
        validate_url(self.url, "mqtt", "mqtts")
        if not self.tls and (self.ca_file or self.cert_file):
            raise ValueError("certificates are given, but the URL does not use TLS; start it with mqtts://")

    @property
    def tls(self) -> bool:
        return urlsplit(self.url).scheme == "mqtts"

    @property
    def address(self) -> tuple[str, int]:
        parts = urlsplit(self.url)
        return parts.hostname or "", parts.port or (8883 if self.tls else 1883)

    @property
    def login_settings(self) -> str:
        """The names of the settings that supply the credentials, for error messages."""
        username_setting = "`username`" if self.username or not self.username_env else self.username_env
        return f"{username_setting} and {self.password_file or self.password_env or '`password_file`'}"

    def read_username(self) -> str | None:
        """Return the username from `username`, the URL or the environment, in that order."""
        url_username = unquote(urlsplit(self.url).username or "")
        return self.username or url_username or read_secret(None, self.username_env)

    def read_credentials(self) -> tuple[str | None, str | None]:
        """Return (username, password)."""
        return self.read_username(), read_secret(self.password_file, self.password_env)

    def create_tls_context(self) -> ssl.SSLContext | None:
        """Return a context with the configured certificates, or None for an unencrypted URL."""
        if not self.tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            raise UserError(
                f"Cannot load certificates for {self.url}: {error}. Check ca_file, cert_file and key_file."
            ) from None
        return context


class InfluxConfig(Section):
    """`[influx]`: an InfluxDB server of version 1, 2 or 3."""

    url: str
    bucket: Annotated[str, Meta(min_length=1)]  # the database, in versions 1 and 3
    org: str | None = None
    token_file: Path | None = None
    username: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    gzip: bool = False
    verify: bool = True  # compare the bucket with the state, which requires read permission
    leads: tuple[Annotated[int, Meta(ge=1, le=96)], ...] = ()  # empty means all

    def __post_init__(self) -> None:
        if "?" in self.url:  # version 1 accepts a password in the query, and status reports show the URL
            raise ValueError("the URL should end before the ?; set the bucket and the login with their keys")
        validate_url(self.url, "http", "https")

    def read_token(self) -> str | None:
        return read_secret(self.token_file, "HAZECAST_INFLUX_TOKEN")

    def read_credentials(self) -> tuple[str | None, str | None]:
        """Return (username, password)."""
        username = self.username or read_secret(None, "HAZECAST_INFLUX_USERNAME")
        return username, read_secret(self.password_file, "HAZECAST_INFLUX_PASSWORD")
