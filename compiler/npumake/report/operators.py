"""The operator table, made from the constraints themselves."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from npumake.config.target import Target
from npumake.lowering.constraints import EVERY_OPERATOR, Constraint
from npumake.lowering.registry import operators
from npumake.report.console import print_line, print_table
from npumake.toolchains.native.toolchain import limits_of


def operator_table(target: Target) -> dict[str, Any]:
    def rows(constraints: Sequence[Constraint]) -> list[dict[str, str]]:
        return [
            {"rule": each.rule, "limit": each.limit(limits_of(target)), "remedy": each.remedy} for each in constraints
        ]

    runnable = {name: operator for name, operator in operators().items() if operator.runs_on(limits_of(target))}
    return {
        "target": target.name,
        "every_operator": rows(EVERY_OPERATOR),
        "operators": {name: rows(operator.constraints) for name, operator in runnable.items()},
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
