"""What the import spells out computes what onnxruntime does, and compiles for the NPU.

For a longer run:  NPUMAKE_RANDOM_GRAPHS=5000 pytest -n auto tests/compiler/test_spelled_graphs.py
"""

import os

import pytest

from harness import ALL_WIDE, Built, onnxruntime_of, parsed, sqnr
from npumake.graph.session import Session
from seeds import seeds
from spelled_graphs import spelled_graph

COUNT = int(os.environ.get("NPUMAKE_RANDOM_GRAPHS", "48"))
BODY = {"float_decode": False}


@pytest.mark.parametrize("seed", range(COUNT))
def test_the_import_is_exact_and_leaves_only_masks_to_the_cpu(seed, tmp_path):
    model, feeds = spelled_graph(seed)
    mblt = parsed(model, tmp_path, body=BODY)
    expected, actual = onnxruntime_of(model.SerializeToString())(feeds), Session(mblt.graph, optimize=False).run(feeds)
    assert min(sqnr(expected[name], actual[name]) for name in expected) > 70
    graph = mblt.graph
    on_data = graph.descendants(node for x in graph.inputs if x.is_float for node in graph.consumers[x])
    on_data = {node for node in on_data if not node.name.startswith("attention_mask")}
    assert [(node.op, mblt.placements[node]) for node in on_data if not mblt.placements[node].is_supported] == []


@pytest.mark.parametrize("seed", seeds(range(COUNT // 4)))
def test_it_compiles(seed, tmp_path):
    model, feeds = spelled_graph(seed)

    def draw(random, tensor):
        return random.normal(size=tensor.shape) if tensor.is_float else random.permuted(feeds[tensor.name])

    for name, quantization, least_db in (("wide", ALL_WIDE, 35), ("default", {}, 12)):
        built = Built(model, tmp_path / name, count=8, draw=draw, body=BODY, quantization=quantization)
        built.assert_exact()
        assert built.worst_db(built.samples) > least_db
