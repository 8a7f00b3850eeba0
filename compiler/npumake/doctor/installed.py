"""The installed distributions, from their metadata alone, and the pip commands that change them."""

import shlex
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

FAMILIES = {
    "onnxruntime": (
        "onnxruntime",
        *(f"onnxruntime-{kind}" for kind in ("gpu", "openvino", "directml", "rocm", "migraphx", "training")),
    ),
    "tensorflow": ("tensorflow", "tensorflow-cpu", "tensorflow-macos", "tensorflow-aarch64", "tf-nightly"),
    "cv2": ("opencv-python-headless", "opencv-python", "opencv-contrib-python-headless", "opencv-contrib-python"),
}
"""By module: builds of one library, which stand in for each other and write the same files."""

_MODULES = {
    "grpcio": "grpc",
    "pillow": "PIL.Image",
    "protobuf": "google.protobuf.message",
    "pyyaml": "yaml",
    "scikit-image": "skimage",
    "scikit-learn": "sklearn",
    "snakemake": "snakemake.api",
    "tritonclient": "tritonclient.grpc",
}


def module_of(name: str) -> str:
    """What to import, to try a distribution."""
    return next((m for m, family in FAMILIES.items() if name in family), _MODULES.get(name, name.replace("-", "_")))


def pip(*arguments: str) -> str:
    """A command that reaches this very Python, whether or not its environment is activated."""
    found = shutil.which("pip")
    if found and Path(found).parent == Path(sys.executable).parent:
        return shlex.join(["pip", *arguments])
    if not find_spec("pip") and shutil.which("uv"):
        return shlex.join(["uv", "pip", *arguments, "--python", sys.executable])
    return shlex.join([sys.executable, "-m", "pip", *arguments])


class Installed:
    def __init__(self) -> None:
        self.copies: dict[str, list[metadata.Distribution]] = defaultdict(list)
        """By name, in the order in which Python looks. The first is the one in use."""
        for each in metadata.distributions():
            with suppress(OSError, ValueError):  # An interrupted install leaves folders with no metadata.
                if (fields := each.metadata) and "Name" in fields and "Version" in fields:
                    self.copies[canonicalize_name(fields["Name"])].append(each)

    @cached_property
    def versions(self) -> dict[str, str]:
        return {name: copies[0].version for name, copies in self.copies.items()}

    def series(self, name: str) -> str:
        return ".".join(self.versions[name].split(".")[:2])

    def provider(self, name: str) -> str | None:
        """The name itself if it is installed, else another build of the same library."""
        name = canonicalize_name(name)
        return next((each for each in (name, *FAMILIES.get(module_of(name), ())) if each in self.versions), None)

    def described(self, names: Iterable[str]) -> str:
        providers = dict.fromkeys(filter(None, map(self.provider, names)))
        return ", ".join(f"{name} {self.versions[name]}" for name in providers)

    def requirements(self, name: str, extra: str = "") -> list[Requirement]:
        found = []
        for line in (self.copies[name][0].requires or []) if name in self.versions else []:
            with suppress(InvalidRequirement):
                if (each := Requirement(line)).marker is None or each.marker.evaluate({"extra": extra}):
                    found.append(each)
        return found

    def needs(self, name: str) -> set[str]:
        """The installed distributions that it requires."""
        return {provider for each in self.requirements(name) if (provider := self.provider(each.name))}

    def closure(self, names: Iterable[str]) -> list[str]:
        reached = list(dict.fromkeys(filter(None, map(self.provider, names))))
        for name in reached:
            reached += sorted(self.needs(name) - {*reached})
        return reached

    def shadow(self, name: str) -> Path | None:
        """The file or folder that Python would import in place of the installed one."""
        top = module_of(name).partition(".")[0]
        own, spec = Path(str(self.copies[name][0].locate_file(top))), find_spec(top)
        if not (spec and spec.origin and own.is_dir()) or Path(spec.origin).resolve().is_relative_to(own.resolve()):
            return None
        return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)

    def reinstall(self, name: str) -> str:
        """Give the command that installs a library afresh.

        A label such as +cpu is left on: without it, pip would fetch another build.
        """
        return pip("install", "--force-reinstall", "--no-deps", f"{name}=={self.versions[name]}")
