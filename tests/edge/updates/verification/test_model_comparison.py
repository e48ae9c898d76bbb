from dataclasses import replace

import numpy as np
import pytest

from hazecast_edge.config.site import Config
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.model_file import Model
from hazecast_edge.updates.verification.model_comparison import (
    BacktestErrors,
    ErrorMetrics,
    ModelComparison,
    TargetComparison,
    compare_errors,
    compare_models,
    compare_target,
)
from tests.support.models import build_tiny_model, modify_model

EXACT_MODEL = Model(build_tiny_model(spread=0))


def make_constant_table(hour_count):
    values = np.full((2, hour_count, 1), 10, np.float32)
    values[1, ::3] = np.nan
    return HourlyTable(1000 * HOUR, ("a", "b"), ("pm25",), values)


def compare_with_exact_model(model, table):
    return compare_target("pm25", Model(model), EXACT_MODEL, table, Config(), table.start)


def test_errors_match_worked_example():
    comparison = compare_with_exact_model(build_tiny_model(2, spread=0), make_constant_table(30))
    assert (comparison.hours, comparison.serving) == (29, ErrorMetrics(0, 0))
    # With a bias of +2, the doubled pinball losses of the four outputs are 2, 3.6, 2 and 0.4.
    assert (comparison.candidate.median, comparison.candidate.overall) == pytest.approx((2, 2), rel=0.02)


def test_persistence_fallback_does_not_mask_a_poor_model():
    comparison = compare_with_exact_model(build_tiny_model(20), make_constant_table(300))
    assert comparison.candidate.median == pytest.approx(20)


def test_accurate_median_does_not_mask_a_poor_interval():
    comparison = compare_with_exact_model(build_tiny_model(spread=50), make_constant_table(30))
    assert (comparison.candidate.median, comparison.clearly_worse) == (0, True)


@pytest.mark.parametrize("hour_count", [0, 1, 24])
def test_comparison_requires_24_scored_hours(hour_count):
    assert compare_with_exact_model(build_tiny_model(20), make_constant_table(hour_count)) is None


def simulate_errors(generator, day_count, loss, noise, mean_error=10):
    """Return a comparison of days of unequal difficulty, with a candidate that is worse by `loss`."""
    difficulty = mean_error * generator.lognormal(0, 0.6, (day_count, 1))
    candidate, serving = (
        BacktestErrors(
            24 * day_count, day_count, difficulty * generator.lognormal(0, noise, (day_count, 1)) * factor
        )
        for factor in ([1 + loss] * 2, [1, 1])
    )
    return compare_errors(candidate, serving)


@pytest.mark.parametrize(
    ("day_count", "loss", "noise", "min_refused", "max_refused"),
    [
        (14, 0.15, 0.02, 200, 200),  # a steady loss
        (14, 0.37, 0.1, 190, 200),
        (14, 0, 0.02, 0, 0),
        (14, 0, 0.2, 0, 4),  # equally good, though each wins some days by far
        (5, 0, 0.1, 0, 2),
        (2, 0.15, 0.02, 0, 0),  # two days may be one spell of weather
        (2, 2, 0.1, 200, 200),
    ],
)
def test_paired_test_refuses_a_steady_loss_but_not_an_equal_model(
    day_count, loss, noise, min_refused, max_refused
):
    generator = np.random.default_rng(0)
    refused_count = sum(simulate_errors(generator, day_count, loss, noise).clearly_worse for _ in range(200))
    assert min_refused <= refused_count <= max_refused


def test_a_steady_loss_is_refused_in_clean_air_too():
    assert simulate_errors(np.random.default_rng(0), 14, 0.15, 0, mean_error=2).clearly_worse


@pytest.mark.parametrize(("offset", "expected"), [(11.5, True), (10.2, False)])
def test_a_model_with_a_steady_15_percent_loss_is_refused(offset, expected):
    table = make_constant_table(14 * 24)
    candidate, serving = Model(build_tiny_model(offset, spread=0)), Model(build_tiny_model(10, spread=0))
    assert compare_models(candidate, serving, table, Config(), table.start).clearly_worse == expected


def make_target_comparison(candidate_error, serving_error):
    errors = (candidate_error, serving_error, 1.2 * serving_error)
    return TargetComparison(48, *(ErrorMetrics(error, error) for error in errors))


@pytest.mark.parametrize(
    ("co_error", "is_better", "is_clearly_worse"),
    [(310, True, False), (350, False, False), (400, False, True)],
)
def test_targets_are_weighted_equally_whatever_their_scale(co_error, is_better, is_clearly_worse):
    targets = {"pm25": make_target_comparison(9, 10), "co": make_target_comparison(co_error, 300)}
    comparison = ModelComparison(targets)
    assert (comparison.better, comparison.clearly_worse) == (is_better, is_clearly_worse)
    assert str(comparison).startswith("co over 48 hours" if is_clearly_worse else "pm25 over 48 hours")


def build_no2_model(offset):
    def rename_output(model):
        model.graph.node[-1].output[0] = model.graph.output[0].name = "forecast_no2"

    data = build_tiny_model(offset, spread=0, format=2, trained_targets=("no2",), channels=("no2",))
    return Model(modify_model(data, rename_output))


def test_a_model_that_is_clearly_worse_for_a_gas_is_refused():
    table = make_constant_table(48)
    table = replace(table, quantities=("pm25", "no2"), values=table.values.repeat(2, axis=2))
    comparison = compare_models(
        build_no2_model(20), EXACT_MODEL, table, Config(targets=("no2",)), table.start
    )
    assert comparison.targets["no2"].candidate.median == pytest.approx(20)
    assert comparison.targets["no2"].serving.median < 3, "the starter stands in for a model without NO2"
    assert (comparison.targets.keys(), comparison.clearly_worse) == ({"no2"}, True)
