"""The responses of `/api/status` and `/api/sensors`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from hazecast_edge.alerts.alert_state import AlertState, get_alert_group
from hazecast_edge.aqi.advice import rank_level, select_fresh_levels
from hazecast_edge.aqi.index import get_category_position, get_category_upper_bounds
from hazecast_edge.aqi.limits import get_pollutant_limits
from hazecast_edge.aqi.summary import ForecastDigest
from hazecast_edge.data.times import format_time
from hazecast_edge.quality.health import Health
from hazecast_edge.quality.locations import get_calibration_name
from hazecast_edge.storage.sensor_table import SensorRow
from hazecast_edge.storage.status import describe_sensor, summarize_state
from hazecast_edge.web.site_snapshot import SiteSnapshot

API_FORMAT = 1
MAX_SENSORS_PER_RESPONSE = 250  # bounds the memory of one request
_CATEGORY_STRIP_HOURS = 48

JsonObject = dict[str, Any]


def build_status(site: SiteSnapshot) -> JsonObject:
    """Return the device's status, its index standard, the open air alerts and the newest rejects."""
    standard, broker = site.standard, site.config.broker
    alert_state = msgspec.convert(site.state.values.alert_state, AlertState)
    period = standard.scales["pm25"][0].period
    return {
        "format": API_FORMAT,
        "time": format_time(int(site.now), site.zone),
        "prefix": site.config.prefix,
        "broker": {"host": broker.address[0], "port": broker.address[1], "tls": broker.tls},
        **summarize_state(site.state),
        "standard": {
            "name": standard.name,
            "title": standard.title,
            "period": period.name,
            "hours_needed": period.min_valid_hours,
            "categories": [
                {"name": name, "colour": colour, "top_index": max_index, "top_pm25": max_pm25}
                for (max_index, name, colour), max_pm25 in zip(
                    standard.categories, [*get_category_upper_bounds(standard), None], strict=True
                )
            ],
            "bounds": {
                name: limits.category_bounds
                for name, limits in get_pollutant_limits(site.config.answers).items()
            },
        },
        "alerts": [episode.alert for episode in alert_state.air.values()],
        "rejects": site.state.rejects.list_newest(3),
    }


def build_sensor_list(
    site: SiteSnapshot, name_filter: str = "", offset: int = 0, order: str = "name"
) -> JsonObject:
    """Return one page of the sensors whose name or group contains `name_filter`, sorted by `order`."""
    rows, names = site.sensors, sorted(site.sensors)
    matches = [
        name
        for name in names
        if name_filter.lower() in f"{name} {get_alert_group(name, site.config)}".lower()
    ]
    matches.sort(key=partial(SENSOR_ORDERS[order], site), reverse=True)  # ties stay in name order
    page = matches[offset : offset + MAX_SENSORS_PER_RESPONSE]
    entries = {name: build_sensor_summary(site, rows[name]) | {"forecast": None} for name in page}
    presenter, digests = site.create_presenter({}), dict[str, ForecastDigest]()
    for forecasts in site.iter_newest_forecasts(page):
        published = presenter.present_forecasts(forecasts, leads=(1,))
        digests |= zip(forecasts.sensors, published.digests, strict=True)
        strips, overall_strips = (
            get_category_position(site.standard, index[:, :_CATEGORY_STRIP_HOURS]).tolist()
            for index in (published.summary.index, published.hourly_index.index)
        )
        for message, strip, overall_strip in zip(published.messages, strips, overall_strips, strict=True):
            entries[message.sensor]["forecast"] = {
                "origin": message.origin,
                "stale": site.now >= digests[message.sensor].expiry_time,
                "now": message.now,
                "today": message.today,
                "tomorrow": message.tomorrow,
                "levels": strip,
                "overall_levels": overall_strip if message.overall_hours else None,
            }
    for name, entry in entries.items():
        entry["answer"] = site.decide_advice(name, digests.get(name))
    return {
        "format": API_FORMAT,
        "total": len(rows),
        "broken": sum(site.get_health(name).broken for name in names),
        "found": len(matches),
        "default_sensor": min(names, key=partial(_rank_default_candidate, site), default=None),
        "sensors": [*entries.values()],
    }


def _rank_air(site: SiteSnapshot, sensor: str) -> tuple[int, ...]:
    levels = select_fresh_levels(site.monitor.get_conditions(sensor), site.now)
    return max((rank_level(site.standard.name, *item) for item in levels.items()), default=())


def _rank_fault(site: SiteSnapshot, sensor: str) -> tuple[int, ...]:
    health = site.get_health(sensor)
    return health.broken, health is not Health.OK


def _rank_default_candidate(site: SiteSnapshot, sensor: str) -> tuple[bool, bool]:
    """Prefer a working outdoor sensor. A spike may be smoke, which must not switch the page to another."""
    settings, health = site.config.sensors.get(sensor), site.get_health(sensor)
    return health.broken and health is not Health.SPIKE, bool(settings and settings.indoor)


# Each order's sort key, highest first.
SENSOR_ORDERS: dict[str, Callable[[SiteSnapshot, str], tuple[int, ...]]] = {
    "name": lambda site, sensor: (),
    "air": _rank_air,
    "faults": _rank_fault,
}


def build_sensor_summary(site: SiteSnapshot, row: SensorRow) -> JsonObject:
    """Return the sensor's settings, health and skill, without its forecast."""
    settings = site.config.sensors.get(row.name)
    return {
        "sensor": row.name,
        "group": get_alert_group(row.name, site.config),
        "indoor": bool(settings and settings.indoor),
        "scale": get_calibration_name(row.name, site.config),
        **describe_sensor(row, site.now),
    }
