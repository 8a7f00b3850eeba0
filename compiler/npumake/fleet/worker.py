"""One step, as Snakemake runs it:  python -m npumake.fleet.worker SPEC THREADS

It never plans. The spec says what to do, and the outcome is left in the run's folder.
"""

import shutil
import sys
import time
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from npumake.data.find import find_files
from npumake.errors import CompilerError, NpumakeError, collected_warnings, listing
from npumake.files import digest_file, digest_json, read_json, write_json
from npumake.fleet.digests import Digests, signature
from npumake.fleet.shelf import StoreShelf
from npumake.fleet.stages import STAGES
from npumake.fleet.store import Receipt, Store, sign


def main(spec_file: Path, threads: int) -> int:
    start, error, status, exit_status = time.monotonic(), None, "failed", 1
    run, key = spec_file.parents[1], spec_file.name
    try:
        (run / "started" / key).touch()
        status = run_step(read_json(spec_file), threads)
    except NpumakeError as failure:
        error, exit_status = str(failure), failure.exit_status
    except OSError as failure:
        cause = failure.strerror or failure
        error = f"{failure.filename or 'the store'}: {cause}\n  check the folder and the free space there"
    except MemoryError:
        error = "there was not enough memory\n  build with fewer --cores, or on a larger machine"
    except Exception as failure:
        place = traceback.extract_tb(failure.__traceback__)[-1]
        error = str(CompilerError(f"{failure!r} in {Path(place.filename).name}, line {place.lineno}"))
    seconds = time.monotonic() - start
    write_json(
        run / "outcome" / key, {"status": status, "error": error, "exit_status": exit_status, "seconds": seconds}
    )
    return 1 if error else 0


def run_step(spec: Mapping[str, Any], threads: int) -> str:
    store, stage, key = Store(Path(spec["store"])), spec["stage"], spec["key"]
    with store.lock(stage, key):
        if store.whole(stage, key):
            return "shared"
        actual = _actual_inputs(spec, store)
        inputs = digest_json(actual)
        with store.aside(stage, key) as folder:
            reused = _reused(store, stage, inputs, folder)
            receipt = reused or _computed(spec, store, folder, threads, StoreShelf(store, actual, folder))
            sign(folder, key, receipt, spec["ingredients"])
            store.commit(folder, stage, key)
        store.note_inputs(stage, inputs, key)
    return "unchanged" if reused else "built"


def _actual_inputs(spec: Mapping[str, Any], store: Store) -> dict[str, object]:
    """The key's ingredients, but with what the upstream steps wrote in place of their keys."""
    actual = dict(spec["ingredients"])
    for stage, key in spec["upstream"].items():
        if (receipt := store.whole(stage, key)) is None:
            raise NpumakeError(f"{store.entry(stage, key)}: changed during the build\n  build again")
        actual[f"stage {stage}"] = receipt.files
    return actual


def _reused(store: Store, stage: str, inputs: str, folder: Path) -> Receipt | None:
    if (twin := store.key_with_inputs(stage, inputs)) is None:
        return None
    with store.lock(stage, twin, wait=False) as held:  # Or `gc` could take it in the middle of the copy.
        receipt = store.whole(stage, twin) if held else None
        for name in receipt.files if receipt else ():
            shutil.copyfile(store.entry(stage, twin) / name, folder / name)
    return receipt


def _computed(spec: Mapping[str, Any], store: Store, folder: Path, threads: int, shelf: StoreShelf) -> Receipt:
    from npumake.fleet.work import Job, work  # Only now: a step that finds its result needs no compiler.

    before = _signatures(spec)
    if edited := [
        path for path, digest in spec["sources"].items() if not before[path] or digest_file(Path(path)) != digest
    ]:
        raise _edited(edited)
    upstream = {stage: store.entry(stage, key) / STAGES[stage].file for stage, key in spec["upstream"].items()}
    output = folder / STAGES[spec["stage"]].file
    with collected_warnings() as warnings:
        summary = work(spec["stage"], Job(spec["arguments"], upstream, output, threads, shelf))
    after = _signatures(spec)
    if edited := [path for path in {**before, **after} if before.get(path) != after.get(path)]:
        raise _edited(edited)
    _check_code(spec)
    shelf.commit()
    return Receipt({file.name: digest_file(file) for file in sorted(folder.iterdir())}, summary, warnings)


def _check_code(spec: Mapping[str, Any]) -> None:
    """An upgrade or an edit since the plan would put the new code's result under the old code's key."""
    digests = Digests()
    planned = {name[5:]: digest for name, digest in spec["ingredients"].items() if name.startswith("code ")}
    if edited := [module for module, digest in planned.items() if digests.of_code(module) != digest]:
        raise _edited([f"the compiler's code in {listing(edited)}"])


def _signatures(spec: Mapping[str, Any]) -> dict[str, list[int]]:
    """Of every source. Fails if the folders no longer hold just the samples that were planned."""
    if "files" in (arguments := spec["arguments"]):
        found = [
            str(file) for file in find_files([*map(Path, arguments["data"])], arguments["limit"], arguments["text"])
        ]
        if found != arguments["files"]:
            raise _edited(sorted(set(found) ^ set(arguments["files"])) or arguments["data"])
    return {path: signature(Path(path)) if Path(path).is_file() else [] for path in spec["sources"]}


def _edited(paths: list[str]) -> NpumakeError:
    return NpumakeError(f"{listing(paths, most=3)}: changed during the build, so nothing was stored\n  build again")


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
