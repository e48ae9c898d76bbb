"""The pipeline alone, on an in-memory history whose model predicts a constant."""

from datetime import UTC

import numpy as np

from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.adaptation import compute_live_skill
from hazecast_edge.inference.forecaster import Forecaster
from hazecast_edge.inference.model_file import load_model
from hazecast_edge.inference.predictor import Prediction
from hazecast_edge.pipeline.hour_pipeline import HourPipeline, PipelineState
from tests.support.clocks import NOON

PIPELINE = HourPipeline(Forecaster(load_model("starter"), UTC), batch_size=2)


class ConstantHistory:
    """Each sensor always reads its level, and every past origin has a forecast with a median of 20."""

    def __init__(self, **levels):
        self.sensors = list(levels)
        self._levels = np.float32([*levels.values()])
        self._curves = np.tile(np.float32([20, 15, 20, 25]), (len(levels), LEADS, 1))

    def get_observed(self, hour, rows, hour_count):
        return np.repeat(self._levels[rows, None], hour_count, axis=1)

    def get_issued(self, origin, rows):
        return self._curves[rows], self._curves[rows, :, 2]

    def get_prediction(self, origin, rows):
        return Prediction(self._curves[rows], None)


def count_scored(state):
    """Return each sensor's number of scored forecasts at leads 1 to 6."""
    return [compute_live_skill(row)["bands"][0]["count"] for row in state.adaptation]


def test_sensors_with_a_valid_value_are_forecast_in_bounded_batches():
    batches, _ = PIPELINE.step(ConstantHistory(a=10, b=np.nan, c=30, d=40), NOON, PipelineState())
    assert [batch.sensors for batch in batches] == [["a", "c"], ["d"]]


def test_forecasts_from_before_the_first_origin_are_not_scored():
    history, state = ConstantHistory(a=10), PipelineState()
    for hour in range(NOON, NOON + 6 * HOUR, HOUR):
        _, state = PIPELINE.step(history, hour, state)
    assert count_scored(state) == [0]
    assert count_scored(PIPELINE.step(history, NOON + 6 * HOUR, state)[1]) == [6]


def test_hours_that_never_closed_are_scored_at_the_next_step():
    history = ConstantHistory(a=10, b=30, c=50)
    _, first_state = PIPELINE.step(history, NOON, PipelineState())
    stepwise_state = first_state
    for hour in range(NOON + HOUR, NOON + 10 * HOUR, HOUR):
        _, stepwise_state = PIPELINE.step(history, hour, stepwise_state)
    _, skipping_state = PIPELINE.step(history, NOON + 9 * HOUR, first_state)
    assert count_scored(skipping_state) == [24, 24, 24]
    np.testing.assert_equal(vars(skipping_state), vars(stepwise_state))


def test_a_step_adds_new_sensors_and_leaves_its_input_state_unchanged():
    _, state = PIPELINE.step(ConstantHistory(a=10), NOON, PipelineState())
    for history in (ConstantHistory(a=10), ConstantHistory(a=10, b=30)):
        _, new_state = PIPELINE.step(history, NOON + 6 * HOUR, state)
        assert count_scored(new_state) == [6] * len(history.sensors)
        assert (count_scored(state), state.last_scored_hour) == ([0], NOON)


def test_a_batch_with_one_observed_hour_for_each_sensor_reads_no_past_forecast():
    history, read_rows = ConstantHistory(a=10, b=10, c=10), set()
    get_observed, get_issued = history.get_observed, history.get_issued

    def get_sparse_observed(hour, rows, hour_count):
        """Return the hour NOON alone for `a` and `b`, and every hour for `c`."""
        is_missing = (np.arange(3)[rows, None] < 2) & (hour - HOUR * np.arange(hour_count)[::-1] != NOON)
        return np.where(is_missing, np.nan, get_observed(hour, rows, hour_count))

    history.get_observed = get_sparse_observed
    history.get_issued = lambda origin, rows: read_rows.add(rows.start) or get_issued(origin, rows)
    _, state = PIPELINE.step(history, NOON, PipelineState())
    assert count_scored(PIPELINE.step(history, NOON + 9 * HOUR, state)[1]) == [0, 0, 24]
    assert read_rows == {2}
