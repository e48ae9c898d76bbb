"""Rank the time sources of a sheet, so that the time of the reading comes before that of its collection."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.times import DAY, HOUR, MIN_VALID_TIME, MINUTE
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.sources.sheets import Sheet
from hazecast_trainer.readers.timestamps.formats import NO_OFFSET, QUARTER_HOUR, WallTimes
from hazecast_trainer.readers.timestamps.time_source import TimeSource

_MAX_LATENCY_SECONDS = 2 * MINUTE  # between two clocks that stamp a live reading


class _Candidate(NamedTuple):
    source: TimeSource
    sample: WallTimes

    @property
    def seconds(self) -> Ints:
        """The sampled times that could be parsed."""
        return self.sample.seconds[self.sample.seconds >= 0]

    @property
    def is_naive(self) -> bool:
        return bool((self.sample.offsets[self.sample.seconds >= 0] == NO_OFFSET).any())

    def count_periods(self, period_seconds: int) -> int:
        periods = pl.DataFrame({"period": self.sample.seconds // period_seconds, "date": self.sample.dates})
        return periods.filter(self.sample.seconds >= 0).n_unique()


def rank_time_sources(sheet: Sheet, sources: Sequence[TimeSource]) -> list[TimeSource]:
    """Return `sources`, best first.

    The first step finds the event that is the reading. A zone or an unambiguous format then decides only
    among the sources that denote that same instant.
    """
    if len(sources) < 2:
        return list(sources)
    candidates = [_Candidate(source, source.parse_sample(sheet)) for source in sources]
    max_hour_count = max(candidate.count_periods(HOUR) for candidate in candidates)
    reading = min(
        candidates,
        key=lambda item: (_list_defects(item, max_hour_count), _list_event_penalties(item, candidates)),
    )

    def get_sort_key(item: _Candidate) -> tuple[bool, ...]:
        sample = item.sample
        wall_clock = _find_equal_wall_clock(item, candidates)
        return (
            *_list_defects(item, max_hour_count),
            item is not reading and not _is_same_instant(reading, item),
            wall_clock is not None and _is_local_clock(wall_clock),
            item.is_naive,
            sample.is_hour_24 is None
            or not sample.is_hour_24.any(),  # only 24:00 shows that times end a period
            sample.dates is not None and sample.dates.count() > len(item.seconds) / 2,  # may be ambiguous
            item.source.has_keyword(header_patterns.SECONDARY_TIME),
            not item.source.has_keyword(header_patterns.TIME),
        )

    return [item.source for item in sorted(candidates, key=get_sort_key)]


def _list_defects(item: _Candidate, max_hour_count: int) -> tuple[bool, ...]:
    """Return the reasons why `item` cannot be the time of the readings, most serious first."""
    is_clock_unset = item.sample.dates is None and 2 * (
        item.seconds < MIN_VALID_TIME + 366 * DAY
    ).sum() > len(item.seconds)
    return (
        item.count_periods(1) < 2,
        not item.source.has_time_of_day,
        bool(is_clock_unset),
        item.source.has_keyword(header_patterns.UNRELATED_TIME),
        item.source.has_keyword(header_patterns.PERIOD_END),
        item.count_periods(HOUR) < max_hour_count / 2,  # a batch of readings shares its time of collection
    )


def _list_event_penalties(item: _Candidate, candidates: Sequence[_Candidate]) -> tuple[bool, ...]:
    return (
        item.source.has_keyword(header_patterns.SECONDARY_TIME),
        not item.source.has_keyword(header_patterns.READING_TIME),
        any(_is_later(item, other) for other in candidates),
        bool((item.seconds % (5 * MINUTE)).any()),  # a published mean has a round time, unlike its download
        not item.source.has_keyword(header_patterns.TIME),
        item.is_naive,
    )


def _is_later(item: _Candidate, other: _Candidate) -> bool:
    """Return whether both have zones and `item` follows `other`, as a collection follows its reading."""
    first, second = other.sample, item.sample
    if item.is_naive or other.is_naive or first.dates is not None or second.dates is not None:
        return False
    delays = (second.seconds - second.offsets) - (first.seconds - first.offsets)
    return bool((delays > _MAX_LATENCY_SECONDS).mean() > 0.9)


def _compute_differences(first: _Candidate, second: _Candidate) -> Ints:
    """Return the differences of the times of day, because a date's field order may be unknown."""
    is_comparable = (first.sample.seconds >= 0) & (second.sample.seconds >= 0)
    return np.asarray((second.sample.seconds - first.sample.seconds)[is_comparable] % DAY)


def _is_same_instant(reading: _Candidate, other: _Candidate) -> bool:
    """Return whether the two differ only by a UTC offset, or by that and the latency of a live reading."""
    if _is_later(other, reading):
        return False
    differences = _compute_differences(reading, other)
    quarters = np.rint(differences / QUARTER_HOUR)
    latencies = np.abs(differences - quarters * QUARTER_HOUR)
    if not latencies.any():
        return len(differences) > 0
    # An hourly job may fetch the previous hour.
    is_hourly = (reading.seconds % HOUR <= _MAX_LATENCY_SECONDS).all()
    offset_count = len(np.unique(quarters % (DAY // QUARTER_HOUR)))  # two with daylight saving time
    return not is_hourly and offset_count <= 2 and bool((latencies <= _MAX_LATENCY_SECONDS).mean() >= 0.9)


def _find_equal_wall_clock(epoch: _Candidate, candidates: Sequence[_Candidate]) -> TimeSource | None:
    if not epoch.source.is_numeric or epoch.is_naive or epoch.source.has_keyword(header_patterns.UTC):
        return None
    for other in candidates:
        differences = (_compute_differences(other, epoch) + 1) % DAY  # the text may be rounded up
        if (
            other.is_naive
            and other.source.has_time_of_day
            and len(differences)
            and (differences <= MINUTE).all()
        ):
            return other.source
    return None


def _is_local_clock(source: TimeSource) -> bool:
    """Devices write their local date and time in two columns. A single column may be UTC as text."""
    return len(source.headers) > 1 or "local" in source.name.lower()


def find_epoch_conflict(sheet: Sheet, sources: Sequence[TimeSource]) -> tuple[TimeSource, TimeSource] | None:
    """Return an epoch source and a zoneless one that show the same clock, if one of them is `sources[0]`.

    Either both are UTC, or the device writes its local clock as an epoch time.
    """
    if len(sources) < 2 or not any(source.is_numeric for source in sources):
        return None
    candidates = [_Candidate(source, source.parse_sample(sheet)) for source in sources]
    for item in candidates:
        wall_clock = _find_equal_wall_clock(item, candidates)
        if wall_clock and (sources[0] is item.source or sources[0] is wall_clock):
            return item.source, wall_clock
    return None
