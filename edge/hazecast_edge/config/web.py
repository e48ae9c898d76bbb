"""`[web]`: the page's address, its public mode, CORS and map tiles."""

import re
from ipaddress import IPv4Address
from typing import Annotated

from msgspec import Meta

from hazecast_edge.config.section import Section

DEFAULT_LISTEN = "127.0.0.1:8096"
ANY_ORIGIN = "*"

# An origin is written into response headers, so it may contain no separator of theirs.
_ORIGIN_PATTERN = r"https?://(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::[0-9]{1,5})?"


class WebConfig(Section):
    """`[web]`: the local page and API."""

    listen: str | None = None  # HOST:PORT or "off"; defaults to DEFAULT_LISTEN if that port is free
    hosts: tuple[Annotated[str, Meta(pattern=r"^[\w.:/-]+$")], ...] = ()  # additional accepted Host names
    proxy: str | None = None  # the only client: a reverse proxy that authenticates its users
    public: bool = False  # hides indoor sensors, the device's state and rejected messages
    public_decimals: Annotated[int, Meta(ge=0, le=6)] = 2  # of public coordinates; 0.01 degrees is 1.1 km
    cors_origins: tuple[str, ...] = ()
    tiles: str | None = None  # a URL template
    tiles_attribution: str = ""

    def __post_init__(self) -> None:
        self.parse_address()
        self.parse_proxy()
        self.parse_tile_origin()
        self.cors_origins = tuple(map(_normalize_origin, self.cors_origins))
        if ANY_ORIGIN in self.cors_origins and not self.public:
            raise ValueError(
                '"*" in `cors_origins` lets any website read indoor sensors and the device\'s state. '
                "Set `public = true`, or list the origins"
            )

    def parse_address(self) -> tuple[str, int] | None:
        """Return the (host, port) to bind, or None if the server is off. The host defaults to loopback."""
        listen = (self.listen or DEFAULT_LISTEN).strip()
        if listen.lower() == "off":
            return None
        match = re.fullmatch(r"(?:http://)?(?:(?:\[([\da-fA-F:.]+)\]|([\w.-]*)):)?(\d{1,5})/?", listen)
        if not match or not listen.isascii() or int(match[3]) > 65_535:
            raise ValueError(
                f"listen is {listen!r}, but should be HOST:PORT, such as {DEFAULT_LISTEN}, or off"
            )
        return match[1] or match[2] or "127.0.0.1", int(match[3])

    def parse_proxy(self) -> IPv4Address | None:
        try:
            return None if self.proxy is None else IPv4Address(self.proxy.strip())
        except ValueError:
            raise ValueError(
                f"proxy is {self.proxy!r}, but should be an IPv4 address, such as 192.168.1.2"
            ) from None

    def parse_tile_origin(self) -> str | None:
        """Return the scheme, host and port of `tiles`, or None if no tile server is configured."""
        if not self.tiles:
            return None
        match = re.fullmatch(rf"({_ORIGIN_PATTERN})/\S*", self.tiles, re.IGNORECASE | re.ASCII)
        placeholders = set(re.findall(r"\{(.*?)\}", self.tiles.replace("{-y}", "{y}"))) - {"r"}
        if not match or placeholders != {"x", "y", "z"}:
            raise ValueError(
                "`tiles` should be a URL with one fixed host (no {s}) and the placeholders {z}, {x} and {y}, "
                "such as https://tile.openstreetmap.org/{z}/{x}/{y}.png"
            )
        return match[1]


def _normalize_origin(text: str) -> str:
    """Return `text` as a browser writes it in the Origin header."""
    origin = text.strip().lower().removesuffix("/")
    if origin != ANY_ORIGIN and not re.fullmatch(_ORIGIN_PATTERN, origin):
        raise ValueError(
            f"`cors_origins` has {text!r}, but takes a scheme and a host with no path, "
            "such as https://www.example.org"
        )
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")
