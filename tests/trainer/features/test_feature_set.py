import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hazecast_edge.inference.onnx_stages import Stage
from hazecast_trainer.features.feature_set import compute_span_means
from hazecast_trainer.models.onnx_builder import Graph


@given(st.lists(st.floats(-3, 3) | st.just(np.nan), min_size=12, max_size=12))
def test_a_span_mean_uses_the_span_or_else_the_nearest_values(values):
    means = compute_span_means(*Graph().add_input("x", 12).fill_missing(), [(2, 6)], 12)
    stage = Stage(means.graph.build_model(out=(means, [1])).SerializeToString())
    actual, span = stage.run({"x": np.float32([values])})[0].item(), np.array(values)[::-1][2:6]
    if not np.isnan(span).all():
        assert abs(actual - np.nanmean(span)) < 0.05
    elif not np.isnan(values).all():
        assert np.nanmin(values) - 0.01 <= actual <= np.nanmax(values) + 0.01
    else:
        assert actual == 0
