"""`npumake gc`: frees space in the store."""

from typing import Annotated

import typer

from npumake.cli import fleet_options
from npumake.report.console import print_line, print_warning, size_text

DEFAULT_AGE = "30d"


def gc(
    older_than: Annotated[
        str | None,
        typer.Option(metavar="AGE", help=f"Remove what was not used for this long. With no option, {DEFAULT_AGE}."),
    ] = None,
    max_size: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Remove the least recently used until it fits, as in 20G.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only say how much would go.")] = False,
) -> None:
    """Frees space in the store. What a build folder has, or a running build needs, always stays."""
    from npumake.fleet.store.entries import Store
    from npumake.fleet.store.gc import StoreEntry, collect

    def amount(entries: list[StoreEntry]) -> str:
        return f"{len(entries)} entr{'y' if len(entries) == 1 else 'ies'}, {size_text(sum(e.size for e in entries))}"

    limit = None if max_size is None else fleet_options.size("--max-size", max_size)
    written = DEFAULT_AGE if older_than is None and limit is None else older_than
    store = Store.here()
    result = collect(store, None if written is None else fleet_options.seconds("--older-than", written), limit, dry_run)
    print_line(f"{'would remove' if dry_run else 'removed'} {amount(result.removed)} from {store.root}")
    print_line(f"kept {amount(result.kept)}; in use by builds: {amount(result.in_use)}")
    if limit is not None and sum(entry.size for entry in result.kept) > limit:
        print_warning(
            f"the store stays over {max_size}, since builds use the rest\n  remove a build folder to release its part"
        )
