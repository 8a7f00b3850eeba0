"""The terminal. Users' text is printed as it is, never as markup or control codes."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from rich import box
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

PIPE_WIDTH = 240


@cache
def console(errors: bool = False) -> Console:
    terminal = Console(stderr=errors, markup=False, highlight=False, emoji=False)
    if not terminal.is_terminal:
        terminal.width = PIPE_WIDTH
    return terminal


def plain(text: str, style: str = "") -> Text:
    """Make text safe to print: shorten paths under the current folder, and spell out control characters."""
    text = re.sub(rf"(?<![\w./-]){re.escape(str(Path.cwd()))}/", "", text) if Path.cwd().name else text
    return Text(printable(text), style)


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def print_lines(lines: Iterable[tuple[str, str, str]]) -> None:
    """Print lines, each as plain text, styled text and its style. Thousands take no time, unlike in rich's tables."""
    segments = (
        segment
        for start, end, style in lines
        for segment in (Segment(start), Segment(end, Style.parse(style) if style else None), Segment.line())
    )
    console().print(Segments(segments), soft_wrap=True)


def print_line(text: str, style: str = "") -> None:
    console().print(plain(text, style), soft_wrap=True)


def print_error(message: str) -> None:
    console(errors=True).print(Text.assemble(("error: ", "bold red"), plain(message)), soft_wrap=True)


def print_warning(message: str) -> None:
    console(errors=True).print(Text.assemble(("warning: ", "bold yellow"), plain(message)), soft_wrap=True)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]], numeric: Sequence[int] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, header in enumerate(headers):
        table.add_column(header, justify="right" if index in numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    console().print(table)


def shape_text(shape: Sequence[int | None] | None) -> str:
    return "[...]" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


def share_text(share: float | None) -> str:
    """Format a share as a percentage, never rounding up to all or down to none."""
    if share is None:
        return "unknown"
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.001), 0.999):.1%}"


def count_text(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,}"


def latency_text(whole: float | None, npu: float | None) -> str:
    """The whole model's estimated latency, and how the NPU and the host share it. Both are in milliseconds."""
    if npu is None:
        return "unknown"
    if whole is None:
        return f"unknown for the whole model, {npu:.3f} ms on the NPU"
    if whole == npu:
        return f"{whole:.3f} ms, all on the NPU"
    return f"{whole:.3f} ms: {npu:.3f} on the NPU and {whole - npu:.3f} on an assumed host"


def size_text(size: int) -> str:
    if size >= 2**30:
        return f"{size / 2**30:.1f} GiB"
    return f"{size / 2**20:.1f} MiB" if size >= 2**20 else f"{size / 2**10:.1f} KiB"
