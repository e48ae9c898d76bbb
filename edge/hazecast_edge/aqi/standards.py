"""Breakpoint tables of the air quality standards.

A revision of a standard is a new entry, so that stored index values keep their meaning.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from hazecast_edge.data.units import get_unit_conversions

Rounding = Literal["down", "nearest", "even", "up"]
Breakpoints = tuple[tuple[float, float], ...]  # (concentration, index) pairs, interpolated linearly


class Period(NamedTuple):
    """The averaging period that turns hourly values into the concentration that a table takes."""

    name: str
    hours: int
    min_valid_hours: int  # among the newest `recent_hours`
    recent_hours: int


HOURLY = Period("1-hour mean", 1, 1, 1)
NOWCAST = Period("NowCast", 12, 2, 3)
_EIGHT_HOURS = Period("8-hour mean", 8, 6, 8)


class Scale(NamedTuple):
    """One pollutant's table. The index is NaN below the first breakpoint and constant above the last."""

    period: Period
    breakpoints: Breakpoints
    unit: float = 1  # µg/m³ per unit of the table
    decimals: int = 0  # to which the concentration is rounded


class Category(NamedTuple):
    max_index: float
    name: str
    colour: str


class Standard(NamedTuple):
    name: str
    title: str
    scales: dict[str, tuple[Scale, ...]]  # by pollutant; of several scales, the highest index applies
    categories: tuple[Category, ...]
    clean_limit: float  # PM2.5 in µg/m³ up to which the standard rates the air as good
    alert_limit: float  # PM2.5 in µg/m³ above which it issues health advice
    concentration_rounding: Rounding | None
    index_rounding: Rounding
    min_index: int = 0
    rates_daily_mean: bool = True  # if False, a day's index is that of its worst hour
    daily_scales: Mapping[str, tuple[Scale, ...]] = {}  # where a whole day has other tables than an hour


_EXTRAPOLATION_RANGE = 1e6


def _build_daily_period(min_valid_hours: int) -> Period:
    return Period("24-hour mean", 24, min_valid_hours, 24)


def _build_categories(max_indices: tuple[float, ...], names: str, colours: str) -> tuple[Category, ...]:
    hex_colours = (f"#{rgb}" for rgb in colours.split())
    return tuple(map(Category, (*max_indices, float("inf")), names.split(", "), hex_colours, strict=True))


def _build_continuous_breakpoints(limits: tuple[float, ...], indices: tuple[float, ...]) -> Breakpoints:
    """Return bands of which each starts where the previous one ends."""
    return ((0, 0), *zip(limits, indices, strict=False))


def _build_stepped_breakpoints(
    limits: tuple[float, ...], indices: tuple[float, ...], decimals: int = 0
) -> Breakpoints:
    """Return bands of which each starts one concentration step and one index point above the previous one."""
    ends = _build_continuous_breakpoints(limits, indices)
    starts = [(round(limit + 10**-decimals, decimals), index + 1) for limit, index in ends[1:-1]]
    return tuple(sorted([*ends, *starts]))


def _build_band_scale(period: Period, *limits: float) -> tuple[Scale]:
    """Return a scale whose index, rounded up, is the band number counted from 1."""
    band_numbers = tuple(range(1, len(limits) + 2))
    return (Scale(period, _build_continuous_breakpoints((*limits, limits[-1] + 1), band_numbers)),)


def _build_us_scale(
    period: Period, limits: tuple[float, ...], unit: float = 1, decimals: int = 0, above: float = -1
) -> Scale:
    """Return the scale for concentrations over `above`, extrapolated linearly beyond index 500."""
    points = _build_stepped_breakpoints(limits, (50, 100, 150, 200, 300, 500), decimals)
    (low, low_index), (high, high_index) = points[-2:]
    if high_index == 500:
        index_rise = _EXTRAPOLATION_RANGE * (high_index - low_index) / (high - low)
        points += ((high + _EXTRAPOLATION_RANGE, high_index + index_rise),)
    return Scale(period, tuple(point for point in points if point[0] > above), unit, decimals)


def _build_china_scale(period: Period, *limits: float, unit: float = 1, decimals: int = 0) -> tuple[Scale]:
    points = _build_continuous_breakpoints(limits, (50, 100, 150, 200, 300, 400, 500))
    return (Scale(period, points, unit, decimals),)


