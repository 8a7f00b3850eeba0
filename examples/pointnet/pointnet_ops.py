"""A plugin for PointNet++'s operators: two NumPy kernels, and one decomposition into standard operators."""

import math

import numpy as np

from npumake.plugins import Tensor, decomposition, kernel, macs, shapes


@shapes("pointnet2.FarthestPointSample")
def sample_shapes(points, *, count):
    return Tensor("float32", [points.shape[0], count, 3])


@macs("pointnet2.FarthestPointSample")
def sample_macs(points, *, count):
    """The squared distance of every point to each one that is taken, but the last."""
    return math.prod(points.shape) * (count - 1)


@kernel("pointnet2.FarthestPointSample")
def farthest_point_sample(points, *, count):
    """From [batch, points, 3]: the first point, and then each time the one farthest from all that were taken."""
    clouds = np.arange(len(points))
    nearest = np.full(points.shape[:2], np.inf)
    taken = [points[:, 0]]
    while len(taken) < count:
        nearest = np.minimum(nearest, np.square(points - taken[-1][:, None]).sum(-1))
        taken.append(points[clouds, nearest.argmax(1)])
    return np.stack(taken, axis=1)


@shapes("pointnet2.BallQuery")
def query_shapes(points, centres, *, radius, count):
    return Tensor("int64", [*centres.shape[:2], count])


@macs("pointnet2.BallQuery")
def query_macs(points, centres, *, radius, count):
    return math.prod(points.shape) * centres.shape[1]


@kernel("pointnet2.BallQuery")
def ball_query(points, centres, *, radius, count):
    """For each centre, the indices of the first `count` points within `radius`. The first fills any gap."""
    inside = np.square(centres[:, :, None] - points[:, None]).sum(-1) < radius**2
    first = np.argsort(~inside, axis=-1, kind="stable")[..., :count]
    return np.where(np.take_along_axis(inside, first, -1), first, first[..., :1])


@decomposition("pointnet2.GroupPoints")
def group_points(op, points, centres, indices):
    """To [batch, 3, centres, count], relative to each centre. The subtraction and the transpose reach the NPU."""
    grouped = op.GatherND(points, op.Unsqueeze(indices, axes=[-1]), batch_dims=1)
    return op.Transpose(op.Sub(grouped, op.Unsqueeze(centres, axes=[2])), perm=[0, 3, 1, 2])
