"""What `npumake init` learns by opening the model and trying it on the samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from npumake import api
from npumake.config.data import BY_TASK, Data, Evaluation
from npumake.config.preprocessing import StepData
from npumake.config.settings import InputSetting
from npumake.data.array_files import ArrayFile
from npumake.data.arrays import input_of
from npumake.data.find import class_folders, find_files, is_photo
from npumake.data.label_files import label_files
from npumake.data.photos import read_photo
from npumake.errors import NpumakeError, collected_warnings, listing
from npumake.evaluate.conventions import Convention, ConventionScore, ConventionTrial, likeliest, tied_with_best
from npumake.evaluate.detection.decoder import find_decoder, image_size
from npumake.evaluate.scoring.classes import class_count
from npumake.frontends.inputs import Dims, OpenSizesError
from npumake.graph.bundled_preprocessing import BundledPreprocessing
from npumake.graph.model import Graph

_SIZES_READ = 16
_USUAL_SIDE = 224
_STRIDE = 32


@dataclass(frozen=True)
class Survey:
    shapes: Mapping[str, list[int]] = field(default_factory=dict)
    """For the inputs whose sizes the model leaves open."""
    steps: Sequence[StepData] = ()
    takes_photos: bool = False
    """Whether the steps are needed. For prepared arrays they are only shown."""
    convention: Convention | None = None
    scores: Sequence[ConventionScore] = ()
    """The best first. Empty where the convention is a guess."""
    evaluation: Evaluation | None = None
    notes: Sequence[str] = ()


def survey(model: str, shapes: Mapping[str, list[int]], calibration: Data, evaluation: Evaluation | None) -> Survey:
    """`evaluation` is what the user asked for. Without one, the calibration samples serve if they prove labelled."""
    files = sample_files(evaluation.data if evaluation else calibration)
    try:
        graph, all_shapes = _imported(model, shapes, files)
    except NpumakeError as error:
        return Survey(shapes, evaluation=evaluation, notes=[f"the model does not open as it is: {error}"])
    notes = [
        f'the model leaves the size of "{name}" open, and {each} is a guess\n  set it:  --input-shape'
        for name, each in all_shapes.items()
        if name not in shapes
    ]
    found = Survey(all_shapes, evaluation=evaluation, notes=notes)
    size, image = image_size(graph), input_of(graph, graph.inputs[0])
    has_photos = any(map(is_photo, files))
    if has_photos and len(image.shape) == 3:  # It lacks its batch axis or, being grey, its channel axis.
        size = (image.shape[0], image.shape[1]) if image.channels_last else (image.shape[1], image.shape[2])
    if BundledPreprocessing.from_metadata(graph.metadata).steps:
        return found
    if not size or len(graph.inputs) > 1 or image.channels not in (1, 3):
        inputs = listing(f'"{each.name}" {list(each.shape)}' for each in graph.inputs)
        note = (
            f"no preprocessing was written: photos feed one input of 1 or 3 channels, but the model takes {inputs}\n"
            "  give .npy or .npz samples, or fix the other inputs with  inputs: {NAME: {value: ...}}"
        )
        return replace(found, notes=[*notes, note]) if has_photos else found
    decoder = find_decoder(graph, evaluation.decoder if evaluation else None)
    some = files[:: len(files) // _SIZES_READ + 1]
    photos_fit = bool(some) and all(is_photo(each) and read_photo(each).size[::-1] == size for each in some)
    first = likeliest(
        image, decoder.head if decoder else None, bool(class_count(graph.outputs[0])), photos_fit or size[0] != size[1]
    )
    found = replace(found, steps=first.steps(size), convention=first, takes_photos=has_photos or not files)
    scored = evaluation or Evaluation(calibration, held_out=True)
    scored = replace(scored, metric=scored.metric or BY_TASK)
    if not (files and found.takes_photos and _seems_labelled(scored, files)):
        return found
    try:
        with collected_warnings():  # The build gives them.
            scores = ConventionTrial(graph, size, scored, api.all_cores()).ranked(first, photos_fit)
    except NpumakeError as error:
        if scored.labels or scored.classes:
            raise
        return replace(found, notes=[*notes, f"the samples could not be scored: {error}"])
    best, scored = scores[0].convention, replace(scored, metric=scores[0].metric)
    if tied := [f"{each.color} with {each.range}" for each in tied_with_best(scores)]:
        notes.append(
            f"the samples cannot tell {best.color} with {best.range} from {listing(tied, most=3)}\n"
            "  check it against the model's training, or give more or harder samples"
        )
    return replace(found, steps=best.steps(size), convention=best, scores=scores, evaluation=scored, notes=notes)


def sample_files(data: Data) -> list[Path]:
    try:
        return find_files(data.sources, text=None)
    except NpumakeError:
        return []  # They may come later.


def _seems_labelled(evaluation: Evaluation, files: Sequence[Path]) -> bool:
    return bool(evaluation.labels or len(class_folders(evaluation.data.sources)) > 1 or label_files(None, files))


def _imported(model: str, shapes: Mapping[str, list[int]], files: Sequence[Path]) -> tuple[Graph, dict[str, list[int]]]:
    """Import the model, with sizes from the samples where it leaves them open. Return all the shapes that were set."""

    def attempt(given: Mapping[str, list[int]]) -> tuple[Graph, dict[str, list[int]]]:
        inputs = {name: InputSetting(shape) for name, shape in given.items()}
        with collected_warnings():  # The build gives them.
            return api.import_model(model, inputs, None, api.all_cores()), dict(given)

    try:
        return attempt(shapes)
    except OpenSizesError as error:
        guesses = {name: _guessed_shape(name, sizes, files) for name, sizes in error.sizes.items()}
        if not all(guesses.values()):
            raise
    return attempt({**shapes, **guesses})


def _guessed_shape(name: str, sizes: Dims, files: Sequence[Path]) -> list[int]:
    """Fill in the open sizes from the first sample. Empty if that does not tell them."""
    known = [size for size in sizes[1:] if isinstance(size, int)]
    if files and not is_photo(files[0]) and files[0].suffix.lower() in (".npy", ".npz"):
        arrays = ArrayFile(files[0]).arrays()
        shape = list(arrays.get(name, next(iter(arrays.values()))).shape)[1 - len(sizes) :] if len(sizes) > 1 else []
        for each in (shape, [*shape[-1:], *shape[:-1]], [*shape[1:], *shape[:1]]):
            if len(each) == len(sizes) - 1 and all(
                isinstance(s, str) or s == n for s, n in zip(sizes[1:], each, strict=True)
            ):
                return [int(sizes[0]), *each]
        return []
    if len(sizes) != 4 or not {1, 3} & set(known):
        return []
    side = _USUAL_SIDE
    if files and is_photo(files[0]):  # Small photos are hardly meant to be enlarged.
        side = min(max(*read_photo(files[0]).size, _STRIDE) // _STRIDE * _STRIDE, side)
    usual = [1, side, side, 3] if sizes[3] in (1, 3) else [1, 3, side, side]
    return [size if isinstance(size, int) else each for size, each in zip(sizes, usual, strict=True)]
