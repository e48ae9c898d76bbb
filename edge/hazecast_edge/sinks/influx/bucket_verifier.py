"""Compares the bucket with the state, and deletes values that the state withholds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from hazecast_edge.config.site import Config
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.net.influx_query import InfluxQueryClient, Series, quote_identifier, quote_string
from hazecast_edge.sinks.influx.line_protocol import (
    Point,
    decode_line,
    escape_tag,
    unescape_tag,
)
from hazecast_edge.storage.state import State

_MAX_QUERY_SECONDS = 2 * DAY  # of hours; InfluxDB 3 Core limits the files that a query reads
_MAX_FILTERED_SENSORS = 64


class BucketVerifier:
    """Its methods raise InfluxQueryError. Points that the state does not know are never touched."""

    def __init__(self, client: InfluxQueryClient, config: Config) -> None:
        self._client, self._config = client, config
        self._site = unescape_tag(escape_tag(config.site_tag or ""))

    def has_lines(self, lines: Sequence[bytes]) -> bool:
        """Return whether the bucket has, for each measurement and sensor, as many values as `lines`."""
        points_by_measurement: dict[str, list[Point]] = defaultdict(list)
        for point in map(decode_line, lines):
            points_by_measurement[point.measurement].append(point)
        for points in points_by_measurement.values():
            points_by_hour: dict[int, list[Point]] = defaultdict(list)
            for point in points:
                points_by_hour[_get_origin(point)].append(point)
            for hours in _split_consecutive_hours(points_by_hour):
                if not self._has_points([point for hour in hours for point in points_by_hour[hour]]):
                    return False
        return True

    def has_site_column(self, measurement: str) -> bool:
        result = self._client.run_query(f"SHOW TAG KEYS FROM {quote_identifier(measurement)}")
        return any(["site"] in series.values for series in result)

    def find_stale_points(self, state: State, hours: Iterable[int]) -> Iterator[tuple[Point, bytes]]:
        """Yield each `observation` in `hours` that has a withheld field, with the line that replaces it."""
        for run in _split_consecutive_hours(hours):
            start, end = run[0], run[-1] + HOUR
            raw = state.hours.read_range("raw", start, end)
            screened = state.hours.read_range("screened", start, end, raw.quantities)
            is_measured = ~np.isnan(raw.values)
            if "pm25_b" in raw.quantities:  # stands in for pm25, and is itself written unscreened
                channel_b = raw.quantities.index("pm25_b")
                is_measured[..., raw.quantities.index("pm25")] |= is_measured[..., channel_b]
                is_measured[..., channel_b] = False
            withheld_fields: dict[tuple[str, int], set[str]] = defaultdict(set)
            for sensor, index, column in np.argwhere(is_measured & np.isnan(screened.values)).tolist():
                key = unescape_tag(escape_tag(raw.sensors[sensor])), start + index * HOUR
                withheld_fields[key].add(raw.quantities[column])
            if withheld_fields:
                yield from self._select_stale_points(withheld_fields)

    def delete_point(self, point: Point) -> None:
        """Delete the whole `point`, because InfluxDB cannot delete one field."""
        self._client.run_query(
            f'DELETE FROM {quote_identifier(point.measurement)} WHERE "sensor" = {quote_string(point.sensor)}'
            f' AND "site" = {quote_string(self._site)} AND time >= {point.time}s AND time <= {point.time}s'
        )

    def _select_stale_points(
        self, withheld_fields: dict[tuple[str, int], set[str]]
    ) -> Iterator[tuple[Point, bytes]]:
        sensors, times = zip(*withheld_fields, strict=True)
        site_tag = f",site={escape_tag(self._site)}" if self._site else ""
        for series in self._select_series("*", "observation", set(sensors), times):
            sensor = series.tags["sensor"]
            for time, *cells in series.values:
                pairs = zip(series.columns[1:], cells, strict=True)
                fields = {name: str(cell) for name, cell in pairs if type(cell) in (int, float)}
                if withheld := withheld_fields.get((sensor, time), set()) & fields.keys():
                    kept = ",".join(f"{name}={text}" for name, text in fields.items() if name not in withheld)
                    line = f"observation,sensor={escape_tag(sensor)}{site_tag} {kept} {time}\n"
                    yield Point("observation", sensor, fields, time), line.encode() if kept else b""

    def _has_points(self, points: Sequence[Point]) -> bool:
        # Beyond the first, a forecast's fields depend on settings that may have changed since it was sent.
        measurement = points[0].measurement
        field_count = None if measurement == "observation" else 1
        expected = Counter(
            (point.sensor, name) for point in points for name in list(point.fields)[:field_count]
        )
        names = sorted({name for _, name in expected})
        columns = ", ".join(f"count({name}) AS {name}" for name in map(quote_identifier, names))
        condition = ""
        if "origin" in points[0].fields:  # forecasts of other origins share these timestamps
            origins = [_get_origin(point) for point in points]
            condition = f' AND "origin" >= {min(origins)} AND "origin" <= {max(origins)}'
        sensors, times = {point.sensor for point in points}, [point.time for point in points]
        actual: Counter[tuple[str, str]] = Counter()
        for series in self._select_series(columns, measurement, sensors, times, condition):
            for name, count in zip(series.columns[1:], series.values[0][1:], strict=True):
                actual[series.tags["sensor"], name] += count or 0
        return expected <= actual

    def _select_series(
        self, columns: str, measurement: str, sensors: set[str], times: Sequence[int], condition: str = ""
    ) -> list[Series]:
        """Return this site's series. `site` is grouped, not filtered, as version 3 may lack the column."""
        if len(sensors) <= _MAX_FILTERED_SENSORS:
            alternatives = " OR ".join(f'"sensor" = {quote_string(name)}' for name in sorted(sensors))
            condition += f" AND ({alternatives})"
        result = self._client.run_query(
            f"SELECT {columns} FROM {quote_identifier(measurement)}"
            f' WHERE time >= {min(times)}s AND time <= {max(times)}s{condition} GROUP BY "sensor", "site"'
        )
        return [series for series in result if series.values and series.tags.get("site", "") == self._site]


def _get_origin(point: Point) -> int:
    """Return the hour of the stored row that `point` encodes."""
    return int(point.fields["origin"].removesuffix("i")) if "origin" in point.fields else point.time


def _split_consecutive_hours(hours: Iterable[int]) -> list[list[int]]:
    """Split `hours` into ascending runs without gaps, each short enough for one query."""
    runs: list[list[int]] = []
    for hour in sorted(hours):
        if runs and hour - runs[-1][-1] == HOUR and hour - runs[-1][0] < _MAX_QUERY_SECONDS:
            runs[-1].append(hour)
        else:
            runs.append([hour])
    return runs