def _build_india_scale(
    period: Period, *limits: float, unit: float = 1, decimals: int = 0, above: float = -1
) -> Scale:
    """Return the scale for concentrations over `above`."""
    if len(limits) == 5:  # the top band has no published limit, so it gets the width of the band below
        limits = (*limits, 2 * limits[-1] - limits[-2])
    points = _build_stepped_breakpoints(limits, (50, 100, 200, 300, 400, 500), decimals)
    return Scale(period, tuple(point for point in points if point[0] > above), unit, decimals)


def _get_ppb_scale(gas: str) -> float:
    return get_unit_conversions(gas)["ppb"].scale


_US_2024 = Standard(
    "us-2024",
    "US AQI (2024)",
    {
        "pm25": (_build_us_scale(NOWCAST, (9, 35.4, 55.4, 125.4, 225.4, 325.4), decimals=1),),
        "pm10": (_build_us_scale(NOWCAST, (54, 154, 254, 354, 424, 604)),),
        "o3": (
            _build_us_scale(_EIGHT_HOURS, (54, 70, 85, 105, 200), _get_ppb_scale("o3")),
            _build_us_scale(HOURLY, (0, 124, 164, 204, 404, 604), _get_ppb_scale("o3"), above=124),
        ),
        "co": (
            _build_us_scale(
                _EIGHT_HOURS, (4.4, 9.4, 12.4, 15.4, 30.4, 50.4), 1000 * _get_ppb_scale("co"), decimals=1
            ),
        ),
        "so2": (
            _build_us_scale(HOURLY, (35, 75, 185, 304), _get_ppb_scale("so2")),
            _build_us_scale(
                _build_daily_period(18), (35, 75, 185, 304, 604, 1004), _get_ppb_scale("so2"), above=304
            ),
        ),
        "no2": (_build_us_scale(HOURLY, (53, 100, 360, 649, 1249, 2049), _get_ppb_scale("no2")),),
    },
    _build_categories(
        (50, 100, 150, 200, 300),
        "Good, Moderate, Unhealthy for Sensitive Groups, Unhealthy, Very Unhealthy, Hazardous",
        "00e400 ffff00 ff7e00 ff0000 8f3f97 7e0023",
    ),
    clean_limit=9,
    alert_limit=35.4,
    concentration_rounding="down",
    index_rounding="nearest",
)

_CHINA_HOURLY_O3 = _build_china_scale(HOURLY, 160, 200, 300, 400, 800, 1000, 1200)
_CHINA_EIGHT_HOUR_O3 = _build_china_scale(_EIGHT_HOURS, 100, 160, 215, 265, 800)

_CN_2012 = Standard(
    "cn-2012",
    "China AQI (HJ 633-2012)",
    {
        "pm25": _build_china_scale(_build_daily_period(20), 35, 75, 115, 150, 250, 350, 500),
        "pm10": _build_china_scale(_build_daily_period(20), 50, 150, 250, 350, 420, 500, 600),
        "o3": _CHINA_HOURLY_O3,
        "co": _build_china_scale(HOURLY, 5, 10, 35, 60, 90, 120, 150, unit=1000, decimals=1),
        "so2": _build_china_scale(HOURLY, 150, 500, 650, 800),
        "no2": _build_china_scale(HOURLY, 100, 200, 700, 1200, 2340, 3090, 3840),
    },
    _build_categories(
        (50, 100, 150, 200, 300),
        "Excellent, Good, Light pollution, Moderate pollution, Heavy pollution, Severe pollution",
        "00e400 ffff00 ff7e00 ff0000 99004c 7e0023",
    ),
    clean_limit=35,
    alert_limit=75,
    concentration_rounding=None,
    index_rounding="up",
    daily_scales={
        "o3": _CHINA_EIGHT_HOUR_O3 + _CHINA_HOURLY_O3,
        "co": _build_china_scale(_build_daily_period(20), 2, 4, 14, 24, 36, 48, 60, unit=1000, decimals=1),
        "so2": _build_china_scale(_build_daily_period(20), 50, 150, 475, 800, 1600, 2100, 2620),
        "no2": _build_china_scale(_build_daily_period(20), 40, 80, 180, 280, 565, 750, 940),
    },
)

