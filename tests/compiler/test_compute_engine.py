"""Single instructions on operands of any layout and any values, beside the integer reference."""

import ctypes
import mmap
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from npumake import numerics
from npumake.lowering.network.layers import Kind
from npumake.numerics import RESCALE, Window
from npumake.toolchains.native.reference import _accumulate, _result
from npumake.toolchains.native.sim import compute
from npumake.toolchains.native.sim.compute import ComputeEngine

KINDS = [kind for kind in Kind if kind != Kind.COPY]
CONVOLUTIONS = (Kind.CONV, Kind.CONV4, Kind.CONV4G)
WINDOWED = (*CONVOLUTIONS, Kind.DEPTHWISE, Kind.MAXPOOL, Kind.SUMPOOL, Kind.MEANPOOL)
BINARY = (Kind.MATMUL, Kind.MULTIPLY, Kind.MAXIMUM, Kind.MINIMUM)
ROWS = (Kind.SOFTMAX, Kind.LAYERNORM, Kind.RMSNORM)


def integers(random, shape, bits=None, plain=False):
    """Often a transposed, reversed or sliced view."""
    bits = bits or random.choice([8, 16])
    order = np.arange(4) if plain or random.random() < 0.6 else random.permutation(4)
    steps = [1 if plain else random.choice([1, 1, 1, 1, 2, -1]) for _ in shape]
    whole = [shape[axis] * abs(steps[axis]) + random.integers(2) for axis in order]
    memory = random.integers(*numerics.integer_range(bits), whole, numerics.integer_type(bits), endpoint=True)
    view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    return view[tuple(map(slice, shape))]


def records(random, channels, shifts, bits):
    made = np.zeros((channels, len(shifts)), RESCALE)
    made["multiplier"], made["addend_multiplier"] = random.integers(-(1 << 15), 1 << 15, (2, *made.shape))
    made["offset"], made["zero_point"] = random.integers(-99, 99, (2, *made.shape))
    made["slope"], made["shift"] = random.choice([0, 999, 1 << 16, 1 << 16], made.shape), shifts
    if random.random() < 0.6:  # Ordinary records take a path of their own.
        made["multiplier"], made["slope"] = abs(made["multiplier"]), 1 << 16
    made["low"], made["high"] = np.array([numerics.integer_range(each) for each in bits]).T
    made["low"][:, :-1] = -(1 << 15)
    return made.view(np.int8).reshape(1, channels, len(shifts), -1)


