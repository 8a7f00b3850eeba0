"""What the metrics of models that restore or enlarge pictures share."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npumake.config.preprocessing import ColorStep, NormalizeStep, Size, steps_of_kind
from npumake.data.geometry import Frame, frame_of
from npumake.data.label_files import label_pictures
from npumake.data.photos import preprocess, read_photo
from npumake.data.pictures import check_proportions, read_array
from npumake.data.resampling import resized
from npumake.data.samples import Prepared
from npumake.errors import NpumakeError, warn
from npumake.evaluate.detection.heads import Outputs
from npumake.evaluate.scoring.chance import check_psnr
from npumake.evaluate.scoring.maps import output_map
from npumake.evaluate.scoring.metric import MeanMetric, ScoringTask
from npumake.numerics import Array

MOST_PSNR = 100
"""In dB, for equal pictures."""
_MOST_ENLARGEMENT = 1.5
"""A label that must grow so much lacks the detail on which a model that enlarges is to be scored."""
_WINDOW = 11
"""Of SSIM's Gaussian, in pixels."""


class Picture(NamedTuple):
    pixels: Array
    """[height, width, channel]"""
    levels: tuple[float, float]
    """Black and white."""


class PictureQuality(MeanMetric):
    """PSNR and SSIM, over all channels. The output is taken to have the range and the channel order of the input."""

    def __init__(self, task: ScoringTask) -> None:
        self._map, labels, self._source = output_map(task.graph, self.name.lower()), task.evaluation.labels, task.source
        self._files, self.has_labels = label_pictures(labels, task.own_files()) if labels else [], bool(labels)
        self._colors, self._normalizing = steps_of_kind(ColorStep, task.steps), steps_of_kind(NormalizeStep, task.steps)
        self.reading = f'"{self._map.tensor.name}" as a picture'
        if self._map.channels not in (1, 3) and labels:
            raise NpumakeError(f"{self.reading} would have {self._map.channels} channels\n  choose another metric")

    def answer(self, prepared: Prepared, outputs: Outputs) -> Array:
        """The part of the output that shows the photo, with the input's normalize step undone."""
        pixels = self._map.pixels(outputs).astype(float)
        for step in reversed(self._normalizing):
            divide, mean, std = (np.resize(each, pixels.shape[2]) for each in step.constants)
            pixels = (pixels * std + mean) * divide
        return pixels[_shown(self._frame(prepared), self._map.size)]

    def label(self, index: int, prepared: Prepared) -> Picture:
        file, frame = self._files[index], self._frame(prepared)
        if file.suffix.lower() == ".npy":
            return self.as_label(self.answer(prepared, {self._map.tensor.name: self._as_output(file)}))
        pixels = preprocess(read_photo(file), self._colors, grey=self._map.channels == 1)
        corner, extent = _photo_in(frame, self._map.size)
        if prepared.frame:
            check_proportions(file, pixels, frame.size)
        if self._map.scale > 1 and min(extent / pixels.shape[:2]) >= _MOST_ENLARGEMENT:
            warn(
                f"{self._source}: has pictures far smaller than the output, which are enlarged to be scored\n"
                "  as labels, give the pictures that the model should make, and not its inputs"
            )
        if pixels.shape[:2] != tuple(extent):
            pixels = resized(pixels, (int(extent[0]), int(extent[1])), "bicubic")
        shown = zip(_shown(frame, self._map.size), corner, strict=True)
        pixels = pixels[tuple(slice(part.start - start, part.stop - start) for part, start in shown)]
        black, white = (
            (0, 255)
            if self._normalizing
            else _levels(next(each for each in prepared.tensors.values() if each.ndim == 4))
        )
        return Picture(black + pixels / 255 * (white - black), (black, white))

    def _as_output(self, file: Path) -> Array:
        """Lay out a saved array as the output is, from HWC or CHW."""
        array, shape = np.squeeze(read_array(file)), self._map.tensor.shape
        for each in (array, np.moveaxis(array, 0, -1), np.moveaxis(array, -1, 0)) if array.ndim else ():
            if each.shape == tuple(size for size in shape[1:] if size != 1):
                return each.reshape(1, *shape[1:])
        raise NpumakeError(f"{file}: is {list(array.shape)}, but the output is {list(shape)}\n  save it in that shape")

    def _frame(self, prepared: Prepared) -> Frame:
        return prepared.frame or frame_of(self._map.input_size, ())

    def as_label(self, answer: Array) -> Picture:
        levels = (0, 255) if self._normalizing else _levels(answer)
        return Picture(answer.clip(*levels) if self._is_a_picture(answer, levels) else answer, levels)

    def _is_a_picture(self, pixels: Array, levels: tuple[float, float]) -> bool:
        """Whether the values are levels of light, with some overshoot, and not depths or the like."""
        return self.has_labels or bool(np.mean(pixels == pixels.clip(*levels)) > 0.5)

    def match(self, label: Picture, answer: Array) -> dict[str, float]:
        from skimage.metrics import peak_signal_noise_ratio, structural_similarity

        black, white = label.levels
        shown = answer.clip(black, white) if self._is_a_picture(label.pixels, label.levels) else answer
        pair = label.pixels - black, shown - black
        with np.errstate(divide="ignore"):
            scores = {"PSNR": min(float(peak_signal_noise_ratio(*pair, data_range=white - black)), MOST_PSNR)}
        if self.name == "SSIM":
            if min(answer.shape[:2]) < _WINDOW:
                raise NpumakeError(f"SSIM needs pictures of {_WINDOW} pixels a side\n  choose the metric psnr")
            options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": 2}
            scores["SSIM"] = 100 * float(structural_similarity(*pair, data_range=white - black, **options))
        return scores

    def check_float(self, records: Sequence[Mapping[str, float]], scores: Mapping[str, float]) -> None:
        check_psnr(scores["PSNR"], self._source)


def _photo_in(frame: Frame, size: Size) -> Array:
    """The corner and the extent of the whole photo, in the pixels of an output of `size`."""
    return np.asarray(np.rint(np.multiply([frame.corner, frame.extent], size) / frame.canvas), int)


def _shown(frame: Frame, size: Size) -> tuple[slice, ...]:
    """The rows and the columns of an output of `size` that show the photo, and not its padding."""
    corner, extent = _photo_in(frame, size)
    return tuple(map(slice, np.maximum(corner, 0), np.minimum(corner + extent, size)))


def _levels(pixels: Array) -> tuple[float, float]:
    """Black and white in an array that no step has made: 0 and 255, -1 and 1, or 0 and 1."""
    return (0, 255) if pixels.max() > 4 else (-1, 1) if np.percentile(pixels, 5) < -0.25 else (0, 1)
