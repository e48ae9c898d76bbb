"""The app's options, which the Supervisor has validated against the `schema` of config.yaml."""

from pathlib import Path

import msgspec

from hazecast_edge.cli._setup.broker import parse_broker_url
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import DEFAULT_PREFIX


class AppOptions(msgspec.Struct):
    weather: bool = False
    outdoor: tuple[str, ...] = ()  # entity ids, as in the next two
    indoor: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    standard: str = ""
    prefix: str = ""
    broker: str = ""
    username: str = ""
    password: str = ""

    def __post_init__(self) -> None:
        self.outdoor, self.indoor, self.exclude = map(_split_ids, (self.outdoor, self.indoor, self.exclude))
        self.prefix = self.prefix.strip() or DEFAULT_PREFIX
        self.broker = self.broker.strip() and parse_broker_url(self.broker.strip())
        if conflicts := sorted({*self.outdoor} & {*self.indoor}):
            raise ValueError(f"{conflicts[0]} is in both `outdoor` and `indoor`")


def _split_ids(items: tuple[str, ...]) -> tuple[str, ...]:
    """Return the entity ids in `items`, each of which may be a pasted list."""
    return tuple(" ".join(items).replace(",", " ").lower().split())


def load_options(data_directory: Path) -> AppOptions:
    """Raise UserError if an option is invalid."""
    try:
        return msgspec.json.decode((data_directory / "options.json").read_bytes(), type=AppOptions)
    except msgspec.DecodeError as error:
        raise UserError(f"Invalid option: {error}. Correct it on the app's Configuration tab.") from None
