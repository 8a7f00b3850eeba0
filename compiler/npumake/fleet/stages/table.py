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
    entry: str
    """The module that does its work, which a warm worker loads ahead."""

    @property
    def is_package(self) -> bool:
        """Its file is what users ship, so a failed gate withholds it."""
        return self.name in ("mxq", "export", "vendor")

    @property
    def is_opaque(self) -> bool:
        """Another compiler makes its file, which need not come out the same twice."""
        return self.name == "vendor"

    @property
    def is_stand_in(self) -> bool:
        """It runs in place of the evaluation, where a build stops before that. Lock files do not record it."""
        return self.name == "check"

    @property
    def is_light(self) -> bool:
        """Over sooner than a cluster would start it."""
        return self.name in ("mblt", "partition", "export")

    @property
    def threaded(self) -> bool:
        """The stages that run samples can use several cores."""
        return self.name in ("stats", "tune", "vendor", "check", "eval")


_EVERY = (
    "api",
    "config",
    "errors",
    "files",
    "fleet/stages/actions",
    "graph",
    "numerics",
    "plugins",
    "version",
    "frontends/source",
)
_IMPORTING = (*_EVERY, "fleet/stages/model_import", "frontends")
_PLACING = (*_EVERY, "lowering", "partition", "quantize", "toolchains")
_MEASURING = (*_EVERY, "lowering", "partition", "data", "quantize/calibrate")
_PACKING = (*_PLACING, "package", "quantize", "toolchains")
_RUNNING = (*_PACKING, "data", "evaluate", "runtime")
_TUNING = (*_RUNNING, "tune")
_EXPORTING = _PACKING
_HANDING_OVER = (*_PLACING, "data", "toolchains/mobilint")
_FLOAT = ("numpy", "onnx", "onnxruntime", "protobuf")
_HANDING_LIBRARIES = (*_FLOAT, "pillow", "scipy")

STAGES = {
    stage.name: stage
    for stage in (
        Stage("import", "graph.onnx", (), False, _IMPORTING, (*_FLOAT, "onnx-ir", "onnxscript"), "frontends.importer"),
        Stage("stats", "stats.npz", ("import",), False, _MEASURING, (*_FLOAT, "pillow"), "quantize.calibrate.collect"),
        Stage("mblt", "model.mblt", ("import",), True, _PLACING, (*_FLOAT, "scipy"), "partition.place"),
        Stage("partition", "partition.json", ("mblt",), True, _PLACING, (*_FLOAT, "scipy"), "partition.report"),
        Stage("tune", "tuning.npz", ("mblt", "stats"), True, _TUNING, (*_FLOAT, "pillow", "scipy"), "tune.tuner"),
        Stage("mxq", "model.mxq", ("mblt", "stats", "tune"), True, _PACKING, (*_FLOAT, "scipy"), "package.assemble"),
        Stage(
            "export",
            "model.qdq.onnx",
            ("mxq",),
            True,
            _EXPORTING,
            (*_FLOAT, "ml-dtypes", "onnx-ir"),
            "toolchains.qdq.writer",
        ),
        Stage(
            "vendor",
            "vendor.mxq",
            ("import",),
            True,
            _HANDING_OVER,
            _HANDING_LIBRARIES,
            "toolchains.mobilint.hand_over",
        ),
        Stage("check", "check.json", ("mblt", "mxq"), True, _RUNNING, (*_FLOAT, "pillow", "scipy"), "evaluate.compare"),
        Stage("eval", "eval.json", ("mblt", "mxq"), True, _RUNNING, (*_FLOAT, "pillow", "scipy"), "evaluate.compare"),
    )
}


STOPS = [stage.name for stage in STAGES.values() if not stage.is_stand_in]
"""The stages at which a build can be asked to stop."""


def stages_until(last: str) -> list[Stage]:
    """`last` and what it needs. The partition report comes with every package, and the rest with a whole build."""
    wanted = {last, "export", "vendor"} if last == "eval" else {last}
    for stage in reversed(STAGES.values()):
        if stage.name in wanted:
            wanted.update(stage.needs, ["partition"] if stage.name == "mxq" else [])
    return [stage for stage in STAGES.values() if stage.name in wanted]
