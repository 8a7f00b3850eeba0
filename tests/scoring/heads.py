"""Detectors whose outputs hold known objects, in each family's own form. On a black picture they find nothing."""

import numpy as np

from nets import Net

SIZE, STRIDES, CLASSES = (64, 96), (8, 16, 32), 3
ANCHORS = np.reshape([10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326], (3, 3, 2))
CELLS = np.array([(x, y, s) for s in STRIDES for y in range(SIZE[0] // s) for x in range(SIZE[1] // s)], float)
CENTRES = (CELLS[:, :2] + 0.5) * CELLS[:, 2:]
OBJECTS = [(26, (4, 12, 44, 28), 0.9, 2), (27, (4, 12, 46, 28), 0.8, 2), (111, (32, 24, 80, 56), 0.6, 0)]
"""The cell, box, score and class of each. The second is the first again, from the next cell."""
KEPT = [0, 2]
POINTS = np.array([(-4, -2, 0.9), (6, 3, 0.1)])
"""From a box's centre."""
FAINT = 1e-4


def logit(chance):
    return np.log(chance / (1 - chance))


def _centred(boxes):
    boxes = np.array(boxes, float)
    return np.concatenate([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1)


def _planted(found):
    """For each cell: its box as centre and size, and its scores."""
    boxes, scores = np.hstack([CENTRES, 2 * CELLS[:, [2, 2]]]), np.full((len(CELLS), CLASSES), FAINT)
    for cell, box, score, label in OBJECTS if found else ():
        boxes[cell], scores[cell, label] = _centred(box), score
    return boxes, scores


def _maps(**tables):
    """Cut each table of a row for each cell into a map for each stride."""
    return {
        f"{name}{stride}": table[CELLS[:, 2] == stride].T.reshape(1, -1, SIZE[0] // stride, SIZE[1] // stride)
        for stride in STRIDES
        for name, table in tables.items()
    }


def prototypes():
    """The first is positive above the input's row 20, and the second below it."""
    upper = np.where(np.arange(SIZE[0] // 4) < 5, 4.0, -4.0)[:, None] * np.ones(SIZE[1] // 4)
    return np.stack([upper, -upper])[None]


def _extras(kind, boxes, raw):
    if kind == "seg":
        return np.eye(2)[(np.arange(len(boxes)) > 100).astype(int)]
    if kind == "obb":  # A quarter turn, with the sides swapped, is the same box.
        return np.full((len(boxes), 1), logit(0.75) if raw else np.pi / 2)
    if kind != "pose":
        return np.zeros((len(boxes), 0))
    places, visible = boxes[:, None, :2] + POINTS[:, :2], np.tile(POINTS[:, 2:], (len(boxes), 1, 1))
    if raw:
        places, visible = (places / CELLS[:, None, 2:] - CELLS[:, None, :2]) / 2, logit(visible)
    return np.concatenate([places, visible], -1).reshape(len(boxes), -1)


def yolov8(found, kind="detect", fractions=False):
    boxes, scores = _planted(found)
    extras, boxes = _extras(kind, boxes, raw=False), boxes[:, [0, 1, 3, 2]] if kind == "obb" else boxes
    table = np.hstack([boxes / np.tile(SIZE[::-1], 2) if fractions else boxes, scores, extras])
    return {"output0": table.T[None]} | ({"output1": prototypes()} if kind == "seg" else {})


def yolov8_raw(found, kind="detect", joined=False, channels_last=False):
    boxes, scores = _planted(found)
    extras, shifts, sizes = _extras(kind, boxes, raw=True), boxes[:, :2] - CENTRES, boxes[:, 2:]
    if kind == "obb":
        shifts, sizes = shifts[:, ::-1] * (1, -1), sizes[:, ::-1]
    sides = np.hstack([sizes / 2 - shifts, sizes / 2 + shifts]) / CELLS[:, 2:]
    weights = np.clip(1 - np.abs(sides[..., None] - np.arange(16)), 1e-9, 1)
    tables = {"box": 21 + np.log(weights).reshape(-1, 64), "class": logit(scores)} | (
        {"extra": extras} if extras.size else {}
    )
    maps = _maps(all=np.hstack([*tables.values()])) if joined else _maps(**dict(reversed(tables.items())))
    maps |= {"prototypes": prototypes()} if kind == "seg" else {}
    return {name: np.moveaxis(each, 1, -1) if channels_last else each for name, each in maps.items()}


def _with_objectness(scores):
    best = scores.max(1, keepdims=True)
    return np.hstack([np.sqrt(best), scores / np.sqrt(best)])


def yolox(found, form="table"):
    boxes, scores = _planted(found)
    raw, scores = (
        np.hstack([boxes[:, :2] / CELLS[:, 2:] - CELLS[:, :2], np.log(boxes[:, 2:] / CELLS[:, 2:])]),
        _with_objectness(scores),
    )
    if form == "maps":
        return _maps(scores=logit(scores[:, 1:]), box=raw, objectness=logit(scores[:, :1]))
    return {"output": np.hstack([raw if form == "table" else boxes, scores])[None]}


def yolov5(found, raw=False):
    """The objects are in each cell's last anchor."""
    by_anchor = []
    for anchor in range(3):
        boxes, scores = _planted(found and anchor == 2)
        anchors = ANCHORS[np.searchsorted(STRIDES, CELLS[:, 2]), anchor]
        shares = np.hstack([boxes[:, :2] / CELLS[:, 2:] - CELLS[:, :2] + 0.5, np.sqrt(boxes[:, 2:] / anchors)]) / 2
        table = np.hstack([shares if raw else boxes, _with_objectness(scores)])
        by_anchor.append(logit(table) if raw else table)
    if raw:
        return _maps(head=np.hstack(by_anchor))
    return {"output0": np.vstack([each[CELLS[:, 2] == stride] for stride in STRIDES for each in by_anchor])[None]}


def detr(found, empty_class=True):
    boxes, scores = (each[[0, 26, 111]] for each in _planted(found))
    logits = 3 + np.log(np.hstack([scores, 1 - scores.sum(1, keepdims=True)])) if empty_class else logit(scores)
    return {"logits": logits[None], "pred_boxes": (boxes / np.tile(SIZE[::-1], 2))[None], "hidden": np.ones((1, 3, 8))}


def model(form, /, **options):
    """A model that gives the form's objects for any picture with a bright pixel."""
    net = Net()
    image = net.Conv(net.input("images", [1, 3, *SIZE]), np.ones((1, 3, 1, 1)))
    lit = net.Clip(net.Mul(net.ReduceMax(image, keepdims=0), 100.0), 0.0, 1.0)
    blank, full = form(False, **options), form(True, **options)
    return net.model(*(net.Add(net.Mul(lit, full[name] - blank[name]), blank[name], out=name) for name in full))
