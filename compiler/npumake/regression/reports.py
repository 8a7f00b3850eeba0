"""All that a comparison leaves on disk."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from npumake.errors import ConfigError, NpumakeError
from npumake.files import write_bytes
from npumake.regression.history import add_run, recent_runs
from npumake.regression.snapshot import Snapshot
from npumake.regression.views import graph_views
from npumake.report.regression.dashboard import render_dashboard
from npumake.report.regression.junit import render_junit
from npumake.report.regression.markdown import render_markdown
from npumake.report.regression.records import Comparison

_JUNIT_MARK = b'<testsuites name="npumake regress"'
_MARKDOWN_MARK = b". This is the build of "
_DASHBOARD_MARK = b"<title>npumake dashboard</title>"


@dataclass(frozen=True)
class Reports:
    junit: Path
    markdown: Path
    html: Path
    history: Path

    def check_apart_from(self, baseline: Path) -> None:
        taken = {baseline.resolve(): "baseline"}
        for option, path in vars(self).items():
            if (other := taken.setdefault(path.resolve(), option)) != option:
                raise ConfigError(f"{path}: is named by both --{other} and --{option}\n  give --{option} another path")
            if path.exists() and path.is_dir() != (option == "history"):
                kind = "folder" if option == "history" else "file"
                raise ConfigError(f"{path}: is not a {kind}\n  give --{option} the path of a {kind}")

    def withdraw(self) -> None:
        """Removes the reports of an earlier comparison. Any other file at these paths stays."""
        for path, mark in ((self.junit, _JUNIT_MARK), (self.markdown, _MARKDOWN_MARK), (self.html, _DASHBOARD_MARK)):
            with suppress(OSError):
                with path.open("rb") as file:
                    start = file.read(1024)
                if mark in start:
                    path.unlink()

    def write(self, comparison: Comparison, build: Snapshot, say: Callable[[str], None]) -> None:
        """The dashboard is last, since its graph views can take a while."""
        try:
            write_bytes(self.junit, render_junit(comparison))
            write_bytes(self.markdown, render_markdown(comparison))
            if not add_run(self.history, build):
                say("this build was compared before, and is in the history already")
            views = graph_views(self.html, build, [verdict.place for verdict in comparison.verdicts], say)
            write_bytes(self.html, render_dashboard(comparison, recent_runs(self.history), views))
        except NpumakeError as error:
            self.withdraw()
            raise ConfigError(str(error)) from error  # Status 1 would say that something regressed.
        say(f"wrote {self.html}, {self.markdown} and {self.junit}")
