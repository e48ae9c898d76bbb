from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.signal import lfilter

from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.neighbours import NO_GROUP
from hazecast_trainer.imputation.gap_features import GapFeatureExtractor
from hazecast_trainer.imputation.gaps import MAX_GAP_HOURS, Gaps
from hazecast_trainer.imputation.impute import impute_quantity
from hazecast_trainer.registry import IMPUTER_NAMES

NAN = np.nan


def create_table(pm25, **channels):
    values = np.stack([pm25, *channels.values()], axis=-1).astype(np.float32)
    return HourlyTable(0, tuple(f"s{index}" for index in range(len(values))), ("pm25", *channels), values)


def simulate_correlated_series(sensor_count, hour_count=2400):
    """Return [sensor, hour]: one common signal, with a different gain and noise for each sensor."""
    rng = np.random.default_rng(0)
    signal = lfilter([0.2], [1, -0.95], rng.normal(size=hour_count))
    gains = 1 + np.arange(sensor_count)[:, None] / 2
    return 30 * np.exp(signal + 0.05 * rng.normal(size=(sensor_count, hour_count))) * gains


def measure_rmi_error_ratio(table, groups):
    """Return RMI's error over linear interpolation's, on 48-hour gaps in the first sensor."""
    is_masked = (np.arange(table.length) % 200 - 100) // 48 == 0
    masked = replace(table, values=table.values.copy())
    masked.values[0, is_masked, 0] = NAN
    rmi, linear = (
        impute_quantity(masked, np.array(groups), method)[0] - table.values[0, :, 0]
        for method in ("rmi", "linear")
    )
    return np.linalg.norm(rmi) / np.linalg.norm(linear)


@pytest.mark.parametrize(("method", "expected"), [("linear", [4, 6]), ("mean", [5, 5]), ("spline", [4, 6])])
def test_baseline_imputers_fill_only_interior_gaps(method, expected):
    imputed = impute_quantity(create_table([[NAN, 2, NAN, NAN, 8, NAN]]), np.zeros(1, int), method)
    np.testing.assert_allclose(imputed, [[NAN, 2, *expected, 8, NAN]])


def test_spline_recovers_a_parabola():
    parabola = (np.arange(21.0) - 10) ** 2 + 1
    table = create_table([np.where(np.abs(np.arange(21) - 10) < 2, NAN, parabola)])
    np.testing.assert_allclose(impute_quantity(table, np.zeros(1, int), "spline")[0], parabola, atol=0.01)


def test_a_gap_above_the_maximum_length_stays_missing():
    pm25 = np.array([[1, *[NAN] * (MAX_GAP_HOURS + 1), 1, *[NAN] * MAX_GAP_HOURS, 1]])
    assert np.isnan(impute_quantity(create_table(pm25), np.zeros(1, int))).sum() == MAX_GAP_HOURS + 1


def test_rmi_uses_neighbours_with_a_different_gain():
    assert measure_rmi_error_ratio(create_table(simulate_correlated_series(3)), [0, 0, 0]) < 0.25


def test_rmi_uses_another_channel():
    pm25, pm10 = simulate_correlated_series(2)
    assert measure_rmi_error_ratio(create_table([pm25], pm10=[pm10]), [0]) < 0.3


def test_rmi_ignores_other_groups_and_is_no_worse_than_linear_without_covariates():
    assert 0.7 < measure_rmi_error_ratio(create_table(simulate_correlated_series(3)), [NO_GROUP, 0, 0]) < 1.02


def test_rmi_learns_the_daily_cycle():
    assert measure_rmi_error_ratio(create_table([30 + 20 * np.sin(np.arange(2400) * np.pi / 12)]), [0]) < 0.2


def test_features_of_a_synthetic_gap_ignore_the_readings_inside_it():
    pm25 = simulate_correlated_series(1)
    gap = Gaps(*np.array([[0], [530], [500], [600]]))
    masked = np.where((np.arange(2400) > 500) & (np.arange(2400) < 600), NAN, pm25)
    synthetic, real = (
        GapFeatureExtractor(values, 5).extract_features(gap, None, [])[0] for values in (pm25, masked)
    )
    np.testing.assert_allclose(synthetic, real, atol=1e-6)


@given(
    st.sampled_from(IMPUTER_NAMES),
    arrays(
        float,
        st.tuples(st.just(2), st.integers(1, 3), st.integers(1, 80)),
        elements=st.sampled_from([NAN, 0, 3, 1500]),
    ),
)
def test_readings_are_unchanged_and_every_interior_gap_gets_a_valid_value(method, columns):
    pm25, pm10 = columns
    imputed = impute_quantity(create_table(pm25, pm10=pm10), np.zeros(len(pm25), int), method)
    present = ~np.isnan(pm25)
    interior = (np.cumsum(present, axis=1) > 0) & (np.cumsum(present[:, ::-1], axis=1)[:, ::-1] > 0)
    assert (imputed[present] == pm25[present]).all()
    assert (~np.isnan(imputed) == interior).all()
    assert ((imputed[interior] >= 0) & (imputed[interior] <= 2000)).all()
