"""Executes decoded instruction bytes against modelled SRAM and DRAM."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from npumake.config.target import NativeTarget
from npumake.errors import NpumakeError
from npumake.numerics import Array
from npumake.toolchains.native.isa.binary import Binary
from npumake.toolchains.native.isa.codec import decode
from npumake.toolchains.native.isa.table import Instruction
from npumake.toolchains.native.sim.compute import ComputeEngine
from npumake.toolchains.native.sim.operands import misfits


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
        self._actions = [self._action(index, each) for index, each in enumerate(decode(binary.code))]

    def run(self, inputs: Mapping[str, Array], order: Iterable[int] | None = None) -> dict[str, Array]:
        """Runs the program on stored integers, and gives stored integers. `order` is any order that the waits allow."""
        for port in (port for port in self._binary.inputs if port.name in inputs):  # The others stay as they are.
            _copy(port.region.of(self._dram), inputs[port.name])
        for index in range(len(self._actions)) if order is None else order:
            try:
                self._actions[index]()
            except (ArithmeticError, TypeError, ValueError) as error:
                raise NpumakeError(f"instruction {index} cannot be executed\n  build the package again") from error
        return {port.name: port.region.of(self._dram).copy() for port in self._binary.outputs}

    def _action(self, index: int, instruction: Instruction) -> Callable[[], None]:
        if instruction.wait:
            return lambda: None
        opcode = instruction.opcode
        if role := next(misfits(instruction), None):
            raise NpumakeError(f"the {role} of instruction {index} does not fit it\n  build the package again")
        try:
            operands = {
                role: region.of(self._dram if opcode.in_dram(role) else self._sram[instruction.core])
                for role, region in instruction.regions.items()
            }
        except (OverflowError, TypeError, ValueError) as error:
            raise NpumakeError(f"instruction {index} reaches outside memory\n  build the package again") from error
        if "rescale" in operands:
            return partial(self._engine.execute, opcode.name, operands, instruction.window)
        return partial(np.copyto, operands["y"], operands["x"])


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
