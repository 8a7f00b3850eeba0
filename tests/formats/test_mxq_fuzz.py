"""An MXQ that is wrong behind a right checksum is refused with a message, or works. It never crashes its reader."""

import hashlib
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from npumake import api
from npumake.errors import NpumakeError
from npumake.package import container
from npumake.package.mxq import load_mxq, save_mxq
from npumake.report.package import describe_package, disassembly
from npumake.report.package_text import print_package
from npumake.toolchains.native.isa.codec import decode, encode
from npumake.toolchains.native.sim.machine import Machine

V1 = Path(__file__).with_name("v1")
V2 = Path(__file__).with_name("v2")
CASES = int(os.environ.get("NPUMAKE_FUZZ_CASES", 40))
ODD = [None, True, -1, 0, 1, 3, 2**31, 2**70, 0.5, float("nan"), "", "x", "object", "S0", [], [0], [2**40, 9], {}]


def write_signed(path, version, header, payload):
    rest = (text := header if isinstance(header, bytes) else json.dumps(header).encode()) + payload
    sizes = container.PREFIX.size + len(rest), len(text)
    path.write_bytes(container.PREFIX.pack(container.MAGIC, version, *sizes, hashlib.sha256(rest).digest()) + rest)
    return path


def change_header(random, header, _):
    """Walks down at random, so that the few keys near the top are hit as often as the many below."""
    holder = header
    while True:
        key = list(holder)[random.integers(len(holder))] if isinstance(holder, dict) else random.integers(len(holder))
        if not (holder[key] and isinstance(holder[key], dict | list)) or random.random() < 0.1:
            break
        holder = holder[key]
    if (chance := random.random()) < 0.15:
        del holder[key]
    elif chance < 0.5 and type(holder[key]) is int:
        holder[key] += int(random.choice([-64, -1, 1, 64]))
    else:
        holder[key] = ODD[random.integers(len(ODD))]


def change_bytes(random, reference, payload):
    for place in reference["offset"] + random.integers(reference["shape"][0], size=random.integers(1, 3)):
        payload[place] ^= 1 << random.integers(8)


def change_code(random, header, payload):
    program = header["body"] if "body" in header else header["segments"][0]["programs"]["single"]
    change_bytes(random, program["code"], payload)


def change_graph(random, header, payload):
    parts = header.get("segments") or [header["head"], header["tail"], header]
    part = parts[random.integers(len(parts))]
    change_bytes(random, (part["annotation"]["graph"] if "annotation" in part else part)["model"], payload)


def use(file):
    """What `inspect` and `load` do."""
    package = load_mxq(file)
    print_package(summary := describe_package(package), file.name)
    json.dumps([summary.to_json(), *disassembly(package)])
    api.load(file).stream().run({"x": np.ones((1, 3, 8, 8), np.float32)})


@pytest.mark.parametrize("change", [change_header, change_code, change_graph])
@pytest.mark.parametrize("folder", [V1, V2], ids=["v1", "v2"])
def test_a_mutated_package_is_refused_or_works(tmp_path, folder, change):
    random, refused = np.random.default_rng(0), 0
    for _ in range(CASES):
        version, header, payload = container.read_container(folder / "model.mxq")
        change(random, header, payload := bytearray(payload))
        try:
            use(write_signed(tmp_path / "m.mxq", version, header, payload))
        except NpumakeError:
            refused += 1
    assert 0 < refused < CASES


def test_a_header_that_nests_without_end(tmp_path):
    with pytest.raises(NpumakeError, match=r"m\.mxq: this MXQ file is damaged"):
        load_mxq(write_signed(tmp_path / "m.mxq", 2, b"[" * 200_000, b""))


def test_a_package_cannot_make_its_reader_open_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("other").write_bytes(bytes(4))
    package = load_mxq(V1 / "model.mxq")
    *rest, last = package.segments
    tail = onnx.ModelProto.FromString(last.model)
    tail.graph.initializer.add(name="w", data_type=1, data_location=1).external_data.add(key="location", value="other")
    save_mxq(package.with_segments((*rest, replace(last, model=tail.SerializeToString()))), tmp_path / "m.mxq")
    with pytest.raises(NpumakeError, match=r"m\.mxq: this MXQ file is damaged"):
        load_mxq(tmp_path / "m.mxq")


def test_an_operand_that_would_overrun_a_compiled_loop_is_refused():
    package = load_mxq(V1 / "model.mxq")
    conv = next(each for each in decode(package.binaries[0].code) if each.opcode.name == "CONV")
    wider = replace(conv, window=replace(conv.window, kernel=(9, 9)))
    with pytest.raises(NpumakeError, match="the w of instruction 0 does not fit"):
        Machine(replace(package.binaries[0], code=encode([wider])), package.target)
