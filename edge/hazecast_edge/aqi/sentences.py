"""Formats the sentences of advice and alerts. `advice.decide_advice` decides which of them apply."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from functools import lru_cache

from hazecast_edge.aqi.summary import ForecastDigest, TimeWindow
from hazecast_edge.quality.health import Health

_OPEN_ENDED_AFTER = timedelta(3)  # a longer window may end only because the forecast horizon does
_MAX_IMPROVED_RATIO = 0.85  # of the current PM2.5, for a window to be worth waiting for
_POLLUTANT_LABELS = {
    "pm25": "PM2.5",
    "pm10": "PM10",
    "o3": "ozone",
    "no2": "NO₂",
    "so2": "SO₂",
    "co": "CO",
    "nh3": "NH₃",
}
_FAULT_PHRASES = {Health.STALE: "has gone quiet", Health.EXCLUDED: "is set aside"}


def get_pollutant_label(pollutant: str, starts_sentence: bool = False) -> str:
    label = _POLLUTANT_LABELS[pollutant]
    return label[0].upper() + label[1:] if starts_sentence else label


def format_concentration(concentration: float) -> str:
    """Return `concentration` with its unit, such as "9.5 µg/m³" or "120 µg/m³"."""
    return f"{concentration:.{0 if concentration >= 100 else 1}f}".removesuffix(".0") + " µg/m³"


def format_local_time(time: datetime) -> str:
    """Return text such as "12:00 on Sat 14 Mar", which stays correct when it is read on another day."""
    return f"{_format_clock(time)} on {_format_date(time.date())}"


def format_category(category: str) -> str:
    """Return `category` as a description of the air; some standards' names describe the pollution."""
    name = category.lower()
    if name.endswith(" pollution"):
        return f"{name.removesuffix(' pollution')}ly polluted".replace("yly", "ily")
    return f"{name} in pollution" if name.endswith(("low", "high")) else name


def format_headline(pollutant: str, concentration: float, category: str | None, tomorrow: str | None) -> str:
    """Return one sentence that compares a forecast's origin, in `category`, with the category `tomorrow`."""
    opening = f"{get_pollutant_label(pollutant, True)} is {format_concentration(concentration)} now"
    return _append_tomorrow(_format_opening(category, pollutant) if category else opening, category, tomorrow)


def format_present_headline(
    category: str, pollutant: str, forecast: ForecastDigest | None = None, today: date | None = None
) -> str:
    """Return one sentence on the present `category`, and on tomorrow's if `pollutant` is forecast."""
    opening = _format_opening(category, pollutant)
    if not (forecast and today and pollutant in forecast.pollutants):
        return f"{opening}."
    return _append_tomorrow(opening, category, forecast.categories.get(today + timedelta(1)))


def _format_opening(category: str, pollutant: str) -> str:
    opening = f"The air is {format_category(category)} now"
    return opening if pollutant == "pm25" else f"{opening}, going by {get_pollutant_label(pollutant)}"


def _append_tomorrow(opening: str, category: str | None, tomorrow: str | None) -> str:
    if not tomorrow:
        return f"{opening}."
    return (
        f"{opening}, and tomorrow looks {'the same' if tomorrow == category else format_category(tomorrow)}."
    )


def format_fault_headline(health: Health) -> str:
    return f"This sensor {_FAULT_PHRASES.get(health, 'needs attention')}."


def format_unconfirmed_headline(pollutant: str, newest: float, alert_limit: float) -> str:
    amount = format_concentration(newest) if newest > alert_limit else "high"
    return f"{get_pollutant_label(pollutant, True)} has just read {amount}. That is not confirmed yet."


def format_clean_air_advice(forecast: ForecastDigest | None, now: datetime, measured: Iterable[str]) -> str:
    """Return the advice for air that is clean at `now`, at a sensor with the `measured` pollutants."""
    opening = "A good time to open the windows"
    if not forecast:
        return f"{opening}."
    if (ozone := forecast.regional_ozone) and ozone.start <= now < ozone.end:
        return "What this sensor measures is clean, but air the rooms only briefly."
    window = forecast.clean_window
    if not (window and window.start <= now < window.end):
        return f"{opening}, but it may not stay clean for long."
    is_open_ended = window.end - now > _OPEN_ENDED_AFTER
    duration = "for days" if is_open_ended else f"until {_format_relative_time(window.end, now.date())}"
    if {*measured} - {"pm10"} <= {*forecast.pollutants}:  # PM10 follows PM2.5 closely enough
        return f"{opening}: it should stay clean {duration}."
    return f"{opening}: {_format_labels(forecast.pollutants)} should stay low {duration}."


