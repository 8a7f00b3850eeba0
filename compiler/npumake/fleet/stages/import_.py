"""The import stage: from a model in any format to a graph."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from npumake import api
from npumake.errors import NpumakeError
from npumake.fleet.manifest.model_source import Script
from npumake.fleet.stages.model_files import ModelFiles
from npumake.fleet.stages.stage import FLOAT_LIBRARIES, Context, Cost, Job, Spec, Stage
from npumake.frontends.source.source import Source, source_of


@dataclass(frozen=True)
class GraphSize:
    activations: int
    graph_bytes: int


@dataclass(frozen=True)
class ImportSpec(Spec):
    model: ModelFiles

    @classmethod
    def of(cls, context: Context) -> Self:
        return cls(ModelFiles.of(context, context.manifest.settings.llm))

    def run(self, job: Job) -> Iterator[GraphSize]:
        from npumake.graph.storage import save_graph

        with TemporaryDirectory(dir=job.output.parent) as scratch:
            origin = self.model.origin
            source = self._scripted(origin, Path(scratch)) if isinstance(origin, Script) else origin
            save_graph(graph := api.import_source(source, job.threads), job.output)
        yield GraphSize(
            sum(tensor.size for node in graph.nodes for tensor in node.outputs if tensor.is_static),
            sum(file.stat().st_size for file in job.output.parent.iterdir()),
        )

    def _scripted(self, script: Script, scratch: Path) -> Source:
        """Run the user's script, which writes a model in `scratch`."""
        backend, declared = self.model.backend, self.model.declared
        file = scratch / (script.file.stem + backend.suffixes[0])
        command = [sys.executable, *map(str, (script.file, file, *declared.reads, *script.args))]
        run = subprocess.run(command, cwd=script.folder, capture_output=True, text=True, errors="replace")
        if run.returncode:
            said = "".join(f"\n  | {line}" for line in (run.stdout + run.stderr).splitlines()[-12:])
            raise NpumakeError(f"{script.file}: ended with status {run.returncode}{said}\n  mend the script")
        if not file.exists():
            raise NpumakeError(f"{script.file}: wrote no model\n  have it save the model at the path in sys.argv[1]")
        return source_of(file, backend.name, self.model.inputs, declared.options)


STAGE = Stage(
    name="import",
    file="graph.onnx",
    spec=ImportSpec,
    libraries=(*FLOAT_LIBRARIES, "onnx-ir", "onnxscript"),
    cost=Cost(weight_copies=8, activation_bytes=8),
    per_target=False,
)
