"""Puts cheap steps of one stage into one job, since a job costs more to schedule and start than they take to run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from npumake.fleet.execute.job_files import StepSize
from npumake.fleet.plan import Step

MOST_STEPS = 100
MOST_WORK = 2e7
"""Bytes of models, times the samples that each is run on."""
_LEAST_SAMPLES = 10
"""A stage that runs no samples takes about as long as one that runs so many."""


def batches(steps: Sequence[Step], sizes: dict[str, StepSize], width: int) -> Iterator[list[Step]]:
    """Divide steps among jobs. Each stage keeps `width` jobs to run side by side, if it has so many steps.

    No step needs another of its own stage, so the jobs form no cycle.
    """
    cheap: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        if _may_share(step, sizes[step.key]):
            cheap[step.stage.name].append(step)
        else:
            yield [step]
    for alike in cheap.values():
        rounds = -(-len(alike) // (width * MOST_STEPS))
        most, batch, work = -(-len(alike) // (width * rounds)), list[Step](), 0
        for step in alike:
            own = sizes[step.key].source_bytes * max(sizes[step.key].samples, _LEAST_SAMPLES)
            if batch and (len(batch) == most or work + own > MOST_WORK):
                yield batch
                batch, work = [], 0
            batch.append(step)
            work += own
        yield batch


def _may_share(step: Step, size: StepSize) -> bool:
    """Users' code and frameworks leave state in a process, and a vendor's tool is slow whatever the model's size.

    The size of a script or a factory says nothing of its model's.
    """
    assert step.work
    is_ours = not (step.work.inputs.all_user_code() or step.stage.is_opaque or step.runs_vendor_tools)
    return is_ours and size.is_fork_safe and not step.first.is_watched
