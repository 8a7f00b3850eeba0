"""The stages of a build: what each reads, what it writes, and which code and libraries bear on its result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str
    file: str
    needs: tuple[str, ...]
    per_target: bool
    code: tuple[str, ...]
    """Modules and packages of npumake. A test checks that the stage imports no others."""
    libraries: tuple[str, ...]
    optional: bool = False
    """Whether it runs only for a manifest that asks for it."""

    @property
    def threaded(self) -> bool:
        """The stages that run samples can use several cores."""
        return "data" in self.code


_EVERY = ("api", "config", "errors", "files", "fleet/work", "graph", "numerics", "version")
_PLACING = (*_EVERY, "ops", "partition", "qir")
_PACKING = (*_EVERY, "assemble", "codegen", "export/annotate", "isa", "ops", "package", "qir", "quantize", "sim")
_RUNNING = (*_EVERY, "data", "evaluate", "isa", "ops", "package", "qir", "runtime", "sim")
_TUNING = tuple(dict.fromkeys((*_PACKING, *_RUNNING, "tune")))
_EXPORTING = (*_EVERY, "export", "isa", "package", "passes", "qir")
_FLOAT = ("numpy", "onnx", "onnxruntime", "protobuf")

STAGES = {
    stage.name: stage
    for stage in (
        Stage("import", "graph.onnx", (), False, (*_EVERY, "frontends", "passes"), (*_FLOAT, "onnx-ir", "onnxscript")),
        Stage(
            "stats", "stats.npz", ("import",), False, (*_EVERY, "calibrate", "data", "ops", "qir"), (*_FLOAT, "pillow")
        ),
        Stage("mblt", "model.mblt", ("import",), True, _PLACING, (*_FLOAT, "scipy")),
        Stage("partition", "partition.json", ("mblt",), True, _PLACING, (*_FLOAT, "scipy")),
        Stage("tune", "tuning.npz", ("mblt", "stats"), True, _TUNING, (*_FLOAT, "pillow", "scipy"), optional=True),
        Stage("mxq", "model.mxq", ("mblt", "stats", "tune"), True, _PACKING, _FLOAT),
        Stage("export", "model.qdq.onnx", ("mxq",), True, _EXPORTING, (*_FLOAT, "ml-dtypes", "onnx-ir"), optional=True),
        Stage("eval", "eval.json", ("mblt", "mxq"), True, (*_RUNNING, "codegen"), (*_FLOAT, "pillow")),
    )
}


def stages_until(last: str) -> list[Stage]:
    """`last` and what it needs. The partition report comes with every package, and the export with a whole build."""
    wanted = {last, "export"} if last == "eval" else {last}
    for stage in reversed(STAGES.values()):
        if stage.name in wanted:
            wanted.update(stage.needs, ["partition"] if stage.name == "mxq" else [])
    return [stage for stage in STAGES.values() if stage.name in wanted]
