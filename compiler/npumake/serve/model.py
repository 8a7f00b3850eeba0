"""A loaded package, as clients see it: what it takes, how a batch is divided, and what it gives."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from npumake.config.cores import all_cores
from npumake.config.preprocessing import steps_to_data
from npumake.errors import NpumakeError, listing
from npumake.graph.interface import TensorType
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.runtime.language import LanguageModel
from npumake.runtime.model import LoadedModel
from npumake.serve.generation import GenerateRequest
from npumake.serve.requests import Answer, InferenceRequest, RequestedOutput, RequestInput
from npumake.serve.status import RequestError
from npumake.serve.tensors import decode, top_classes
from npumake.serve.triton import VERSION, datatype, dims, model_config

PLATFORM = "npumake_mxq"
MAX_BATCH = 128
_NUMBERS = ("BOOL", "FP16", "FP32", "FP64", *(f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)))


class ServedModel:
    """A package that is being served. Where its static shapes all start with 1, a batch is run sample by sample."""

    def __init__(self, name: str, package: Package) -> None:
        self.name, self._fixed, (inputs, outputs) = name, package.fixed_inputs, package.interface
        self._model = LanguageModel(package, all_cores()) if package.language else LoadedModel(package)
        self._inputs = {each.name: each for each in inputs}
        self._outputs = {each.name: each for each in outputs}
        self._unbatched = next(_against_batches(package), None)
        tokens = package.kv_cache.length if package.kv_cache else 1
        sample = sum(math.prod(tokens if size < 0 else size for size in dims(each)) for each in inputs)
        self.most_values = sample * (1 if self._unbatched else MAX_BATCH)
        """In all the inputs of one request."""
        notes = {"target": package.target.name, "preprocessing": json.dumps(steps_to_data(package.preprocessing))}
        self.config = model_config(
            name,
            package,
            0 if self._unbatched else MAX_BATCH,
            platform=PLATFORM,
            parameters={key: {"string_value": text} for key, text in notes.items()},
        )
        self.metadata: dict[str, Any] = {
            "name": name,
            "versions": [VERSION],
            "platform": PLATFORM,
            "inputs": [self._described(each) for each in inputs],
            "outputs": [self._described(each) for each in outputs],
        }

    def warm_up(self) -> None:
        """Run once, so that the simulator's kernels are compiled before a client waits: that outlasts many timeouts."""
        inputs = self._inputs.items()
        with suppress(NpumakeError):  # A CPU head or tail may refuse zeros.
            self._model.run({name: np.zeros(np.abs(dims(t)) if t.shape else (), t.dtype) for name, t in inputs})

    def samples(self, request: InferenceRequest) -> list[dict[str, Array]]:
        """The inputs of each run that the request needs. Refuses it with all that is wrong."""
        if problems := [*self._input_problems(request.inputs), *self._output_problems(request.outputs)]:
            raise RequestError("\n".join(problems))
        arrays = {each.name: decode(each) for each in request.inputs}
        if self._unbatched:
            return [arrays]
        count = len(arrays[next(iter(self._inputs))])
        return [arrays | {name: arrays[name][row : row + 1] for name in self._inputs} for row in range(count)]

    def run(self, sample: Mapping[str, Array]) -> dict[str, Array]:
        try:
            return self._model.run(sample)
        except NpumakeError as error:  # Such as NaN, or a token past the vocabulary.
            raise RequestError(str(error)) from error

    def generate(self, request: GenerateRequest) -> Iterator[str]:
        """A language model's text, piece by piece. A bad request is refused before the first is asked for."""
        if not isinstance(self._model, LanguageModel):
            raise RequestError(f'"{self.name}" is not a language model: send tensors to its infer route')
        try:
            return self._model.generate(
                request.text_input,
                max_new_tokens=request.max_tokens,
                chat=request.chat,
                temperature=request.temperature,
                seed=request.seed,
            )
        except NpumakeError as error:
            raise RequestError(str(error)) from error

    def answer(self, request: InferenceRequest, results: Sequence[Mapping[str, Array]]) -> Answer:
        answer = []
        for wanted in request.outputs or map(RequestedOutput, self._outputs):
            parts = [each[wanted.name] for each in results]
            array = np.asarray(parts[0]) if self._unbatched else np.concatenate(parts)
            if count := int(wanted.parameters.get("classification", 0)):
                array = top_classes(array, count, not self._unbatched)
            answer.append((wanted, array))
        return answer

    def _described(self, tensor: TensorType) -> dict[str, Any]:
        shape = dims(tensor) if self._unbatched else [-1, *dims(tensor)[1:]]
        return {"name": tensor.name, "datatype": datatype(tensor), "shape": shape}

    def _input_problems(self, given: Sequence[RequestInput]) -> Iterator[str]:
        names = [each.name for each in given]
        yield from _repeats("input", names)
        for each in given:
            if each.name in self._inputs:
                yield from self._mismatches(each)
            elif each.name not in self._fixed:
                yield f'the model has no input "{each.name}": it takes {_quoted(self._inputs)}'
            elif each.datatype not in _NUMBERS or min(each.shape, default=1) < 1 or len(each.shape) > 32:
                yield f'the input "{each.name}" was fixed at {self._fixed[each.name]}: leave it out'
        for wanted in self.metadata["inputs"]:
            if wanted["name"] not in names:
                yield 'the input "{name}" is missing: expected {datatype} {shape}'.format(**wanted)
        batches = {each.name: each.shape[0] for each in given if each.name in self._inputs and each.shape}
        if not self._unbatched and len(set(batches.values())) > 1:
            sizes = listing(f'{size} for "{name}"' for name, size in batches.items())
            yield f"the batch is {sizes}: expected one size"

    def _mismatches(self, given: RequestInput) -> Iterator[str]:
        wanted, name = self._described(self._inputs[given.name]), f'the input "{given.name}"'
        if given.datatype != wanted["datatype"]:
            yield f"{name} has the datatype {given.datatype}: expected {wanted['datatype']}"
        wrong = f"{name} has the shape {given.shape}: expected {wanted['shape']}"
        differs_past_batch = not given.shape or given.shape[1:] != wanted["shape"][1:]
        sizes = zip(given.shape, wanted["shape"], strict=False)
        fits = len(given.shape) == len(wanted["shape"]) and all(a > 0 if b < 0 else a == b for a, b in sizes)
        if self._unbatched and not fits:
            yield wrong if differs_past_batch else f"{wrong}, and no batch, since {self._unbatched}"
        elif not self._unbatched and (differs_past_batch or not 1 <= given.shape[0] <= MAX_BATCH):
            yield f"{wrong}, where -1 is a batch of 1 to {MAX_BATCH}"

    def _output_problems(self, wanted: Sequence[RequestedOutput]) -> Iterator[str]:
        yield from _repeats("output", [each.name for each in wanted])
        for each in wanted:
            count = each.parameters.get("classification", 0)
            if each.name not in self._outputs:
                yield f'the model has no output "{each.name}": it gives {_quoted(self._outputs)}'
            elif type(count) is not int or count < 0:
                yield f'the classification of "{each.name}" is {count!r}: expected a number of classes'
            elif count and self._outputs[each.name].dtype == "object":
                yield f'the output "{each.name}" is text, which has no classification'


def _against_batches(package: Package) -> Iterator[str]:
    for each in chain(*package.interface):
        if each.shape is None or None in each.shape:
            yield f'the size of "{each.name}" depends on the data'
        elif each.shape[:1] != [1]:
            yield f'"{each.name}" was built as {each.shape}, which does not start with 1'


def _repeats(what: str, names: Iterable[str]) -> list[str]:
    return [f'the {what} "{name}" is named {n} times: expected once' for name, n in Counter(names).items() if n > 1]


def _quoted(names: Iterable[str]) -> str:
    return listing((f'"{name}"' for name in names), most=20)
