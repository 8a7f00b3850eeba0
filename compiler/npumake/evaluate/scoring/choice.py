"""Chooses the metric: the one that the manifest names, or else the usual one for the model's task."""

from importlib import import_module
from pathlib import Path

from npumake.config.data import BY_TASK, WER, Function, ObjectKind
from npumake.data.arrays import input_of
from npumake.data.label_files import PICTURES, holds_pictures, is_coco, label_files
from npumake.data.pictures import is_mask
from npumake.errors import NpumakeError
from npumake.evaluate.noise import SELECTING
from npumake.evaluate.scoring.classes import class_count
from npumake.evaluate.scoring.maps import OutputMap, last_computation
from npumake.evaluate.scoring.metric import Metric, ScoringTask
from npumake.evaluate.scoring.own import UserMetric
from npumake.graph.model import Graph

_BY_KIND = {ObjectKind.MASKS: "mask_map", ObjectKind.POSES: "keypoint_map", ObjectKind.ORIENTED: "obb_map"}
_NORMALIZING = ("Div", "Mul", "Tanh", "ReduceMean", "BatchNormalization", "LayerNormalization", "RMSNormalization")
"""Embeddings end in one of these, and class scores hardly ever do."""
_CHOOSING = ("Softmax", "LogSoftmax", "ArgMax")
_COARSEST_MAP = 1 / 8
"""Of the input's size. Anything coarser is features, or a detector's head."""
_LABELS_READ = 8


def metric_for(task: ScoringTask) -> Metric | None:
    """Make the evaluation's metric. Where none is asked for and the task is not clear, return None."""
    if isinstance((evaluation := task.evaluation).metric, Function):
        return UserMetric(task)
    if (name := metric_name(task)) is None:
        return None
    if task.has_encoder and name != WER:
        raise NpumakeError(
            f"evaluation.metric: {name} does not suit an encoder-decoder, which is scored by the text that it writes\n"
            "  choose wer, or a function of your own"
        )
    metric: type[Metric] = import_module(f"npumake.evaluate.metrics.{name}").METRIC
    for key in ("labels", "postprocess", "decoder", "classes"):
        if getattr(evaluation, key) and key not in metric.reads:
            raise NpumakeError(
                f"evaluation.{key}: metric {name} has no use for it\n  remove it, or choose another metric"
            )
    return metric(task)


def metric_name(task: ScoringTask) -> str | None:
    """Where a score is asked for and the task is not clear, this is map, whose error says how to decode the outputs."""
    chosen = task.evaluation.metric
    return str(chosen) if chosen and chosen != BY_TASK else _usual_metric(task) or ("map" if chosen else None)


def _usual_metric(task: ScoringTask) -> str | None:
    """Name the metric that suits the model's outputs and the kind of labels."""
    graph, evaluation, labels = task.graph, task.evaluation, task.evaluation.labels
    boxes = "map" if evaluation.metric else "map50"
    if task.writes_text:
        return WER
    if evaluation.postprocess:
        return boxes
    if task.decoder:
        return _BY_KIND.get(task.decoder.head.kind, boxes)
    if labels and labels.is_dir():
        return _for_label_folder(task, labels)
    if evaluation.classes or labels:
        return "map" if is_coco(labels) else "top1"
    last = last_computation(graph, first := graph.outputs[0])
    is_embedding = first.is_float and last is not None and last.op in _NORMALIZING
    if class_count(first):
        return "cosine" if is_embedding else "top1"
    if is_embedding and len(first.shape) == 3 and last and last.op.endswith("Normalization"):
        return "cosine"
    selects = any(node.op in SELECTING and node.op != "ArgMax" for node in graph.nodes)
    return boxes if selects else _for_map(graph)


def _for_label_folder(task: ScoringTask, labels: Path) -> str:
    """The labels decide between masks and pictures, since the scores of three classes have the shape of a picture."""
    if class_count(task.graph.outputs[0]) and task.evaluation.classes:
        return "top1"
    if not ((found := OutputMap.of(task.graph)) and holds_pictures(labels)):
        return "map"
    files = label_files(labels, (each.file for each in task.samples[:_LABELS_READ]), PICTURES).values()
    are_masks = bool(files) and all(is_mask(each, max(found.channels, 2)) for each in files)
    return "miou" if are_masks else _for_map(task.graph) or "miou"


def _for_map(graph: Graph) -> str | None:
    """A map with the input's channels and at least its size is a picture, unless the model chooses among them."""
    found = OutputMap.of(graph)
    if found is None or found.scale < _COARSEST_MAP or (len(found.tensor.shape) == 3 and found.scale != 1):
        return None
    colours = next(input_of(graph, each).channels for each in graph.inputs if len(each.shape) == 4)
    if found.holds_classes or found.last_op in _CHOOSING or found.channels not in (1, 3):
        return "miou"
    if found.channels == colours and found.scale >= 1:
        return "psnr"
    return "miou" if found.last_op == "Sigmoid" and found.channels == 1 else None
