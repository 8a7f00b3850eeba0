"""The simulator runs the instruction bytes, equals the integer reference, and cannot hide a missing wait."""

from dataclasses import replace

import numpy as np
import pytest

from harness import TARGETS, Built
from nets import small_cnn, small_transformer
from npumake.errors import NpumakeError
from npumake.isa.codec import decode, encode
from npumake.isa.table import OPCODES, Engine, Instruction, Region
from npumake.numerics import Window
from npumake.sim import costs
from npumake.sim.hazards import find_hazards
from npumake.sim.machine import Machine
from npumake.sim.timing import timeline


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    return Built(small_cnn(size=24), tmp_path_factory.mktemp("tiled"), "tiny")


def with_code(built, instructions):
    return replace(built.package.body, code=encode(instructions))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("model", [small_cnn(size=24), small_transformer()], ids=["cnn", "transformer"])
def test_it_equals_the_reference_on_every_target(tmp_path, model, target):
    built = Built(model, tmp_path, target)
    built.assert_exact()
    assert built.worst_db() > 25
    assert not find_hazards(built.package.body, built.package.target)


def test_tiny_sram_really_tiles(tiled):
    assert sum(each.opcode.name == "CONV" for each in decode(tiled.package.body.code)) > 10


def test_instructions_survive_the_codec(tiled):
    assert encode(decode(tiled.package.body.code)) == tiled.package.body.code
    with pytest.raises(NpumakeError, match="cannot be decoded"):
        decode(tiled.package.body.code[:-3])


def test_the_result_comes_from_the_bytes(tiled):
    instructions, inputs = decode(tiled.package.body.code), tiled.stored_inputs()
    index = next(i for i, each in enumerate(instructions) if each.opcode.name == "MAXPOOL")
    instructions[index] = replace(instructions[index], opcode=OPCODES["SUMPOOL"])
    results = [
        Machine(b, TARGETS["tiny"]).run(inputs)["logits"] for b in (tiled.package.body, with_code(tiled, instructions))
    ]
    assert not np.array_equal(*results)


def test_removing_any_wait_is_a_hazard(tmp_path):
    built = Built(small_cnn(size=12), tmp_path, "tiny")
    instructions = decode(built.package.body.code)
    waits = [index for index, each in enumerate(instructions) if each.wait]
    assert len(waits) > 10
    for index in waits:
        hazards = find_hazards(with_code(built, instructions[:index] + instructions[index + 1 :]), TARGETS["tiny"])
        assert "a wait is missing" in str(hazards[0])


def test_reading_unwritten_sram_is_a_hazard(tiled):
    first, *rest = decode(tiled.package.body.code)
    assert first.engine == Engine.LOAD
    assert any("nothing has written" in str(each) for each in find_hazards(with_code(tiled, rest), TARGETS["tiny"]))


@pytest.mark.parametrize("seed", range(4))
def test_any_order_that_the_waits_allow_gives_the_same_result(tiled, seed):
    instructions, random = decode(tiled.package.body.code), np.random.default_rng(seed)
    queues = {engine: [i for i, each in enumerate(instructions) if each.engine == engine] for engine in Engine}
    retired, order, eagerness = dict.fromkeys(Engine, 0), [], random.uniform(0.3, 1, 3)
    while any(queues.values()):
        waits = {engine: instructions[queue[0]].wait for engine, queue in queues.items() if queue}
        ready = [engine for engine, wait in waits.items() if not wait or retired[wait.on] >= wait.retired]
        engine = max(ready, key=lambda each: eagerness[each] * random.random())
        retired[engine] += not waits[engine]
        order.append(queues[engine].pop(0))
    assert order != sorted(order)
    inputs = tiled.stored_inputs()
    expected, actual = (Machine(tiled.package.body, TARGETS["tiny"]).run(inputs, each) for each in (None, order))
    np.testing.assert_array_equal(actual["logits"], expected["logits"])


def test_transfers_overlap_the_computation(tiled):
    instructions = decode(tiled.package.body.code)
    spans = timeline(instructions, TARGETS["tiny"]).values()
    figures = tiled.package.figures
    assert figures.roofline_cycles < figures.cycles < sum(end - start for start, end in spans)


def test_a_convolutions_cycles_by_hand():
    """3 rows of 3 × 40 terms are 2 blocks each, for 2 blocks of outputs: 12 blocks of 100 pixels, and the fill."""
    shapes = {"x": (1, 12, 12, 40), "w": (70, 3, 3, 40), "y": (1, 10, 10, 70)}
    regions = {role: Region(0, 8, shape, (0,) * 4) for role, shape in shapes.items()}
    narrow = Instruction(OPCODES["CONV"], regions, Window((3, 3)))
    wide = replace(narrow, regions=regions | {"x": regions["x"]._replace(bits=16)})
    assert [costs.compute_cycles(each, TARGETS["aries-rb"]) for each in (narrow, wide)] == [1344, 2544]
