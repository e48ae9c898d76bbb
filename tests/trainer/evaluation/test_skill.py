import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from hazecast_trainer.evaluation.skill import BLOCK_DAYS, MIN_DAYS, RESAMPLE_COUNT, estimate_skill


@given(st.lists(st.tuples(st.floats(1, 20), st.floats(1, 20)), min_size=MIN_DAYS, max_size=80))
def test_interval_contains_the_skill_and_swapping_inputs_inverts_the_verdict(days):
    errors, baseline_errors = np.array(days).T
    skill, swapped = estimate_skill(errors, baseline_errors), estimate_skill(baseline_errors, errors)
    assert skill.low - 1e-9 <= skill.value <= skill.high + 1e-9 <= 1 + 1e-9
    assert skill.value == pytest.approx(1 - errors.sum() / baseline_errors.sum(), abs=1e-6)
    assert (skill.low > 1e-9) == (swapped.high < -1e-9)


def test_too_few_days_give_no_interval():
    assert not estimate_skill(np.ones(MIN_DAYS - 1), np.full(MIN_DAYS - 1, 2)).has_interval


def test_one_misclassification_against_many_is_significantly_better():
    assert estimate_skill(np.eye(90)[0], np.tile([1.0, 0, 0], 30)).low > 0.5


def test_zero_errors_give_zero_skill():
    assert estimate_skill(np.zeros(30), np.zeros(30)).value == 0


@pytest.mark.parametrize("days", [MIN_DAYS, 60, 365])
def test_false_positive_rate_is_low_with_autocorrelated_errors(days):
    noise = np.random.default_rng(1).standard_normal((400, 2, days))
    trials = [estimate_skill(*errors) for errors in np.exp(0.4 * lfilter([1], [1, -0.5], noise))]
    assert 0.005 < np.mean([skill.low > 0 or skill.high < 0 for skill in trials]) < 0.10


@pytest.mark.parametrize(("degrees_of_freedom", "critical_value"), [(2, 4.303), (10, 2.228), (500, 1.965)])
def test_interval_uses_the_tabulated_students_t_value(degrees_of_freedom, critical_value):
    block_count = degrees_of_freedom + 1
    day_count = block_count * BLOCK_DAYS
    # Daily totals are constant, so a resample's fraction is the mean of its blocks' fractions.
    errors = np.random.default_rng(2).uniform(0.3, 0.7, day_count)
    block_means = np.mean([np.roll(errors, -offset) for offset in range(BLOCK_DAYS)], axis=0)
    block_starts = np.random.default_rng(0).integers(day_count, size=(RESAMPLE_COUNT, block_count))
    standard_error = block_means[block_starts].mean(axis=1).std() * np.sqrt(block_count / degrees_of_freedom)
    ratio = 1 - estimate_skill(errors, 1 - errors).low
    margin = ratio / (1 + ratio) - errors.mean()
    assert margin / standard_error == pytest.approx(critical_value, abs=0.002)
