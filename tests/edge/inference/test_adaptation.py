import numpy as np
import pytest

from hazecast_edge.data.arrays import create_nan_array
from hazecast_edge.data.forecasts import P10, P50, P90
from hazecast_edge.inference.adaptation import (
    apply_adaptation,
    compute_live_skill,
    compute_mean_live_skill,
    create_adaptation_state,
    update_adaptation_state,
)


def make_curve(outputs):
    return np.tile(np.float32(outputs), (1, 96, 1))


def run_adaptation(readings, outputs, state=None):
    """Return one sensor's state after each hour, for a model that predicts `outputs` at every lead."""
    state, states = create_adaptation_state(1) if state is None else state, []
    series = np.concatenate([create_nan_array(96), readings], dtype=np.float32)[None]
    predicted = make_curve(outputs)
    issued = [(create_nan_array(1, 96, 4), create_nan_array(1, 96))] * 96
    for hour in range(len(readings)):
        state = update_adaptation_state(
            state, series[:, hour : hour + 97], lambda hours_ago: issued[-hours_ago]
        )
        issued.append((apply_adaptation(predicted, series[:, hour + 96], state)[0], predicted[..., P50]))
        states.append(state)
    return states


def simulate_noise(hour_count, level=20, spread=0.3):
    return level * np.exp(np.random.default_rng(0).normal(0, spread, hour_count))


def list_fallback_flags(states):
    return [compute_live_skill(state[0])["fallback"] for state in states]


def test_each_forecast_is_scored_once_against_persistence():
    bands = compute_live_skill(run_adaptation(100 + np.arange(101), [0, 0, 0, 1000])[-1][0])["bands"]
    assert [band["count"] for band in bands] == [6 * 95, 18 * 77, 24 * 53, 48 * 5]
    assert [band["persistence_mae"] for band in bands] == pytest.approx([3.5, 15.5, 36.5, 72.5])
    assert bands[3]["mae"] == pytest.approx(102 + 72.5, abs=0.1)
    assert {band["coverage"] for band in bands} == {1}


def test_mean_live_skill_weights_sensors_by_their_forecast_count():
    one_origin = run_adaptation(np.full(7, 10), [20, 15, 20, 25])[-1][0]
    three_origins = run_adaptation(np.full(9, 18), [20, 15, 20, 25])[-1][0]
    skill = compute_mean_live_skill([one_origin, None, three_origins])
    assert skill == pytest.approx({"mae": 4, "persistence_mae": 0, "coverage": 0.75})
    assert compute_mean_live_skill([None, create_adaptation_state(1)[0]]) is None


@pytest.mark.parametrize("width", [0.25, 0.55])
def test_interval_coverage_converges_to_80_percent(width):
    states = run_adaptation(simulate_noise(2500), 20 * np.exp([0, -width, 0, width]))
    early, late = (compute_live_skill(states[hour][0])["bands"][0]["coverage"] for hour in (150, -1))
    assert abs(early - 0.8) > 0.08
    assert abs(late - 0.8) < 0.05


def test_interval_scaling_is_bounded():
    state = run_adaptation(simulate_noise(1500, spread=2), [20, 19, 20, 21])[-1]
    curve, _ = apply_adaptation(make_curve([20, 19, 20, 21]), np.float32([20]), state)
    assert 17 < curve[..., P10].min() < curve[..., P90].max() < 23


def test_persistence_replaces_a_model_that_is_worse_for_days_until_it_recovers():
    inaccurate_states = run_adaptation(simulate_noise(200), [200, 150, 200, 250])
    assert not any(list_fallback_flags(inaccurate_states[:48]))
    assert all(list_fallback_flags(inaccurate_states[96:]))
    curve, fallback = apply_adaptation(make_curve([200] * 4), np.float32([17]), inaccurate_states[-1])
    assert fallback.all()
    assert curve[0, :, P50] == pytest.approx(17)
    assert curve[0, -1, P10] < curve[0, 0, P10] < 17 < curve[0, 0, P90] < curve[0, -1, P90]

    flags = list_fallback_flags(run_adaptation(simulate_noise(200), [20, 14, 20, 29], inaccurate_states[-1]))
    assert all(flags[:24])
    assert not flags[-1]


def test_negligible_errors_cause_no_fallback():
    assert not any(list_fallback_flags(run_adaptation(np.zeros(400), [0.2, 0, 0.1, 1])))


def test_missing_hours_leave_the_state_unchanged():
    state = run_adaptation(simulate_noise(120), [20, 18, 20, 22])[-1]
    assert np.array_equal(run_adaptation(create_nan_array(30), [20, 18, 20, 22], state)[-1], state)
