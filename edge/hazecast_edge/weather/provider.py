"""The interface of an outlook source, and the source that reads the native message from a URL."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from hazecast_edge.config.services import OutlookConfig
from hazecast_edge.data.outlook import MAX_BYTES, Outlook, build_outlook, decode_outlook
from hazecast_edge.data.quantities import QUANTITIES, Quantity
from hazecast_edge.data.times import HOUR, MINUTE, round_down_to_hour
from hazecast_edge.net.http_client import fetch_url
from hazecast_edge.storage.feed_state import Attribution, CacheHeaders

HORIZON_HOURS = 132  # covers 96 leads from an outlook that is 36 hours old
DEFAULT_INTERVAL_MINUTES = 180
LICENCE = Attribution("CC BY 4.0", "https://creativecommons.org/licenses/by/4.0/")

_MAX_JITTER = 0.1  # of the interval

Series = dict[str, dict[int, float]]  # values by quantity and time


class Provider(ABC):
    """A source of outlooks. Its `fetch_` methods block, and raise HttpRequestError or BadMessageError."""

    name: str
    attribution: tuple[Attribution, ...] = ()

    def __init__(self, settings: OutlookConfig) -> None:
        self.settings = settings
        self.cache_headers = CacheHeaders()  # the feed persists them across restarts
        self.warning: str | None = None  # about the last successful `fetch_latest`

    @abstractmethod
    def fetch_latest(self, clock: Callable[[], float]) -> Outlook | None:
        """Return the current outlook, or None if the server reports that it is unchanged."""

    def get_poll_delay(self, now: float) -> float:
        """Return the seconds from a successful poll at the wall time `now` to the next, with jitter."""
        interval = (self.settings.every_minutes or DEFAULT_INTERVAL_MINUTES) * MINUTE
        return interval * (1 + random.uniform(0, _MAX_JITTER))


class UrlProvider(Provider):
    name = "URL"

    def __init__(self, settings: OutlookConfig, quantities: Mapping[str, Quantity]) -> None:
        super().__init__(settings)
        self._quantities = quantities

    def fetch_latest(self, clock: Callable[[], float]) -> Outlook:
        return decode_outlook(fetch_url(self.settings.url or "", MAX_BYTES), self._quantities)


def build_forecast(issued: int, series: Series) -> Outlook:
    """Return `series` as an outlook of `HORIZON_HOURS` from the hour of `issued`."""
    first_hour = round_down_to_hour(issued, 0)
    return tabulate_series(issued, range(first_hour, first_hour + HORIZON_HOURS * HOUR + 1, HOUR), series)


def tabulate_series(issued: int, times: range, series: Series) -> Outlook:
    """Return `series` at `times` as a validated outlook. Raise BadMessageError if it has no value there."""
    columns = {quantity: [values.get(time) for time in times] for quantity, values in series.items()}
    return build_outlook(issued, [*map(float, times)], columns, QUANTITIES)
