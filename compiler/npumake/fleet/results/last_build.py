"""The last build in this folder, read back from its report and the store."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from npumake.errors import ConfigError
from npumake.files import read_json
from npumake.fleet.keys.provenance import Provenance, unpack
from npumake.fleet.results.state import REPORT, State
from npumake.fleet.store.entries import Store
from npumake.report.records import BuildReport


@dataclass(frozen=True)
class LastBuild:
    id: str
    time: datetime
    until: str
    report: BuildReport
    provenance: list[Provenance]


def last_report() -> BuildReport:
    if not REPORT.is_file():
        raise ConfigError(f"{REPORT.absolute()}: does not exist, so there is no build here\n  run:  npumake build")
    with _readable():
        report = BuildReport.from_json(read_json(REPORT))
    for figures in (package.figures for package in report.packages):
        # Version 0.1 gave the NPU's part alone.
        if (latency := figures.get("latency_ms")) is not None and "npu_latency_ms" not in figures:
            figures["npu_latency_ms"], figures["latency_ms"] = latency, None
    return report


def last_build() -> LastBuild:
    report = last_report()
    with _readable():
        unfinished = {(each.model, each.target, each.stage): each for each in unpack(State.read().unfinished)}
        time = datetime.fromisoformat(report.time)
    store, provenance = Store.here(), []
    for step in report.steps:
        if (where := (step.model, step.target, step.stage)) in unfinished:
            provenance.append(unfinished[where])
        elif step.key:
            receipt, ingredients = store.receipt(step.stage, step.key), store.ingredients(step.stage, step.key)
            if receipt and ingredients:
                provenance.append(Provenance(*where, ingredients, receipt.files))
            elif step.status in ("built", "cached"):
                raise ConfigError(
                    f"{store.entry(step.stage, step.key)}: the last build's result is not in the store\n"
                    "  set NPUMAKE_STORE as that build did, or build again"
                )
    return LastBuild(report.id, time, report.until, report, provenance)


@contextmanager
def _readable() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ConfigError(f"{REPORT}: is damaged\n  write it again:  npumake build") from error
