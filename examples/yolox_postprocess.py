"""Decodes YOLOX's raw head, for  evaluation: {postprocess: yolox_postprocess.py:detections}."""

import math

import numpy as np

STRIDES = (8, 16, 32)
LEAST_SCORE = 0.01
MOST_OVERLAP = 0.65


def detections(outputs):
    """Rows of x1, y1, x2, y2, score and class, in the pixels of the model's square input."""
    (head,) = outputs.values()
    head = head[0]  # A row for each cell: offset, log of size, objectness, then a probability for each class.
    cells, strides = grid(len(head))
    centres, sizes = (head[:, :2] + cells) * strides, np.exp(head[:, 2:4]) * strides
    scores = head[:, 4:5] * head[:, 5:]
    rows = np.column_stack([centres - sizes / 2, centres + sizes / 2, scores.max(1), scores.argmax(1)])
    return suppress(rows[rows[:, 4] > LEAST_SCORE])


def grid(count):
    """The column, the row and the stride of each of `count` cells."""
    side = round(math.sqrt(count / sum(stride**-2 for stride in STRIDES)))
    cells = np.array([(x, y, s) for s in STRIDES for y in range(side // s) for x in range(side // s)])
    return cells[:, :2], cells[:, 2:]


def suppress(rows):
    """Drops each box that overlaps a better one of its class."""
    rows, kept = rows[np.argsort(-rows[:, 4], kind="stable")], []
    while len(rows):
        best, rows = rows[0], rows[1:]
        kept.append(best)
        shared = (np.minimum(rows[:, 2:4], best[2:4]) - np.maximum(rows[:, :2], best[:2])).clip(0).prod(1)
        joined = (rows[:, 2:4] - rows[:, :2]).prod(1) + (best[2:4] - best[:2]).prod() - shared
        rows = rows[(rows[:, 5] != best[5]) | (shared <= MOST_OVERLAP * joined)]
    return np.reshape(kept, (-1, 6))
