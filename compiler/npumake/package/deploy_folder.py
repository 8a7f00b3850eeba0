"""Gets a real chip's files back out of its package."""

import json
from pathlib import Path

from npumake.errors import ConfigError
from npumake.files import write_bytes
from npumake.package.contents import Package
from npumake.package.model_json import MODEL_JSON


def write_deploy_folder(package: Package, folder: Path) -> None:
    if not (files := package.deployed_files):
        raise ConfigError(
            f"a package for {package.target.name} runs on npumake's simulator, and has no files for a device\n"
            "  compile the model for a real chip, such as cpu-int8, or export it as QDQ ONNX"
        )
    for name, data in files.items():
        write_bytes(folder / name, data)


def device_bytes(package: Package) -> int | None:
    """The size of the files that a device loads, or None if the package is not a real chip's."""
    if MODEL_JSON not in (files := package.deployed_files):
        return None
    return sum(len(files[name]) for name in {each["file"] for each in json.loads(files[MODEL_JSON])["segments"]})
