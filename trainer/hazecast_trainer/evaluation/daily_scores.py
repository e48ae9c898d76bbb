"""Scores of daily means and threshold exceedances. As at agencies, each sensor-day counts once."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from hazecast_edge.data.arrays import Bools, Ints
from hazecast_trainer.evaluation.forecast_tables.hourly import AlignedForecasts
from hazecast_trainer.evaluation.hourly_scores import BASELINES
from hazecast_trainer.evaluation.observations import (
    MIN_HOURS_PER_DAY,
    Climatology,
    Observations,
    average_valid,
)
from hazecast_trainer.evaluation.skill import Skill, estimate_skill

DAYS_AHEAD = (1, 2, 3)
NOON_ORIGIN_HOUR = 11  # the origin of a forecast issued at noon
WARNING_CHANCE = 0.3  # the second warning rule that is scored, besides the mean exceeding the threshold
FORECASTERS = ("forecast", *BASELINES)


@dataclass(frozen=True)
class DailyScores:
    pairs: pl.DataFrame  # a row per sensor, day and `ahead`: the observation and each forecaster's value
    means: pl.DataFrame  # errors by `ahead` and forecaster
    # The remaining fields score only tomorrow (`ahead` = 1).
    fairmode: pl.DataFrame  # by sensor; empty unless the target is PM2.5, whose uncertainty it assumes
    warnings: pl.DataFrame  # contingency tables by `days` ("all" or "first") and forecaster
    reliability: pl.DataFrame  # by probability bin; empty without probabilities
    brier: dict[str, float]  # by forecaster; without probabilities, the misclassification rate
    skill: dict[str, Skill]  # of `brier`, by baseline
    event_day_count: int
    clean_day_count: int

    @property
    def has_chances(self) -> bool:
        return not self.reliability.is_empty()


def score_days(
    forecasts: AlignedForecasts,
    daily_forecasts: pl.DataFrame | None,
    observations: Observations,
    climatology: Climatology,
    threshold: float,
) -> DailyScores | None:
    """Return the daily scores, or None if no forecast of tomorrow can be scored.

    `daily_forecasts` is from `read_daily_forecasts`. If it is None, the hourly `forecasts` are averaged.
    """
    is_usable = ~np.isnan(observations.hourly[forecasts.sensor_index, forecasts.origin_index])
    selected = select_noon_forecasts(forecasts.sensor_index, forecasts.origin_index, is_usable, observations)
    pairs = pl.concat(_build_pairs(forecasts, selected, n, observations, climatology) for n in DAYS_AHEAD)
    keys = ("sensor_index", "origin_index")
    if daily_forecasts is not None:
        has_same_threshold = (pl.col("threshold") - threshold).abs() <= 1e-4 * threshold
        replacements = daily_forecasts.select(
            *keys, "day", "p10", "p90", forecast="mean", chance=pl.when(has_same_threshold).then("chance")
        )
        pairs = pairs.drop("forecast", "p10", "p90", "chance").join(replacements, on=(*keys, "day"))
    pairs = pairs.drop_nulls(["observed", "forecast"]).drop(keys).sort("ahead", "day", "sensor")
    tomorrow = pairs.filter(ahead=1).with_columns(event=pl.col("observed") > threshold)
    if tomorrow.is_empty():
        return None
    losses = _compute_brier_losses(tomorrow, threshold)
    daily_losses = losses.group_by("day").sum().sort("day")
    return DailyScores(
        pairs=pairs,
        means=pl.concat(_score_means(pairs, name) for name in FORECASTERS).sort("ahead", maintain_order=True),
        fairmode=_compute_fairmode_indicator(tomorrow.filter(observations.target == "pm25")),
        warnings=_score_warnings(tomorrow, threshold),
        reliability=_compute_reliability(tomorrow),
        brier={name: float(losses[name].to_numpy().mean()) for name in FORECASTERS},
        skill={
            name: estimate_skill(daily_losses["forecast"].to_numpy(), daily_losses[name].to_numpy())
            for name in BASELINES
        },
        event_day_count=tomorrow.filter("event")["day"].n_unique(),
        clean_day_count=tomorrow.filter(event=False)["day"].n_unique(),
    )


def select_noon_forecasts(
    sensor_index: Ints, origin_index: Ints, is_usable: Bools, observations: Observations
) -> Ints:
    """Return the index of each sensor-day's usable forecast nearest to noon, so that an event counts once."""
    usable = np.flatnonzero(is_usable)
    origin_index = origin_index[usable]
    # The 0.1 breaks a tie in favour of the earlier origin.
    order = np.argsort(np.abs(observations.hour_of_day[origin_index] - NOON_ORIGIN_HOUR + 0.1))
    keys = sensor_index[usable] * len(observations.dates) + observations.day_index[origin_index]
    return usable[order[np.unique(keys[order], return_index=True)[1]]]


