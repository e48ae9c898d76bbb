"""A reader for InfluxDB 1, 2 or 3, which pages through time with InfluxQL."""

import time
from collections.abc import Iterator

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.connections import InfluxConfig
from hazecast_edge.config.site import DEFAULT_PREFIX
from hazecast_edge.data.hourly_csv import RAW_PM25_COLUMN
from hazecast_edge.data.times import DAY, MIN_VALID_TIME
from hazecast_edge.ingest.backfill.blocks import HourlyRow
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_edge.net.influx_query import InfluxQueryClient, QueryLimitError, Series, quote_identifier

OBSERVATION_MEASUREMENT = "observation"  # where the agent writes its hours

_MAX_WINDOW_SECONDS = 2 * DAY  # halved whenever a query exceeds a limit


class InfluxReader:
    """Queries one bucket. Its methods raise UserError."""

    def __init__(self, settings: InfluxConfig) -> None:
        self._client = InfluxQueryClient(settings)
        self.name = self._client.name

    def list_measurements(self) -> list[str]:
        return [
            str(row[0]) for series in self._client.run_query("SHOW MEASUREMENTS") for row in series.values
        ]

    def iter_series(self, measurement: str, start: int | None = None) -> Iterator[Series]:
        """Yield the series of `measurement`, window by window, from `start` or its first point until now."""
        select = f"SELECT * FROM {quote_identifier(measurement)} WHERE time >= "
        end, window_seconds = int(time.time()) + 1, _MAX_WINDOW_SECONDS
        if start is None and (start := self._find_first_time(select, end)) is None:
            return
        while start < end:
            try:
                page = self._client.run_query(
                    f"{select}{start}s AND time < {start + window_seconds}s GROUP BY *"
                )
            except QueryLimitError:
                if not (window_seconds := window_seconds // 2):
                    raise
                continue
            yield from page
            start += window_seconds
            if sum(len(series.values) for series in page) < 1000:
                window_seconds = min(2 * window_seconds, _MAX_WINDOW_SECONDS)

    def iter_observations(self, site: str | None, start: int | None = None) -> Iterator[HourlyRow]:
        """Yield the hours that an agent wrote with the tag `site`, with PM2.5 as it was before screening."""
        seen_sites = set()
        for row_site, row in self.iter_all_observations(start):
            seen_sites.add(row_site)
            if row_site == site:
                yield row
        if seen_sites and site not in seen_sites:
            names = format_input_names(sorted(name or DEFAULT_PREFIX for name in seen_sites))
            raise UserError(f"{self.name} has hours of other sites only: {names}. Give one as the prefix.")

    def iter_all_observations(self, start: int | None = None) -> Iterator[tuple[str | None, HourlyRow]]:
        """Yield the hours of every site, each after its tag `site`."""
        for series in self.iter_series(OBSERVATION_MEASUREMENT, start):
            if not series.tags.get("sensor"):  # the point that creates the column `site` in InfluxDB 3
                continue
            sensor = series.tags["sensor"].replace("%5C", "\\")
            for hour, *cells in series.values:
                pairs = zip(series.columns[1:], cells, strict=False)
                values = {name: float(cell) for name, cell in pairs if isinstance(cell, int | float)}
                if RAW_PM25_COLUMN in values:
                    values["pm25"] = values.pop(RAW_PM25_COLUMN)
                elif "pm25_b" in values:  # channel A was missing, so pm25 is the calibrated channel B
                    values.pop("pm25", None)
                yield series.tags.get("site") or None, (int(hour), sensor, values)

    def _find_first_time(self, select: str, end: int) -> int | None:
        """Return a time at or shortly before the first point, or None if there is no point before `end`.

        InfluxDB 3 Core rejects a query that reads too many files. That proves that the range has points,
        so the range is bisected.
        """
        start, probe_end = MIN_VALID_TIME, end
        while end - start > _MAX_WINDOW_SECONDS:
            try:
                page = self._client.run_query(f"{select}{start}s AND time < {probe_end}s LIMIT 1")
            except QueryLimitError:
                end = probe_end
            else:
                if page and page[0].values:
                    return int(page[0].values[0][0])
                start = probe_end
            probe_end = (start + end) // 2
        return start if start < end else None
