"""What each stage does: it reads its upstream files, calls the API, and writes its own file."""

import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from npumake import api
from npumake.config.data import Data, Evaluation
from npumake.config.settings import InputSetting, Settings
from npumake.config.target import Target
from npumake.errors import NpumakeError, warn
from npumake.files import write_json
from npumake.graph.mblt import load_mblt, save_mblt
from npumake.graph.storage import load_graph, save_graph

Summary = dict[str, Any]
"""The figures that the closing table and the gates need, so that neither has to open the file."""


@dataclass(frozen=True)
class Job:
    arguments: Mapping[str, Any]
    upstream: Mapping[str, Path]
    output: Path
    threads: int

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
    inputs = {name: InputSetting(**setting) for name, setting in job.arguments["inputs"].items()}
    with TemporaryDirectory(dir=job.output.parent) as scratch:
        model = Path(job.arguments["model"]) if "model" in job.arguments else _scripted(job, Path(scratch))
        save_graph(api.import_model(model, inputs, job.arguments["backend"], job.threads), job.output)
    return {}


def _scripted(job: Job, scratch: Path) -> Path:
    script, *arguments = job.arguments["script"]
    model = scratch / f"{Path(script).stem}.onnx"
    command = [sys.executable, script, str(model), *arguments]
    run = subprocess.run(command, cwd=job.arguments["folder"], capture_output=True, text=True, errors="replace")
    if run.returncode:
        said = "".join(f"\n  | {line}" for line in (run.stdout + run.stderr).splitlines()[-12:])
        raise NpumakeError(f"{script}: ended with status {run.returncode}{said}\n  mend the script")
    if not model.is_file():
        raise NpumakeError(f"{script}: wrote no model\n  have it save the model at the path in sys.argv[1]")
    return model


def _stats(job: Job) -> Summary:
    from npumake.qir.statistics import save_statistics

    graph = load_graph(job.upstream["import"])
    save_statistics(api.calibrate(graph, job.settings, job.data, job.arguments["hold_out"], job.threads), job.output)
    return {}


def _mblt(job: Job) -> Summary:
    graph = load_graph(job.upstream["import"])
    save_mblt(api.place(graph, Target(**job.arguments["target"]), job.settings), job.output)
    return {}


def _partition(job: Job) -> Summary:
    report = api.report_partition(load_mblt(job.upstream["mblt"]))
    write_json(job.output, report)
    for warning in report["warnings"]:
        warn(warning)
    return {"npu_mac_share": report["npu_mac_share"]}


def _tune(job: Job) -> Summary:
    from npumake.qir.statistics import load_statistics
    from npumake.quantize.tuning import save_tuning

    mblt, statistics = load_mblt(job.upstream["mblt"]), load_statistics(job.upstream["stats"])
    save_tuning(api.tune(mblt, statistics, job.settings, job.evaluation, job.threads), job.output)
    return {}


def _mxq(job: Job) -> Summary:
    from npumake.package.mxq import save_mxq
    from npumake.qir.statistics import load_statistics
    from npumake.quantize.tuning import load_tuning

    mblt, statistics = load_mblt(job.upstream["mblt"]), load_statistics(job.upstream["stats"])
    tuning = load_tuning(job.upstream["tune"]) if "tune" in job.upstream else None
    package = api.build_package(mblt, statistics, job.settings, tuning)
    save_mxq(package, job.output)
    return asdict(package.figures) | {"bytes": job.output.stat().st_size}


def _export(job: Job) -> Summary:
    from npumake.package.mxq import load_mxq

    save_graph(api.export(load_mxq(job.upstream["mxq"])), job.output)
    return {}


def _eval(job: Job) -> Summary:
    from npumake.package.mxq import load_mxq

    mblt, package = load_mblt(job.upstream["mblt"]), load_mxq(job.upstream["mxq"])
    result = api.evaluate(mblt, package, job.settings, job.evaluation, job.threads)
    write_json(job.output, result)
    return {name: result[name] for name in ("sqnr_db", "min_sqnr_db", "metric")}


WORK: dict[str, Callable[[Job], Summary]] = {
    "import": _import,
    "stats": _stats,
    "mblt": _mblt,
    "partition": _partition,
    "tune": _tune,
    "mxq": _mxq,
    "export": _export,
    "eval": _eval,
}
