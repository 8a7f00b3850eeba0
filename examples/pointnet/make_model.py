"""Writes a small PointNet++ that tells four solids apart, and clouds of points on them, to examples/data/pointnet.

The shared MLP keeps its random weights, and the last layer is fitted by least squares, so NumPy is all it takes.
"""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from pointnet_ops import ball_query, farthest_point_sample

DATA = Path(__file__).parent.parent / "data/pointnet"
POINTS, CENTRES, NEIGHBOURS, RADIUS = 512, 32, 16, 0.5
WIDTHS = (3, 32, 64)
CLOUDS_OF_EACH = {"train": 60, "calib": 8, "eval": 25}
SOLIDS = {  # Each is where a norm equals 1. They are in alphabetical order, as class folders are numbered.
    "cube": lambda p: np.abs(p).max(-1),
    "cylinder": lambda p: np.maximum(np.hypot(p[..., 0], p[..., 1]), np.abs(p[..., 2])),
    "octahedron": lambda p: np.abs(p).sum(-1),
    "sphere": lambda p: np.linalg.norm(p, axis=-1),
}


def clouds(random: np.random.Generator, solid: str, count: int) -> np.ndarray:
    directions = random.normal(size=(count, POINTS, 3))
    surface = directions / SOLIDS[solid](directions)[..., None]
    return (surface + random.normal(0, 0.01, surface.shape)).astype(np.float32)


def features(points: np.ndarray, layers: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    centres = farthest_point_sample(points, count=CENTRES)
    indices = ball_query(points, centres, radius=RADIUS, count=NEIGHBOURS)
    x = points[np.arange(len(points))[:, None, None], indices] - centres[:, :, None]
    for weights, bias in layers:
        x = np.maximum(x @ weights.T + bias, 0)
    return x.max(2).mean(1)


def network(
    layers: list[tuple[np.ndarray, np.ndarray]], classifier: np.ndarray, offsets: np.ndarray
) -> onnx.ModelProto:
    node, custom = helper.make_node, {"domain": "pointnet2"}
    nodes = [
        node("FarthestPointSample", ["points"], ["centres"], "sample", count=CENTRES, **custom),
        node("BallQuery", ["points", "centres"], ["indices"], "query", radius=RADIUS, count=NEIGHBOURS, **custom),
        node("GroupPoints", ["points", "centres", "indices"], ["x0"], "group", **custom),
    ]
    constants = {"classifier": classifier, "offsets": offsets}
    for n, (weights, bias) in enumerate(layers):
        constants |= {f"weights{n}": weights[..., None, None], f"bias{n}": bias}
        nodes += [
            node("Conv", [f"x{n}", f"weights{n}", f"bias{n}"], [f"mlp{n}"]),
            node("Relu", [f"mlp{n}"], [f"x{n + 1}"]),
        ]
    nodes += [
        node("ReduceMax", [f"x{len(layers)}"], ["balls"], axes=[3], keepdims=0),
        node("ReduceMean", ["balls"], ["cloud"], axes=[2], keepdims=0),
        node("Gemm", ["cloud", "classifier", "offsets"], ["scores"]),
    ]
    graph = helper.make_graph(
        nodes,
        "pointnet",
        [helper.make_tensor_value_info("points", onnx.TensorProto.FLOAT, [1, POINTS, 3])],
        [helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, [1, len(SOLIDS)])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("pointnet2", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def main() -> None:
    random = np.random.default_rng(0)
    layers = [(random.normal(0, (2 / i) ** 0.5, (o, i)), random.normal(0, 0.1, o)) for i, o in pairwise(WIDTHS)]
    seen = np.concatenate([features(clouds(random, solid, CLOUDS_OF_EACH["train"]), layers) for solid in SOLIDS])
    wanted, centred = np.eye(len(SOLIDS)).repeat(CLOUDS_OF_EACH["train"], axis=0), seen - seen.mean(0)
    classifier = np.linalg.solve(centred.T @ centred + 0.01 * np.eye(WIDTHS[-1]), centred.T @ wanted)
    for part in ("calib", "eval"):
        for solid in SOLIDS:
            (DATA / part / solid).mkdir(parents=True, exist_ok=True)
            for number, cloud in enumerate(clouds(random, solid, CLOUDS_OF_EACH[part])):
                np.save(DATA / part / solid / f"{number:02}.npy", cloud[None])
    onnx.save(network(layers, classifier, wanted.mean(0) - seen.mean(0) @ classifier), DATA / "pointnet.onnx")
    print(f"wrote {DATA}")


if __name__ == "__main__":
    main()
