"""Runs the `HourPipeline` over an in-memory table, which reproduces the agent's forecasts."""

from collections.abc import Iterator, Sequence

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, P50, RECENT_HOURS, ForecastBatch
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.forecaster import Forecaster
from hazecast_edge.inference.predictor import Prediction
from hazecast_edge.pipeline.hour_pipeline import HourPipeline, PipelineState
from hazecast_edge.pipeline.table_replay import TableWindows, iter_predictions


def run_backtest(
    forecaster: Forecaster,
    table: HourlyTable,
    groups: Ints,
    start: int,
    outlooks: Sequence[Outlook] = (),
    every: int = 1,
) -> Iterator[ForecastBatch]:
    """Yield one batch for the origin `start` and for each `every` hours after it, from a screened `table`.

    `groups` [sensor] assigns the neighbour groups. Origins without a valid value yield nothing. Adaptation
    begins at `start` and sees every hour, whatever `every` is. The starter also learns from earlier hours.
    """
    model, first_index = forecaster.model, table.get_hour_index(start)  # which may precede the table
    if not (hours := range(max(first_index, 0), table.length)):
        return
    windows = TableWindows(table, groups, model.info, forecaster.target.quantity)
    history = _TableHistory(windows)
    pipeline, state = HourPipeline(forecaster, batch_size=len(table.sensors)), PipelineState()
    origins = ((hour, windows.find_observed_sensors(hour)) for hour in hours)
    for hour, prediction in zip(hours, iter_predictions(model, windows, outlooks, origins), strict=True):
        origin, history.prediction = table.start + hour * HOUR, prediction
        batches, state = pipeline.step(history, origin, state)
        rows = windows.find_observed_sensors(hour)
        if (hour - first_index) % every == 0:
            for batch in batches:  # at most one, of `rows`
                history.record_issued(origin, rows, batch.curve, batch.model_median)
                yield batch
        elif len(rows):  # adaptation scores only the hourly curves, so skip the daily forecasts
            predicted = history.get_prediction(origin, rows).curve
            recent = history.get_observed(origin, rows, RECENT_HOURS)
            curve, _ = forecaster.adapt_curve(predicted, recent, state.adaptation[rows])
            history.record_issued(origin, rows, curve, predicted[..., P50])
        history.evict_issued(origin - LEADS * HOUR)


class _TableHistory:
    """A `SiteHistory` over a table. `prediction` is the current origin's, for every sensor with a value."""

    prediction: Prediction

    def __init__(self, windows: TableWindows) -> None:
        self._windows, self.sensors = windows, windows.table.sensors
        self._issued: dict[int, tuple[Floats, Floats]] = {}  # by origin
        self._not_issued = self._create_empty_forecasts()

    def get_observed(self, hour: int, rows: slice | Ints, hour_count: int) -> Floats:
        return self._windows.history[rows, self._windows.table.get_hour_index(hour), -hour_count:]

    def get_issued(self, origin: int, rows: slice) -> tuple[Floats, Floats]:
        curve, model_median = self._issued.get(origin, self._not_issued)
        return curve[rows], model_median[rows]

    def get_prediction(self, origin: int, rows: Ints) -> Prediction:
        return self.prediction  # the pipeline asks for all of them in one batch

    def record_issued(self, origin: int, rows: Ints, curve: Floats, model_median: Floats) -> None:
        """Keep the forecasts of the sensors `rows` for scoring."""
        all_curves, all_medians = self._issued[origin] = self._create_empty_forecasts()
        all_curves[rows], all_medians[rows] = curve, model_median

    def evict_issued(self, origin: int) -> None:
        """Discard the forecasts from `origin`, which have been scored at every lead."""
        self._issued.pop(origin, None)

    def _create_empty_forecasts(self) -> tuple[Floats, Floats]:
        sensor_count = len(self.sensors)
        return create_nan_array(sensor_count, LEADS, len(OUTPUTS)), create_nan_array(sensor_count, LEADS)
