"""Keeps a `WeatherRecord` in step with the outlooks in the state database."""

from hazecast_edge.config.site import Config
from hazecast_edge.data.outlook import decode_outlook
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.site_learner import get_learning_days
from hazecast_edge.inference.weather_record import WeatherRecord
from hazecast_edge.storage.message_tables import OutlookTable

_MARGIN_DAYS = 30  # before the first learned day, for its normals


class StoredWeather:
    def __init__(self, outlooks: OutlookTable, config: Config) -> None:
        self._outlooks, self._config = outlooks, config
        self._record, self._after = WeatherRecord(0), 0

    def load_record(self, origin: int, known_until: int) -> WeatherRecord:
        """Return the record for `origin`, which holds the outlooks issued by `known_until`.

        The record is rebuilt, and the learners with it, if an outlook arrived out of order or was deleted,
        or if past hours were filled by one that `known_until` may not see.
        """
        record, after = self._record, (get_learning_days(origin).start - _MARGIN_DAYS) * DAY
        if (
            (after, origin % HOUR) != (self._after, record.grid_offset)
            or record.last_backfill > known_until
            or self._outlooks.count_between(after, record.last_issued) != record.issue_count
        ):
            self._record = record = WeatherRecord(origin % HOUR)
            self._after = after
        for message in self._outlooks.iter_between(max(after, record.last_issued), known_until):
            record.add_issue(decode_outlook(message, self._config.known_quantities))
        return record