_CN_2026 = _CN_2012._replace(
    name="cn-2026",
    title="China AQI (HJ 633-2026)",
    scales=_CN_2012.scales
    | {
        "pm25": _build_china_scale(HOURLY, 35, 60, 115, 150, 250, 350, 500),
        "pm10": _build_china_scale(HOURLY, 50, 120, 250, 350, 420, 500, 600),
    },
    daily_scales={
        **_CN_2012.daily_scales,
        "pm25": _build_china_scale(_build_daily_period(20), 35, 60, 115, 150, 250, 350, 500),
        "pm10": _build_china_scale(_build_daily_period(20), 50, 120, 250, 350, 420, 500, 600),
        "o3": _CHINA_EIGHT_HOUR_O3,
    },
    alert_limit=60,
    concentration_rounding="even",
    min_index=1,
)

_INDIA = Standard(
    "in",
    "India NAQI",
    {
        "pm25": (_build_india_scale(_build_daily_period(16), 30, 60, 90, 120, 250),),
        "pm10": (_build_india_scale(_build_daily_period(16), 50, 100, 250, 350, 430),),
        "o3": (
            _build_india_scale(_EIGHT_HOURS, 50, 100, 168, 208),
            _build_india_scale(HOURLY, 50, 100, 168, 208, 748, above=208),
        ),
        "co": (_build_india_scale(_EIGHT_HOURS, 1, 2, 10, 17, 34, unit=1000, decimals=1),),
        "so2": (_build_india_scale(_build_daily_period(16), 40, 80, 380, 800, 1600),),
        "no2": (_build_india_scale(_build_daily_period(16), 40, 80, 180, 280, 400),),
        "nh3": (_build_india_scale(_build_daily_period(16), 200, 400, 800, 1200, 1800),),
    },
    _build_categories(
        (50, 100, 200, 300, 400),
        "Good, Satisfactory, Moderately polluted, Poor, Very poor, Severe",
        "00b050 92d050 ffff00 ff6500 ff0000 c00000",
    ),
    clean_limit=30,
    alert_limit=90,
    concentration_rounding="nearest",
    index_rounding="nearest",
)

_EU_2024 = Standard(
    "eu-2024",
    "European AQI (2024)",
    {
        "pm25": _build_band_scale(HOURLY, 5, 15, 50, 90, 140),
        "pm10": _build_band_scale(HOURLY, 15, 45, 120, 195, 270),
        "o3": _build_band_scale(HOURLY, 60, 100, 120, 160, 180),
        "so2": _build_band_scale(HOURLY, 20, 40, 125, 190, 275),
        "no2": _build_band_scale(HOURLY, 10, 25, 60, 100, 150),
    },
    _build_categories(
        (1, 2, 3, 4, 5),
        "Good, Fair, Moderate, Poor, Very poor, Extremely poor",
        "50f0e6 50ccaa f0e641 ff5050 960032 7d2181",
    ),
    clean_limit=15,
    alert_limit=50,
    concentration_rounding=None,
    index_rounding="up",
    min_index=1,
    rates_daily_mean=False,
)

_UK = Standard(
    "uk",
    "UK DAQI",
    {
        "pm25": _build_band_scale(_build_daily_period(18), 11, 23, 35, 41, 47, 53, 58, 64, 70),
        "pm10": _build_band_scale(_build_daily_period(18), 16, 33, 50, 58, 66, 75, 83, 91, 100),
        "o3": _build_band_scale(_EIGHT_HOURS, 33, 66, 100, 120, 140, 160, 187, 213, 240),
        "so2": _build_band_scale(
            HOURLY, 88, 177, 266, 354, 443, 532, 710, 887, 1064
        ),  # officially a 15-minute mean
        "no2": _build_band_scale(HOURLY, 67, 134, 200, 267, 334, 400, 467, 534, 600),
    },
    _build_categories(
        (1, 2, 3, 4, 5, 6, 7, 8, 9),
        "Low, Low, Low, Moderate, Moderate, Moderate, High, High, High, Very High",
        "9cff9c 31ff00 31cf00 ffff00 ffcf00 ff9a00 ff6464 ff0000 990000 ce30ff",
    ),
    clean_limit=35,
    alert_limit=53,
    concentration_rounding="nearest",
    index_rounding="up",
    min_index=1,
)

STANDARDS = {standard.name: standard for standard in (_US_2024, _CN_2012, _CN_2026, _INDIA, _EU_2024, _UK)}
