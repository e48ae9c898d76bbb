"""Runs a model over a history as a device would: from every origin, or from each sensor's latest hour."""

import heapq
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from itertools import groupby
from operator import attrgetter

import numpy as np

from hazecast_edge.aqi.sentences import get_pollutant_label
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.forecasts import TARGETS, ForecastBatch, ForecastSet
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.times import HOUR, find_grid_mismatch, format_time, round_down_to_hour
from hazecast_edge.inference.adaptation import create_adaptation_state
from hazecast_edge.inference.forecaster import Forecaster
from hazecast_edge.inference.model_file import Model
from hazecast_edge.inference.outlook_blending import MAX_OUTLOOK_AGE
from hazecast_edge.pipeline import backtesting
from hazecast_edge.pipeline.table_replay import TableWindows, iter_predictions
from hazecast_edge.pipeline.target_models import select_model
from hazecast_edge.quality.locations import assign_groups
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.readers import History

STALE_HOURS = 24  # `forecast_latest` skips a sensor that has no reading this recent


def run_backtest(
    model: Model,
    history: History,
    config: Config,
    start: int,
    outlooks: Sequence[Outlook] = (),
    every: int = 1,
    threshold: float | None = None,
    target: str = "pm25",
) -> Iterator[ForecastBatch]:
    """Return an iterator over the batches at `start` (Unix seconds) and every `every` hours after it.

    An unsuitable model or period raises `UserError` in this call, before any iteration.
    """
    table = _screen_history(history, config, [target])
    _check_period(table, [target], start, every, history.zone)
    return _run_target(model, table, history, config, start, outlooks, every, threshold, target)


def run_overall_backtest(
    model: Model,
    history: History,
    config: Config,
    start: int,
    outlooks: Sequence[Outlook] = (),
    every: int = 1,
    threshold: float | None = None,
    target: str | None = None,
) -> Iterator[ForecastSet]:
    """Like `run_backtest`, for every measured pollutant of `config.targets` that the site's standard rates.

    If given, `target` is forecast too, and `threshold` applies to it.
    """
    rated = [name for name in config.targets if name in STANDARDS[config.answers.standard].scales]
    table = _screen_history(history, config, [target] if target else rated)
    _check_period(table, [target] if target else rated, start, every, history.zone)
    backtests = [
        _run_target(
            model, table, history, config, start, outlooks, every, threshold if name == target else None, name
        )
        for name in TARGETS
        if name in table.quantities and (name in rated or name == target)
    ]
    batches = heapq.merge(*backtests, key=attrgetter("origin"))
    return (ForecastSet.from_batches(group) for _, group in groupby(batches, attrgetter("origin")))


def forecast_latest(
    model: Model,
    history: History,
    config: Config,
    outlooks: Sequence[Outlook] = (),
    at: int | None = None,
    sensor_names: Sequence[str] = (),
    target: str = "pm25",
) -> list[ForecastBatch]:
    """Return each sensor's forecast from its last valid hour up to `at`: a batch per origin, newest first.

    Each equals the first forecast of a backtest that starts at that origin. If `sensor_names` is given, the
    other sensors serve only as neighbours.
    """
    table = _screen_history(history, config, [target])
    if at is not None:
        at = round_down_to_hour(at, table.start % HOUR)
        table = table.slice_hours(table.start, min(at + HOUR, table.end))
    last_hours = np.where(np.isnan(table.get_column(target)), 0, table.hours).max(axis=1, initial=0)
    if sensor_names:
        last_hours[~np.isin(table.sensors, sensor_names)] = 0
    is_recent = (last_hours > 0) & (last_hours > (at or last_hours.max()) - STALE_HOURS * HOUR)
    if not is_recent.any():
        period = f" in the {STALE_HOURS} hours up to {format_time(at, history.zone)}" if at else ""
        raise UserError(
            f"No sensor has a valid {_format_targets([target])} reading{period}. "
            "`hazecast inspect` shows what was read."
        )
    forecaster = _create_forecaster(model, history, config, None, target)
    windows = TableWindows(table, assign_groups(table.sensors, config), forecaster.model.info, target)
    origins = [
        (table.get_hour_index(origin), np.flatnonzero(last_hours == origin))
        for origin in np.unique(last_hours[is_recent]).tolist()
    ]
    predictions = iter_predictions(forecaster.model, windows, outlooks, origins)
    batches = [
        forecaster.build_batch(
            [table.sensors[row] for row in rows],
            table.start + hour * HOUR,
            windows.history[rows, hour],
            prediction,
            create_adaptation_state(len(rows)),
        )
        for (hour, rows), prediction in zip(origins, predictions, strict=True)
    ]
    return batches[::-1]


