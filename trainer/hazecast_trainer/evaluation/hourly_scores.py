"""Hourly scores. All forecasters are scored on the same cells: those observed at both origin and target."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.forecasts import PM25, compute_pinball_loss
from hazecast_trainer.evaluation.forecast_tables.hourly import AlignedForecasts
from hazecast_trainer.evaluation.observations import Climatology, Observations
from hazecast_trainer.evaluation.skill import Skill, estimate_skill

BASELINES = ("persistence", "climatology")
SEASONS = ("Dec–Feb", "Mar–May", "Jun–Aug", "Sep–Nov")
_CELLS_PER_CHUNK = 30_000  # keeps the intermediate arrays in the CPU cache


@dataclass(frozen=True)
class HourlyScores:
    overall: pl.DataFrame
    by_lead: pl.DataFrame
    by_sensor: pl.DataFrame
    by_season: pl.DataFrame
    by_day: pl.DataFrame  # by the origin's local date
    skill: dict[str, Skill]  # of MAE, by baseline


def score_hours(
    forecasts: AlignedForecasts, observations: Observations, climatology: Climatology
) -> HourlyScores:
    """Return the errors of `forecasts` and both baselines in µg/m³, overall and by group."""
    chunk_size = max(1, _CELLS_PER_CHUNK // len(forecasts.leads))
    sums_by_forecast, sums_by_lead = [], []
    for start in range(0, len(forecasts.origin_index), chunk_size):
        terms = _compute_terms(forecasts, slice(start, start + chunk_size), observations, climatology)
        stacked = np.stack(list(terms.values()), dtype=np.float32)  # [term, forecast, lead]
        np.copyto(stacked, 0, where=np.isnan(stacked))
        sums_by_forecast.append(np.einsum("tfl->tf", stacked))
        sums_by_lead.append(np.einsum("tfl->tl", stacked))
    dates = pl.Series(observations.dates).gather(observations.day_index[forecasts.origin_index])
    sums = _to_frame(list(terms), np.hstack(sums_by_forecast)).with_columns(
        sensor=pl.Series(observations.table.sensors).gather(forecasts.sensor_index),
        day=dates,
        season=get_seasons(dates),
    )
    lead_sums = _to_frame(list(terms), np.sum(sums_by_lead, axis=0, dtype=float))
    by_day = _aggregate_scores(sums, "day")

    def sum_daily_errors(column: str) -> Floats:
        return (by_day[column] * by_day["cells"]).to_numpy()

    return HourlyScores(
        overall=sums.select(**_build_score_expressions()),
        by_lead=_aggregate_scores(lead_sums.with_columns(lead=forecasts.leads), "lead"),
        by_sensor=_aggregate_scores(sums, "sensor"),
        by_season=_aggregate_scores(sums, "season"),
        by_day=by_day,
        skill={
            name: estimate_skill(sum_daily_errors("mae"), sum_daily_errors(f"{name}_mae"))
            for name in BASELINES
        },
    )


def get_seasons(dates: pl.Series) -> pl.Series:
    """Return the entry of `SEASONS` for each of `dates`."""
    return pl.Series(SEASONS, dtype=pl.Enum(SEASONS)).gather(dates.dt.month() % 12 // 3)


def _compute_terms(
    forecasts: AlignedForecasts, chunk: slice, observations: Observations, climatology: Climatology
) -> dict[str, Floats]:
    """Return each cell's term of each sum, [forecast, lead]; zero or NaN where a cell is not scored."""
    sensor_index, origin_index = forecasts.sensor_index[chunk, None], forecasts.origin_index[chunk, None]
    mean, p10, p50, p90 = forecasts.values[:, chunk]
    observed = observations.hourly[sensor_index, origin_index + forecasts.leads]
    persistence = observations.hourly[sensor_index, origin_index]
    observed[np.isnan(p50) | np.isnan(persistence)] = np.nan
    is_scored, has_interval = ~np.isnan(observed), ~np.isnan(observed + p10 + p90)
    low_loss, median_loss, high_loss = (
        compute_pinball_loss(observed - predicted, level)
        for predicted, level in zip((p10, p50, p90), PM25.quantiles, strict=True)
    )

    def get_climatology(statistic: Floats) -> Floats:
        values = statistic[sensor_index, observations.day_index[origin_index]]
        return np.where(np.isnan(values), persistence, values)

    return {
        "cells": is_scored,
        "mae": np.abs(p50 - observed),
        "persistence_mae": np.abs(persistence - observed),
        "climatology_mae": np.abs(get_climatology(climatology.median) - observed),
        "rmse": (mean - observed) ** 2,
        "persistence_rmse": (persistence - observed) ** 2,
        "climatology_rmse": (get_climatology(climatology.mean) - observed) ** 2,
        "observed": observed,
        "forecast": np.where(is_scored, mean, 0),
        "interval_cells": has_interval,
        "below_p10": has_interval & (observed < p10),
        "below_p50": observed < p50,
        "above_p90": has_interval & (observed > p90),
        "width": np.where(has_interval, p90 - p10, 0),
        "pinball": (low_loss + high_loss + median_loss) / 3,
    }


def _build_score_expressions() -> dict[str, pl.Expr]:
    def average_term(term: str, count_column: str = "cells") -> pl.Expr:
        return (pl.sum(term) / pl.sum(count_column)).fill_nan(None)

    prefixes = ("", *(f"{name}_" for name in BASELINES))
    below_p10, above_p90 = (average_term(term, "interval_cells") for term in ("below_p10", "above_p90"))
    return {
        "cells": pl.sum("cells").cast(pl.Int64),
        **{f"{prefix}mae": average_term(f"{prefix}mae") for prefix in prefixes},
        **{f"{prefix}rmse": average_term(f"{prefix}rmse").sqrt() for prefix in prefixes},
        "observed": average_term("observed"),
        "bias": average_term("forecast") - average_term("observed"),
        "coverage": 1 - below_p10 - above_p90,
        "below_p10": below_p10,
        "below_p50": average_term("below_p50"),
        "below_p90": 1 - above_p90,
        "width": average_term("width", "interval_cells"),
        "pinball": average_term("pinball", "interval_cells"),
    }


def _to_frame(term_names: list[str], sums: Floats | Ints) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(term_names, sums.astype(float), strict=True)))


def _aggregate_scores(sums: pl.DataFrame, key: str) -> pl.DataFrame:
    return sums.group_by(key).agg(**_build_score_expressions()).filter(pl.col("cells") > 0).sort(key)
