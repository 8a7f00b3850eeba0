"""The simulator runs the instruction bytes, equals the integer reference, and cannot hide a missing wait."""

from collections import Counter, defaultdict, deque
from dataclasses import replace

import numpy as np
import pytest

from harness import TARGETS, Built
from nets import small_cnn, small_transformer
from npumake.errors import NpumakeError
from npumake.toolchains.native.isa.codec import decode, encode
from npumake.toolchains.native.isa.table import OPCODES, Engine
from npumake.toolchains.native.sim.hazards import find_hazards
from npumake.toolchains.native.sim.machine import Machine
from npumake.toolchains.native.sim.timing import timeline


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    return Built(small_cnn(size=40), tmp_path_factory.mktemp("tiled"), "tiny", scheme="all")


def with_code(built, instructions):
    return replace(built.binary, code=encode(instructions))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("model", [small_cnn(size=24), small_transformer()], ids=["cnn", "transformer"])
def test_it_equals_the_reference_on_every_target(tmp_path, model, target):
    built = Built(model, tmp_path, target, scheme="all")
    built.assert_exact()
    assert built.worst_db() > 25
    assert not find_hazards(built.binary, built.package.target)


def test_tiny_sram_really_tiles(tiled):
    assert sum(each.opcode.name == "CONV" for each in decode(tiled.package.binaries[0].code)) > 10


def test_instructions_survive_the_codec(tiled):
    assert encode(decode(tiled.package.binaries[0].code)) == tiled.package.binaries[0].code
    with pytest.raises(NpumakeError, match="cannot be decoded"):
        decode(tiled.package.binaries[0].code[:-3])


def test_the_result_comes_from_the_bytes(tiled):
    instructions, inputs = decode(tiled.package.binaries[0].code), tiled.stored_inputs()
    index = next(i for i, each in enumerate(instructions) if each.opcode.name == "MAXPOOL")
    instructions[index] = replace(instructions[index], opcode=OPCODES["SUMPOOL"])
    results = [
        Machine(b, TARGETS["tiny"]).run(inputs)["logits"]
        for b in (tiled.package.binaries[0], with_code(tiled, instructions))
    ]
    assert not np.array_equal(*results)


def test_removing_any_wait_is_a_hazard(tmp_path):
    built = Built(small_cnn(size=24), tmp_path, "tiny")
    instructions = decode(built.binary.code)
    waits = [index for index, each in enumerate(instructions) if each.wait]
    assert len(waits) > 10
    for index in waits:
        hazards = find_hazards(with_code(built, instructions[:index] + instructions[index + 1 :]), TARGETS["tiny"])
        assert "a wait is missing" in str(hazards[0])


def test_reading_unwritten_sram_is_a_hazard(tiled):
    first, *rest = decode(tiled.package.binaries[0].code)
    assert first.engine == Engine.LOAD
    assert any("nothing has written" in str(each) for each in find_hazards(with_code(tiled, rest), TARGETS["tiny"]))


@pytest.mark.parametrize("scheme", ["single", "global4", "global8"])
@pytest.mark.parametrize("seed", range(3))
def test_any_order_that_the_waits_allow_gives_the_same_result(tiled, scheme, seed):
    body, random = tiled.package.under(scheme).binaries[0], np.random.default_rng(seed)
    instructions, queues = decode(body.code), defaultdict(deque)
    for index, each in enumerate(instructions):
        queues[each.queue].append(index)
    retired, order, eagerness = Counter(), [], random.uniform(0, 1, max(queues) + 1)
    while waits := {number: instructions[queue[0]].wait for number, queue in queues.items() if queue}:
        ready = [number for number, wait in waits.items() if not wait or retired[wait.on] >= wait.retired]
        number = max(ready, key=lambda each: eagerness[each] + 0.3 * random.random())
        retired[number] += not waits[number]
        order.append(queues[number].popleft())
    assert order != sorted(order)
    inputs = tiled.stored_inputs()
    reordered = replace(body, code=encode([instructions[index] for index in order]))
    expected, actual = (Machine(each, TARGETS["tiny"]).run(inputs) for each in (body, reordered))
    np.testing.assert_array_equal(actual["logits"], expected["logits"])


def test_cores_that_do_not_wait_for_each_other_are_a_hazard(tiled):
    body = tiled.package.under("global4").binaries[0]
    alone = [each for each in decode(body.code) if not each.wait or each.wait.on // len(Engine) == each.core]
    hazards = [str(each) for each in find_hazards(replace(body, code=encode(alone)), TARGETS["tiny"])]
    assert any("(LOAD) races" in each and "STORE of core" in each for each in hazards)
    assert "which tiny lacks" in str(find_hazards(body, replace(TARGETS["tiny"], cores=1)))


def test_transfers_overlap_the_computation(tmp_path, monkeypatch):
    monkeypatch.setitem(TARGETS, "slow", slow := replace(TARGETS["tiny"], dram_gb_per_s=4))
    package = Built(small_cnn(size=40), tmp_path, "slow").package
    spans = timeline(decode(package.binaries[0].code), slow).values()
    assert package.figures.roofline_cycles < package.figures.cycles < 0.9 * sum(end - start for start, end in spans)
