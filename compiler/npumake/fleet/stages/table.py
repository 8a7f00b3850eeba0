"""The stages of a build, each after those that it needs."""

from functools import cache

from npumake.fleet.stages import (
    check,
    eval,
    export,
    import_,
    mblt,
    measure,
    mxq,
    partition,
    sensitivity,
    stats,
    tune,
    vendor,
)
from npumake.fleet.stages.stage import Stage

STAGES: dict[str, Stage] = {
    module.STAGE.name: module.STAGE
    for module in (import_, stats, sensitivity, mblt, partition, tune, mxq, measure, export, vendor, check, eval)
}
STOPS = [stage.name for stage in STAGES.values() if not stage.is_stand_in]
"""The stages at which a build can be asked to stop."""


@cache
def stages_until(last: str) -> tuple[Stage, ...]:
    """`last`, the stages that it needs, and those that come with any of these."""
    wanted, waiting = set[str](), [last]
    while waiting:
        if (name := waiting.pop()) not in wanted:
            wanted.add(name)
            waiting += [*STAGES[name].needs, *(each.name for each in STAGES.values() if each.comes_with == name)]
    return tuple(stage for stage in STAGES.values() if stage.name in wanted)
