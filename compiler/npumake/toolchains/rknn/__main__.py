"""Makes the Python environment of Rockchip's toolkit:  python -m npumake.toolchains.rknn FOLDER"""

import argparse
import shlex
import subprocess
import sys
import venv
from pathlib import Path

from npumake.toolchains.rknn.installation import TOOLKIT, VARIABLE

TOOLKIT_VERSION = "2.5.0"
LIBRARIES = (
    "fast-histogram",
    "numpy==1.26.4",
    "onnx==1.18.0",
    "onnxruntime==1.26.0",
    "opencv-python-headless<4.12",
    "protobuf==4.25.4",
    "psutil",
    "ruamel.yaml",
    "scipy",
    "setuptools<81",
    "torch==2.13.0",
    "tqdm",
)
"""In place of the toolkit's own requirements, which ask for an old torch and an OpenCV that needs a display."""


def main() -> None:
    parser = argparse.ArgumentParser("python -m npumake.toolchains.rknn", description=f"Install {TOOLKIT} by itself.")
    parser.add_argument("folder", type=Path, help="where to make the environment")
    folder = parser.parse_args().folder.absolute()
    if folder.is_file() or (any(folder.glob("*")) and not (folder / "pyvenv.cfg").exists()):
        parser.error(f"{folder} is in use for something else; name a new folder")
    if folder.resolve() == Path(sys.prefix).resolve():
        parser.error(f"{folder} is npumake's own environment, which the toolkit's libraries would break; name another")
    venv.create(folder, with_pip=True, symlinks=True)
    python = folder / "bin" / "python"
    # The toolkit goes first, since it is the one that has no wheel for some machines and versions of Python.
    for packages in (["--no-deps", f"{TOOLKIT}=={TOOLKIT_VERSION}"], ["--no-warn-conflicts", *LIBRARIES]):
        if subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=False).returncode:
            sys.exit(f"error: pip could not install {TOOLKIT} in {folder}\n  use Linux, and Python 3.11 or 3.12")
    sys.stdout.write(f"export {VARIABLE}={shlex.quote(str(python))}\n")


if __name__ == "__main__":
    main()
