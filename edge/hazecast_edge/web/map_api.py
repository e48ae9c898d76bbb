"""The response of `/api/map`: a GeoJSON FeatureCollection of the sensors that have coordinates."""

from collections.abc import Iterator

import numpy as np

from hazecast_edge.aqi.advice import Advice, select_fresh_levels
from hazecast_edge.aqi.overall_forecast import OverallForecaster
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.times import HOUR, format_time, get_grid_offset, round_down_to_hour
from hazecast_edge.quality.health import Health
from hazecast_edge.sinks.mqtt_messages import get_expiry_time
from hazecast_edge.web.api import API_FORMAT, JsonObject
from hazecast_edge.web.public_site import find_hidden_sensors
from hazecast_edge.web.site_snapshot import SiteSnapshot

GEOJSON_CONTENT_TYPE = "application/geo+json"


def build_map(site: SiteSnapshot) -> JsonObject:
    """Return a feature for each located sensor, with its present index and its index at each of `times`."""
    web, hidden_sensors = site.config.web, find_hidden_sensors(site.config)
    locations = {
        name: settings.coordinates
        for name, settings in sorted(site.config.sensors.items())
        if settings.coordinates and name not in hidden_sensors
    }
    start = round_down_to_hour(int(site.now), get_grid_offset(site.state.values.utc_offset or 0)) + HOUR
    times = range(start, start + LEADS * HOUR if locations else start, HOUR)
    answers = {name: site.decide_advice(name) for name in locations if name in site.sensors}
    forecasts = dict(_iter_forecasts(site, answers, start))
    return {
        "type": "FeatureCollection",
        "format": API_FORMAT,
        "standard": site.standard.name,
        "times": [format_time(time, site.zone) for time in times],
        "tiles": web.tiles and {"url": web.tiles, "attribution": web.tiles_attribution},
        "features": [
            _build_feature(site, name, coordinates, answers.get(name), forecasts.get(name))
            for name, coordinates in locations.items()
        ],
    }


def _build_feature(
    site: SiteSnapshot,
    sensor: str,
    coordinates: tuple[float, float],
    answer: Advice | None,
    forecast: JsonObject | None,
) -> JsonObject:
    """Return the feature of `sensor`. `answer` is None if it has never reported."""
    web, health = site.config.web, site.get_health(sensor) if answer else Health.STALE
    answer = answer or Advice(sensor=sensor, headline="", advice="")
    latitude, longitude = (
        round(value, web.public_decimals) if web.public else value for value in coordinates
    )
    return {
        "type": "Feature",
        "geometry": {"type": "Point", "coordinates": (longitude, latitude)},
        "properties": {
            "sensor": sensor,
            "indoor": site.config.sensors[sensor].indoor,
            "health": health.name.lower(),
            "status": answer.status,
            "unconfirmed": answer.unconfirmed,
            "index": answer.index,
            "category": answer.category,
            "pollutant": answer.pollutant,
            "expires": answer.expires,
            "forecast": forecast,
        },
    }


def _iter_forecasts(
    site: SiteSnapshot, answers: dict[str, Advice], start: int
) -> Iterator[tuple[str, JsonObject]]:
    """Yield each sensor's overall indices from `start`, unless its present air is unknown or it is broken."""
    conditions = {
        name: select_fresh_levels(site.monitor.get_conditions(name), site.now)
        for name, answer in answers.items()
        if answer.status != "unknown" and not site.get_health(name).broken
    }
    presenter = site.create_presenter({})
    for stored in site.iter_newest_forecasts(conditions):
        forecasts, _ = presenter.anchor_forecasts(stored, conditions)
        hourly_index = OverallForecaster(forecasts, site.standard, site.zone).rate_hours().index
        indices = _align_indices(hourly_index, (start - stored.origin) // HOUR)
        covered = {(name, pollutant) for pollutant, batch in stored.batches.items() for name in batch.sensors}
        for name, row in zip(forecasts.sensors, indices, strict=True):
            expiry_time = get_expiry_time(stored.origin, site.sensors[name].cadence)
            # Nothing says when a raised pollutant that is not forecast will fall.
            raised = {
                (name, pollutant) for pollutant, level in conditions[name].items() if not level.is_clean
            }
            if raised <= covered and site.now < expiry_time:
                yield name, {"expires": format_time(expiry_time), "index": row}


def _align_indices(indices: Floats, first_lead: int) -> list[list[int | None]]:
    """Return `LEADS` columns of `indices` [sensor, lead - 1] from `first_lead` on, with None for no value."""
    columns = np.arange(LEADS) + first_lead - 1
    selected = indices.take(columns, axis=1, mode="clip")
    aligned = np.nan_to_num(selected).astype(int).astype(object)
    aligned[np.isnan(selected) | (columns < 0) | (columns >= LEADS)] = None
    rows: list[list[int | None]] = aligned.tolist()
    return rows
