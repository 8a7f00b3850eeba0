"""Runs the steps of instructions in compiled code, on a team of threads that need no GIL between steps."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

from npumake import numerics
from npumake.machine_code import MachineCode
from npumake.numerics import Array, Window
from npumake.toolchains.native.sim.kernels import layout
from npumake.toolchains.native.sim.kernels.layout import RoomSizes
from npumake.toolchains.native.sim.steps import KernelStep, Operands, StepPlanner

_WORTH_A_SHARE = 1 << 19
"""The least work of a step, in multiplications, that is handed to another thread of the team."""
_WORTH_A_THREAD = 1 << 24
"""The least work of a schedule for which another thread is woken."""


def _entry() -> object:
    from npumake.toolchains.native.sim.kernels.entry import work_through

    return work_through


_SOURCES = [Path(numerics.__file__), *Path(layout.__file__).parent.glob("*.py")]
_work_through = MachineCode("simulator", 4, _SOURCES, _entry)


class StepError(ArithmeticError):
    """A step has failed, as by a division by zero."""

    def __init__(self, index: int) -> None:
        super().__init__(f"step {index} failed")
        self.index = index


class Schedule:
    """Steps in their order, divided among up to so many threads. The division changes no bit of a result."""

    def __init__(self, steps: Sequence[KernelStep], threads: int) -> None:
        threads = min(threads, sum(step.work for step in steps) // _WORTH_A_THREAD)
        calls, self.step_of_call, self.threads = list[list[int]](), list[int](), 1
        for index, step in enumerate(steps):
            shares, after = step.shares(min(threads, step.work // _WORTH_A_SHARE)), len(calls)
            calls += [layout.call_of(after, step.kind, step.span, step.operands, step.window, each) for each in shares]
            self.step_of_call += [index] * len(shares)
            self.threads = max(self.threads, len(shares))
        self.calls = np.array(calls, np.int64)
        self.room = RoomSizes().joined(*(step.room for step in steps))


class ComputeEngine:
    """The threads and scratch memory that run one schedule at a time."""

    def __init__(self) -> None:
        self.planner = StepPlanner()
        self._pool = ThreadPoolExecutor(os.cpu_count(), "npumake-sim")
        self._sizes = RoomSizes()
        self._rooms: list[tuple[Array, layout.Room]] = []

    def execute(self, name: str, operands: Operands, window: Window, threads: int = 1) -> None:
        """Plan one instruction, and run it."""
        self.run(Schedule(self.planner.steps(name, operands, window), threads))

    def run(self, schedule: Schedule) -> None:
        """Each thread takes the next call that is ready, so one that starts late or never holds up nothing."""
        progress = np.zeros(layout.PROGRESS_LENGTH, np.int64)

        def work(room: tuple[Array, layout.Room]) -> None:
            try:
                _work_through(
                    schedule.calls.ctypes.data, len(schedule.calls), progress.ctypes.data, room[0].ctypes.data
                )
            except ArithmeticError:
                progress[layout.FAILED] = 1

        own, *others = self._rooms_for(schedule)
        helpers = []
        try:
            helpers += [self._pool.submit(work, room) for room in others]
            work(own)
        finally:
            if progress[layout.DONE] < len(schedule.calls):  # No helper may go on writing after an error.
                progress[layout.FAILED] = 1
                wait([each for each in helpers if not each.cancel()])
        if progress[layout.FAILED]:
            raise StepError(schedule.step_of_call[progress[layout.DONE]])

    def _rooms_for(self, schedule: Schedule) -> list[tuple[Array, layout.Room]]:
        if (sizes := self._sizes.joined(schedule.room)) != self._sizes:
            self._sizes, self._rooms = sizes, []
        while len(self._rooms) < schedule.threads:
            room = layout.room_for(sizes)
            self._rooms.append((layout.addresses_of(room), room))
        return self._rooms[: schedule.threads]
