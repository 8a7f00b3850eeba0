"""The cycle model, against cases worked by hand for aries-rb: 64 × 64 MACs, 128 lanes, and 53.36 bytes a cycle.

The first cases are for its file without the optional costs, and the later ones add each of those.
"""

from dataclasses import replace

import pytest
import yaml

from harness import TARGETS
from npumake.config.named import find
from npumake.config.schemes import SCHEMES
from npumake.config.target import read_target, target_from
from npumake.errors import ConfigError
from npumake.lowering.network.view import dense_strides
from npumake.numerics import Window
from npumake.toolchains.native.isa.table import OPCODES, Engine, Instruction, Region, Wait, queue_of
from npumake.toolchains.native.sim import costs
from npumake.toolchains.native.sim.timing import as_run, timeline

REQUIRED = {
    key: value
    for key, value in yaml.safe_load(find("target", "aries-rb").read_text()).items()
    if not key.endswith(("_per_cycle", "_efficiency"))
}
ARIES = target_from({"name": "plain", **REQUIRED})
START = 16 + 64 + 64
"""The pipeline, and filling and draining the array."""


def region(*shape, bits=8, strides=None):
    return Region(0, bits, shape, strides or dense_strides(shape))


def conv(x, channels, kernel=(1, 1)):
    y = region(1, x.shape[1] - kernel[0] + 1, x.shape[2] - kernel[1] + 1, channels)
    return Instruction(OPCODES["CONV"], {"x": x, "w": region(channels, *kernel, x.shape[3]), "y": y}, Window(kernel))


def load(core=0):
    """5,344 bytes are 167 bursts, and 101 cycles."""
    return Instruction(OPCODES["LOAD"], dict.fromkeys("xy", region(1, 1, 1, 5336)), core=core)


@pytest.mark.parametrize(
    ("instruction", "cycles"),
    [
        pytest.param(conv(region(1, 10, 10, 64), 64), START + 100, id="one full block"),
        pytest.param(conv(region(1, 10, 10, 65), 65), START + 4 * 100, id="one more channel each way is four blocks"),
        pytest.param(conv(region(1, 1, 1, 128), 64), START + 2 * 64, id="one pixel waits for its weights"),
        pytest.param(conv(region(1, 12, 12, 40), 70, (3, 3)), START + 3 * 2 * 2 * 100, id="a row of 120 terms"),
        pytest.param(conv(region(1, 12, 12, 40, bits=16), 70, (3, 3)), START + 2 * 12 * 100, id="16 bits"),
        pytest.param(
            conv(region(1, 12, 12, 40, strides=(0, 960, 80, 1)), 70, (3, 3)),
            START + 9 * 2 * 100,
            id="a slice of channels is no run",
        ),
        pytest.param(
            conv(region(1, 1, 100, 64, strides=(0, 0, 1, 100)), 64), START + 100 + 6400 // 16, id="transposed input"
        ),
        pytest.param(
            Instruction(
                OPCODES["MAXPOOL"], {"x": region(1, 6, 6, 48), "y": region(1, 3, 3, 48)}, Window((2, 2), (2, 2))
            ),
            16 + 3 * 2 * 4,
            id="rows of 144 values are two vectors",
        ),
    ],
)
def test_computations(instruction, cycles):
    assert costs.compute_cycles(instruction, ARIES) == cycles


def test_short_runs_cost_whole_bursts():
    assert costs.dram_bytes(region(1, 10, 10, 8), 32) == 800
    assert costs.dram_bytes(region(1, 10, 10, 8, strides=(0, 640, 64, 1)), 32) == 3200


def test_one_engine_sets_up_each_transfer():
    assert list(timeline([load(), load()], ARIES).values()) == [(32, 133), (165, 266)]


def test_cores_share_the_channel():
    assert list(timeline([load(0), load(1)], ARIES).values()) == [(32, 133), (133, 234)]
    assert max(timeline(as_run([load()], SCHEMES["multi"]), ARIES).values()).end == 32 + 4 * 101


@pytest.mark.parametrize(("core", "delay"), [(0, 8), (1, 32)])
def test_a_wait_costs_more_across_cores(core, delay):
    wait = Instruction(OPCODES["WAIT"], wait=Wait(Engine.COMPUTE, queue_of(0, Engine.LOAD), 1), core=core)
    spans = timeline([load(), wait, replace(conv(region(1, 10, 10, 64), 64), core=core)], ARIES)
    assert spans[2] == (133 + delay, 133 + delay + START + 100)


def with_operand(role, operand):
    plain = conv(region(1, 10, 10, 64), 64)
    return replace(plain, regions=plain.regions | {role: operand})


def packed(pixels):
    return replace(conv(region(1, 1, pixels, 128), 64), opcode=OPCODES["CONV4"])


@pytest.mark.parametrize(
    ("rate", "instruction", "added"),
    [
        ({"fetch_bytes_per_cycle": 16}, conv(region(1, 10, 10, 64), 64), 20),
        ({"table_values_per_cycle": 64}, with_operand("table", region(1, 1, 1, 513, bits=16)), 100 + 9),
        ({"addend_bytes_per_cycle": 128}, with_operand("addend", region(1, 10, 10, 64)), 50),
        ({"addend_bytes_per_cycle": 128}, with_operand("addend", region(1, 10, 10, 64, bits=16)), 100),
        pytest.param({"unpacked_weights_per_cycle": 256}, packed(1), 16 + 2 * 16, id="each block is unpacked"),
        pytest.param({"unpacked_weights_per_cycle": 256}, packed(100), 16, id="pixels hide all but the first"),
        pytest.param(
            dict.fromkeys(("table_values_per_cycle", "addend_bytes_per_cycle", "unpacked_weights_per_cycle"), 1),
            conv(region(1, 1, 1, 64), 64),
            0,
            id="work that is not done",
        ),
    ],
)
def test_each_rate_charges_for_its_work(rate, instruction, added):
    assert costs.compute_cycles(instruction, replace(ARIES, **rate)) == costs.compute_cycles(instruction, ARIES) + added


def test_a_transfer_is_fetched_and_gets_less_than_the_peak():
    """Its 83 bytes take 6 cycles, and 5,344 bytes at 42.69 a cycle take 126."""
    assert list(timeline([load(), load()], TARGETS["aries-rb"]).values()) == [(38, 164), (202, 328)]


def test_a_target_file_may_leave_the_optional_costs_out(tmp_path):
    (file := tmp_path / "plain.yaml").write_text(yaml.safe_dump(REQUIRED))
    assert read_target(file) == ARIES and ARIES.dram_bytes_per_cycle == ARIES.peak_dram_bytes_per_cycle
    file.write_text(yaml.safe_dump(REQUIRED | {"dram_efficiency": 80}))
    with pytest.raises(ConfigError, match="dram_efficiency"):
        read_target(file)
