"""The import step: from the arguments that `model_recipe` gave it to a graph."""

import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npumake import api
from npumake.config.settings import InputSetting
from npumake.errors import NpumakeError
from npumake.frontends.source.backends import BACKENDS
from npumake.frontends.source.source import Source, source_of
from npumake.graph.model import Graph


def imported(arguments: Mapping[str, Any], scratch: Path, threads: int) -> Graph:
    """The graph's weights may be in files under `scratch`."""
    if "source" in arguments:
        return api.import_source(Source.from_data(arguments["source"]), threads)
    inputs = {name: InputSetting(**setting) for name, setting in arguments["inputs"].items()}
    model = _scripted(arguments, scratch)
    return api.import_source(source_of(model, arguments["backend"], inputs, arguments["options"]), threads)


def _scripted(arguments: Mapping[str, Any], scratch: Path) -> Path:
    script, *rest = arguments["script"]
    model = scratch / (Path(script).stem + BACKENDS[arguments["backend"]].suffixes[0])
    command = [sys.executable, script, str(model), *rest]
    run = subprocess.run(command, cwd=arguments["folder"], capture_output=True, text=True, errors="replace")
    if run.returncode:
        said = "".join(f"\n  | {line}" for line in (run.stdout + run.stderr).splitlines()[-12:])
        raise NpumakeError(f"{script}: ended with status {run.returncode}{said}\n  mend the script")
    if not model.exists():
        raise NpumakeError(f"{script}: wrote no model\n  have it save the model at the path in sys.argv[1]")
    return model