def format_fair_air_advice(
    unclean_pollutants: list[str],
    pm25_equivalent: float,
    pm25_clean_limit: float,
    forecast: ForecastDigest | None,
    now: datetime,
) -> str:
    """Return when to ventilate, for air whose worst pollutant is between its clean and alert limits."""
    labels = _format_labels(unclean_pollutants)
    if not (forecast and forecast.cleanest and {*unclean_pollutants} <= {*forecast.pollutants}):
        return f"Air the rooms only briefly: the level of {labels} is raised."
    clean, cleanest, today = forecast.clean_window, forecast.cleanest, now.date()
    if clean and clean.end <= now:
        clean = None
    if clean and clean.start <= now:
        verb = "are" if unclean_pollutants[1:] else "is"
        return f"Wait a little before airing: {labels} {verb} expected to fall soon."
    if clean and clean.start <= cleanest.end:
        return f"Open the windows {_format_window(clean, today)}, when the air should be clean."
    opening = "No clean spell is expected."
    if clean:
        opening = f"The next clean spell is expected at {_format_relative_time(clean.start, today)}."
    elif forecast.is_pm25_only:
        opening = f"PM2.5 is not expected to settle under {format_concentration(pm25_clean_limit)}."
    is_regional_now = (
        forecast.regional_ozone and forecast.regional_ozone.start <= now < forecast.regional_ozone.end
    )
    if cleanest.end <= now or (cleanest.pm25 > _MAX_IMPROVED_RATIO * pm25_equivalent and not is_regional_now):
        return f"{opening} Now is as good a time to open the windows as any in the next 24 hours."
    window = _format_window(cleanest, today)
    if forecast.is_pm25_only:
        window += f", at about {format_concentration(round(cleanest.pm25))}"
    return f"{opening} {'Until then, the' if clean else 'The'} best time to open the windows is {window}."


def format_expected_relief(forecast: ForecastDigest, now: datetime) -> str:
    """Return a sentence, with a leading space, on when poor air should be better; or else ""."""
    if forecast.is_anchored:
        return ""
    clean, cleanest, today = forecast.clean_window, forecast.cleanest, now.date()
    if clean and clean.start > now:
        return f" The next clean spell is expected at {_format_relative_time(clean.start, today)}."
    if not cleanest or cleanest.start <= now:
        return ""
    if not forecast.is_pm25_only:
        return f" The best of the next 24 hours should be {_format_window(cleanest, today)}."
    amount = format_concentration(round(cleanest.pm25))
    return f" The lowest of the next 24 hours should be about {amount}, {_format_window(cleanest, today)}."


def format_regional_ozone(forecast: ForecastDigest | None, now: datetime) -> str:
    """Return a sentence, with a leading space, on the regional ozone behind the advice; or else ""."""
    if not (forecast and (window := forecast.regional_ozone) and now < window.end):
        return ""
    period = _format_window(window, now.date())
    if window.start <= now:
        period = f"until {_format_relative_time(window.end, now.date())}"
    return f" A regional forecast has ozone raised {period}."


def _format_labels(pollutants: Iterable[str]) -> str:
    *others, last = map(get_pollutant_label, pollutants)
    return f"{', '.join(others)} and {last}" if others else last


def _format_window(window: TimeWindow, today: date) -> str:
    if window.end - window.start > _OPEN_ENDED_AFTER:
        return f"from {_format_relative_time(window.start, today)} on"
    is_same_day = window.end.date() == window.start.date()
    start = _format_clock(window.start) if is_same_day else _format_relative_time(window.start, today)
    return f"from {start} to {_format_relative_time(window.end, today)}"


def _format_relative_time(time: datetime, today: date) -> str:
    day = {0: "today", 1: "tomorrow"}.get((time.date() - today).days) or f"on {time:%A}"
    return f"{_format_clock(time)} {day}"


def _format_clock(time: datetime) -> str:
    return f"{time.hour:02}:{time.minute:02}"  # strftime takes several times as long


@lru_cache(8)
def _format_date(day: date) -> str:
    return f"{day:%a} {day.day} {day:%b}"
