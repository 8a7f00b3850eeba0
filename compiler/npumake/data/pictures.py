"""Label pictures: a mask with a class in each pixel, or the picture that a model should give."""

from pathlib import Path

import numpy as np
from PIL import Image

from npumake.data.array_files import ArrayFile
from npumake.errors import NpumakeError
from npumake.numerics import Array

_MOST_SKEW = 0.05
_MASK_FORM = "save each mask as a grey or palette PNG whose values are the class numbers"


def read_array(file: Path) -> Array:
    (array,) = ArrayFile(file).arrays().values()
    return np.asarray(array)


def check_proportions(file: Path, label: Array, photo: tuple[int, int]) -> None:
    """Refuse a label that is not its photo's shape at some scale, as when only one of the two was turned."""
    height, width = label.shape[:2]
    if abs(height * photo[1] / (width * photo[0]) - 1) > _MOST_SKEW:
        raise NpumakeError(
            f"{file}: is [{height}, {width}], but its photo is {list(photo)}\n  give the label its photo's proportions"
        )


def is_mask(file: Path, classes: int) -> bool:
    """Whether a label holds only class numbers under `classes`, and 255."""
    try:
        return bool(np.isin(read_mask(file), [*range(classes), 255]).all())
    except NpumakeError:
        return False


def read_mask(file: Path) -> Array:
    """Read the class of each pixel. Of a palette picture that is its index, not its colour."""
    if file.suffix.lower() in (".jpg", ".jpeg"):
        raise NpumakeError(f"{file}: is a JPEG, whose compression changes class numbers\n  {_MASK_FORM}")
    if file.suffix.lower() == ".npy":
        mask = np.squeeze(read_array(file))
    else:
        try:
            with Image.open(file) as picture:
                mask = (
                    np.asarray(picture)[..., : 1 if picture.mode == "LA" else 3]
                    if len(picture.getbands()) > 1
                    else np.asarray(picture)
                )
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise NpumakeError(f"{file}: cannot be read as a mask: {error}\n  {_MASK_FORM}") from error
        if mask.ndim == 3 and (mask != mask[..., :1]).any():
            raise NpumakeError(f"{file}: holds colours, not classes\n  {_MASK_FORM}")
        mask = mask[..., 0] if mask.ndim == 3 else mask
    if mask.ndim != 2 or (mask.dtype.kind == "f" and (mask != np.rint(mask)).any()):
        raise NpumakeError(f"{file}: is not a map of whole numbers\n  {_MASK_FORM}")
    return (mask != 0 if mask.dtype == bool else mask).astype(np.int64)
