"""Formatting of text for messages to users."""

from collections.abc import Sequence

_MAX_LISTED_NAMES = 5


def format_names(names: Sequence[str]) -> str:
    """Return the non-empty `names` as "a, b and c". A long list ends with "and N more"."""
    items = [*names]
    if len(items) > _MAX_LISTED_NAMES:
        items[_MAX_LISTED_NAMES - 1 :] = [f"{len(names) - _MAX_LISTED_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
