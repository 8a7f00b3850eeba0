"""Takes a model through the whole compiler, and compares the package with its three oracles."""

from dataclasses import replace

import numpy as np
import onnx
import onnxruntime as ort

from npumake import api, numerics
from npumake.config.data import Data, Evaluation
from npumake.config.named import find
from npumake.config.settings import InputSetting, Settings
from npumake.config.target import read_target
from npumake.config.target_fit import is_per_tensor
from npumake.errors import collected_warnings
from npumake.graph.storage import save_graph
from npumake.package.mxq import save_mxq
from npumake.toolchains.native.encode import segment_programs
from npumake.toolchains.native.reference import run_reference
from npumake.toolchains.native.sim.machine import Machine
from npumake.tune.analyze.scope import Scope

TARGETS = {name: read_target(find("target", name)) for name in ("aries-rb", "regulus-rb", "regulus-ra")}
TARGETS["tiny"] = replace(TARGETS["aries-rb"], name="tiny", sram_bytes=6144, array_rows=8, array_columns=8)
ALL_WIDE = {"weight_bits": 16, "overrides": [{"match": "*", "activation_bits": 16}]}


def sqnr(expected, actual):
    expected, actual = np.asarray(expected, np.float64), np.asarray(actual, np.float64)
    assert expected.shape == actual.shape
    return numerics.sqnr_db(np.square(expected).sum(), np.square(expected - actual).sum())


def onnxruntime_of(file):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = ort.InferenceSession(file if isinstance(file, bytes) else str(file), options)
    names = [each.name for each in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def parsed(model, folder, target="aries-rb", inputs=None, **settings):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    given = {name: InputSetting(**setting) for name, setting in (inputs or {}).items()}
    graph = api.import_model(folder / "model.onnx", given, None, 1)
    return api.place(graph, TARGETS[target], Settings.from_data(settings))


class Built:
    """`draw(random, input)` makes one sample of an input. `samples` were calibrated on; `unseen` were not."""

    def __init__(self, model, folder, target="aries-rb", *, draw=None, count=24, inputs=None, **settings):
        self.folder, self.settings = folder, Settings.from_data(settings)
        with collected_warnings() as self.warnings:
            self.mblt = parsed(model, folder, target, inputs, **settings)
            random, draw = np.random.default_rng(1), draw or (lambda random, tensor: random.normal(size=tensor.shape))
            drawn = [
                {t.name: np.asarray(draw(random, t), t.dtype) for t in self.mblt.graph.inputs} for _ in range(count + 6)
            ]
            self.samples, self.unseen = drawn[:count], drawn[count:]
            self.data = Data((folder / "samples",))
            self.data.sources[0].mkdir(exist_ok=True)
            for number, sample in enumerate(self.samples):
                np.savez(folder / "samples" / f"{number:03}.npz", **sample)
            self.statistics, self.tuning = api.calibrate(self.mblt.graph, self.settings, self.data, False, 1), None
            if is_per_tensor(self.settings, self.mblt.target):
                sensitivity = api.measure_sensitivity(self.mblt.graph, self.settings, self.data, False, 1)
                self.statistics = replace(self.statistics, sensitivity=sensitivity)
            self.mblt = api.settled(self.mblt, self.statistics)
            if self.settings.quantization.needs_tuning:
                self.tuning = api.tune(self.mblt, self.statistics, self.settings, Evaluation(self.data), 1)
            self.package = api.build_package(self.mblt, self.statistics, self.settings, self.tuning)
        self.binary, self.annotation = self.package.binaries[0], self.package.entry_point.npu_segments[0].annotation
        self.file = folder / "model.mxq"
        save_mxq(self.package, self.file)
        self.run = api.load(self.file).run

    @property
    def cpu_ops(self):
        return [node.op for node in self.mblt.cpu_nodes]

    def outputs(self, run, samples=None):
        """By output, stacked over the samples."""
        results = [run(sample) for sample in samples or self.unseen]
        return {name: np.stack([each[name] for each in results]) for name in results[0]}

    def expected(self, samples=None):
        return self.outputs(onnxruntime_of(self.folder / "model.onnx"), samples)

    def actual(self, samples=None):
        return self.outputs(self.run, samples)

    def worst_db(self, samples=None):
        expected, actual = self.expected(samples), self.actual(samples)
        assert expected.keys() == actual.keys()
        return min(sqnr(expected[name], actual[name]) for name in expected)

    def export(self):
        save_graph(api.export(self.package), self.folder / "qdq.onnx")
        onnx.checker.check_model(self.folder / "qdq.onnx", full_check=True)
        return self.folder / "qdq.onnx"

    def analysis(self, data=None, trials=0, **scope):
        """On the calibration samples, unless `data` names others."""
        stages = self.mblt, self.statistics, self.settings, self.tuning
        with collected_warnings():
            calibration = Evaluation(self.data)
            return api.analyze(*stages, Evaluation(data or self.data), 1, calibration, Scope(trials=trials, **scope))

    def quantized(self):
        with collected_warnings():
            return api.quantize(self.mblt, self.statistics, self.settings, self.tuning)[1]

    def stored_inputs(self, seed=0, segment=0):
        """Integers over the whole range, which also saturate."""
        random = np.random.default_rng(seed)
        regions = {port.name: port.region for port in self.package.binaries[segment].inputs}
        return {
            name: random.integers(*numerics.integer_range(r.bits), r.shape, endpoint=True)
            for name, r in regions.items()
        }

    def assert_exact(self):
        """It is for the default profile, whose quantizer gives the integer program."""
        for segment, (program, *_) in enumerate(segment_programs(self.quantized())):
            binaries = {scheme: self.package.under(scheme).binaries[segment] for scheme in self.package.schemes}
            machines = {scheme: Machine(binary, self.package.target) for scheme, binary in binaries.items()}
            for divisor in (1, 8):
                inputs = {name: each // divisor for name, each in self.stored_inputs(segment=segment).items()}
                expected = run_reference(program, inputs)
                for scheme, machine in machines.items():
                    for name, actual in machine.run(inputs).items():
                        np.testing.assert_array_equal(actual, expected[name], f"{name} under {scheme}")
