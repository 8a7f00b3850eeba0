"""Rockchip's own quantizer, in Rockchip's Python:  rockchip_peer.py PLATFORM MODEL.onnx CALIBRATION SAMPLES

Both folders hold .npz files of one preprocessed map. The simulator's outputs for SAMPLES go to results/.
"""

import sys
from pathlib import Path

import numpy as np
from rknn.api import RKNN


def only_input(file: Path) -> np.ndarray:
    (array,) = np.load(file).values()
    return array


def main(platform: str, model: str, calibration: str, samples: str) -> None:
    files = sorted(Path(calibration).iterdir())
    for file in files:
        np.save(file.stem, only_input(file))
    Path("dataset.txt").write_text("".join(f"{file.stem}.npy\n" for file in files))
    toolkit = RKNN()
    toolkit.config(target_platform=platform)
    if toolkit.load_onnx(model) or toolkit.build(do_quantization=True, dataset="dataset.txt") or toolkit.init_runtime():
        sys.exit("the toolkit failed")
    Path("results").mkdir()
    for file in sorted(Path(samples).iterdir()):
        np.savez(Path("results", file.name), *toolkit.inference([only_input(file)], data_format=["nchw"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