def _build_pairs(
    forecasts: AlignedForecasts,
    selected: Ints,
    days_ahead: int,
    observations: Observations,
    climatology: Climatology,
) -> pl.DataFrame:
    sensor_index, origin_index = forecasts.sensor_index[selected], forecasts.origin_index[selected]
    origin_day = observations.day_index[origin_index]
    target_day = origin_day + days_ahead
    in_target_day = observations.day_index[origin_index[:, None] + forecasts.leads] == target_day[:, None]
    hourly_means = np.where(in_target_day, forecasts.mean[selected], np.nan)
    lead_step = np.clip(np.gcd.reduce(np.diff(forecasts.leads)), 1, 6)  # some models give every third hour
    is_complete = (~np.isnan(hourly_means)).sum(axis=1) * lead_step >= MIN_HOURS_PER_DAY
    columns = {
        "sensor": pl.Series(observations.table.sensors).gather(sensor_index),
        "day": pl.Series(observations.dates).gather(target_day),
        "ahead": np.full(len(selected), days_ahead),
        "sensor_index": sensor_index,
        "origin_index": origin_index,
        "observed": observations.daily[sensor_index, target_day],
        "forecast": np.where(is_complete, average_valid(hourly_means), np.nan),
        "persistence": observations.compute_trailing_mean(sensor_index, origin_index),
        "climatology": climatology.mean[sensor_index, origin_day].astype(float),
        "climatology_chance": climatology.chance[sensor_index, origin_day].astype(float),
        "day_before": observations.daily[sensor_index, target_day - 1],
        "last_whole_day": np.where(origin_day > 0, observations.daily[sensor_index, origin_day - 1], np.nan),
    }
    return pl.DataFrame(columns, nan_to_null=True).with_columns(
        pl.col("climatology").fill_null(pl.col("persistence")),
        **dict.fromkeys(("p10", "p90", "chance"), pl.lit(None, pl.Float64)),
    )


def _score_means(pairs: pl.DataFrame, forecaster: str) -> pl.DataFrame:
    predicted, observed = pl.col(forecaster), pl.col("observed")
    error, has_interval = predicted - observed, forecaster == "forecast"
    return pairs.group_by("ahead", forecaster=pl.lit(forecaster)).agg(
        days=pl.len(),
        mae=error.abs().mean(),
        rmse=(error**2).mean().sqrt(),
        bias=error.mean(),
        nmb=error.sum() / observed.sum(),
        r=pl.corr(predicted, observed),
        fac2=predicted.is_between(observed / 2, observed * 2).mean(),
        coverage=observed.is_between("p10", "p90").mean() if has_interval else pl.lit(None, pl.Float64),
    )


def _compute_fairmode_indicator(tomorrow: pl.DataFrame) -> pl.DataFrame:
    """Return each sensor's RMSE over that of persistence, whose errors include measurement uncertainty."""
    observed, persistence = pl.col("observed"), pl.col("last_whole_day")
    tolerance = (observed - persistence).abs() + 0.36 * (0.75 * persistence**2 + 0.25 * 25**2).sqrt()
    ratio = ((pl.col("forecast") - observed) ** 2).mean() / (tolerance**2).mean()
    return tomorrow.drop_nulls("last_whole_day").group_by("sensor").agg(mqi=ratio.sqrt()).sort("sensor")


def _compute_brier_losses(tomorrow: pl.DataFrame, threshold: float) -> pl.DataFrame:
    chances = {name: (pl.col(name) > threshold).cast(pl.Float64) for name in FORECASTERS}
    if tomorrow["chance"].count():
        tomorrow = tomorrow.drop_nulls("chance")
        chances |= {
            "forecast": pl.col("chance"),
            "climatology": pl.coalesce("climatology_chance", chances["climatology"]),
        }
    losses = {name: (chance - pl.col("event")) ** 2 for name, chance in chances.items()}
    return tomorrow.select("day", **losses)


def _score_warnings(tomorrow: pl.DataFrame, threshold: float) -> pl.DataFrame:
    rules = {name: pl.col(name) > threshold for name in FORECASTERS}
    if tomorrow["chance"].count():
        by_chance = pl.coalesce(pl.col("chance") >= WARNING_CHANCE, rules["forecast"])
        rules = {"forecast": rules["forecast"], f"chance of {WARNING_CHANCE:.0%} or more": by_chance} | rules
    subsets = {"all": tomorrow, "first": tomorrow.filter(pl.col("day_before") <= threshold)}
    event, hits, misses, false_alarms = map(pl.col, ("event", "hits", "misses", "false_alarms"))
    counts = pl.concat(
        subset.select(
            days=pl.lit(subset_name),
            forecaster=pl.lit(rule_name),
            hits=(warned & event).sum(),
            misses=(~warned & event).sum(),
            false_alarms=(warned & ~event).sum(),
            quiet=(~warned & ~event).sum(),
        )
        for subset_name, subset in subsets.items()
        for rule_name, warned in rules.items()
    )
    return counts.with_columns(
        pod=hits / (hits + misses),
        far=false_alarms / (hits + false_alarms),
        csi=hits / (hits + misses + false_alarms),
        frequency_bias=pl.when(hits + misses > 0).then((hits + false_alarms) / (hits + misses)),
    ).fill_nan(None)


def _compute_reliability(tomorrow: pl.DataFrame) -> pl.DataFrame:
    bins = tomorrow.drop_nulls("chance").group_by(bin=(pl.col("chance") * 5).floor().clip(0, 4))
    return bins.agg(pl.mean("chance"), happened=pl.mean("event"), days=pl.len()).sort("bin").drop("bin")
