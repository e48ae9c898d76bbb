"""Forecast batches with chosen values, built without a model."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from hazecast_edge.data.forecasts import LEADS, RECENT_HOURS, TARGETS, ForecastBatch, ForecastSet
from hazecast_edge.inference.forecaster import build_day_mask, compute_day_averages, compute_day_forecasts

ORIGIN = int(datetime(2026, 3, 14, 8, tzinfo=UTC).timestamp())


def make_forecast_batch(medians, observed=10.0, origin=ORIGIN, zone=UTC, threshold=35.0, provisional=False):
    """Return a batch from each sensor's `medians`, which start at lead 1; the last value is repeated.

    `observed` is the recent hourly PM2.5, ending at `origin`.
    """
    rows = [np.atleast_1d(np.float32(row)) for row in medians.values()]
    p50 = np.array([np.pad(row, (0, LEADS - len(row)), mode="edge") for row in rows])
    curve = p50[..., None] * np.float32([1.1, 0.6, 1, 1.7])
    recent = np.full((len(rows), RECENT_HOURS), np.nan, np.float32)
    recent[:, -len(observed) if np.ndim(observed) else 0 :] = observed
    first_day, day_mask = build_day_mask(origin, zone)
    days = compute_day_forecasts(
        compute_day_averages(curve, recent, day_mask), np.float32([[0, 0.75, 0.75]] * 4), threshold
    )
    fallback, history = np.zeros(len(rows), bool), (~np.isnan(recent)).sum(axis=1)
    return ForecastBatch(
        origin,
        list(medians),
        curve,
        p50,
        fallback,
        recent,
        history,
        first_day,
        days,
        threshold,
        None,
        provisional,
    )


def make_forecast_set(observed=None, origin=ORIGIN, provisional=False, **medians):
    """Return a set from each pollutant's `medians` by sensor. `observed` is by pollutant; by default, 5."""
    return ForecastSet.from_batches(
        replace(
            make_forecast_batch(by_sensor, (observed or {}).get(name, 5), origin, provisional=provisional),
            target=TARGETS[name],
        )
        for name, by_sensor in medians.items()
    )
