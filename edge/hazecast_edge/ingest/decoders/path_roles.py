"""Classification of the paths in a record: a quantity, a unit, the device name or a filter."""

import fnmatch
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from hazecast_edge.config.sources import Paths, PayloadLayout, as_tuple
from hazecast_edge.data.aliases import MAX_LABEL_LENGTH, Label, Placement, get_placement, parse_label
from hazecast_edge.data.units import compile_word_pattern
from hazecast_edge.ingest.decoders.records import MAX_PATHS

# Slots other than quantities, whose names never start with @.
DEVICE_SLOT, IGNORE_SLOT, REQUIRED_SLOT, UNIT_SLOT_PREFIX = "@device", "@ignore", "@required", "@unit of "
ROOM_QUANTITIES = ("temperature", "dew_point", "humidity")  # weather stations also measure these indoors

_MAX_INFERRED_PATH_LENGTH = 100  # alias matching is slow
_LIST_INDEX = re.compile(r"(?<=[./])\d+(?![^./])")
_SENSOR_QUALIFIER = re.compile(
    r"(?i)(?:in|out)(?:doors?|side)?|ext|sensor|(?:ch)?\d|(?:sds|pms|sps|sen|bm[ep]|sht|dht)\d*x?"
)
_DEVICE_INTERNAL = compile_word_pattern(
    r"internal|device|esp(?:32|8266)?|mcu|soc|case|box|enclosure|target|set(?:point)?"
    r"|app[ _]?temp|leaf|pool|fridge|freezer"
)


class Role(NamedTuple):
    """A slot of a reading that a path can fill."""

    slot: str  # a quantity, or one of the @ slots
    rank: int  # of the paths that can fill a slot, the lowest rank wins
    unit: str | None = None  # named in the path
    inferred: bool = False  # from an alias, rather than from the source's `fields`
    unit_paths: tuple[str, ...] = ()  # sibling paths that may hold the unit
    placement: Placement | None = None  # named in an inferred path


def matches_path(pattern: str, path: str) -> bool:
    """Match case-insensitively, with `*` as a wildcard. A dot matches a dot or a level separator."""
    return fnmatch.fnmatchcase(
        path.lower(), re.sub(r"[\[?]", r"[\g<0>]", pattern.lower()).replace(".", "[./]")
    )


class RoleResolver:
    """Resolves paths to roles for one source, with a cache because a source repeats a few paths."""

    def __init__(self, layout: PayloadLayout, quantities: Collection[str]) -> None:
        self._layout, self._quantities = layout, quantities
        self._root = layout.within.strip("/").lower() + "/" if layout.within else ""
        self._slot_patterns: dict[str, Paths] = {
            DEVICE_SLOT: layout.device_from,
            REQUIRED_SLOT: layout.ignore_unless,
            IGNORE_SLOT: layout.ignore_if,
            **{UNIT_SLOT_PREFIX + quantity: paths for quantity, paths in layout.units_from.items()},
            **{
                quantity: tuple(self._root + path for path in as_tuple(paths))
                for quantity, paths in layout.fields.items()
            },
        }
        self._indexed_lists = [
            (self._root + path)[: match.start()]
            for paths in layout.fields.values()
            for path in as_tuple(paths)
            for match in _LIST_INDEX.finditer(self._root + path)
        ]
        self._get_cached_roles = lru_cache(2 * MAX_PATHS)(lambda path: tuple(self._find_roles(path)))

    def get_roles(self, path: str) -> tuple[Role, ...]:
        return self._get_cached_roles(path) if len(path) <= MAX_LABEL_LENGTH else ()

    def is_quantity(self, path: str) -> bool:
        return any(role.slot[0] != "@" for role in self.get_roles(path))

    def has_indexed_field(self, list_prefix: str) -> bool:
        """Return whether the source's `fields` select an element of the list at `list_prefix` by index."""
        return any(matches_path(pattern, list_prefix) for pattern in self._indexed_lists)

    def _find_roles(self, path: str) -> Iterator[Role]:
        label = self._parse_path(path[len(self._root) :]) if path.lower().startswith(self._root) else None
        is_configured = False
        for slot, patterns in self._slot_patterns.items():
            ranks = [rank for rank, pattern in enumerate(as_tuple(patterns)) if matches_path(pattern, path)]
            if ranks:
                is_configured = True
                yield Role(slot, ranks[0], label.unit if label and label.quantity == slot else None)
        if label and self._layout.aliases and not is_configured and not self._is_mapped(label.quantity):
            parent = path[: path.rfind("/") + 1]
            unit_paths = (f"{path}_unit", f"{parent}unit", f"{parent}units")
            placement = get_placement(path)
            is_outdoor_weather = placement == "outdoor" and label.quantity in ROOM_QUANTITIES
            owner_rank = 0 if not label.owner else 1 if is_outdoor_weather else 2
            yield Role(label.quantity, 3 * label.rank + owner_rank, label.unit, True, unit_paths, placement)

    def _is_mapped(self, quantity: str) -> bool:
        """Treat mapping `pm25` as mapping `pm25_b` too: an inferred channel B might have another basis."""
        return bool({quantity, quantity.removesuffix("_b")} & self._layout.fields.keys())

    def _parse_path(self, path: str) -> Label | None:
        """Return the label in the last level (`sds/pm25`), or else in the whole path (`pm25/value`)."""
        if len(path) > _MAX_INFERRED_PATH_LENGTH:
            return None
        # ESPHome spells "<2.5µm" as "_2_5__m", and `*` stands for the index in a batch.
        levels = re.sub("__+", "_", path).replace("*/", "").split("/")
        last_label, whole_label = (self._parse_key(text) for text in (levels[-1], " ".join(levels)))
        label = last_label or whole_label
        if label is None or (not label.quantity.startswith("pm") and _DEVICE_INTERNAL.search(path)):
            return None
        # A parent level can change the meaning: cpu/temp, max/pm25. The dummy word exempts abbreviations,
        # which are only recognised alone.
        if len(levels) > 1 and parse_label(f"some {levels[-1]}") and not parse_label(" ".join(levels)):
            return None
        return label._replace(owner=path) if last_label and len(levels) > 1 else label

    def _parse_key(self, key: str) -> Label | None:
        """Accept any prefix (`sds_pm25`), but few suffixes, as most change the meaning (`pm25_age`)."""
        label = parse_label(key, self._quantities)
        if label and not key.lower().lstrip("_").startswith(label.owner.lower()):
            return label if _SENSOR_QUALIFIER.fullmatch(label.owner) else None
        return label
