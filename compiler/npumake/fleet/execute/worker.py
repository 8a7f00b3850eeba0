"""Runs one step. It never plans: the order says what to do, and the outcome is left in the run's folder."""

import os
import shutil
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from npumake.errors import CompilerError, NpumakeError, collected_warnings, listing
from npumake.files import digest_file, digest_json
from npumake.fleet.execute.job_files import Outcome, StepOrder
from npumake.fleet.execute.job_folder import JobFolder
from npumake.fleet.keys.code import file_of
from npumake.fleet.keys.dependencies.values import dependencies_among, still_hold
from npumake.fleet.keys.derivation import EarlierRuns, declared_key, watched_key
from npumake.fleet.keys.digests import Digests, signature
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind, Ingredients, by_name
from npumake.fleet.stages.samples import Samples
from npumake.fleet.stages.stage import Job
from npumake.fleet.stages.table import STAGES
from npumake.fleet.store.entries import Receipt, Store, files_in, sign
from npumake.fleet.store.leases import extend_lease
from npumake.fleet.store.patches import make_patches
from npumake.fleet.store.shards import SHARDS, StoredShards


@cache
def known_digests(store: Path) -> Digests:
    """The digests that the plan saved, and those of this job's steps, so that no unchanged file is read again."""
    return Digests(Store(store).digest_index)


def run_step(order: StepOrder, run: JobFolder, threads: int) -> None:
    start, outcome = time.monotonic(), Outcome(order.key)
    try:
        run.file("started", order.key).touch()
        _Worker(order, run, outcome, threads).run()
    except Exception as failure:
        error = _explained(failure)
        outcome.status, outcome.error, outcome.exit_status = "failed", str(error), error.exit_status
    outcome.seconds = time.monotonic() - start
    outcome.write(run.file("outcome", order.key))


def _explained(failure: Exception) -> NpumakeError:
    if isinstance(failure, NpumakeError):
        return failure
    if isinstance(failure, OSError):
        cause = failure.strerror or failure
        return NpumakeError(f"{failure.filename or 'the store'}: {cause}\n  check the folder and the free space there")
    if isinstance(failure, MemoryError):
        return NpumakeError("there was not enough memory\n  build with fewer --cores, or on a larger machine")
    place = traceback.extract_tb(failure.__traceback__)[-1]
    return NpumakeError(str(CompilerError(f"{failure!r} in {Path(place.filename).name}, line {place.lineno}")))


