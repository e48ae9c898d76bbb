"""`decide_advice`: the one decision that the page, MQTT and Home Assistant all show.

Bad news needs confirmed readings, whatever screening thinks of them. Good news needs fresh readings from a
healthy sensor, for every pollutant that it measures. Anything else is "unknown".
"""

from datetime import datetime
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from hazecast_edge.aqi import sentences
from hazecast_edge.aqi.index import compute_sub_index, get_category_position
from hazecast_edge.aqi.limits import convert_to_pm25, get_pollutant_limits
from hazecast_edge.aqi.monitor import Conditions, PollutantLevel
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.aqi.summary import ForecastDigest
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.quality.health import Health

Status = Literal["good", "fair", "poor", "unknown"]

_SILENT_POLLUTANT_TIMEOUT = 6 * HOUR  # for which a pollutant that was last high withholds good news
_PARTICLES = ("pm25", "pm10")  # the pollutants that a health state describes


class Advice(Struct, kw_only=True, gc=False):
    """The field names are keys of the MQTT message and the API."""

    format: int = 1
    sensor: str
    status: Status = "unknown"
    headline: str
    advice: str
    time: str | None = None  # of the newest reading
    expires: str | None = None  # None if no reading is fresh
    pollutant: str | None = None  # the one that decides `status`
    concentration: float | None = None  # its present level, in µg/m³
    index: int | None = None  # of `concentration`, without the standard's averaging
    category: str | None = None
    unconfirmed: bool = False
    saturated: bool = False
    readings: dict[str, float] = {}  # the newest of each pollutant, if fresh


def decide_advice(
    sensor: str,
    conditions: Conditions,
    health: Health,
    forecast: ForecastDigest | None,
    now: datetime,
    config: Config,
    is_disconnected: bool = False,
) -> Advice:
    """Return the advice at `now`, which is in the site's zone.

    `health` is that of the newest closed hour. `is_disconnected` says that a broker cannot be reached.
    """
    timestamp = now.timestamp()
    fresh = select_fresh_levels(conditions, timestamp)
    if forecast and timestamp >= forecast.expiry_time:
        forecast = None
    if not fresh:
        return _describe_silence(sensor, conditions, health, now, is_disconnected)
    pollutant = max(fresh, key=lambda name: rank_level(config.answers.standard, name, fresh[name]))
    level = fresh[pollutant]
    advice = Advice(
        sensor=sensor,
        headline="",
        advice="",
        time=format_time(level.time),
        expires=format_time(level.expiry_time),
        readings={name: round(item.newest, 1) for name, item in fresh.items()},
    )
    lost_pollutants = [
        name
        for name, item in conditions.items()
        if name not in fresh and item.is_high and timestamp - item.time < _SILENT_POLLUTANT_TIMEOUT
    ]
    if level.is_high:
        _set_level(advice, "poor", pollutant, level, config)
        advice.saturated = level.is_saturated
        fault = health if is_faulty(health) and pollutant in _PARTICLES else None
        advice.headline, advice.advice = _describe_poor_air(advice, fault, forecast, now, config)
    elif is_faulty(health):
        advice.headline, advice.advice = sentences.format_fault_headline(health), health.reason
    elif level.is_unconfirmed:
        advice.pollutant, advice.unconfirmed = pollutant, True
        advice.headline = sentences.format_unconfirmed_headline(pollutant, level.newest, level.limits.alert)
        advice.advice = "Wait for the next readings before you let outside air in."
    elif lost_pollutants:
        advice.headline = f"{sentences.get_pollutant_label(lost_pollutants[0], True)} is no longer reported."
        advice.advice = "It was high at its last reading, so the air may still be poor."
    else:
        _set_level(advice, "good" if level.is_clean else "fair", pollutant, level, config)
        advice.headline = sentences.format_present_headline(
            advice.category or "", pollutant, forecast, now.date()
        )
        if level.is_clean:
            advice.advice = sentences.format_clean_air_advice(forecast, now, fresh)
        else:
            unclean = [name for name, item in fresh.items() if not item.is_clean]
            equivalent = float(convert_to_pm25(level.level or 0, pollutant, config.answers))
            clean_limit = get_pollutant_limits(config.answers)["pm25"].clean
            advice.advice = sentences.format_fair_air_advice(unclean, equivalent, clean_limit, forecast, now)
        advice.advice += sentences.format_regional_ozone(forecast, now)
    # Ventilation depends on the outdoor air, which an indoor sensor does not measure.
    if advice.pollutant and (settings := config.sensors.get(sensor)) and settings.indoor:
        advice.advice = "This sensor is indoors."
    return advice


