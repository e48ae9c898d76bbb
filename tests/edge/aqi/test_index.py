import math
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.aqi.index import (
    compute_running_average,
    compute_running_index,
    compute_sub_index,
    get_category_position,
    get_category_upper_bounds,
)
from hazecast_edge.aqi.standards import NOWCAST, STANDARDS
from hazecast_edge.data.units import get_unit_conversions
from tests.support.commands import hazecast_edge

US, INDIA = STANDARDS["us-2024"], STANDARDS["in"]
MISSING = math.nan

CHINA_CONCENTRATIONS = [20, 35, 36, 47.6, 59, 60, 61, 75, 100, 115, 250, 425, 600]
PUBLISHED_VECTORS = {
    "us-2024": {0: 0, 5: 28, 9: 50, 9.09: 50, 9.1: 51, 12: 56, 15: 62, 35.4: 100, 35.49: 100, 35.5: 101}
    | {35.9: 102, 40: 112, 55.4: 150, 55.5: 151, 80: 168, 125.4: 200, 125.5: 201, 200: 275, 225.4: 300}
    | {225.5: 301, 325.4: 500, 400: 649, 500: 848, 1000: 1844, 28.4: 87},
    "cn-2012": dict(
        zip(CHINA_CONCENTRATIONS, [29, 50, 52, 66, 80, 82, 83, 100, 132, 150, 300, 450, 500], strict=True)
    ),
    "cn-2026": dict(
        zip(CHINA_CONCENTRATIONS, [29, 50, 52, 76, 98, 100, 101, 114, 137, 150, 300, 450, 500], strict=True)
    )
    | {0: 1, 60.5: 100, 35.5: 52},
    "in": {
        30: 50,
        31: 51,
        45: 75,
        60: 100,
        61: 101,
        75: 149,
        90: 200,
        120: 300,
        250: 400,
        300: 439,
        900: 500,
    },
    "eu-2024": {0: 1, 4: 1, 5: 1, 5.4: 2, 8: 2, 30: 3, 60: 4, 100: 5, 140: 5, 141: 6, 2000: 6},
    "uk": {0: 1, 11: 1, 11.4: 1, 12: 2, 35: 3, 35.5: 4, 36: 4, 47: 5, 48: 6, 70: 9, 70.5: 10, 71: 10},
}
FALLING_HOURS = [34.9, 43, 50, 64.9, 69.2, 66.2, 53.7, 48.6, 49.2, 35]
PERIODS = sorted({scale.period for scales in INDIA.scales.values() for scale in scales} | {NOWCAST})

hourly_values = st.lists(st.none() | st.integers(0, 6000), min_size=1, max_size=30)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", STANDARDS)
def test_sub_index_matches_published_vectors(name, dtype):
    concentrations = np.array(list(PUBLISHED_VECTORS[name]), dtype)
    assert compute_sub_index(STANDARDS[name], concentrations).tolist() == list(
        PUBLISHED_VECTORS[name].values()
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("hours", "nowcast", "index"),
    [
        ([*FALLING_HOURS, MISSING, 21], 28.409801, 87),
        ([50, 80, 75, 90, 82, 53, 64, 74, 21, 10, 16, 13], 17.413919, 66),
        ([50] * 11 + [40], 47.852419, 131),
        ([*FALLING_HOURS, 21, MISSING], 32.116512, 94),
        ([*FALLING_HOURS, MISSING, MISSING], MISSING, MISSING),
        ([10, 30], 23.333333, 77),
        ([9.1] * 12, 9.1, 51),
        ([0] * 12, 0, 0),
    ],
)
def test_nowcast_matches_worked_examples(hours, nowcast, index, dtype):
    hours = np.array(hours, dtype)
    assert compute_running_average(NOWCAST, hours)[-1] == pytest.approx(nowcast, abs=1e-5, nan_ok=True)
    np.testing.assert_equal(compute_running_index(US, hours, last_hours=1), [index])


def compute_exact_average(period, tenths):
    window = [
        (age, Fraction(value, 10))
        for age, value in enumerate(tenths[::-1][: period.hours])
        if value is not None
    ]
    if sum(age < period.recent_hours for age, _ in window) < period.min_valid_hours:
        return MISSING
    values = [value for _, value in window]
    weight = max(min(values) / max(values), Fraction(1, 2)) if period == NOWCAST and max(values) else 1
    return float(sum(value * weight**age for age, value in window) / sum(weight**age for age, _ in window))


