"""Rewrites the tables in docs/ that are made from the code:  make docs"""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from npumake.config.named import find
from npumake.config.target import read_target
from npumake.numerics import RESCALE
from npumake.report.operators import grouped, operator_table
from npumake.toolchains.mobilint.options import OPTIONS
from npumake.toolchains.native.isa import codec
from npumake.toolchains.native.isa.table import CORE, OPCODES, OPTIONAL

_MARKED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _operators() -> str:
    rows = grouped(operator_table(read_target(find("target", "aries-rb"))))
    return _table(("Operators", "Limits"), ((names, "<br>".join(limits)) for names, limits in rows))


def _opcodes() -> str:
    return _table(
        ("Byte", "Name", "Engine", "Operands, in order", "Bytes", "Does"),
        (
            (
                f"{each.number:#04x}",
                f"`{each.name}`",
                "any" if each.engine is None else each.engine.name.lower(),
                ", ".join([*(f"[{r}]" if r in OPTIONAL else r for r in each.regions), *["window"] * each.windowed]),
                codec.encoded_bytes(each),
                each.summary,
            )
            for each in sorted([*OPCODES.values(), CORE], key=lambda each: each.number)
        ),
    )


def _record() -> str:
    return _table(
        ("Field", "At byte", "Type"), ((f"`{name}`", at, kind) for name, (kind, at) in RESCALE.fields.items())
    )


def _qb_options(keywords: bool) -> str:
    rows: dict[tuple[str, str, str], list[str]] = {}
    for each in (option for option in OPTIONS.values() if option.is_keyword == keywords):
        exact = f"{' or '.join(f'`{value}`' for value in each.exact)} takes effect; else " if each.exact else ""
        default = "" if each.default is None else f"`{json.dumps(each.default)}`"
        rows.setdefault((default, exact + each.treatment, each.does[0].upper() + each.does[1:]), []).append(each.key)
    lines = (("<br>".join(f"`{key}`" for key in keys), *row) for row, keys in rows.items())
    return _table(("Option", "Default", "Treatment", "In npumake"), lines)


TABLES: dict[str, Callable[[], str]] = {
    "operators": _operators,
    "opcodes": _opcodes,
    "record": _record,
    "qb_keys": lambda: _qb_options(keywords=False),
    "qb_keywords": lambda: _qb_options(keywords=True),
}


def refreshed(page: str) -> str:
    return _MARKED.sub(lambda found: found[1] + TABLES[found[2]]() + found[3], page)


if __name__ == "__main__":
    for file in Path(__file__).parent.rglob("*.md"):
        file.write_text(refreshed(file.read_text()))
