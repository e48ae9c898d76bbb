"""Paired comparisons of several forecasters, on the cells that all of them forecast."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np
import polars as pl

from hazecast_edge.aqi.index import compute_daily_sub_index, get_category_position
from hazecast_edge.aqi.standards import Standard
from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import P50, TARGETS
from hazecast_trainer.evaluation.daily_scores import select_noon_forecasts
from hazecast_trainer.evaluation.forecast_tables.hourly import AlignedForecasts
from hazecast_trainer.evaluation.hourly_scores import get_seasons
from hazecast_trainer.evaluation.observations import Observations
from hazecast_trainer.evaluation.skill import Skill, estimate_skill

_CELL_KEYS = ("sensor", "day")
_MEAN_RATED_TARGETS = ("pm25", "pm10")  # whose daily index follows from the daily mean


@dataclass(frozen=True)
class Entry:
    """What one forecaster predicted, in each form that its table gives."""

    hours: AlignedForecasts | None = None
    days: pl.DataFrame | None = None  # `DailyScores.pairs`
    indices: pl.DataFrame | None = None  # from `read_index_forecasts`


@dataclass(frozen=True)
class PairedScores:
    """Several forecasters' scores for one subject, on the cells that all share."""

    subject: str
    unit: str  # of `mae`, with a leading space; empty for an index
    # by `season` ("All" first) and `forecaster`: cells, mae, category_hits, pollutant_hits
    scores: pl.DataFrame
    skill: dict[str, Skill]  # of the first forecaster's MAE, against each of the others
    day_count: int


def compare_forecasts(
    entries: Mapping[str, Entry], observations: Observations, standard: Standard
) -> tuple[tuple[PairedScores, ...], list[str]]:
    """Return a comparison for each form that all `entries` share, and notes. The first is the subject.

    Raise UserError if they share no observed cell.
    """
    comparisons, notes = [], []
    hours = {name: entry.hours for name, entry in entries.items() if entry.hours}
    days = {name: entry.days for name, entry in entries.items() if entry.days is not None}
    if len(hours) == len(entries):
        comparisons.append(_score_cells("Hourly forecasts", " µg/m³", _pair_hours(hours, observations)))
    if len(days) == len(entries):
        cells = _pair_days(days, standard, observations.target)
        comparisons.append(_score_cells("Tomorrow's mean", " µg/m³", cells))
    if any(entry.indices is not None for entry in entries.values()):
        cells, pollutants = _pair_indices(entries, observations, standard)
        comparisons.append(_score_cells("Tomorrow's overall index", "", cells))
        notes.append(f"The observed index is {standard.title}, over {', '.join(pollutants)}.")
    if not (scored := tuple(filter(None, comparisons))):
        raise UserError(
            "The forecasts share no observed cell. Hourly tables must share origins and leads, and daily "
            "ones must forecast the same next days. Check the files and the time zone."
        )
    return scored, notes


def _pair_hours(entries: Mapping[str, AlignedForecasts], observations: Observations) -> pl.DataFrame:
    """Return a row for each forecaster and shared forecast, with its errors summed over the shared leads."""
    hour_count = observations.table.length
    keys = {name: entry.sensor_index * hour_count + entry.origin_index for name, entry in entries.items()}
    shared_keys = reduce(np.intersect1d, keys.values())
    leads = reduce(np.intersect1d, [entry.leads for entry in entries.values()])
    sensor_index, origin_index = np.divmod(shared_keys, hour_count)
    observed = observations.hourly[sensor_index[:, None], origin_index[:, None] + leads]
    observed[np.isnan(observations.hourly[sensor_index, origin_index])] = np.nan
    errors = {}
    for name, entry in entries.items():
        cells = np.ix_(keys[name].searchsorted(shared_keys), entry.leads.searchsorted(leads))
        errors[name] = abs(entry.values[P50][cells] - observed)
    is_shared = ~np.isnan(list(errors.values())).any(axis=0)
    forecasts = pl.DataFrame(
        {
            "day": pl.Series(observations.dates).gather(observations.day_index[origin_index]),
            "cells": is_shared.sum(axis=1),
        }
    )
    return pl.concat(
        forecasts.with_columns(
            forecaster=pl.lit(name), error=pl.Series(error.sum(axis=1, where=is_shared, dtype=float))
        )
        for name, error in errors.items()
    )


def _pair_days(entries: Mapping[str, pl.DataFrame], standard: Standard, target: str) -> pl.DataFrame:
    cells = _keep_shared_cells({name: pairs.filter(ahead=1) for name, pairs in entries.items()})
    cells = cells.with_columns(error=(pl.col("forecast") - pl.col("observed")).abs())
    if target not in _MEAN_RATED_TARGETS or not standard.rates_daily_mean:
        return cells
    forecast, observed = (_rate_means(standard, cells[name], target) for name in ("forecast", "observed"))
    return cells.with_columns(category_hit=_match_categories(standard, forecast, observed))


