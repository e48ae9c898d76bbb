import numpy as np

from hazecast_edge.inference.onnx_stages import Stage
from hazecast_trainer.models.onnx_builder import Graph


def test_common_subexpressions_and_unused_nodes_are_eliminated():
    x = Graph().add_input("x", 2)
    x.log()
    total = (x * 2).exp() + (x * 2).exp()
    nodes = total.graph.build_model(out=(total, [2])).graph.node
    assert [node.op_type for node in nodes] == ["Mul", "Exp", "Add", "Identity"]


def test_a_spliced_model_shares_nodes_with_the_outer_graph():
    inner_x = Graph().add_input("x", 2)
    inner = inner_x.graph.build_model(out=(inner_x.exp() + 1, [2]))
    x = Graph().add_input("x", 2)
    model = x.graph.build_model(out=(x.exp() + x.graph.splice_model(inner, {"x": x}, "out"), [2]))
    (output,) = Stage(model.SerializeToString()).run({"x": np.zeros((1, 2), np.float32)})
    assert output.tolist() == [[3, 3]]
    assert [node.op_type for node in model.graph.node].count("Exp") == 1