def list_backtest_warnings(
    model: Model, history: History, start: int, outlooks: Sequence[Outlook] = (), target: str = "pm25"
) -> list[str]:
    """Return the conditions that make a backtest from `start` unrepresentative, as sentences."""
    metadata, table, warnings = model.info, history.raw, []
    if (
        metadata.trained_from
        and metadata.trained_until
        and max(start, table.start) < metadata.trained_until
        and table.end > metadata.trained_from
    ):
        warnings.append(
            "This period overlaps the model's training period, which ends at "
            f"{format_time(metadata.trained_until, history.zone)}. "
            "Earlier forecasts score better than real ones."
        )
    return warnings + list_input_warnings(model, history, start, outlooks, target)


def list_input_warnings(
    model: Model, history: History, start: int, outlooks: Sequence[Outlook], target: str
) -> list[str]:
    """Return a sentence for each input that forecasts of `target` from `start` on lack or ignore."""
    metadata, table, warnings = model.info, history.raw, []
    recent = table.slice_hours(min(start, table.end - HOUR) - metadata.recent_hours * HOUR, table.end)
    if missing_channels := [
        name for name in metadata.list_channels(target)[1:] if np.isnan(recent.get_column(name)).all()
    ]:
        warnings.append(
            f"The history lacks {', '.join(missing_channels)}, so the model runs without that input."
            + (
                " A custom quantity must be declared in the --config."
                * bool({*missing_channels} - {*QUANTITIES})
            )
        )
    has_outlook = any(start - MAX_OUTLOOK_AGE <= outlook.issued < table.end for outlook in outlooks)
    if outlooks and not metadata.uses_outlook:
        warnings.append("The model was trained without an outlook, so it ignores this one.")
    elif metadata.outlook_channels and not has_outlook:
        warnings.append(
            "The model can use an outlook, but has none for this period, so it uses only the history."
        )
    return warnings


def _screen_history(history: History, config: Config, targets: Sequence[str]) -> HourlyTable:
    """Return the screened hours. Raise UserError unless they hold at least one of `targets`."""
    if unknown := [name for name in targets if name not in TARGETS]:
        raise UserError(f"The target {unknown[0]!r} is not forecast. Choose one of {', '.join(TARGETS)}.")
    table = screen_hours(history.raw, config).table
    measured = [
        name for name in TARGETS if name in table.quantities and not np.isnan(table.get_column(name)).all()
    ]
    if measured and not {*targets} & {*measured}:
        raise UserError(
            f"The history has no valid {_format_targets(targets)} reading. "
            f"Choose a target that it measures: {', '.join(measured)}."
        )
    return table


def _check_period(table: HourlyTable, targets: Sequence[str], start: int, every: int, zone: tzinfo) -> None:
    has_reading = ~np.isnan(table.select_quantities(targets).values).all(axis=(0, 2))
    hours_since_start = np.flatnonzero(has_reading) - table.get_hour_index(start)
    if not (hours_since_start := hours_since_start[hours_since_start >= 0]).size:
        first, last = (format_time(hour, zone) for hour in (table.start, table.end - HOUR))
        raise UserError(
            f"There is no valid {_format_targets(targets)} reading from {format_time(start, zone)} on. "
            f"The history runs from {first} to {last}: give a --from within it."
        )
    if (hours_since_start % every).all():
        raise UserError(
            f"No sensor has a reading at any origin with --every {every}. Give a smaller --every."
        )


def _run_target(
    model: Model,
    table: HourlyTable,
    history: History,
    config: Config,
    start: int,
    outlooks: Sequence[Outlook],
    every: int,
    threshold: float | None,
    target: str,
) -> Iterator[ForecastBatch]:
    forecaster = _create_forecaster(model, history, config, threshold, target)
    groups = assign_groups(table.sensors, config)
    return backtesting.run_backtest(forecaster, table, groups, start, outlooks, every)


def _create_forecaster(
    model: Model, history: History, config: Config, threshold: float | None, target: str
) -> Forecaster:
    if mismatch := find_grid_mismatch(model.info.utc_offset, -history.raw.start):
        raise UserError(
            f"The model's hours start at {mismatch[0]} UTC, but this history's at {mismatch[1]}. "
            "Give the site's --timezone, or use a model for this zone."
        )
    configured_threshold = config.threshold if target == "pm25" else None
    return Forecaster(select_model(model, target), history.zone, threshold or configured_threshold, target)


def _format_targets(targets: Sequence[str]) -> str:
    return " or ".join(map(get_pollutant_label, targets))
