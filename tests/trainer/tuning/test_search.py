import math
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazecast_trainer.registry import TUNER_NAMES
from hazecast_trainer.tuning.journal import open_journal
from hazecast_trainer.tuning.search import run_search
from hazecast_trainer.tuning.space import Dimension, get_default_settings
from hazecast_trainer.tuning.workers import use_workers


def create_space(low, high, dimension_count):
    return {f"x{index}": Dimension(low, high, 0.9 * high) for index in range(dimension_count)}


def score_sphere(settings):
    return sum(x**2 for x in settings.values())


def score_rosenbrock(settings):
    x, y = settings.values()
    return 100 * (y - x**2) ** 2 + (1 - x) ** 2


def score_ackley(settings):
    x = np.array(list(settings.values()))
    return 20 + math.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - np.exp(np.mean(np.cos(2 * np.pi * x)))


def score_rastrigin(settings):
    return sum(10 + x**2 - 10 * math.cos(2 * math.pi * x) for x in settings.values())


def score_mixed(settings):
    rate, trees, depth = settings.values()
    return math.log10(rate / 3e-4) ** 2 + math.log(trees / 37) ** 2 + abs(depth - 9)


MIXED_SPACE = {
    "rate": Dimension(1e-7, 10, 1, log=True),
    "trees": Dimension(1, 2000, 500, integer=True, log=True),
    "depth": Dimension(1, 9, 2, integer=True),
}
MIXED_DEFAULTS = get_default_settings(MIXED_SPACE)
BENCHMARK_FUNCTIONS = [
    (score_sphere, create_space(-5, 4, 5), [0] * 5),
    (score_rosenbrock, create_space(-2, 2, 2), [1, 1]),
    (score_ackley, create_space(-20, 30, 3), [0] * 3),
    (score_rastrigin, create_space(-4, 5.12, 2), [0, 0]),
]


@pytest.mark.parametrize("tuner", ["pso", "ga", "aco"])
@pytest.mark.parametrize(("objective", "space", "minimum"), BENCHMARK_FUNCTIONS)
def test_search_finds_the_known_minimum(tuner, objective, space, minimum):
    result = run_search(objective, space, tuner, max_trials=3000)
    assert result.best_score < 0.01
    assert list(result.best_settings.values()) == pytest.approx(minimum, abs=0.1)


@pytest.mark.parametrize("tuner", ["pso", "ga", "aco"])
def test_search_finds_the_minimum_over_integer_and_logarithmic_dimensions(tuner):
    best = run_search(score_mixed, MIXED_SPACE, tuner, max_trials=1000).best_settings
    assert best == {"rate": pytest.approx(3e-4, rel=0.05), "trees": 37, "depth": 9}
    assert isinstance(best["trees"], int)


@pytest.mark.parametrize("tuner", TUNER_NAMES)
def test_search_evaluates_max_trials_distinct_settings_starting_with_the_defaults(tuner):
    calls = []
    result = run_search(
        lambda settings: calls.append(settings) or score_mixed(settings), MIXED_SPACE, tuner, max_trials=23
    )
    assert len({tuple(settings.values()) for settings in calls}) == len(calls) == len(result.trials) == 23
    assert calls[0] == MIXED_DEFAULTS
    assert result.best_score <= result.default_score == score_mixed(MIXED_DEFAULTS)


@pytest.mark.parametrize("tuner", TUNER_NAMES)
def test_search_stops_when_the_space_is_exhausted(tuner):
    result = run_search(score_sphere, {"n": Dimension(-1, 1, 1, integer=True)}, tuner, max_trials=50)
    assert len(result.trials) <= 3
    assert result.best_settings == {"n": 0}


@pytest.mark.parametrize("tuner", TUNER_NAMES)
def test_a_nan_score_is_never_the_best(tuner):
    def score_with_failures(settings):
        return math.nan if settings["x0"] > 0 else score_sphere(settings)

    assert (
        run_search(score_with_failures, create_space(-5, 5, 2), tuner, max_trials=40).best_settings["x0"] <= 0
    )


def test_a_zero_budget_still_evaluates_the_defaults():
    result = run_search(score_mixed, MIXED_SPACE, max_trials=50, budget_seconds=0)
    assert [trial.settings for trial in result.trials] == [MIXED_DEFAULTS]


def test_result_depends_on_the_seed_and_not_on_the_worker_count():
    def score_with_delay(settings):
        time.sleep(settings["depth"] / 2000)
        return score_mixed(settings)

    with use_workers(3):
        parallel = run_search(score_with_delay, MIXED_SPACE, max_trials=30, seed=4)
    serial = run_search(score_mixed, MIXED_SPACE, max_trials=30, seed=4)
    assert [trial[:2] for trial in parallel.trials] == [trial[:2] for trial in serial.trials]
    assert run_search(score_mixed, MIXED_SPACE, max_trials=30, seed=5).best_settings != serial.best_settings


@pytest.mark.parametrize("tuner", TUNER_NAMES)
def test_an_interrupted_search_resumes_without_repeating_a_trial(tuner, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    calls = []

    def score_and_interrupt(settings):
        calls.append(settings)
        if len(calls) == 12:
            raise KeyboardInterrupt
        return score_mixed(settings)

    with pytest.raises(KeyboardInterrupt), open_journal("data", tuner) as path:
        run_search(score_and_interrupt, MIXED_SPACE, tuner, max_trials=30, journal_path=path)
    path.write_text(path.read_text() + '\n{"settings": {"ra')  # a line truncated by the crash
    with open_journal("other data", tuner) as other_path:
        assert not other_path.exists()
    with open_journal("data", tuner) as path:
        resumed = run_search(score_and_interrupt, MIXED_SPACE, tuner, max_trials=30, journal_path=path)

    assert (resumed.resumed_count, len(calls)) == (11, 31)
    assert resumed.best_settings == run_search(score_mixed, MIXED_SPACE, tuner, max_trials=30).best_settings
    assert not path.exists()


@given(st.integers(1, 50), st.integers(0, 1000), st.floats(0, 1), st.booleans(), st.booleans())
def test_any_coordinate_gives_a_value_in_range_that_round_trips(low, width, coordinate, integer, log):
    dimension = Dimension(low, low + width, low, integer, log)
    value = dimension.to_value(coordinate)
    assert low <= value <= low + width
    assert dimension.to_value(dimension.to_coordinate(value)) == pytest.approx(value)