def select_fresh_levels(conditions: Conditions, now: float) -> Conditions:
    return {pollutant: level for pollutant, level in conditions.items() if now < level.expiry_time}


def is_faulty(health: Health) -> bool:
    """Return whether `health` discredits new readings too. Those readings settle a gap or a spike."""
    return health.broken and health not in (Health.STALE, Health.SPIKE)


@lru_cache(8192)
def rate_concentration(standard_name: str, pollutant: str, concentration: float) -> tuple[int, str]:
    """Return the index and category that `concentration` would have if it lasted."""
    standard = STANDARDS[standard_name]
    index = int(compute_sub_index(standard, concentration, pollutant))
    return index, standard.categories[int(get_category_position(standard, index))].name


def rank_level(standard_name: str, pollutant: str, level: PollutantLevel) -> tuple[int, ...]:
    """Return a sort key that is higher for worse air."""
    concentration = round(level.level or 0, 1)
    index, _ = rate_concentration(standard_name, pollutant, concentration)
    return level.is_high, level.is_unconfirmed, not level.is_clean, index


def _set_level(advice: Advice, status: Status, pollutant: str, level: PollutantLevel, config: Config) -> None:
    concentration = round(level.level or 0, 1)
    advice.status, advice.pollutant, advice.concentration = status, pollutant, concentration
    advice.index, advice.category = rate_concentration(config.answers.standard, pollutant, concentration)


def _describe_poor_air(
    advice: Advice, fault: Health | None, forecast: ForecastDigest | None, now: datetime, config: Config
) -> tuple[str, str]:
    pollutant, concentration = advice.pollutant or "", advice.concentration or 0
    label, amount = (
        sentences.get_pollutant_label(pollutant, True),
        sentences.format_concentration(concentration),
    )
    if advice.saturated or fault:
        reason = (fault or Health.SATURATED).reason
        return (
            f"{label} is {'at least ' if advice.saturated else ''}{amount}, or the sensor is broken.",
            f"Keep the windows shut until you know which. {reason}",
        )
    if pollutant == "pm25" and concentration <= STANDARDS[config.answers.standard].alert_limit:
        return f"{label} is {amount} now, above your alert level.", "Keep the windows shut."
    headline = sentences.format_present_headline(advice.category or "", pollutant)
    relief = (
        sentences.format_expected_relief(forecast, now)
        if forecast and pollutant in forecast.pollutants
        else ""
    )
    return headline, f"Keep the windows shut: {sentences.get_pollutant_label(pollutant)} is {amount}.{relief}"


def _describe_silence(
    sensor: str, conditions: Conditions, health: Health, now: datetime, is_disconnected: bool
) -> Advice:
    if is_disconnected:
        headline = "The air is unknown: the agent has lost its broker."
        return Advice(sensor=sensor, headline=headline, advice="Check the broker and the link to it.")
    if health is Health.EXCLUDED:
        return Advice(sensor=sensor, headline=sentences.format_fault_headline(health), advice=health.reason)
    advice = Advice(sensor=sensor, headline="The air is unknown: there is no recent reading.", advice="")
    if conditions:
        time = max(level.time for level in conditions.values())
        advice.time = format_time(time)
        local_time = datetime.fromtimestamp(time, now.tzinfo)
        advice.advice = f"The last one is from {sentences.format_local_time(local_time)}."
    if health is Health.STALE:
        advice.headline = sentences.format_fault_headline(health)
        advice.advice = f"The air is unknown. Check the sensor's power and link. {advice.advice}".strip()
    return advice