def instruction(random, kind):
    depth, channels = random.choice([1, 3, 16, 17, 40, 70, 131, 300], 2)
    depth = depth if kind in (*CONVOLUTIONS, Kind.MATMUL) else channels
    y = (random.integers(1, 3), *random.choice([1, 2, 5, 13], 2), channels)
    window = Window(*(tuple(random.integers(low, 4, 2)) for low in (1, 1, 1, 0))) if kind in WINDOWED else Window()
    image = [max(window.span(a, y[a + 1]) - window.pad[a] - random.integers(3) * (kind in WINDOWED), 1) for a in (0, 1)]
    operands = {"x": integers(random, (y[0], *image, depth)), "y": integers(random, y)}
    operands["x_zero"] = integers(random, (1, 1, 1, depth), operands["x"].itemsize * 8).astype(np.int16)
    if kind in CONVOLUTIONS:
        shape = (channels, *window.kernel, depth if kind == Kind.CONV else (depth + 1) // 2)
        operands["w"] = integers(random, shape, None if kind == Kind.CONV else 8)
        if kind == Kind.CONV4G:
            operands["w_scale"] = random.integers(-15, 16, (channels, 1, 1, -(-depth // 16)), np.int8)
    elif kind == Kind.DEPTHWISE:
        operands["w"] = integers(random, (1, *window.kernel, depth))
    elif kind in BINARY:
        matmul = kind == Kind.MATMUL
        operands["w"] = integers(random, (*y[:2], channels, depth) if matmul else y)
        operands["w_zero"] = integers(random, (1, 1, channels, 1) if matmul else (1, 1, 1, channels))
    elif kind in ROWS:
        operands["align"] = records(random, channels, [10], [22])
        if kind == Kind.SOFTMAX:
            operands["mask"] = np.broadcast_to(random.choice(np.int16([0, -9, numerics.MASKED]), channels), y)
        else:
            operands["epsilon"] = np.array([[[[5]]]], "<i8").view(np.int8)
    if random.random() < 0.5:
        operands["addend"] = integers(random, y)
    bits = [operands["y"].itemsize * 8]
    if random.random() < 0.4:
        operands["table"], bits = integers(random, (1, 1, 1, numerics.TABLE_POINTS), 16), [17, *bits]
    # The shift is such that few results saturate.
    primitive = SimpleNamespace(kind=kind, window=window)
    size = int(np.abs(_accumulate(primitive, operands)).mean()).bit_length()
    operands["rescale"] = records(random, channels, [max(size + 17 - bits[0], 0), 38 - bits[-1]][: len(bits)], bits)
    return primitive, operands


@pytest.fixture
def eager_threads(monkeypatch):
    monkeypatch.setattr(compute, "_WORTH_A_THREAD", 1)
    monkeypatch.setattr(compute, "_WORTH_A_SHARE", 1)


@pytest.mark.parametrize("kind", KINDS)
def test_any_layout_and_any_count_of_threads_give_the_reference(kind, eager_threads):
    random, engine = np.random.default_rng(KINDS.index(kind)), ComputeEngine()
    for _ in range(25):
        primitive, operands = instruction(random, kind)
        expected = _result(primitive, operands)
        around = operands["y"].base.copy()
        before = operands["y"].copy()
        engine.execute(kind, operands, primitive.window, threads=random.integers(1, 4))
        np.testing.assert_array_equal(operands["y"], expected)
        operands["y"][...] = before
        np.testing.assert_array_equal(operands["y"].base, around)


def test_a_copy_of_any_layout_equals_numpys(eager_threads):
    random, engine = np.random.default_rng(0), ComputeEngine()
    for _ in range(300):
        shape = tuple(random.choice([1, 2, 3, 17, 70], 4, p=[0.4, 0.2, 0.2, 0.15, 0.05]))
        y = integers(random, shape)
        sources = integers(random, shape), integers(random, (1, shape[1], 1, shape[3])), y[::-1, :, ::-1], y
        x = sources[random.integers(len(sources))]
        expected, before, around = np.broadcast_to(x, shape).astype(y.dtype), y.copy(), y.base.copy()
        engine.execute("MOVE", {"x": x, "y": y}, Window(), threads=random.integers(1, 4))
        np.testing.assert_array_equal(y, expected)
        y[...] = before
        np.testing.assert_array_equal(y.base, around)


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_a_failing_step_stops_the_team_and_is_named(eager_threads, threads):
    random, engine = np.random.default_rng(0), ComputeEngine()
    primitive, operands = instruction(random, Kind.RESCALE)
    (step,) = engine.planner.steps(Kind.RESCALE, operands, Window())
    divides_by_zero = step._replace(operands=step.operands._replace(y=step.operands.y._replace(width=0)))
    with pytest.raises(compute.StepError) as raised:
        engine.run(compute.Schedule([step, step, divides_by_zero, step], threads))
    assert raised.value.index == 2
    operands["y"][...] = 0
    engine.run(compute.Schedule([step], threads))
    np.testing.assert_array_equal(operands["y"], _result(primitive, operands))


@pytest.mark.parametrize("kind", [Kind.CONV, Kind.MATMUL])
@pytest.mark.parametrize(("w_bits", "w_zero"), [(8, 0), (8, 127), (8, 128), (8, 32767), (16, 0), (16, 32767)])
def test_the_largest_products_do_not_overflow(kind, w_bits, w_zero):
    depth, lowest = 2000, numerics.integer_range(w_bits)[0]
    record = np.zeros(1, RESCALE)
    total = -65535 * (lowest - w_zero * (kind == Kind.MATMUL)) * depth
    record["multiplier"], record["offset"], record["low"], record["high"] = 1, 5 - total, -99, 99
    operands = {
        "x": np.full((1, 1, 1, depth), -32768, np.int16),
        "x_zero": np.full((1, 1, 1, depth), 32767, np.int16),
        "w": np.full((1, 1, 1, depth), lowest, numerics.integer_type(w_bits)),
        "rescale": record.view(np.int8).reshape(1, 1, 1, -1),
        "y": np.zeros((1, 1, 1, 1), np.int8),
    } | ({"w_zero": np.full((1, 1, 1, 1), w_zero, np.int16)} if kind == Kind.MATMUL else {})
    ComputeEngine().execute(kind, operands, Window())
    assert operands["y"].item() == 5


@pytest.mark.parametrize("with_table", [False, True])
def test_every_shift_and_the_widest_records_give_the_reference(with_table):
    random, engine, shape = np.random.default_rng(0), ComputeEngine(), (1, 1, 70, 48)
    for shift in range(63):
        made = np.zeros((shape[3], 1 + with_table), RESCALE)
        made["multiplier"], made["addend_multiplier"] = random.integers(1 << 31, size=(2, *made.shape))
        made["multiplier"] >>= random.integers(31, size=made.shape, dtype=np.int32)
        made["offset"] = random.integers(-(1 << 60), 1 << 60, made.shape) >> random.integers(61, size=made.shape)
        made["zero_point"], made["slope"], made["shift"] = integers(random, shape, 16)[0, 0, 0, :, None], 1 << 16, shift
        made["low"], made["high"] = -(1 << 15), (1 << 15) - 1
        operands = {role: integers(random, shape, 16) for role in ("x", "w", "addend", "y")}
        operands["x"] >>= random.integers(16, size=shape, dtype=np.int16)
        operands |= {role: np.zeros((1, 1, 1, shape[3]), np.int16) for role in ("x_zero", "w_zero")}
        if with_table:  # The last 16 channels have a limit that is too large for an ordinary record.
            operands["table"] = integers(random, (1, 1, 1, numerics.TABLE_POINTS), 16)
            made["high"][:, 0], made["high"][-1, 0] = 1 << 30, (1 << 31) - 1
            made["shift"][:, 1] = random.integers(20, 50, shape[3])
        operands["rescale"] = made.view(np.int8).reshape(1, *made.shape, -1)
        engine.execute(Kind.MULTIPLY, operands, Window())
        expected = _result(SimpleNamespace(kind=Kind.MULTIPLY, window=Window()), operands)
        np.testing.assert_array_equal(operands["y"], expected, f"shift {shift}")


@pytest.mark.parametrize("x_bits", [8, 16])
@pytest.mark.parametrize("w_bits", [8, 16])
def test_the_largest_depthwise_sums_do_not_overflow(x_bits, w_bits):
    (x, _), (w, _) = map(numerics.integer_range, (x_bits, w_bits))
    record = np.zeros(16, RESCALE)
    record["multiplier"], record["slope"], record["shift"], record["low"], record["high"] = 8, 1 << 16, 3, -99, 99
    record["offset"] = 8 * (5 - 9 * (x - 32767) * w)
    operands = {
        "x": np.full((1, 3, 3, 16), x, numerics.integer_type(x_bits)),
        "x_zero": np.full((1, 1, 1, 16), 32767, np.int16),
        "w": np.full((1, 3, 3, 16), w, numerics.integer_type(w_bits)),
        "rescale": record.view(np.int8).reshape(1, 16, 1, -1),
        "y": np.zeros((1, 1, 1, 16), np.int8),
    }
    ComputeEngine().execute(Kind.DEPTHWISE, operands, Window((3, 3)))
    assert (operands["y"] == 5).all()


@pytest.mark.parametrize("bits", [8, 16])
def test_an_operand_may_end_where_memory_does(bits):
    random, engine, shape = np.random.default_rng(0), ComputeEngine(), (1, 4, 9, 3)
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), numerics.integer_type(bits)).reshape(2, -1)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages[1].ctypes.data), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    x = pages[0, -np.prod(shape) :].reshape(shape)
    x[...] = integers(random, shape, bits)
    operands = {"x": x, "x_zero": np.ones((1, 1, 1, 3), np.int16), "w": integers(random, (3, 3, 3, 3), 8)}
    operands |= {"y": integers(random, shape, 8), "rescale": records(random, 3, [bits + 16], [8])}
    primitive = SimpleNamespace(kind=Kind.CONV, window=Window((3, 3), pad=(1, 1)))
    engine.execute(Kind.CONV, operands, primitive.window)
    np.testing.assert_array_equal(operands["y"], _result(primitive, operands))


@pytest.mark.parametrize("role", ["x", "addend"])
@pytest.mark.parametrize("moved", [0, 1])
@pytest.mark.parametrize("kind", [Kind.CONV, Kind.RESCALE])
def test_the_result_may_lie_on_an_operand(kind, role, moved):
    random, shape = np.random.default_rng(0), (1, 30, 20, 80)
    memory = integers(random, (1, 31, 20, 80), 8, plain=True)
    operands = {name: integers(random, shape, 8) for name in ("x", "addend")}
    operands |= {role: memory[:, :30], "y": memory[:, moved : 30 + moved], "x_zero": np.ones((1, 1, 1, 80), np.int16)}
    operands["rescale"] = records(random, 80, [24 if kind == Kind.CONV else 16], [8])
    if kind == Kind.CONV:
        operands["w"] = integers(random, (80, 1, 1, 80), 8)
    expected = _result(SimpleNamespace(kind=kind, window=Window()), operands)
    ComputeEngine().execute(kind, operands, Window())
    np.testing.assert_array_equal(operands["y"], expected)


@pytest.mark.parametrize("role", ["x", "w", "addend", "x_zero", "w_zero", "rescale"])
def test_an_operand_of_the_wrong_size_is_refused(role):
    random = np.random.default_rng(0)
    operands = {name: integers(random, (1, 2, 5, 8)) for name in ("x", "w", "addend", "y")}
    operands |= {name: integers(random, (1, 1, 1, 8)) for name in ("x_zero", "w_zero")}
    operands["rescale"] = records(random, 8, [20], [8])
    operands[role] = operands[role][..., :7]
    with pytest.raises(ValueError, match="shape"):
        ComputeEngine().execute("MULTIPLY", operands, Window())


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", "+avx2")])
def test_other_kinds_of_cpu_give_the_reference(tmp_path, name, features):
    from npumake.toolchains.native.sim.kernels.lanes import AVX2

    if features and not AVX2:
        pytest.skip("this CPU cannot run AVX2")
    settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not slow", __file__]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
