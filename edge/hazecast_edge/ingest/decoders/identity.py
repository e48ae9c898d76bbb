"""The keys that name a device, and detection of several devices that a source would merge into one."""

import re
from functools import lru_cache
from itertools import groupby

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.data.aliases import MAX_LABEL_LENGTH, get_placement
from hazecast_edge.ingest.decoders.path_cache import create_path_filter
from hazecast_edge.ingest.decoders.records import MAX_PATHS, Record
from hazecast_edge.ingest.decoders.scalars import format_value

_DEVICE_KEY = re.compile(
    r"(?i)(?:.*/)?(?:(?:dev(?:ice)?|sensor|node|station|monitor|chip)[_\-/ ]?(?:id|eui|name|sn|uid)"
    r"|serial[_\- ]?(?:n(?:o|umber))?|mac(?:[_\- ]?addr(?:ess)?)?|imei)|(?:.*\*/)?device"
)
# These may instead be a message counter, or the name of a chip.
_POSSIBLE_DEVICE_KEY = re.compile(
    r"(?i)(?:.*/)?(?:id|uid|sn|from|name|device|sensor|node|station|site|location|room)"
)
_HISTORY_LENGTH = 50  # messages per device
_MAX_HISTORIES = 20_000


@lru_cache(2 * MAX_PATHS)
def _get_cached_rank(path: str) -> int | None:
    return 0 if _DEVICE_KEY.fullmatch(path) else 1 if _POSSIBLE_DEVICE_KEY.fullmatch(path) else None


def get_identity_rank(path: str) -> int | None:
    """Return 0 if `path` names a device, 1 if it may, and otherwise None."""
    return _get_cached_rank(path) if len(path) <= MAX_LABEL_LENGTH else None


def is_identity_path(path: str) -> bool:
    return get_identity_rank(path) is not None


_IDENTITY_PATHS = create_path_filter(is_identity_path)


def find_identities(record: Record, value_path: str) -> dict[str, str]:
    """Return the paths that may name the device of the value at `value_path`, with their values."""
    return {
        path: str(record[path])[:MAX_LABEL_LENGTH]
        for path in _IDENTITY_PATHS[tuple(record)]
        if type(record[path]) in (str, int)
        # Only the values' own objects, or a metadata object, describe the device: not a gateway or network.
        and (value_path.startswith(path[: path.rfind("/") + 1]) or path.lower().startswith(("meta", "dev")))
    }


def is_indoor_unit(record: Record, value_path: str) -> bool:
    """Return whether the element of a list that holds `value_path` has a name such as "indoor"."""
    prefix = value_path[: value_path.rfind("*/")]
    names = find_identities(record, value_path)
    return any(path.startswith(prefix) and get_placement(name) == "indoor" for path, name in names.items())


class SharedTopicDetector:
    """Detects identities that alternate, which neither a counter nor a replaced device does."""

    def __init__(self) -> None:
        # The hashes of each identity's recent values, by device, pollutant path and identity path.
        self._histories: dict[tuple[str, str, str], list[int]] = {}

    def check_record(self, device: str, record: Record, value_path: str) -> None:
        """Raise BadMessageError while the recent records of `device` come from several devices."""
        if len(self._histories) > _MAX_HISTORIES:
            self._histories.clear()
        alternating_paths = []
        for path, value in find_identities(record, value_path).items():
            history = self._histories.setdefault((device[:MAX_LABEL_LENGTH], value_path, path), [])
            history.append(hash(value))
            del history[:-_HISTORY_LENGTH]
            if (distinct_count := len(set(history))) == 1:
                del history[1:]
            # A counter repeats a few values after a restart, so require that half of the runs are repeats.
            elif sum(1 for _ in groupby(history)) >= 2 * distinct_count:
                alternating_paths.append((get_identity_rank(path), path))
        if alternating_paths:
            path = format_value(min(alternating_paths)[1])
            raise BadMessageError(
                f"{path} alternates between values, so several devices share this topic; "
                f"set device_from = {path}, with no `name` and no {{device}} in `topic`"
            )
