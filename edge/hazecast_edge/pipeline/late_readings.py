"""Recomputes the closed hours that have received readings, in steps and across restarts."""

import math
from collections import defaultdict

from hazecast_edge.common.steps import Steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.screening import LOOKBACK_HOURS, screen_in_steps
from hazecast_edge.storage.hour_table import merge_tables
from hazecast_edge.storage.rescreening import list_dependent_hours
from hazecast_edge.storage.state import State

_CHUNK_SENSOR_HOURS = 120_000  # that are screened and stored at once


class LateReadings:
    """The late readings that their hours do not include yet, as the sensors' ids by hour."""

    def __init__(self, state: State, config: Config) -> None:
        self._state, self._config = state, config
        self.pending_ids = defaultdict[int, set[int]](set)
        self._claimed_ids: dict[int, set[int]] = {}  # by the running `update_hours`
        closed_hour = state.values.closed_hour
        for hour, *sensor_ids in state.values.late_readings or ():
            if hour <= closed_hour:  # after an interrupted close, a later hour is open again
                self.pending_ids[hour].update(sensor_ids)

    def save_pending(self) -> None:
        """Write what is left to do to the current transaction, which may hold the readings themselves."""
        items = (*self._claimed_ids.items(), *self.pending_ids.items())
        self._state.values.late_readings = [[hour, *sensor_ids] for hour, sensor_ids in items] or None

    def update_hours(self, end: float = math.inf) -> Steps[int | None]:
        """Recompute the pending hours before `end`, rescreen their dependents, and return the first hour.

        Readings that arrive meanwhile stay pending. After a restart, the whole call is repeated.
        """
        if not (hours := sorted(hour for hour in self.pending_ids if hour < end)):
            return None
        self._claimed_ids = {hour: self.pending_ids.pop(hour) for hour in hours}
        dependent_hours = list_dependent_hours(self._state, hours)
        for bounds in self._state.hours.split_ranges(dependent_hours, _CHUNK_SENSOR_HOURS):
            yield from self._update_range(*bounds)
        self._claimed_ids = {}
        return hours[0]

    def _update_range(self, start: int, end: int) -> Steps[None]:
        """Store the raw and the screened values in one step, so that no reader sees an unscreened hour."""
        state, means = self._state, []
        for hour, sensor_ids in self._claimed_ids.items():
            if start <= hour < end:
                means.append((yield from state.readings.compute_means(hour, sensor_ids=sensor_ids)))
        raw = merge_tables(state.hours.read_range("raw", start - LOOKBACK_HOURS * HOUR, end), means)
        yield
        screened = yield from screen_in_steps(raw, self._config, last_hours=(end - start) // HOUR)
        yield
        if means:
            state.hours.merge_raw(raw.slice_hours(means[0].start, means[-1].end), overwrite=True)
        state.hours.save_screened(screened.table)
        yield
