"""The step from one screened hour to its forecasts. The agent and the backtest both run it.

A pipeline handles one model and its target. It opens nothing, writes nothing and mutates no argument:
it reads through a `SiteHistory`, and the caller stores the forecasts and the new state.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np

from hazecast_edge.common.steps import Steps, run_steps
from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, ForecastBatch
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.adaptation import SCORING_HOURS, create_adaptation_state, update_adaptation_state
from hazecast_edge.inference.forecaster import Forecaster
from hazecast_edge.inference.predictor import Prediction


class SiteHistory(Protocol):
    """A read-only view of a site's screened hours and past forecasts. `rows` indexes `sensors`.

    The pipeline requests one batch of rows at a time, so a large site need not fit in memory.
    """

    @property
    def sensors(self) -> Sequence[str]:
        """The sensors' names. New sensors are only ever appended."""

    def get_observed(self, hour: int, rows: slice | Ints, hour_count: int) -> Floats:
        """Return the target's values [row, hour_count], ending with `hour`."""

    def get_issued(self, origin: int, rows: slice) -> tuple[Floats, Floats]:
        """Return the `curve` and `model_median` issued at `origin`, with NaN where there was none."""

    def get_prediction(self, origin: int, rows: Ints) -> Prediction:
        """Return the model's raw output for the windows that end with `origin`.

        It does not depend on the pipeline's state, so a backtest can compute many hours in one call.
        """


@dataclass(frozen=True)
class PipelineState:
    """Everything that a pipeline carries from one hour to the next. The default is a new model's state."""

    adaptation: Floats = field(default_factory=partial(create_adaptation_state, 0))  # [sensor, STATE_SIZE]
    first_origin: int | None = None  # earlier forecasts came from another model, and are not scored
    last_scored_hour: int | None = None


class HourPipeline:
    """Scores past forecasts against each hour, and forecasts from it, `batch_size` sensors at a time."""

    def __init__(self, forecaster: Forecaster, batch_size: int) -> None:
        self._forecaster, self._batch_size = forecaster, batch_size

    def step(
        self, history: SiteHistory, hour: int, state: PipelineState
    ) -> tuple[Iterator[ForecastBatch], PipelineState]:
        """Return the forecasts from the closed `hour`, which are computed lazily, and the new state."""
        new_state = run_steps(self.score_until(history, hour, state))
        return self.forecast(history, hour, np.arange(len(history.sensors)), new_state), new_state

    def score_until(self, history: SiteHistory, hour: int, state: PipelineState) -> Steps[PipelineState]:
        """Return `state` after scoring past forecasts against the hours up to the closed `hour`."""
        first_origin = hour if state.first_origin is None else min(state.first_origin, hour)
        last_scored = hour if state.last_scored_hour is None else state.last_scored_hour
        # An hour without readings never closes, but bands of earlier forecasts still end in it.
        empty_hours = range(last_scored + HOUR, min(hour, last_scored + (LEADS + 1) * HOUR), HOUR)
        adaptation = _extend_adaptation(state.adaptation, len(history.sensors))
        for scored_hour in (*empty_hours, hour):
            adaptation = yield from self._score_hour(history, scored_hour, adaptation, first_origin)
        return PipelineState(adaptation, first_origin, hour)

    def forecast(
        self, history: SiteHistory, origin: int, rows: Ints, state: PipelineState, provisional: bool = False
    ) -> Iterator[ForecastBatch]:
        """Yield forecasts for those of `rows` that have a valid value at `origin`, without learning."""
        names, window = history.sensors, self._forecaster.model.info.window
        adaptation = _extend_adaptation(state.adaptation, len(names))
        rows = rows[~np.isnan(history.get_observed(origin, rows, 1)[:, 0])]
        for start in range(0, len(rows), self._batch_size):
            batch_rows = rows[start : start + self._batch_size]
            yield self._forecaster.build_batch(
                [names[row] for row in batch_rows.tolist()],
                origin,
                history.get_observed(origin, batch_rows, window),
                history.get_prediction(origin, batch_rows),
                adaptation[batch_rows],
                provisional,
            )

    def _score_hour(
        self, history: SiteHistory, hour: int, adaptation: Floats, first_origin: int
    ) -> Steps[Floats]:
        def get_issued(rows: slice, hours_ago: int) -> tuple[Floats, Floats]:
            origin = hour - hours_ago * HOUR
            if origin >= first_origin:
                return history.get_issued(origin, rows)
            row_count = rows.stop - rows.start
            return create_nan_array(row_count, LEADS, len(OUTPUTS)), create_nan_array(row_count, LEADS)

        updated = adaptation.copy()
        for start in range(0, len(adaptation), self._batch_size):
            rows = slice(start, min(start + self._batch_size, len(adaptation)))
            observed = history.get_observed(hour, rows, SCORING_HOURS)
            if np.isfinite(observed).sum(axis=1).max() > 1:  # a score needs the origin and a later hour
                updated[rows] = update_adaptation_state(adaptation[rows], observed, partial(get_issued, rows))
            yield
        return updated


def _extend_adaptation(adaptation: Floats, sensor_count: int) -> Floats:
    """Append an initial row for each sensor that has appeared since `adaptation` was computed."""
    if new_count := sensor_count - len(adaptation):
        return np.concatenate([adaptation, create_adaptation_state(new_count)])
    return adaptation