@given(hourly_values, st.sampled_from(PERIODS))
def test_running_average_matches_exact_fractions(tenths, period):
    hours = np.array(tenths, float) / 10
    expected = [compute_exact_average(period, tenths[: end + 1]) for end in range(len(tenths))]
    np.testing.assert_allclose(
        compute_running_average(period, np.stack([hours, hours]))[1], expected, rtol=1e-12
    )


def test_us_index_matches_exact_arithmetic_at_every_tenth():
    lows, highs = [0, 91, 355, 555, 1255, 2255], [90, 354, 554, 1254, 2254, 3254]
    starts, ends = [0, 51, 101, 151, 201, 301], [50, 100, 150, 200, 300, 500]

    def compute_exact_index(tenths):
        band = sum(tenths >= low for low in lows) - 1
        slope = Fraction(ends[band] - starts[band], highs[band] - lows[band])
        return math.floor(starts[band] + slope * (tenths - lows[band]) + Fraction(1, 2))

    assert compute_sub_index(US, np.arange(10_000, dtype=np.float32) / 10).tolist() == [
        *map(compute_exact_index, range(10_000))
    ]


@pytest.mark.parametrize(
    ("gas", "ppb", "index"),
    [
        ("o3", [78.53333] * 8, 126),
        ("o3", [162], 147),  # 147.49; the EPA's example gives 148, which contradicts its rounding rule
        ("o3", [100], MISSING),
        ("co", [8400] * 8, 90),
        ("so2", [10] * 23 + [400], 200),
        ("so2", [400] * 24, 232),
    ],
)
def test_us_gases_use_their_own_units_and_periods(gas, ppb, index):
    hours = np.float32(np.array(ppb) * get_unit_conversions(gas)["ppb"].scale)
    np.testing.assert_equal(compute_running_index(US, hours, gas, last_hours=1), [index])


@pytest.mark.parametrize(
    ("name", "index"),
    [("us-2024", 166), ("cn-2012", 19), ("cn-2026", 137), ("in", 22), ("eu-2024", 5), ("uk", 2)],
)
def test_running_index_uses_the_averaging_period_of_its_standard(name, index):
    assert compute_running_index(STANDARDS[name], np.array([5.0] * 22 + [100, 100]))[-1] == index


def test_india_index_requires_sixteen_valid_hours():
    assert np.isnan(compute_running_index(INDIA, np.full(16, 45.0))).tolist() == [True] * 15 + [False]


@pytest.mark.parametrize("standard", STANDARDS.values(), ids=STANDARDS)
def test_index_is_monotonic_and_changes_category_at_the_bounds(standard):
    for pollutant in standard.scales:
        assert (np.diff(compute_sub_index(standard, np.geomspace(0.01, 200_000, 3000), pollutant)) >= 0).all()
    upper_bounds = np.array(get_category_upper_bounds(standard))
    assert get_category_position(standard, compute_sub_index(standard, upper_bounds)).tolist() == list(
        range(len(upper_bounds))
    )
    assert get_category_position(standard, compute_sub_index(standard, upper_bounds + 1)).tolist() == list(
        range(1, len(upper_bounds) + 1)
    )
    assert standard.clean_limit in upper_bounds


@pytest.mark.parametrize(
    ("arguments", "expected_output"),
    [
        ("--standard us-2024 35.9", "102 Unhealthy for Sensitive Groups"),
        ("35,9", "102 Unhealthy for Sensitive Groups"),
        ("--standard EU-2024 8", "2 Fair"),
        ("--standard cn-2012 0", "0 Excellent"),
        ("--standard uk 70.5", "10 Very High"),
        ("10 - 30", "82 Moderate"),
    ],
)
def test_index_command_prints_index_and_category(arguments, expected_output):
    assert hazecast_edge("index", *arguments.split()) == expected_output + "\n"


@pytest.mark.parametrize("value", ["-3", "nan", "inf", "1,000", "high", "1e9"])
def test_index_command_rejects_invalid_concentration(value):
    assert "is no concentration" in hazecast_edge("index", value, status=1)


def test_index_command_reports_required_hour_count():
    assert "16 of the newest 24" in hazecast_edge("index", "--standard", "in", 10, 20, status=1)


def test_index_command_module_does_not_import_numpy():
    code = "import sys, hazecast_edge.cli.index; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
