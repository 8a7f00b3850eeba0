"""The mblt stage: places each node of the graph on the target's NPU or on the CPU."""

from dataclasses import dataclass
from typing import Self

from npumake import api
from npumake.config.settings import Settings
from npumake.config.target import Target
from npumake.config.target_fit import check_fit
from npumake.fleet.stages.stage import AFTER_PLACEMENT, FLOAT_LIBRARIES, Context, Cost, Job, Spec, Stage
from npumake.toolchains.installed import tool_versions


@dataclass(frozen=True)
class MbltSpec(Spec):
    settings: Settings
    target: Target

    @classmethod
    def of(cls, context: Context) -> Self:
        assert context.target
        # Wrong settings and a missing toolchain fail now, for this target alone.
        check_fit(context.manifest.settings, context.target)
        context.shared(tool_versions, context.target)
        return cls(context.settings(), context.target)

    def run(self, job: Job) -> tuple[()]:
        from npumake.graph.mblt import save_mblt
        from npumake.graph.storage import load_graph

        save_mblt(api.place(load_graph(job.upstream["import"]), self.target, self.settings), job.output)
        return ()


STAGE = Stage(
    name="mblt",
    file="model.mblt",
    spec=MbltSpec,
    needs=("import",),
    libraries=(*FLOAT_LIBRARIES, "scipy"),
    never_runs=AFTER_PLACEMENT,
    cost=Cost(weight_copies=4),
    is_light=True,
)
