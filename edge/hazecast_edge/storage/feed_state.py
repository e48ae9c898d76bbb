"""What the outlook feed remembers across restarts, and reports to `status`."""

import msgspec
from msgspec import Struct

from hazecast_edge.storage.key_value_store import KeyValueStore

Interval = tuple[int, int]  # [start, end), in epoch seconds


class Attribution(Struct, frozen=True):
    """A link that a provider's licence requires wherever its data is shown."""

    text: str
    url: str


class CacheHeaders(Struct, frozen=True):
    """The HTTP caching terms of the last response."""

    last_modified: str | None = None  # verbatim, for If-Modified-Since
    expires: float = 0  # the wall time before which no request may be sent


class FeedState(Struct):
    """The field names are part of the stored format."""

    source: str | None = None  # the provider's name; None if `[outlook]` is absent
    attribution: tuple[Attribution, ...] = ()
    location: tuple[float, float] | None = None  # latitude and longitude
    cache_headers: CacheHeaders = CacheHeaders()
    covered: list[Interval] = []  # periods that need no past weather; ascending and disjoint
    past_issues: list[int] = []  # the issue times of the past weather that the feed stored
    error: str | None = None  # of the last poll
    past_error: str | None = None  # of the last request for past weather


def load_feed_state(values: KeyValueStore) -> FeedState:
    return msgspec.convert(values.outlook_feed, FeedState)


def save_feed_state(values: KeyValueStore, state: FeedState) -> None:
    values.outlook_feed = msgspec.json.decode(msgspec.json.encode(state))
