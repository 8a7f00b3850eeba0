"""The operator table, made from the constraints themselves."""

import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npumake.config.target import DeviceTarget, Target
from npumake.lowering.constraints import EVERY_OPERATOR, MULTI_FUNCTION_UNIT, Constraint
from npumake.lowering.registry import Operator, operators
from npumake.report.console import print_line, print_table
from npumake.toolchains.registry import toolchain_of

_NO_LIMIT = f"at most {sys.maxsize:,}"


def operator_table(target: Target) -> dict[str, Any]:
    toolchain = toolchain_of(target)
    limits, own = toolchain.limits(target), toolchain.constraints(target)

    def rows(constraints: Sequence[Constraint]) -> list[dict[str, str]]:
        every = ({"rule": each.rule, "limit": each.limit(limits), "remedy": each.remedy} for each in constraints)
        return [row for row in every if row["limit"] != _NO_LIMIT]

    def of_operator(name: str, operator: Operator) -> list[Constraint]:
        """A multi-function unit is a part of the simulated chips alone."""
        kept = (c for c in operator.constraints if c is not MULTI_FUNCTION_UNIT or not isinstance(target, DeviceTarget))
        return [*kept, *own.get(name, ())]

    runnable = {name: operator for name, operator in operators().items() if operator.runs_on(limits)}
    return {
        "target": target.name,
        "is_prediction": isinstance(target, DeviceTarget),
        "every_operator": rows(EVERY_OPERATOR),
        "operators": {name: rows(of_operator(name, operator)) for name, operator in runnable.items()},
    }


def grouped(table: Mapping[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Operators with the same limits share a row."""
    alike: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name, rows in {"(every operator)": table["every_operator"], **table["operators"]}.items():
        alike[tuple(f"{row['rule']}: {row['limit']}" for row in rows)].append(name)
    return ((", ".join(names), list(limits) or ["none of their own"]) for limits, names in alike.items())


def print_operators(table: Mapping[str, Any]) -> None:
    print_line(f"The NPU of {table['target']} runs these operators. Anything else goes to the CPU.", "bold")
    print_table(
        ("operators", "limits"), ((textwrap.fill(names, 50), "\n".join(limits)) for names, limits in grouped(table))
    )
    if table["is_prediction"]:
        print_line("These are what npumake hands to the vendor's compiler. A build reports where that puts each.")
