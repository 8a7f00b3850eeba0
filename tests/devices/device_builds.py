"""Takes a model as far as the job for a real chip's toolchain."""

from dataclasses import dataclass, replace

import numpy as np
import onnx

from harness import onnxruntime_of
from npumake import api
from npumake.config.data import Data, Evaluation
from npumake.config.named import find
from npumake.config.settings import Settings
from npumake.config.target import DeviceTarget, read_target
from npumake.errors import collected_warnings
from npumake.graph.session import Session
from npumake.package.deployed import device_job
from npumake.quantize.per_tensor.simulate import Simulation

ALL_WIDE = {"overrides": [{"match": "*", "activation_bits": 16}]}
ALL_NARROW = {"mixed_precision": False}


@dataclass
class Prepared:
    """`samples` were calibrated on; `unseen` were not. `reference` runs the float model."""

    job: object
    mblt: object
    statistics: object
    settings: Settings
    tuning: object
    data: Data
    samples: list
    unseen: list
    reference: object
    warnings: list

    def body_inputs(self, sample):
        computed = [tensor for tensor in self.mblt.body.inputs if tensor in self.mblt.graph.producer]
        return {**sample, **(Session(self.mblt.graph.exposing(computed)).run(sample) if computed else {})}

    def simulated(self, sample):
        """Every tensor of the body, with each rounded to its grid."""
        return Simulation(self.job.bodies[0]).run(self.body_inputs(sample))

    def package(self):
        with collected_warnings():
            return api.build_package(self.mblt, self.statistics, self.settings, self.tuning)


def job_for(model, folder, target, *, draw=None, count=24, **settings):
    """`model` is an ONNX model or a file. `draw(random, input)` makes one sample of an input."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, folder / "model.onnx")
        model = folder / "model.onnx"
    target = read_target(find("target", target)) if isinstance(target, str) else target
    settings, data = Settings.from_data(settings), Data((folder / "samples",))
    with collected_warnings() as warnings:
        mblt = api.place(graph := api.import_model(model, {}, None, 1), target, settings)
        random, draw = np.random.default_rng(1), draw or (lambda random, tensor: random.normal(size=tensor.shape))
        drawn = [{t.name: np.asarray(draw(random, t), t.dtype) for t in graph.inputs} for _ in range(count + 6)]
        data.sources[0].mkdir(exist_ok=True)
        for number, sample in enumerate(drawn[:count]):
            np.savez(folder / "samples" / f"{number:03}.npz", **sample)
        statistics = api.calibrate(graph, settings, data, False, 1)
        statistics = replace(statistics, sensitivity=api.measure_sensitivity(graph, settings, data, False, 1))
        mblt, tuning = api.settled(mblt, statistics), None
        if settings.quantization.needs_tuning:
            tuning = api.tune(mblt, statistics, settings, Evaluation(data), 1)
        job = None
        if isinstance(target, DeviceTarget):
            job = device_job(mblt, api.quantize_per_tensor(mblt, statistics, settings, tuning)[1].written())
    reference = onnxruntime_of(model) if model.suffix == ".onnx" else Session(graph).run
    return Prepared(job, mblt, statistics, settings, tuning, data, drawn[:count], drawn[count:], reference, warnings)
