"""The overlap of oriented boxes."""

import numpy as np

from npumake.numerics import Array


def polygon_overlaps(ours: Array, theirs: Array) -> Array:
    """The intersection over union of each of our convex polygons, [polygons, corners, 2], with each of theirs."""
    import shapely

    first, second = (shapely.convex_hull(shapely.multipoints(each)) for each in (ours, theirs))
    shared = shapely.area(shapely.intersection(first[:, None], second))
    return np.asarray(shared / np.maximum(shapely.area(first)[:, None] + shapely.area(second) - shared, 1e-12))
