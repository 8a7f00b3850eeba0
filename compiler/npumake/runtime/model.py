"""A loaded package, as its users call it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from npumake.config.cores import all_cores
from npumake.errors import NpumakeError
from npumake.graph.feedback import CarriedState
from npumake.numerics import Array
from npumake.package.contents import Package
from npumake.runtime.executor import Executor
from npumake.runtime.inputs import checked_inputs
from npumake.runtime.speech import Clip, Transcriber


class LoadedModel:
    """A package that is ready to run. Several threads may call `run`.

    `inputs` and `outputs` are those of its first entry point. Each has a `name`, a `dtype` and a `shape`.
    """

    def __init__(self, package: Package) -> None:
        if package.kv_cache and not package.language:
            raise NpumakeError("the package is a decoder that takes embeddings\n  run it with  qbruntime.Model")
        if package.kv_cache:
            raise NpumakeError("the package is a language model\n  use  npumake generate,  or  npumake.load  in Python")
        self._package, self._executor = package, Executor(package, all_cores())
        self.inputs, self.outputs = package.inputs, package.outputs

    def run(self, inputs: Mapping[str, Any], entry_point: str | None = None) -> dict[str, Array]:
        """Takes and gives arrays by name, with the source model's shapes, layout and types.

        An input whose normalization is fused may also be given as uint8 pixels. An encoder that takes any length
        needs no mask, and its outputs have as many tokens as its inputs.
        """
        if not ((lengths := self._package.any_length) and isinstance(inputs, Mapping)):
            return self._run(inputs, entry_point)
        if (count := lengths.count(inputs)) > lengths.length:
            raise NpumakeError(
                f"the input has {count} tokens, but the package takes at most {lengths.length}\n"
                "  shorten it, or compile the model with a longer example in feed_dict"
            )
        return lengths.trimmed(self._run(lengths.filled(inputs), entry_point), count)

    def _run(self, inputs: Mapping[str, Any], entry_point: str | None) -> dict[str, Array]:
        entry = self._package.entered_at(entry_point).entry_point
        tensors = self._executor.run(checked_inputs(self._package, entry.inputs, inputs), entry_point)
        return {output.name: tensors[output.name] for output in entry.outputs}

    def stream(self) -> "Stream":
        """Start a sequence of calls, over which the package's declared state is fed back."""
        return Stream(self, self._package)

    def transcribe(self, clip: Clip) -> str:
        """The text that a speech model hears in an audio file."""
        return self._transcriber(clip)

    @cached_property
    def _transcriber(self) -> Transcriber:
        def write(inputs: dict[str, Array], share: float) -> str:
            assert self._package.alphabet, "a speech package has that or a KV cache"
            return self._package.alphabet.spell(self.run(inputs)[self.outputs[0].name], share)

        return Transcriber(self._package, write)


class Stream:
    """One sequence of calls. Each fed-back input takes its output's last value, and zeros at first."""

    def __init__(self, model: LoadedModel, package: Package) -> None:
        self._model, self._package = model, package
        self._state = CarriedState(package.feedback, (t for each in package.entry_points.values() for t in each.inputs))

    def run(self, inputs: Mapping[str, Any], entry_point: str | None = None) -> dict[str, Array]:
        """As the model's `run`, but the fed-back inputs may be left out."""
        taken = {tensor.name for tensor in self._package.entered_at(entry_point).entry_point.inputs}
        carried = {name: value for name, value in self._state.values.items() if name in taken}
        self._state.advance(outputs := self._model.run({**carried, **inputs}, entry_point))
        return outputs
