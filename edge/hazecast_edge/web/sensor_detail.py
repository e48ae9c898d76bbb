"""The response of `/api/sensor`: everything that the page shows for one sensor."""

from difflib import get_close_matches

from hazecast_edge.aqi.explanation import format_explanation
from hazecast_edge.aqi.overall_index import read_other_sub_indices
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.adaptation import compute_live_skill
from hazecast_edge.inference.forecaster import DAY_COUNT
from hazecast_edge.web.api import API_FORMAT, JsonObject, build_sensor_summary
from hazecast_edge.web.hourly_columns import build_hourly_columns
from hazecast_edge.web.site_snapshot import SiteSnapshot

_MAX_SIMILAR_NAMES, _MAX_COMPARED_LENGTH = 5, 200


def build_sensor_detail(site: SiteSnapshot, sensor: str) -> JsonObject | None:
    """Return the forecast, history and advice for `sensor`, or None if it is unknown."""
    if not (row := site.sensors.get(sensor)):
        return None
    body = {"format": API_FORMAT, **build_sensor_summary(site, row)}
    body |= {"forecast": None, "official": None, "days": [], "stale": False, "explanation": None}
    digest, forecasts, has_overall = None, None, False
    if stored := site.get_newest_forecast(sensor):
        is_current = 0 <= stored.origin - site.closed_hour <= HOUR
        other_indices = (
            read_other_sub_indices(site.standard, site.state.hours, site.closed_hour) if is_current else {}
        )
        presenter = site.create_presenter(other_indices)
        forecasts, summary, _, (message,), (digest,) = presenter.present_forecasts(
            stored, day_count=DAY_COUNT
        )
        body["forecast"], body["official"] = message, summary.now[0]
        body["days"] = [day for (day,) in summary.days]
        body["stale"], has_overall = site.now >= digest.expiry_time, message.overall_hours is not None
        if not body["stale"] and "pm25" in stored.batches:
            body["explanation"] = format_explanation(
                stored.batches["pm25"],
                forecasts.batches["pm25"],
                body["days"],
                presenter.drivers,
                site.standard,
            )
        if "pm25" not in stored.batches:  # `skill` is that of PM2.5, so give the first other pollutant's
            body["skills"] = _read_skills(site, sensor, next(iter(stored.batches)))
    answer = site.decide_advice(sensor, digest)
    return body | {
        "headline": answer.headline,
        "advice": answer.advice,
        "answer": answer,
        "hours": build_hourly_columns(site, sensor, forecasts, has_overall),
    }


def _read_skills(site: SiteSnapshot, sensor: str, target: str) -> JsonObject:
    sensors = site.state.sensors
    state = sensors.read_adaptation(target).get(sensors.ids.get(sensor, -1))
    return {} if state is None else {target: compute_live_skill(state)}


def find_similar_names(site: SiteSnapshot, name: str) -> list[str]:
    """Return the sensors that `name` may be a misspelling of, most similar first."""
    names = {sensor.casefold(): sensor for sensor in site.sensors}
    matches = get_close_matches(name[:_MAX_COMPARED_LENGTH].casefold(), names, _MAX_SIMILAR_NAMES)
    return [names[match] for match in matches]
