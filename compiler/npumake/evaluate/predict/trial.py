"""Runs a package on each sample in turn, and saves the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from npumake.config.data import Data, Function
from npumake.config.preprocessing import TokenizeStep, steps_of_kind
from npumake.data.array_files import save_arrays
from npumake.data.class_file import shown_names
from npumake.data.find import find_files, is_photo
from npumake.data.samples import Sample, naming
from npumake.errors import warn
from npumake.evaluate.detection.decoder import HeadDecoder
from npumake.evaluate.detection.detector import Detector
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.detection.objects import Objects
from npumake.evaluate.functions import UserFunction
from npumake.evaluate.predict.drawing import draw_objects
from npumake.evaluate.predict.inputs import reader_for
from npumake.evaluate.predict.meaning import Classes, meaning_of
from npumake.evaluate.sequences import stacked_outputs
from npumake.package.contents import Package
from npumake.runtime.model import LoadedModel

ARRAYS, PICTURE = ".outputs.npz", ".boxes.jpg"


@dataclass(frozen=True)
class Result:
    sample: Sample
    outputs: Outputs
    meaning: Objects | Classes | None
    """For a sequence, that of its last step. Objects are in the photo's pixels, or for an array in the input's."""
    files: list[Path]


class Trial:
    def __init__(self, package: Package, postprocess: Function | None, names: Path | None, min_score: float) -> None:
        self._package, self._model, self._min_score = package, LoadedModel(package), min_score
        decoder = HeadDecoder.from_data(package.decoder) if package.decoder else None
        self._detector = Detector.of_function(UserFunction(postprocess)) if postprocess else None
        if decoder and not postprocess:
            self._detector = Detector.of_decoder(replace(decoder, min_score=min(decoder.min_score, min_score)))
        own_names = decoder.names if decoder and not postprocess else ()
        self.names = shown_names(names) if names else dict(enumerate(own_names))
        if names and decoder and not postprocess:
            self.check_names(decoder.head.classes)

    def check_names(self, classes: int) -> None:
        if self.names and len(self.names) != classes:
            warn(f"--names has {len(self.names)} names, but the model has {classes} classes\n  check the file")

    def label(self, number: int) -> str:
        return self.names.get(number) or str(number)

    def run(self, sources: Sequence[Path], tokenizer: str | None, folder: Path) -> Iterator[Result]:
        tokenizes = steps_of_kind(TokenizeStep, self._package.preprocessing)
        files = find_files(sources, text=None if tokenizes else False)
        # An earlier run's results may lie among the samples.
        files = [each for each in files if each in sources or not each.name.endswith((ARRAYS, PICTURE))]
        reader, taken = reader_for(self._package, tokenizer, files), set[str]()
        for sample in reader.samples(Data(tuple(files))):
            stream, stem, steps = self._model.stream(), free_stem(sample, taken), []
            for prepared in reader.steps(sample):
                with naming(sample):
                    steps.append(stream.run(prepared.tensors))
            with naming(sample):
                outputs = stacked_outputs(steps) if self._package.feedback or len(steps) > 1 else steps[0]
                save_arrays(outputs, (written := [folder / (stem + ARRAYS)])[0])
                meaning = meaning_of(self._package, steps[-1], self._detector)
            if isinstance(meaning, Objects):
                meaning = meaning.take(meaning.scores >= self._min_score)
                meaning = meaning.in_photo(prepared.frame) if prepared.frame else meaning
                if prepared.frame and is_photo(sample.file):
                    written.append(folder / (stem + PICTURE))
                    draw_objects(sample.file, meaning, prepared.frame, self.label, written[-1])
            yield Result(sample, outputs, meaning, written)


def free_stem(sample: Sample, taken: set[str]) -> str:
    """Choose an unused stem for a sample's result files, since samples in two folders may share a name."""
    stem = first = sample.file.stem if sample.row is None else f"{sample.file.stem}.{sample.row}"
    number = 1
    while stem.casefold() in taken:
        number += 1
        stem = f"{first}-{number}"
    taken.add(stem.casefold())
    return stem
