"""Snapshots of builds that never ran, for what real builds would be too slow to show."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from random import Random

from npumake.fleet.keys.ingredients import read_ingredients
from npumake.fleet.keys.provenance import Provenance
from npumake.fleet.manifest.selection import Selection
from npumake.fleet.stages.table import STAGES
from npumake.regression.findings import Tolerances
from npumake.regression.snapshot import Failure, PackageResult, Snapshot
from npumake.regression.verdicts import judge
from npumake.report.regression.records import Comparison

VALUES = {"accuracy": 90.0, "sqnr": 40.0, "worst_sqnr": 40.0, "latency": 2.0, "npu_share": 99.0, "size": 100_000.0}
LIMITS = {"accuracy": 0.5, "sqnr": 1, "worst_sqnr": 1, "latency": 2, "npu_latency": 2, "npu_share": 0.5, "size": 5}
BOUNDARY = ['input "x" [1, 3, 8, 8]', 'output "y" [1, 10]']
INGREDIENTS = {
    "import": {"model file": "0", "library onnxscript": "0.7"},
    "stats": {"calibration sample a.npy": "0", "library pillow": "11"},
    "mblt": {"setting compile.cpu_offload": "true", "library scipy": "1.14"},
    "partition": {"library scipy": "1.14"},
    "mxq": {"setting compile.quantization.weight_bits": "8", "code codegen": "0"},
    "eval": {"evaluation sample b.npy": "0", "library pillow": "11"},
}
HOSTILE = [
    "two words 'single' \"double\"",
    "$(touch pwned) `id` $data ${script}",
    "<script>alert(1)<",
    "<img src=x onerror=alert(2)> &amp; ]]> <!--",
    "**bold** _it_ [a](b) | ~~x~~ \\ # :smile: www.example.com",
    "[bold red]x",
    "__proto__",
    "모델",
]


class Fleet:
    def __init__(self, models=("net",), targets=("aries-rb",), day=0):
        self.day, self.results, self.provenance = day, {}, {}
        for model in models:
            for target in targets:
                self.results[model, target] = PackageResult(model, [], {}, VALUES, "top1", BOUNDARY, None)
                for stage, ingredients in INGREDIENTS.items():
                    key = model, target if STAGES[stage].per_target else None, stage
                    self.provenance[key] = Provenance(*key, read_ingredients(ingredients), {STAGES[stage].file: "0"})

    def _own(self, model, target):
        return [(key, step) for key, step in self.provenance.items() if key[0] == model and key[1] in (None, target)]

    def change(self, model="net", target="aries-rb", *, edits=None, differ=(), values=None, **fields):
        """`edits` are new ingredients, for the stages that have them. The stages in `differ` give other files."""
        result = self.results[model, target]
        values = {key: value for key, value in (result.values | (values or {})).items() if value is not None}
        self.results[model, target] = replace(result, values=values, **fields)
        for key, step in self._own(model, target):
            edited = read_ingredients(edits or {})
            step.ingredients.update({each: new for each, new in edited.items() if each in step.ingredients})
            if key[2] in differ:
                step.files[STAGES[key[2]].file] = "1"
        return self

    def fail(self, stage, model="net", target="aries-rb", error="it broke\n  mend it", **changes):
        for key, step in self._own(model, target):
            if list(STAGES).index(key[2]) >= list(STAGES).index(stage):
                step.files.clear()
        return self.change(model, target, values=dict.fromkeys(VALUES), failure=Failure(stage, [], error), **changes)

    def spoil_manifest(self, model):
        self.results = {place: result for place, result in self.results.items() if place[0] != model}
        self.provenance = {key: step for key, step in self.provenance.items() if key[0] != model}
        self.results[model, None] = PackageResult(
            model, [], {}, {}, None, None, Failure("import", [], "is not valid YAML")
        )
        return self

    @property
    def snapshot(self):
        time = datetime(2026, 3, 1, 2, 30, tzinfo=UTC) + timedelta(days=self.day)
        return Snapshot(f"build-{self.day}", time, "eval", self.results, list(self.provenance.values()))


def compared(before, now, selection=None, any_boundary=False):
    verdicts = judge(before.snapshot, now.snapshot, selection or Selection(), Tolerances(LIMITS, 2, any_boundary))
    return Comparison(verdicts, now.snapshot.time, "baseline.json", before.snapshot.time, LIMITS)


def a_month():
    """A fleet in which everything happens: the comparison of its last night, and all its nights."""
    tagged = {
        "vision": ["resnet18", "resnet50", "mobilenet_v3", "vit_base", "efficientnet_b0", "unet_roads"],
        "detection": ["yolox_nano", "yolo_fastest", "ultraface"],
        "text": ["distilbert_sst2", "minilm"],
        "audio": ["keyword_spotter"],
    }
    targets, nights = ("aries-rb", "regulus-ra", "regulus-rb"), []
    for day in range(30):
        absent = "ultraface" if day == 29 else "efficientnet_b0"
        fleet = Fleet([model for models in tagged.values() for model in models if model != absent], targets, day)
        for model, target in list(fleet.results):
            own, night = Random(model), Random(f"{model} {day // 5}")
            sqnr, speed = own.uniform(22, 45) + night.uniform(0, 0.6), (1, 4.3, 2.6)[targets.index(target)]
            values = {
                "accuracy": own.uniform(45, 92) + night.uniform(0, 0.3),
                "sqnr": sqnr,
                "worst_sqnr": sqnr,
                "latency": own.uniform(0.2, 6) * speed * night.uniform(1, 1.015),
                "npu_share": own.choice([100, 100, 98.7]),
                "size": own.uniform(1e6, 6e7),
            }
            tag = next(tag for tag, models in tagged.items() if model in models)
            fleet.change(model, target, values=values, tags=[tag], metric="mAP50" if tag == "detection" else "top1")
            _events(fleet, model, target, values)
        nights.append(fleet)
    return compared(nights[0], nights[-1]), [night.snapshot for night in nights]


def _events(fleet, model, target, values):
    day, packed = fleet.day, ["mxq", "eval"]
    if day >= 27 and target != "aries-rb" and model in ("resnet50", "vit_base"):
        slower = {"latency": values["latency"] * 1.14}
        fleet.change(model, target, edits={"code codegen": "1"}, differ=packed, values=slower)
    if day == 29 and model == "yolox_nano":
        noisier = {"accuracy": values["accuracy"] - 3.1, "sqnr": 18.2, "worst_sqnr": 11.9, "size": values["size"] / 1.8}
        fleet.change(
            model, target, edits={"setting compile.quantization.weight_bits": "4"}, differ=packed, values=noisier
        )
    if day >= 12 and model == "minilm":
        fleet.change(
            model, target, edits={"model file": "1"}, differ=STAGES, values={"latency": values["latency"] * 0.8}
        )
    if (model, target) == ("unet_roads", "regulus-ra") or (day in (8, 9, 29) and model == "keyword_spotter"):
        error = "nothing in the model can run on the NPU\n  see the partition report"
        fleet.fail("mblt", model, target, error, edits={"model file": str(day // 29)}, differ=["import"])
