"""What each stage does: it reads its upstream files, calls the API, and writes its own file."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from npumake import api
from npumake.config.data import Data, Evaluation
from npumake.config.gates import LOWEST_OUTPUT
from npumake.config.settings import Settings
from npumake.config.target import target_from
from npumake.errors import NpumakeError, warn
from npumake.files import write_json
from npumake.graph.devices import CPU, provider_of
from npumake.graph.mblt import Mblt, load_mblt, save_mblt
from npumake.graph.storage import load_graph, save_graph
from npumake.plugins.scope import activated

if TYPE_CHECKING:
    from npumake.fleet.store.shards import StoredShards

SAMPLES_IN_SUMMARY = 3

Summary = dict[str, Any]
"""The figures that the closing table, the gates and a cluster's estimates need, so that none has to open the file."""


@dataclass(frozen=True)
class Job:
    arguments: Mapping[str, Any]
    upstream: Mapping[str, Path]
    output: Path
    threads: int
    shelf: "StoredShards"

    @property
    def settings(self) -> Settings:
        return Settings.from_data(self.arguments["settings"])

    @property
    def data(self) -> Data:
        return Data(tuple(map(Path, self.arguments["data"])), self.arguments["limit"])

    @property
    def evaluation(self) -> Evaluation:
        return Evaluation.from_data(self.data, self.arguments["evaluation"])


def _import(job: Job) -> Summary:
    from npumake.fleet.stages.model_import import imported

    with TemporaryDirectory(dir=job.output.parent) as scratch:
        graph = imported(job.arguments, Path(scratch), job.threads)
        save_graph(graph, job.output)
    return {
        "activations": sum(tensor.size for node in graph.nodes for tensor in node.outputs if tensor.is_static),
        "graph_bytes": sum(file.stat().st_size for file in job.output.parent.iterdir()),
    }


def _stats(job: Job) -> Summary:
    from npumake.quantize.calibrate.statistics import save_statistics

    graph = load_graph(job.upstream["import"])
    data, hold_out = (job.data, job.arguments["hold_out"]) if "data" in job.arguments else (None, False)
    settings, provider = job.settings, provider_of(job.settings.device)
    if provider != job.arguments["provider"] == CPU:
        warn(
            "device: gpu: the machine that started the build has no GPU, so the CPU calibrates\n"
            "  start it on one that has"
        )
        settings = replace(settings, device="cpu")
    elif provider != job.arguments["provider"]:
        raise NpumakeError(
            f"the build was planned for onnxruntime's {job.arguments['provider']}, but this machine has {provider}\n"
            "  start the build on a machine like this one, or set  device: cpu"
        )
    statistics = api.calibrate(graph, settings, data, hold_out, job.threads, job.shelf)
    save_statistics(statistics, job.output)
    return {"samples": statistics.samples, "samples_run": job.shelf.samples_run}


def _mblt(job: Job) -> Summary:
    graph = load_graph(job.upstream["import"])
    save_mblt(api.place(graph, target_from(job.arguments["target"]), job.settings), job.output)
    return {}


def _partition(job: Job) -> Summary:
    return _report_partition(load_mblt(job.upstream["mblt"]), job.output)


def _report_partition(mblt: Mblt, file: Path) -> Summary:
    report = api.report_partition(mblt).to_json()
    write_json(file, report)
    for warning in report["warnings"]:
        warn(warning)
    sides = {"inputs": mblt.body.inputs, "outputs": mblt.body.outputs}
    boundary = {side: [{"name": t.name, "shape": t.dims} for t in tensors] for side, tensors in sides.items()}
    return {name: report[name] for name in ("npu_mac_share", "unknown_reason")} | {"boundary": boundary}


def _tune(job: Job) -> Summary:
    from npumake.quantize.calibrate.statistics import load_statistics
    from npumake.quantize.tuning import save_tuning

    mblt, statistics = load_mblt(job.upstream["mblt"]), load_statistics(job.upstream["stats"])
    save_tuning(api.tune(mblt, statistics, job.settings, job.evaluation, job.threads), job.output)
    return {}


def _mxq(job: Job) -> Summary:
    from npumake.package.mxq import save_mxq
    from npumake.quantize.calibrate.statistics import load_statistics
    from npumake.quantize.tuning import load_tuning

    mblt, statistics = load_mblt(job.upstream["mblt"]), load_statistics(job.upstream["stats"])
    tuning = load_tuning(job.upstream["tune"]) if "tune" in job.upstream else None
    package = api.build_package(mblt, statistics, job.settings, tuning)
    save_mxq(package, job.output)
    placement: Summary = {}
    if (built := api.as_built(mblt, package)) is not mblt:  # Its files then replace those of the earlier stages.
        save_mblt(built, job.output.with_name(job.upstream["mblt"].name))
        placement = _report_partition(built, job.output.with_name("partition.json"))
    return placement | asdict(package.figures) | {"bytes": job.output.stat().st_size}


def _export(job: Job) -> Summary:
    from npumake.package.mxq import load_mxq

    save_graph(api.export(load_mxq(job.upstream["mxq"])), job.output)
    return {}


def _vendor(job: Job) -> Summary:
    from npumake.frontends.source.source import Source
    from npumake.toolchains.mobilint.hand_over import HandOver, VendorCompiler
    from npumake.toolchains.registry import toolchain_named

    given, data = job.arguments, job.data if "data" in job.arguments else None
    compiler = VendorCompiler(**{key: value for key, value in given["vendor"].items() if key != "target"})
    source = Source.from_data(given["source"]) if "source" in given else None
    target, graph = target_from(given["target"]), job.upstream["import"]
    handed = HandOver(compiler, target, graph, source, job.settings, data, job.output)
    return {"vendor": asdict(toolchain_named("mobilint").emit(handed))}


def _check(job: Job) -> Summary:
    from npumake.package.mxq import load_mxq

    mblt, package = load_mblt(job.upstream["mblt"]), load_mxq(job.upstream["mxq"])
    result = api.check(mblt, package, job.settings, job.data, job.threads).to_data()
    write_json(job.output, result)
    return {LOWEST_OUTPUT: result[LOWEST_OUTPUT]}


def _eval(job: Job) -> Summary:
    from npumake.package.mxq import load_mxq

    mblt, package = load_mblt(job.upstream["mblt"]), load_mxq(job.upstream["mxq"])
    result = api.evaluate(mblt, package, job.settings, job.evaluation, job.threads).to_data()
    write_json(job.output, result)
    figures = {name: result[name] for name in ("sqnr_db", "min_sqnr_db", "median_sqnr_db", LOWEST_OUTPUT, "metric")}
    return figures | {"worst_samples": result["worst_samples"][:SAMPLES_IN_SUMMARY]}


def work(stage: str, job: Job) -> Summary:
    with activated(job.arguments["plugins"]):
        return _WORK[stage](job)


_WORK: dict[str, Callable[[Job], Summary]] = {
    "import": _import,
    "stats": _stats,
    "mblt": _mblt,
    "partition": _partition,
    "tune": _tune,
    "mxq": _mxq,
    "export": _export,
    "vendor": _vendor,
    "check": _check,
    "eval": _eval,
}
