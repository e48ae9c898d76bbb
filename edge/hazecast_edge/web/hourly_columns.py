"""The `hours` of `/api/sensor`: history and forecast as columns of one table. JSON gives NaN as null."""

import numpy as np

from hazecast_edge.aqi.advice import select_fresh_levels
from hazecast_edge.aqi.index import categorize_indices, compute_running_index
from hazecast_edge.aqi.overall_forecast import IndexForecast, OverallForecaster, merge_categories
from hazecast_edge.aqi.timeline import round_to_tenths
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.drivers import WeatherHours
from hazecast_edge.data.forecasts import LEADS, OUTPUTS, TARGETS, ForecastSet
from hazecast_edge.data.times import DAY, HOUR, format_time, get_grid_offset, round_down_to_hour
from hazecast_edge.storage.driver_cache import load_cache_entry
from hazecast_edge.storage.hour_table import Stage
from hazecast_edge.web.api import JsonObject
from hazecast_edge.web.site_snapshot import SiteSnapshot

_HISTORY_DURATION = 3 * DAY
_INDEX_LOOKBACK = DAY  # the longest averaging period; read for the first hours' index, but not shown

type _Columns = dict[str, Floats]


def build_hourly_columns(
    site: SiteSnapshot, sensor: str, forecasts: ForecastSet | None, has_overall: bool
) -> JsonObject:
    """Return the columns of PM2.5, with those of other `pollutants` and, if `has_overall`, their index."""
    grid_offset, origin = (
        get_grid_offset(site.state.values.utc_offset or 0),
        forecasts.origin if forecasts else 0,
    )
    conditions, batches = site.monitor.get_conditions(sensor), forecasts.batches if forecasts else {}
    levels = select_fresh_levels(conditions, site.now)
    present_hours = {
        name: round_down_to_hour(min(level.time, int(site.now)), grid_offset)
        for name, level in levels.items()
    }
    last_hour = max(site.closed_hour, origin, *present_hours.values())
    last_seen = site.sensors[sensor].last_seen or 0
    if not forecasts and last_seen < last_hour - 2 * DAY:  # show the end of a silent sensor's history
        last_hour = round_down_to_hour(last_seen, grid_offset)
    start = last_hour + HOUR - _HISTORY_DURATION - _INDEX_LOOKBACK
    times = range(start, max(origin + LEADS * HOUR if forecasts else 0, last_hour) + HOUR, HOUR)
    first_lead = times.index(origin + HOUR) if forecasts and origin > start else None

    pollutants = [name for name in TARGETS if name == "pm25" or name in batches or name in conditions]
    raw, screened = (_read_hours(site, stage, sensor, times, pollutants) for stage in ("raw", "screened"))
    tables: dict[str, _Columns] = {}
    for name, raw_values, observed in zip(pollutants, raw, screened, strict=True):
        curve, newest = np.full((len(times), len(OUTPUTS)), np.nan), np.full(len(times), np.nan)
        if first_lead and (batch := batches.get(name)):
            curve[first_lead : first_lead + LEADS] = round_to_tenths(batch.curve[0])
            if batch.provisional:  # its last two hours may both be open, and so not yet stored
                observed[first_lead - 2 : first_lead] = batch.recent[0, -2:]
        if name in levels and present_hours[name] in times:
            newest[times.index(present_hours[name])] = levels[name].newest
        columns = {"observed": observed, "withheld": np.where(np.isnan(observed), raw_values, np.nan)}
        columns |= {"newest": newest, **dict(zip(OUTPUTS, curve.T, strict=True))}
        columns["index"] = np.full(len(times), np.nan)
        if name in site.standard.scales:
            timeline = np.where(np.isnan(observed), columns["p50"], observed)
            columns["index"] = compute_running_index(site.standard, timeline, name)
        tables[name] = columns

    visible = slice(_INDEX_LOOKBACK // HOUR if last_hour else len(times), None)
    overall = None
    if forecasts and first_lead and has_overall:
        overall = _encode_overall(site, forecasts, tables, first_lead, visible)
    return {
        "time": [format_time(time, site.zone) for time in times[visible]],
        **_encode_columns(site, tables.pop("pm25"), visible),
        **load_cache_entry(site.state.values, WeatherHours).select_times(times[visible]),
        "pollutants": {name: _encode_columns(site, columns, visible) for name, columns in tables.items()},
        "overall": overall,
    }


def _encode_columns(site: SiteSnapshot, columns: _Columns, visible: slice) -> JsonObject:
    encoded = {name: round_to_tenths(values[visible]).tolist() for name, values in columns.items()}
    return encoded | {"index": categorize_indices(site.standard, columns["index"][visible])[0]}


def _encode_overall(
    site: SiteSnapshot, forecasts: ForecastSet, tables: dict[str, _Columns], first_lead: int, visible: slice
) -> JsonObject:
    """Return the overall `index`, its dominant `pollutant`, and a column of `chances` for each category."""
    rated = IndexForecast([*tables], np.array([columns["index"] for columns in tables.values()])[:, None])
    probabilities = OverallForecaster(forecasts, site.standard, site.zone).compute_hourly_probabilities()
    categories, probabilities = merge_categories(site.standard, probabilities[0])
    chances = np.full((rated.index.shape[1], len(categories)), np.nan)
    chances[first_lead : first_lead + LEADS] = probabilities
    names = [*rated.pollutants, None]
    return {
        "index": categorize_indices(site.standard, rated.index[0, visible])[0],
        "pollutant": [names[position] for position in rated.dominant[0, visible].tolist()],
        "chances": dict(zip(categories, chances[visible].T.tolist(), strict=True)),
    }


def _read_hours(site: SiteSnapshot, stage: Stage, sensor: str, times: range, pollutants: list[str]) -> Floats:
    """Return the stored values at `times`, shaped [pollutant, hour]."""
    values = np.full((len(pollutants), len(times)), np.nan)
    if (sensor_id := site.state.sensors.ids.get(sensor)) is not None:
        end = times[0] + _HISTORY_DURATION + _INDEX_LOOKBACK
        for row, pollutant in enumerate(pollutants):  # one at a time, which bounds a large site's memory use
            history = site.state.hours.read_range(stage, times[0], end, [pollutant])
            values[row, : history.length] = history.values[sensor_id, :, 0]
    return values
