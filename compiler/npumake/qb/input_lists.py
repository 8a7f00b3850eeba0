"""The vendor's JSON list for a model with several inputs: a path for each input of each sample."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from npumake.config.document import Document, KeyPath, read_document
from npumake.config.schema import problems_in
from npumake.data.array_files import ArrayFile, save_arrays
from npumake.errors import ConfigError, NpumakeError, listing, warn
from npumake.numerics import Array

NAMES, SHAPES, PATHS = "input names", "input shapes", "calib paths"
MOST_LISTED = 5

_TEXTS = {"type": "array", "minItems": 1, "items": {"type": "string"}}
_INFO = {
    "type": "object",
    "required": [NAMES],
    "properties": {
        NAMES: {**_TEXTS, "uniqueItems": True},
        SHAPES: {"type": "array", "items": {"type": "array", "items": {"type": "integer"}}},
    },
}
_SCHEMA = {
    "type": "object",
    "required": ["info", PATHS],
    "additionalProperties": False,
    "properties": {"info": _INFO, PATHS: {"type": "array", "minItems": 1, "items": _TEXTS}, "metadata": {}},
}


def is_input_list(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() == ".json"


def gather_inputs(file: Path, folder: Path, inputs: Mapping[str, list[int]] | None = None) -> Path:
    """Writes each sample as a .npz file in `folder`, named for its line. `inputs` are the model's shapes, if known."""
    document, inputs = read_document(file), inputs or {}
    _refuse(problems_in(document, (), _SCHEMA))
    names, rows = document.data["info"][NAMES], document.data[PATHS]
    remedy = f"the model's inputs are {listing(inputs)}"
    _refuse([document.problem(("info", NAMES), f'lacks "{each}"', remedy) for each in inputs if each not in names])
    counted: list[tuple[KeyPath, list[object]]] = [
        (("info", SHAPES), document.data["info"].get(SHAPES, names)),
        *(((PATHS, n), r) for n, r in enumerate(rows)),
    ]
    remedy = f"give one for each of {', '.join(names)}"
    _refuse(
        [document.problem(at, f"has {len(each)} item(s)", remedy) for at, each in counted if len(each) != len(names)]
    )
    problems: list[str] = []
    for number in range(len(rows)):
        arrays = dict(_arrays(document, number, inputs, problems))
        if not problems:
            line = document.location(PATHS, number).line
            save_arrays(arrays, folder / f"{number:06} at {file.name} line {line}.npz")
    _refuse(problems)
    return folder


def _arrays(
    document: Document, number: int, inputs: Mapping[str, list[int]], problems: list[str]
) -> Iterator[tuple[str, Array]]:
    info = document.data["info"]
    for index, (name, written) in enumerate(zip(info[NAMES], document.data[PATHS][number], strict=True)):
        at: KeyPath = (PATHS, number, index)
        places = document.file_at(at, written), Path(written.replace("\\", "/"))
        try:
            if not (file := next((each for each in places if each.is_file()), None)):
                raise NpumakeError("does not exist\n  write its path absolute, or relative to the list's folder")
            array = next(iter(ArrayFile(file).arrays().values()))
            if SHAPES in info and not _could_be(array, info[SHAPES][index]):
                if name not in inputs or not _could_be(array, inputs[name]):
                    raise NpumakeError(
                        f'is {list(array.shape)}, not {info[SHAPES][index]}\n  check "{SHAPES}" and the order'
                    )
                if not number:
                    what = f'is not used, since the model and the samples agree on another shape for "{name}"'
                    warn(document.problem(("info", SHAPES, index), what, f"write {inputs[name]}"))
            yield name, array
        except NpumakeError as error:
            what, remedy = str(error).split("\n  ", 1)
            problems.append(document.problem(at, f'"{written}" {what}', remedy))


def _could_be(array: Array, shape: list[int]) -> bool:
    """Whether an array could be this input, in any layout, with or without a batch axis."""
    known = math.prod(size for size in shape if size > 0)
    return array.size % known == 0 if min(shape, default=1) < 1 else array.size == known


def _refuse(problems: list[str]) -> None:
    if problems:
        more = [f"and {len(problems) - MOST_LISTED} more"] if len(problems) > MOST_LISTED else []
        raise ConfigError("\n".join(problems[:MOST_LISTED] + more))
