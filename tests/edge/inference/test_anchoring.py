from datetime import UTC

import numpy as np
import pytest

from hazecast_edge.data.forecasts import LEADS, P10, P50, P90, RECENT_HOURS
from hazecast_edge.inference.adaptation import create_adaptation_state
from hazecast_edge.inference.forecaster import Forecaster, Prediction
from hazecast_edge.inference.model_file import load_model
from tests.support.forecasts import ORIGIN


@pytest.mark.parametrize(
    ("last_hours", "expected_start"),
    [([np.nan, 787], 701), ([8, 200], 178), ([80, 90], 71), ([8, 90], 20), ([30, 34], 20)],
)
def test_forecast_of_any_model_starts_from_a_sustained_or_extreme_level(last_hours, expected_start):
    observed = np.float32([[8] * (RECENT_HOURS - 2) + last_hours])
    prediction = Prediction(np.tile(np.float32([22, 12, 20, 34]), (1, LEADS, 1)), None)
    forecaster = Forecaster(load_model("starter"), UTC)
    (curve,) = forecaster.build_batch(
        ["roof"], ORIGIN, observed, prediction, create_adaptation_state(1)
    ).curve
    assert curve[[0, -1], P50] == pytest.approx([expected_start, 20], abs=0.5)
    assert ((curve[:, P10] <= curve[:, P50]) & (curve[:, P50] <= curve[:, P90])).all()
