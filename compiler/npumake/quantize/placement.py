"""Lets the calibration statistics correct a placement that was made without them."""

from npumake.errors import NpumakeError, warn
from npumake.graph.mblt import Mblt
from npumake.partition.place import Constraints, placed_again
from npumake.quantize.calibrate.statistics import Statistics
from npumake.quantize.derived_statistics import with_derived_statistics
from npumake.quantize.singularities import needs_of


def settled(mblt: Mblt, statistics: Statistics, constraints: Constraints) -> Mblt:
    """Moves to the CPU the functions whose arguments have too wide a range, and the nodes that compute those.

    Where that would leave no body, or not the one that `compile.body` names, fewer of those go.
    """
    needs, body = (
        needs_of(mblt, with_derived_statistics(statistics, mblt.graph)),
        {node.name for node in mblt.body.nodes},
    )
    refusal = None
    nearer = needs.feeding_floats | needs.in_float
    for in_float in (needs.before_floats | nearer, nearer, needs.in_float):
        if body.isdisjoint(in_float):
            return mblt
        try:
            placed = placed_again(mblt, in_float, constraints)
        except NpumakeError as error:
            refusal = error
            continue
        first, reason = next((name, why) for name, why in (needs.in_float | in_float).items() if name in body)
        moved = len(body - {node.name for node in placed.body.nodes})
        warn(f'"{first}" stays in float, and {moved} node(s) in all leave the NPU: {reason.actual}\n  {reason.remedy}')
        return placed
    named = (f'\n  "{name}": {reason}' for name, reason in needs.in_float.items() if name in body)
    raise NpumakeError(
        f"the NPU would compute these nodes badly, and cannot do without them:{''.join(named)}"
    ) from refusal
