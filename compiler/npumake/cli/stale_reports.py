"""Commands whose reports scripts read. One that is used wrongly must not leave the reports of an earlier run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from npumake.errors import ConfigError


class _Withdrawing(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = [*args]
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # Typer keeps the class of its usage errors private.
            if getattr(error, "exit_code", None) == ConfigError.exit_status:
                lenient = self.context_class(self, resilient_parsing=True, ignore_unknown_options=True)
                super().parse_args(lenient, given)
                self.withdraw(lenient.params)
            raise

    def withdraw(self, options: Mapping[str, Any]) -> None:
        raise NotImplementedError


class BuildCommand(_Withdrawing):
    def withdraw(self, options: Mapping[str, Any]) -> None:
        from npumake.fleet.build import withdraw_report

        if not options.get("dry_run"):
            withdraw_report()


class RegressCommand(_Withdrawing):
    def withdraw(self, options: Mapping[str, Any]) -> None:
        from npumake.regression.reports import Reports

        defaults = {each.name: each.default for each in self.params}
        names = ("junit", "markdown", "html", "history")
        Reports(*(Path(options.get(name) or str(defaults[name])) for name in names)).withdraw()
