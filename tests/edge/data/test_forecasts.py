import numpy as np
import pytest

from hazecast_edge.data.forecasts import compute_pinball_loss
from tests.support.forecasts import make_forecast_batch


def test_select_rows_equals_a_batch_of_those_sensors():
    selected = make_forecast_batch({"a": 5, "b": 20, "c": 80}).select_rows([2, 0])
    np.testing.assert_equal(vars(selected), vars(make_forecast_batch({"c": 80, "a": 5})))
    assert selected.median[:, 0].tolist() == [80, 5]
    assert selected.exceedance_probability[:, 1] == pytest.approx([1, 0], abs=0.05)


def test_pinball_loss_weights_each_side_by_its_quantile():
    losses = compute_pinball_loss(np.array([[2.0], [-2.0]]), np.array([0.1, 0.5, 0.9]))
    np.testing.assert_allclose(losses, [[0.2, 1, 1.8], [1.8, 1, 0.2]])