def _pair_indices(
    entries: Mapping[str, Entry], observations: Observations, standard: Standard
) -> tuple[pl.DataFrame, list[str]]:
    """Return the scored cells, with persistence of the last whole day, and the observed pollutants."""
    table = observations.table
    pollutants = [name for name in TARGETS if name in standard.scales and name in table.quantities]
    day_indices = observations.day_index[: table.length]
    day_starts = np.flatnonzero(np.diff(day_indices)) + 1
    sub_indices = np.full((len(pollutants), *observations.daily.shape), np.nan)  # [pollutant, sensor, day]
    for position, pollutant in enumerate(pollutants):
        for day, hours in enumerate(np.split(table.get_column(pollutant), day_starts, axis=1)):
            if hours.shape[1] >= 23:  # the first and last days may be partial
                sub_indices[position, :, day] = compute_daily_sub_index(standard, hours, pollutant)
    # A day without one of the sensor's usual pollutants would have too low an index.
    is_valid = ~np.isnan(sub_indices)
    is_usual = is_valid.sum(axis=2, keepdims=True) >= 0.5 * is_valid.any(axis=0).sum(axis=1, keepdims=True)
    overall: Floats = np.fmax.reduce(sub_indices, axis=0, initial=np.nan)
    overall[(is_usual & ~is_valid).any(axis=0)] = np.nan
    dominant = np.nan_to_num(sub_indices, nan=-1).argmax(axis=0)

    forecasts = {name: _to_indices(name, entry, observations, standard) for name, entry in entries.items()}
    first = next(iter(forecasts.values()))
    last_whole_days = first["sensor"].to_numpy(), first["day_index"].to_numpy() - 2
    forecasts["persistence"] = first.with_columns(
        index=pl.Series(overall[last_whole_days], nan_to_null=True),
        pollutant=pl.Series(pollutants).gather(dominant[last_whole_days]),
    ).filter(pl.col("day_index") >= 2)
    cells = _keep_shared_cells({name: frame.drop_nulls("index") for name, frame in forecasts.items()})
    targets = cells["sensor"].to_numpy(), cells["day_index"].to_numpy()
    index, observed = cells["index"].to_numpy(), overall[targets]
    positions = cells["pollutant"].replace_strict(pollutants, range(len(pollutants)), default=-1).to_numpy()
    is_dominant = (sub_indices[positions, *targets] == observed) & (positions >= 0)  # ties count
    cells = cells.with_columns(
        error=pl.Series(abs(index - observed), nan_to_null=True),
        category_hit=_match_categories(standard, index, observed),
        pollutant_hit=pl.when(pl.col("pollutant").is_not_null()).then(pl.Series(is_dominant)),
    )
    return cells.drop_nulls("error"), pollutants


def _to_indices(name: str, entry: Entry, observations: Observations, standard: Standard) -> pl.DataFrame:
    """Return tomorrow's index for each sensor and day. A single pollutant's forecast gives its sub-index."""
    day_indices = {day: index for index, day in enumerate(observations.dates)}
    day_index = pl.col("day").replace_strict(day_indices, return_dtype=pl.Int64)
    if entry.indices is not None:
        rows = entry.indices.with_columns(day_index=day_index)
        sensor_index, origin_index = rows["sensor_index"].to_numpy(), rows["origin_index"].to_numpy()
        is_tomorrow = rows["day_index"].to_numpy() == observations.day_index[origin_index] + 1
        rows = rows[select_noon_forecasts(sensor_index, origin_index, is_tomorrow, observations)]
        return rows.select("day", "day_index", "index", "pollutant", sensor="sensor_index")
    if entry.days is None or observations.target not in _MEAN_RATED_TARGETS or not standard.rates_daily_mean:
        raise UserError(f"{name} gives no daily index under {standard.name}. Compare tables of one kind.")
    rows, sensors = entry.days.filter(ahead=1), observations.table.sensors
    return rows.select(
        "day",
        day_index=day_index,
        index=pl.Series(_rate_means(standard, rows["forecast"], observations.target)),
        pollutant=pl.lit(observations.target),
        sensor=pl.col("sensor").replace_strict(sensors, range(len(sensors)), return_dtype=pl.Int64),
    )


def _keep_shared_cells(frames: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Return the rows of all `frames`, labelled by forecaster, whose sensor and day every frame has."""
    labelled = [frame.with_columns(forecaster=pl.lit(name), cells=1) for name, frame in frames.items()]
    return pl.concat(labelled, how="diagonal_relaxed").filter(pl.len().over(_CELL_KEYS) == len(frames))


def _rate_means(standard: Standard, daily_means: pl.Series, target: str) -> Floats:
    return compute_daily_sub_index(standard, daily_means.to_numpy()[:, None], target)


def _match_categories(standard: Standard, index: Floats, observed_index: Floats) -> pl.Series:
    """Compare by name, because the UK's ten bands share four."""
    names = np.array([*(category.name for category in standard.categories), ""])
    forecast, observed = (names[get_category_position(standard, item)] for item in (index, observed_index))
    return pl.Series(forecast == observed)


def _score_cells(subject: str, unit: str, cells: pl.DataFrame) -> PairedScores | None:
    """Aggregate rows of `forecaster`, `day`, `cells` and their summed `error`; None if there are none."""
    if (cells := cells.filter(pl.col("cells") > 0)).is_empty():
        return None
    rates = {
        f"{name}s": pl.mean(name) if name in cells.columns else pl.lit(None, pl.Float64)
        for name in ("category_hit", "pollutant_hit")
    }
    by_season = cells.with_columns(season=get_seasons(cells["day"])).sort("season", maintain_order=True)
    scores = (
        pl.concat([cells.with_columns(season=pl.lit("All")), by_season.cast({"season": pl.String})])
        .group_by("season", "forecaster", maintain_order=True)
        .agg(pl.sum("cells"), mae=pl.sum("error") / pl.sum("cells"), **rates)
    )
    names = cells["forecaster"].unique(maintain_order=True)
    by_day = cells.group_by("forecaster", "day").agg(pl.sum("error")).sort("day")
    first, *others = (by_day.filter(forecaster=name)["error"].to_numpy() for name in names)
    skill = {name: estimate_skill(first, errors) for name, errors in zip(names[1:], others, strict=True)}
    return PairedScores(subject, unit, scores, skill, len(first))
