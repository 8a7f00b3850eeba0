"""The export stage: writes the package's quantized graph as QDQ ONNX."""

from dataclasses import dataclass

from npumake import api
from npumake.errors import warn
from npumake.fleet.stages.stage import CODE_GENERATOR, FLOAT_LIBRARIES, Cost, Job, Spec, Stage


@dataclass(frozen=True)
class ExportSpec(Spec):
    def run(self, job: Job) -> tuple[()]:
        from npumake.graph.storage import save_graph
        from npumake.package.export import why_no_qdq
        from npumake.package.mxq import load_mxq

        if why := why_no_qdq(package := load_mxq(job.upstream["mxq"])):  # The manifest's other targets may have one.
            warn(f"nothing is exported, since {why}")
        else:
            save_graph(api.export(package), job.output)
        return ()


STAGE = Stage(
    name="export",
    file="model.qdq.onnx",
    spec=ExportSpec,
    needs=("mxq",),
    libraries=(*FLOAT_LIBRARIES, "ml-dtypes", "onnx-ir", "scipy"),
    never_runs=CODE_GENERATOR,
    cost=Cost(weight_copies=5),
    applies_to=lambda manifest: manifest.export,
    comes_with="eval",
    is_package=True,
    is_light=True,
)
