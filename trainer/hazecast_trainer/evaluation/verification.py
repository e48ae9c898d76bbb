"""Scores forecasts against observations, alongside the persistence and climatology baselines."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import create_nan_array
from hazecast_edge.data.forecasts import OUTPUTS, TARGETS
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.evaluation.daily_scores import DailyScores, score_days
from hazecast_trainer.evaluation.forecast_tables.alignment import describe_missing_overlap
from hazecast_trainer.evaluation.forecast_tables.columns import detect_table_kind
from hazecast_trainer.evaluation.forecast_tables.daily import read_daily_forecasts, read_index_forecasts
from hazecast_trainer.evaluation.forecast_tables.hourly import AlignedForecasts, read_hourly_forecasts
from hazecast_trainer.evaluation.head_to_head import Entry, PairedScores, compare_forecasts
from hazecast_trainer.evaluation.hourly_scores import HourlyScores, score_hours
from hazecast_trainer.evaluation.observations import (
    MIN_HOURS_PER_DAY,
    Climatology,
    Observations,
    compute_climatology,
)
from hazecast_trainer.readers import Hints, History, Source


@dataclass(frozen=True)
class Verification:
    hourly: HourlyScores | None  # None for a table of days
    daily: DailyScores | None  # None if no day could be scored
    threshold: float  # of a daily mean, in µg/m³
    notes: tuple[str, ...]
    comparisons: tuple[PairedScores, ...] = ()
    target: str = "pm25"


def verify_forecasts(
    source: Source,
    history: History,
    config: Config,
    daily_source: Source | None = None,
    threshold: float | None = None,
    target: str = "pm25",
    others: Mapping[str, Source] = {},
) -> Verification:
    """Return the scores of the forecasts in `source`, and their comparison with the named `others`.

    Each table may hold hours, daily means or daily overall indices. `daily_source` adds daily means to an
    hourly `source`. `history` is screened as the agent screens it, and is never imputed. `threshold`
    defaults to that of the daily table, then of `config`, then of `target`.
    """
    if target not in TARGETS:
        raise UserError(f"The target {target!r} is not forecast. Choose one of {', '.join(TARGETS)}.")
    observations = Observations(screen_hours(history.raw, config).table, history.zone, target)
    standard, hints = STANDARDS[config.answers.standard], history.hints
    default_threshold = (config.threshold if target == "pm25" else None) or TARGETS[target].threshold
    result, entry = _score_table(source, daily_source, observations, hints, threshold, default_threshold)
    entries, notes = {"forecast": entry}, [*result.notes]
    for name, other in others.items():
        try:
            _, entries[name] = _score_table(other, None, observations, hints, threshold, default_threshold)
        except UserError as error:
            raise UserError(f"{name}: {error}") from None
    if not others and entry.indices is None:
        return result
    comparisons, comparison_notes = compare_forecasts(entries, observations, standard)
    return replace(result, comparisons=comparisons, notes=(*notes, *comparison_notes))


def _score_table(
    source: Source,
    daily_source: Source | None,
    observations: Observations,
    hints: Hints,
    threshold: float | None,
    default_threshold: float,
) -> tuple[Verification, Entry]:
    """Return one forecaster's scores against the baselines, and the cells that a comparison needs."""
    kind, target = detect_table_kind(source, hints), observations.target
    if kind != "hourly" and daily_source is not None:
        raise UserError("The forecasts are already daily. Give an hourly table, or no second daily one.")
    if kind == "index":
        indices, notes = read_index_forecasts(source, observations, hints)
        return Verification(None, None, default_threshold, tuple(notes)), Entry(indices=indices)
    if np.isnan(observations.hourly).all():
        raise UserError(f"The observations have no valid {target}. Choose a target that they measure.")

    notes, daily_forecasts, table_threshold = [], None, None
    if (daily_source := source if kind == "daily" else daily_source) is not None:
        daily_forecasts, notes = read_daily_forecasts(daily_source, observations, hints)
        table_threshold = _find_mode(daily_forecasts["threshold"])
    threshold = threshold or table_threshold or default_threshold
    if kind == "daily" and daily_forecasts is not None:
        forecasts = _list_origins(daily_forecasts)
    else:
        forecasts = read_hourly_forecasts(source, observations, hints)
    notes = [*forecasts.notes, *notes]

    climatology = compute_climatology(observations, forecasts.origin_index, threshold)
    hourly = score_hours(forecasts, observations, climatology) if kind == "hourly" else None
    daily = score_days(forecasts, daily_forecasts, observations, climatology, threshold)
    scored_count = hourly.overall["cells"].item() if hourly else 0
    if not (scored_count if hourly else daily):
        origins = observations.table.start + forecasts.origin_index * HOUR
        raise UserError(describe_missing_overlap(observations, origins))

    notes += _describe_coverage(forecasts, scored_count, observations, climatology)
    if daily is None:
        requirement = f"that needs {MIN_HOURS_PER_DAY} observed hours of a day, and "
        if daily_forecasts is None:
            requirement += "a forecast of as many"
        else:
            requirement += "daily forecasts from the hourly ones' origins"
        notes.append(f"No daily mean was scored: {requirement}.")
    elif table_threshold and not daily.has_chances:
        notes.append(f"The daily table gives no chances of passing {threshold:g} µg/m³, so none were scored.")
    result = Verification(hourly, daily, threshold, tuple(dict.fromkeys(notes)), target=target)
    return result, Entry(hours=forecasts if hourly else None, days=daily.pairs if daily else None)


def _describe_coverage(
    forecasts: AlignedForecasts, scored_count: int, observations: Observations, climatology: Climatology
) -> list[str]:
    notes = []
    if scored_count < forecasts.row_count:
        notes.append(
            f"{scored_count:,} of {forecasts.row_count:,} rows were scored: "
            "those observed at both origin and target."
        )
    origin_days = observations.day_index[forecasts.origin_index]
    if (fallback_fraction := 1 - climatology.is_seasonal[forecasts.sensor_index, origin_days].mean()) > 0.005:
        notes.append(
            f"For {fallback_fraction:.0%} of the forecasts, climatology is the 30 days before the origin, "
            "as the observations do not hold that season from before the first forecast."
        )
    return notes


def _list_origins(daily_forecasts: pl.DataFrame) -> AlignedForecasts:
    """Return the origins of a daily table, as forecasts that give no hour."""
    keys = daily_forecasts.select("sensor_index", "origin_index").unique().sort(pl.all())
    values = create_nan_array(len(OUTPUTS), keys.height, 1)
    sensor_index, origin_index = (column.to_numpy() for column in keys)
    return AlignedForecasts(sensor_index, origin_index, np.array([1]), values, row_count=0, notes=())


def _find_mode(thresholds: pl.Series) -> float | None:
    modes = thresholds.drop_nulls().mode().sort()
    # Going through float32's shortest text turns 40.099998 back into 40.1.
    return float(str(np.float32(modes[0]))) if len(modes) else None
