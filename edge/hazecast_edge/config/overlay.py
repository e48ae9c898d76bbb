"""A remote configuration: the keys that it may set, and how it overlays the local file."""

from typing import Any

import msgspec

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.loader import parse_settings, parse_toml
from hazecast_edge.config.site import Config

MAX_OVERLAY_BYTES = 2_000_000

type _KeyTree = dict[str, _KeyTree | None]  # None allows any value; "*" matches any name


def _allow_keys(names: str) -> _KeyTree:
    return dict.fromkeys(names.split())


# An allow-list, so that a new key is local by default. Never add a path, a secret or its variable's name,
# a trusted key, a listener, or an address to contact.
REMOTE_KEYS: _KeyTree = _allow_keys("timezone threshold targets") | {
    "quantities": {"*": _allow_keys("unit low high")},
    "sensors": {
        "*": _allow_keys(
            "group indoor calibration channel skip_checks devices exclude clock latitude longitude reference"
        )
    },
    "answers": _allow_keys("standard clean clean_hours leads")
    | {"alerts": _allow_keys("level within_hours chance broken_hours")},
    "sources": _allow_keys(
        "preset devices name topic format pairs device_from time_from ignore_if ignore_unless fault_key "
        "within aliases fields units units_from"
    ),
}


def parse_overlay(data: bytes, name: str = "the configuration") -> dict[str, Any]:
    """Return the settings in the TOML file `data`. Raise UserError if one is outside `REMOTE_KEYS`."""
    if len(data) > MAX_OVERLAY_BYTES:
        raise UserError(f"{name} is over {MAX_OVERLAY_BYTES // 10**6} MB, too large to send to devices.")
    _check_keys(settings := parse_toml(data, name), REMOTE_KEYS, "", name)
    return settings


def apply_overlay(config: Config, settings: dict[str, Any]) -> Config:
    """Return `config` with the `settings` of `parse_overlay`. Raise UserError if the result is invalid.

    Sections are merged key by key. `sources` replaces only the sources on the site's broker.
    """
    merged_keys = ("timezone", "quantities", "sensors", "answers")
    local = msgspec.json.decode(
        msgspec.json.encode({key: getattr(config, key) for key in merged_keys}, enc_hook=str)
    )
    try:
        parsed = parse_settings(_merge_tables(local, settings, REMOTE_KEYS))
        changes = {key: getattr(parsed, key) for key in settings}
        if "sources" in changes:
            kept = (source for source in config.sources if source.listen or source.url or source.broker)
            changes["sources"] = (*kept, *parsed.sources)
        return Config(**msgspec.structs.asdict(config) | changes)
    except ValueError as error:
        raise UserError(str(error)) from None


def summarize_overlay(settings: dict[str, Any], heading: str = "") -> str:
    """Return one line with the values of `settings`, and the sizes of its named tables and its sources."""
    parts = []
    for key, value in settings.items():
        if key in ("quantities", "sensors", "sources"):
            parts.append(f"{key} ({len(value)})")
        elif isinstance(value, dict):
            parts.append(summarize_overlay(value, f"{heading}{key}."))
        else:
            parts.append(f"{heading}{key} = {value}")
    return ", ".join(filter(None, parts))


def _check_keys(value: object, allowed: _KeyTree, heading: str, name: str) -> None:
    """Check a table, or each table of a list. `parse_settings` rejects a value of any other type."""
    for table in value if isinstance(value, list) else [value]:
        for key, item in table.items() if isinstance(table, dict) else ():
            if key not in allowed and "*" not in allowed:
                raise UserError(
                    f"{name} sets {heading}{key[:64]}, which is not a remote key: correct it, or set it in "
                    f"the device's own file. The remote keys there are {', '.join(allowed)}."
                )
            if subtree := allowed.get(key, allowed.get("*")):
                _check_keys(item, subtree, f"{heading}{key}.", name)


def _merge_tables(local: dict[str, Any], remote: dict[str, Any], allowed: _KeyTree) -> dict[str, Any]:
    merged = local | remote
    for key in local.keys() & remote.keys():
        subtree = allowed.get(key, allowed.get("*"))
        if subtree and isinstance(remote[key], dict):
            merged[key] = _merge_tables(local[key], remote[key], subtree)
    return merged
