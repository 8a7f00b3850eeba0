"""An Einsum of two tensors reaches the NPU as a MatMul."""

import numpy as np
import onnx
import pytest
from onnx import helper

from harness import parsed
from npumake.graph.session import Session


@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("aecd,abcd->acbe", (2, 3, 4, 5), (2, 6, 4, 5)),
        ("abcd, cde -> abe", (2, 3, 3, 3), (3, 3, 4)),
        ("...ij,...kj->...ki", (2, 3, 4, 5), (2, 3, 4, 5)),
        ("i,j->ji", (3,), (4,)),
        ("...ij,...jk->...ik", (2, 4, 5), (1, 5, 4)),
        ("ii,ij->j", (3, 3), (3, 4)),
        ("ij,jk->k", (2, 3), (3, 4)),
        # onnxruntime refuses these three.
        ("...ij,...jk->...ik", (4, 5), (3, 5, 2)),
        ("aj,jB", (2, 3), (3, 4)),
        ("...i,...i", (2, 1, 3), (4, 3)),
    ],
)
def test_equations(tmp_path, equation, a, b):
    feeds = {name: np.random.default_rng(0).normal(size=shape).astype("f") for name, shape in (("a", a), ("b", b))}
    expected = np.einsum(equation, *feeds.values())
    *inputs, output = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)
        for name, array in (*feeds.items(), ("y", expected))
    )
    nodes = [helper.make_node("Einsum", ["a", "b"], ["x"], equation=equation), helper.make_node("Tanh", ["x"], ["y"])]
    graph = helper.make_graph(nodes, "einsum", inputs, [output])
    mblt = parsed(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), tmp_path)
    assert any(node.op == "MatMul" for node in mblt.body.nodes)
    np.testing.assert_allclose(Session(mblt.graph).run(feeds)["y"], np.tanh(expected), atol=1e-5)
