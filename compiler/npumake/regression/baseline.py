"""The baseline file. It stands alone: a comparison needs neither the store nor the sources that it was built from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from npumake.errors import ConfigError, listing, warn
from npumake.fleet.keys.provenance import pack, unpack
from npumake.regression.drift import checked_sketch
from npumake.regression.snapshot import Failure, PackageResult, Snapshot
from npumake.regression.stored import Format, figure_values, numbers, place_of, texts, time_of, typed
from npumake.report.regression.records import name_of

FORMAT = Format("baseline", 2, "give another file, or record the last build:  npumake baseline --output FILE")


def write_baseline(path: Path, build: Snapshot) -> None:
    if path.exists():
        _check_replacing(path, build)
    packages = [{"model": model, "target": target} | _data(result) for (model, target), result in build.results.items()]
    head = {"id": build.id, "time": build.time.isoformat(), "until": build.until}
    FORMAT.write(path, head | {"packages": packages, "traces": pack(build.provenance)})


def read_baseline(path: Path) -> Snapshot:
    with FORMAT.reading(path) as document:
        results = {
            place_of(package): _result(package, document["version"]) for package in typed(document["packages"], list)
        }
        head = typed(document["id"], str), time_of(document), typed(document["until"], str)
        return Snapshot(*head, results, unpack(document["traces"]))


def _check_replacing(path: Path, build: Snapshot) -> None:
    try:
        old = read_baseline(path)
    except ConfigError as error:
        if path.is_dir() or (path.suffix.lower() != ".json" and path.stat().st_size):
            raise ConfigError(f"{path}: exists, and is not a baseline\n  give --output a .json file") from error
        return
    if dropped := [name_of(place) for place, each in old.results.items() if not build.result(place, each.manifest)]:
        warn(f"the last build lacks {listing(dropped)}, so the new baseline no longer watches them")


def _data(result: PackageResult) -> dict[str, Any]:
    return {
        "manifest": result.manifest,
        "tags": result.tags,
        "gates": result.gates,
        "values": result.values,
        "metric": result.metric,
        "boundary": result.boundary,
        "failure": result.failure and {"stage": result.failure.stage, "gates": result.failure.gates},
        "float_score": result.float_score,
        "labelled": result.is_labelled,
        "sketch": result.sketch,
        "origins": result.origins,
    }


def _result(package: Mapping[str, Any], version: int) -> PackageResult:
    metric, boundary, failure = package["metric"], package["boundary"], package["failure"]
    result = PackageResult(
        typed(package["manifest"], str),
        texts(package["tags"]),
        numbers(package["gates"]),
        figure_values(package, version),
        None if metric is None else typed(metric, str),
        None if boundary is None else texts(boundary),
        None if failure is None else Failure(typed(failure["stage"], str), texts(failure["gates"])),
    )
    if version == 1:
        return result
    float_score, sketch = package["float_score"], package["sketch"]
    return replace(
        result,
        float_score=None if float_score is None else numbers({"float_score": float_score})["float_score"],
        is_labelled=typed(package["labelled"], bool),
        sketch=None if sketch is None else checked_sketch(sketch),
        origins={name: typed(file, str) for name, file in package["origins"].items()},
    )
