"""`npumake doctor`: diagnoses the installation."""

import json
from typing import Annotated

import typer

from npumake.report.console import print_line


def doctor(as_json: Annotated[bool, typer.Option("--json", help="Print the checks as JSON.")] = False) -> None:
    """Checks the install, the backends, the machine and the store, and says how to mend what is wrong."""
    from npumake.doctor.examine import examine
    from npumake.report import doctor as report

    if not as_json:
        print_line("loading each library and framework, which can take a minute\n", "dim")
    checks = examine()
    if as_json:
        typer.echo(json.dumps(report.as_json(checks), indent=2))
    else:
        report.print_checks(checks)
    raise typer.Exit(0 if report.is_healthy(checks) else 1)
