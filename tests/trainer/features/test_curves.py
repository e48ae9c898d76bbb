import numpy as np
import pytest

from hazecast_edge.data.forecasts import LEADS, OUTPUTS
from hazecast_edge.inference.onnx_stages import Stage
from hazecast_trainer.features.curves import convert_starter_forecast, restore_base_in_smoke
from hazecast_trainer.features.history_features import WINDOW_HOURS, encode_history
from hazecast_trainer.models.onnx_builder import Graph

MAX_TRAINED_LEVEL = 300


def compute_correction_shares(target, last_level, base_level):
    """Return the fraction [lead] of a correction that remains, after hours of 20 µg/m³ and `last_level`."""
    graph = Graph()
    history = encode_history(graph.add_input("history", WINDOW_HOURS))
    base = convert_starter_forecast(graph.add_input("base", LEADS, len(OUTPUTS)), history)
    restored = restore_base_in_smoke(base + 1, base, history, target, MAX_TRAINED_LEVEL)
    model = graph.build_model(shares=(restored - base, (len(OUTPUTS), LEADS)))
    inputs = {
        "history": np.array([[*[20] * (WINDOW_HOURS - 3), *[last_level] * 3]]),
        "base": np.full((1, LEADS, len(OUTPUTS)), base_level),
    }
    return Stage(model.SerializeToString()).run(inputs)[0][0, 0]


@pytest.mark.parametrize(
    ("target", "last_level", "base_level", "expected"),
    [
        pytest.param("pm25", 20, 20, [1, 1, 1, 1], id="steady clean air"),
        pytest.param("pm25", 200, 150, [1, 1, 1, 1], id="an episode that the starter does not hold"),
        pytest.param("pm25", 200, 200, [0, 0, 1, 1], id="held smoke within the training range"),
        pytest.param("pm25", 400, 300, [0, 0, 0, 0], id="smoke above the training range"),
        pytest.param("no2", 400, 400, [1, 1, 1, 1], id="a gas"),
    ],
)
def test_a_correction_yields_to_the_starter_only_where_its_smoke_rule_is_more_reliable(
    target, last_level, base_level, expected
):
    shares = compute_correction_shares(target, last_level, base_level)
    np.testing.assert_allclose(shares[[0, 5, 17, 95]], expected, atol=1e-3)
