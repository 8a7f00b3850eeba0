"""Executes decoded instruction bytes against modelled SRAM and DRAM."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from npumake.config.target import NativeTarget
from npumake.errors import NpumakeError
from npumake.numerics import Array
from npumake.toolchains.native.isa.binary import Binary
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.isa.table import Instruction
from npumake.toolchains.native.sim.compute import ComputeEngine, Schedule, StepError
from npumake.toolchains.native.sim.operands import misfits
from npumake.toolchains.native.sim.steps import KernelStep, Operands


def loaded_dram(*binaries: Binary) -> Array:
    """A DRAM image with the constants loaded, for programs that share them."""
    dram, constants = np.zeros(max(each.dram_bytes for each in binaries), np.uint8), binaries[0].constants
    dram[: len(constants)] = np.frombuffer(constants, np.uint8)
    return dram


class Machine:
    """A program, loaded on as many cores as it names. It runs one input at a time."""

    def __init__(self, binary: Binary, target: NativeTarget, dram: Array | None = None) -> None:
        """`dram` is for programs that share theirs."""
        self._binary, self._dram = binary, loaded_dram(binary) if dram is None else dram
        self._sram: dict[int, Array] = defaultdict(lambda: np.zeros(target.sram_bytes, np.uint8))
        self._engine = ComputeEngine()
        self._instructions = {
            index: (each, self._operands(index, each))
            for index, each in enumerate(decode(binary.code))
            if not each.wait
        }
        self._schedules: dict[int, Schedule] = {}

    def run(self, inputs: Mapping[str, Array], threads: int = 1) -> dict[str, Array]:
        """Runs the program on stored integers, and gives stored integers."""
        for port in (port for port in self._binary.inputs if port.name in inputs):  # The others stay as they are.
            _copy(port.region.of(self._dram), inputs[port.name])
        if threads not in self._schedules:
            self._schedules[threads] = Schedule([step for _, step in self._steps], threads)
        try:
            self._engine.run(self._schedules[threads])
        except StepError as error:
            raise _unfit(self._steps[error.index][0]) from error
        return {port.name: port.region.of(self._dram).copy() for port in self._binary.outputs}

    @cached_property
    def _steps(self) -> list[tuple[int, KernelStep]]:
        """Each with the index of its instruction."""
        steps = []
        for index, (instruction, operands) in self._instructions.items():
            try:
                planned = self._engine.planner.steps(instruction.opcode.name, operands, instruction.window)
            except (ArithmeticError, TypeError, ValueError) as error:
                raise _unfit(index) from error
            steps += [(index, step) for step in planned]
        return steps

    def _operands(self, index: int, instruction: Instruction) -> Operands:
        if role := next(misfits(instruction), None):
            raise NpumakeError(f"the {role} of instruction {index} does not fit it\n  build the package again")
        try:
            return {
                role: region.of(self._dram if instruction.opcode.in_dram(role) else self._sram[instruction.core])
                for role, region in instruction.regions.items()
            }
        except (OverflowError, TypeError, ValueError) as error:
            raise NpumakeError(f"instruction {index} reaches outside memory\n  build the package again") from error


def _unfit(index: int) -> NpumakeError:
    return NpumakeError(f"instruction {index} cannot be executed\n  build the package again")


def _copy(target: Array, source: Array) -> None:
    """Copies a region.

    NumPy's inner loop follows the target's nearest axis, and is slow if that has only 3 channels.
    """
    few = [axis for axis, size in enumerate(target.shape) if 1 < size <= 4 and target.strides[axis] == target.itemsize]
    if not few:
        target[...] = source
        return
    for to, part in zip(*(np.split(each, each.shape[few[0]], few[0]) for each in (target, source)), strict=True):
        to[...] = part