class _Worker:
    """Puts one step's result in the store, and fills in its outcome on the way."""

    def __init__(self, order: StepOrder, run: JobFolder, outcome: Outcome, threads: int) -> None:
        self._order, self._run, self._outcome, self._threads = order, run, outcome, threads
        self._store, self._stage, self._declared = Store(order.store), order.stage, order.ingredients
        self._upstream = {stage: self._stored_key(job) for stage, job in order.upstream.items()}
        self._import_key = self._stored_key(order.import_key)
        self._declared_key = declared_key(self._stage, order.digest, self._upstream.values())

    def run(self) -> None:
        store, stage, outcome = self._store, self._stage, self._outcome
        was_planned = outcome.key.startswith(self._declared_key)
        self._lease(self._declared_key)
        with store.lock(stage, self._declared_key):
            if stored := self._stored():
                lacked_its_base = bool(stored.patches) and self._run.has_succeeded(self._order.import_key)
                outcome.status = "shared" if was_planned and not lacked_its_base else "unchanged"
                return
            actual = self._actual_inputs()
            with store.aside(stage, self._declared_key) as folder:
                reused = self._reused(inputs := digest_json(by_name(actual)), folder)
                receipt = reused or self._computed(folder, StoredShards(store, actual, folder))
                upstream = {Ingredient(IngredientKind.STAGE, name): key for name, key in self._upstream.items()}
                sign(folder, outcome.key, receipt, self._declared | outcome.dependencies | upstream)
                store.commit(folder, stage, outcome.key)
            store.note_inputs(stage, inputs, outcome.key)
        outcome.status = "unchanged" if reused else "built"

    def _stored_key(self, job: str) -> str:
        return outcome.key if (outcome := self._run.outcome(job)) else job

    def _lease(self, key: str) -> None:
        if key != self._outcome.key:
            extend_lease(self._store, self._order.lease, key)
            self._outcome.key = key

    def _depend_on(self, dependencies: Ingredients) -> None:
        if self._order.user_code:
            self._outcome.dependencies = {k: v for k, v in dependencies.items() if k not in self._declared}
            self._lease(watched_key(self._declared_key, self._outcome.dependencies))

    def _stored(self) -> Receipt | None:
        if self._order.user_code:
            known = EarlierRuns([self._store], Digests()).dependencies(self._stage, self._declared_key, self._declared)
            if known is None:
                return None
            self._depend_on(known)
        return self._usable(self._outcome.key)

    def _usable(self, key: str) -> Receipt | None:
        receipt = self._store.whole(self._stage, key)
        imported = self._store.receipt("import", self._import_key) if receipt else None
        return receipt if receipt and receipt.is_reusable and receipt.fits(imported) else None

    def _actual_inputs(self) -> Ingredients:
        """The declared ingredients, with what the upstream steps wrote in place of their keys."""
        actual = dict(self._declared)
        for stage, key in self._upstream.items():
            if (receipt := self._store.whole(stage, key, known_digests(self._order.store).current)) is None:
                raise NpumakeError(f"{self._store.entry(stage, key)}: changed during the build\n  build again")
            actual[Ingredient(IngredientKind.STAGE, stage)] = digest_json(receipt.files)
        return actual

    def _reused(self, inputs: str, folder: Path) -> Receipt | None:
        """Copies the result that the same inputs gave under other upstream keys, if there is one."""
        store, stage = self._store, self._stage
        if (twin := store.key_with_inputs(stage, inputs)) is None:
            return None
        with store.lock(stage, twin, wait=False) as held:  # Or `gc` could take it in the middle of the copy.
            receipt = self._usable(twin) if held else None
            dependencies = dependencies_among(store.ingredients(stage, twin) or {}, self._declared)
            if receipt is None or not still_hold(dependencies, Digests()):
                return None
            for name in receipt.stored:
                (folder / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(store.entry(stage, twin) / name, folder / name)
        self._depend_on(dependencies)
        return receipt

    def _computed(self, folder: Path, shards: StoredShards) -> Receipt:
        order, before = self._order, _signatures(self._order)
        if edited := [path for path, d in order.sources.items() if not before[path] or _digest_now(order, path) != d]:
            raise _edited(edited)
        scratch = folder / ".upstream"
        upstream = {
            stage: self._store.readable(stage, key, STAGES[stage].file, self._import_key, scratch)
            for stage, key in self._upstream.items()
        }
        job = Job(upstream, folder / STAGES[self._stage].file, self._threads, shards)

        def attempt() -> Receipt | NpumakeError:
            try:
                with collected_warnings() as warnings:
                    return Receipt({}, order.spec.perform(job), warnings)
            except Exception as failure:
                return _explained(failure)

        result = self._watched(attempt, shards) if order.user_code else attempt()
        if isinstance(result, NpumakeError):
            raise result
        after = _signatures(order)
        if edited := [path for path in {**before, **after} if before.get(path) != after.get(path)]:
            raise _edited(edited)
        _check_code(order)
        shards.commit(self._outcome.dependencies)
        shutil.rmtree(scratch, ignore_errors=True)
        files = {name: digest_file(file) for name, file in files_in(folder).items()}
        return self._patched(folder, Receipt(files, result.summary, result.warnings))

    def _patched(self, folder: Path, receipt: Receipt) -> Receipt:
        if (imported := self._store.receipt("import", self._import_key)) is None:
            return receipt
        made = make_patches(folder, receipt.files, self._store.entry("import", self._import_key), imported.files)
        return replace(receipt, patches=made, base=imported.files) if made else receipt

    def _watched(self, attempt: Callable[[], Receipt | NpumakeError], shards: StoredShards) -> Receipt | NpumakeError:
        """Run the step and record what users' code read, even if it fails, so that a nightly run can say why."""
        from npumake.fleet.keys.dependencies.recording import record
        from npumake.fleet.keys.dependencies.watch import watch

        result, accesses = watch(attempt, self._order.user_code)
        entries = [self._store.root / stage for stage in (*STAGES, SHARDS)]
        recording = record(accesses, self._order.sources, [*entries, self._run.folder.absolute().parent])
        self._depend_on(shards.dependencies | recording.dependencies)
        return _edited(recording.edited) if recording.edited else result


def _digest_now(order: StepOrder, path: str) -> str | None:
    return known_digests(order.store).current(path) if os.path.isfile(path) else None


def _check_code(order: StepOrder) -> None:
    """Fail if npumake was upgraded or edited since the plan, which would store new results under an old key."""
    if edited := [module for module, digest in order.code.items() if _digest_now(order, file_of(module)) != digest]:
        raise _edited([f"the compiler's code in {listing(edited)}"])


def _signatures(order: StepOrder) -> dict[str, list[int]]:
    """The signature of every source. Fails if the folders no longer hold just the samples that were planned."""
    if changed := [file for samples in order.spec.inputs(Samples) for file in samples.changed_since_planned()]:
        raise _edited(changed)
    return {path: signature(path) if os.path.isfile(path) else [] for path in order.sources}


def _edited(paths: list[str]) -> NpumakeError:
    return NpumakeError(f"{listing(paths, most=3)}: changed during the build, so nothing was stored\n  build again")
