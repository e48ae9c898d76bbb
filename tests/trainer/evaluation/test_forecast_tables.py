"""Forecast tables in other producers' layouts parse to the same values as the canonical layout."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_trainer.evaluation.forecast_tables.daily import read_daily_forecasts
from hazecast_trainer.evaluation.forecast_tables.hourly import read_hourly_forecasts
from hazecast_trainer.evaluation.observations import Observations
from hazecast_trainer.readers import Hints

ZONE = "Europe/Warsaw"
START = int(datetime(2024, 10, 26, 12, tzinfo=UTC).timestamp())  # daylight saving ends that night
OBSERVATIONS = Observations(
    HourlyTable(START, ("a", "b"), ("pm25",), np.ones((2, 48, 1), np.float32)), ZoneInfo(ZONE)
)
SENSOR, ORIGIN, LEAD = (axis.ravel() for axis in np.indices((2, 24, 30)))
CLEAN = pl.DataFrame(
    {
        "sensor": np.array(["a", "b"])[SENSOR],
        "origin": pl.from_epoch(pl.Series(START + 3600 * ORIGIN)).dt.replace_time_zone("UTC"),
        "lead": LEAD + 1,
        "mean": np.arange(len(LEAD), dtype=float),
    }
)
sensor, origin, lead, mean = map(pl.col, CLEAN.columns)
target = origin + pl.duration(hours=lead)


def to_local_time(time):
    return time.dt.convert_time_zone(ZONE).dt.replace_time_zone(None)


@pytest.mark.parametrize(
    "columns",
    [
        [sensor.alias("Station ID"), origin.dt.replace_time_zone(None).alias("origin_utc"), lead, mean],
        [sensor, origin, lead.alias("Lead [h]"), (mean / 1000).alias("Mean [mg/m³]")],
        [sensor, origin, (lead * 60).alias("lead (min)"), mean],
        [sensor, origin, (lead / 24).alias("lead_days"), mean],
        [sensor, origin, pl.duration(hours=lead).alias("step"), mean],
        [sensor, origin, pl.format("{} days {}:00:00", lead // 24, lead % 24).alias("lead"), mean],
        [sensor, origin, pl.format("+{}h", lead).alias("lead"), mean],
        [sensor, to_local_time(origin), lead, mean],
        [sensor, origin, to_local_time(target).alias("time"), lead, mean],
        [sensor, origin.dt.date().alias("Origin (UTC)"), origin.dt.hour().alias("hour"), lead, mean],
        [pl.when(lead == 1).then(sensor), pl.when(lead == 1).then(origin), lead, mean],  # merged cells
    ],
)
def test_layout_variant_parses_like_the_canonical_table(columns):
    forecasts = read_hourly_forecasts(CLEAN.select(columns), OBSERVATIONS, Hints())
    assert forecasts.leads.tolist() == [*range(1, 31)]
    np.testing.assert_allclose(forecasts.values[0].ravel(), CLEAN["mean"], rtol=1e-5)


def test_row_order_disambiguates_the_repeated_local_hour():
    table = CLEAN.head(30).select(sensor, origin, mean, time=to_local_time(target))
    assert read_hourly_forecasts(table, OBSERVATIONS, Hints()).values[0].ravel().tolist() == [*range(30)]


def test_infinity_is_read_as_missing():
    forecasts = read_hourly_forecasts(CLEAN.with_columns(p90=np.inf), OBSERVATIONS, Hints())
    assert np.isnan(forecasts.values[3]).all()


def test_note_names_the_unread_columns():
    forecasts = read_hourly_forecasts(CLEAN.with_columns(lower=0), OBSERVATIONS, Hints())
    assert "were not read: lower" in forecasts.notes[0]


@pytest.mark.parametrize(("header", "cell"), [("chance", "30%"), ("Chance (%)", "30")])
def test_chance_may_be_a_percentage(header, cell):
    day = CLEAN.head(1).with_columns(pl.lit(cell).alias(header), day=pl.date(2024, 10, 27), threshold=35)
    assert read_daily_forecasts(day, OBSERVATIONS, Hints())[0]["chance"].item() == pytest.approx(0.3)
