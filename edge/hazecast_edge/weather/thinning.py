"""Thins old outlooks of a source that issues often, which bounds the state's growth and the start-up time."""

from collections.abc import Mapping
from functools import partial
from itertools import groupby

from hazecast_edge.data.outlook import decode_outlook
from hazecast_edge.data.quantities import Quantity
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.storage.message_tables import OutlookTable

# Past each age, only the last issue of each period is kept. Two a day is the cadence of training archives.
_AGES_AND_PERIODS = ((10 * DAY, HOUR), (90 * DAY, 12 * HOUR))
_THINNING_INTERVAL = 10 * DAY  # long, because any deletion makes the starter relearn the site
_MAX_FORECAST_LOOKBACK = DAY  # an outlook with earlier rows carries past weather, and is always kept


class OutlookThinner:
    """Visits each issue once per age. Outlooks that were stored before its first run are left whole."""

    def __init__(
        self, outlooks: OutlookTable, values: KeyValueStore, quantities: Mapping[str, Quantity]
    ) -> None:
        self._outlooks, self._values, self._quantities = outlooks, values, quantities
        if not values.outlooks_thinned_until:
            last_issued = max(outlooks.list_issue_times(), default=0)
            values.outlooks_thinned_until = [last_issued] * len(_AGES_AND_PERIODS)

    def thin_outlooks(self, closed_hour: int) -> None:
        cursors = self._values.outlooks_thinned_until
        for index, (age, period) in enumerate(_AGES_AND_PERIODS):
            end = (closed_hour - age) // _THINNING_INTERVAL * _THINNING_INTERVAL
            if issue_times := self._outlooks.list_issue_times(cursors[index] + 1, end + 1):
                for _, group in groupby(issue_times, partial(_get_period_index, period)):
                    self._keep_last_forecast([*group])
                cursors[index] = end
        self._values.outlooks_thinned_until = cursors

    def _keep_last_forecast(self, issue_times: list[int]) -> None:
        if len(issue_times) > 1:
            messages = self._outlooks.list_since(issue_times[0], issue_times[-1] + 1)
            outlooks = (decode_outlook(message, self._quantities) for message in messages)
            forecast_times = [
                outlook.issued
                for outlook in outlooks
                if outlook.is_forecast and outlook.times[0] >= outlook.issued - _MAX_FORECAST_LOOKBACK
            ]
            self._outlooks.delete_outlooks(forecast_times[:-1])


def _get_period_index(period: int, issued: int) -> int:
    """Return the index of the period that includes its end, as an origin uses the issues at or before it."""
    return (issued - 1) // period
