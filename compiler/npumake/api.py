"""One function for each stage, from records to a record, and the commands that join them.

`compile` and a build's steps call the same functions, and each hands on only the settings declared for its stage.
Each imports its stage when it is called, so that a build step loads only the libraries that it uses.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from npumake.config.cores import all_cores as all_cores
from npumake.config.data import Data, DecoderSetting, Evaluation
from npumake.config.document import merged
from npumake.config.gates import failed_gates
from npumake.config.named import find
from npumake.config.settings import InputSetting, Llm, Quantization, Settings, input_settings, preset_and_config
from npumake.config.target import Target, read_target
from npumake.config.target_fit import check_fit, check_fit_with_cache, is_per_tensor
from npumake.data.parallel import SideTasks, Submit, at_once
from npumake.errors import ConfigError, NpumakeError, collected_warnings, warn
from npumake.frontends.source.source import Source, checked_options, in_memory
from npumake.graph.bundled_preprocessing import with_bundled_preprocessing
from npumake.graph.language import Decoder
from npumake.plugins.scope import activated
from npumake.plugins.sources import Named
from npumake.toolchains.installed import tool_versions
from npumake.version import __version__

if TYPE_CHECKING:
    from npumake.evaluate.float_model import FloatModel
    from npumake.evaluate.result import EvaluationResult
    from npumake.graph.mblt import Mblt
    from npumake.graph.model import Graph
    from npumake.package.contents import Package
    from npumake.partition.report import PartitionReport
    from npumake.quantize.calibrate.shards import ShardCache
    from npumake.quantize.calibrate.statistics import Sensitivity, Statistics
    from npumake.quantize.per_tensor.quantizer import PerTensorQuantizer
    from npumake.quantize.per_tensor.writing import Design
    from npumake.quantize.quantizer import Quantized, Quantizer
    from npumake.quantize.tuning import Tuning
    from npumake.runtime.language import LanguageModel
    from npumake.runtime.model import LoadedModel
    from npumake.toolchains.interface import Toolchain
    from npumake.tune.analyze.scope import Scope

File = str | os.PathLike[str]
Config = File | Mapping[str, Any] | None
Options = Mapping[str, Any] | None


def import_source(source: Source, threads: int, submit: Submit = at_once) -> Graph:
    from npumake.frontends.importer import import_source

    return import_source(source, threads, submit)


def import_model(
    model: File | object,
    inputs: Mapping[str, InputSetting],
    backend: str | None,
    threads: int,
    options: Options = None,
    examples: object = None,
    llm: Llm | None = None,
    submit: Submit = at_once,
) -> Graph:
    """Imports a model as `compile` takes it. `options` are the other keys of a manifest's `model:`.

    `submit` runs the numerical check of the result, which a caller need not wait for.
    """
    from npumake.frontends.source.locate import locate, model_named
    from npumake.graph.storage import sidecars

    options = checked_options(options)
    if not isinstance(model, str | os.PathLike):
        held = in_memory(model, examples, backend, inputs, options)
        return import_source(replace(held, passage_length=llm.passage_length if llm else None), threads, submit)
    if examples is not None:
        raise ConfigError(f"{model}: example_inputs is for a PyTorch module\n  give  input_shapes  instead")
    return import_source(
        locate(model_named(os.fspath(model), Path()), backend, inputs, options, sidecars, llm=llm), threads, submit
    )


def _toolchain(target: Target) -> Toolchain[Any, Any]:
    from npumake.toolchains.registry import toolchain_of

    return toolchain_of(target)


def _settings_for(stage: str, settings: Settings, graph: Graph) -> Settings:
    """The settings that a stage reads, with the model's own preprocessing where the user gave none."""
    return with_bundled_preprocessing(settings.for_stage(stage), graph.metadata)


def _check_decoder(graph: Graph, settings: Settings, target: Target) -> None:
    if not settings.llm and Decoder.of(graph.metadata):
        check_fit_with_cache(settings, target)


def place(graph: Graph, target: Target, settings: Settings) -> Mblt:
    from npumake.graph.feedback import feedback_of
    from npumake.partition.place import place
    from npumake.partition.steps import check_steps

    _check_decoder(graph, settings, target)
    given, toolchain = settings.for_stage("mblt"), _toolchain(target)
    check_steps(mblt := place(graph, target, given, toolchain), given, toolchain)
    parsed_with = Settings().to_data() | settings.to_data()  # `npumake quantize` starts from these.
    return replace(mblt, settings=parsed_with, state=feedback_of(graph))


def report_partition(mblt: Mblt) -> PartitionReport:
    from npumake.partition.report import partition_report

    return partition_report(mblt)


def review_partition(mblt: Mblt) -> list[str]:
    """The report's warnings alone, which cost far less."""
    from npumake.partition.review import warnings_for
    from npumake.partition.workload import workload

    return warnings_for(mblt, workload(mblt.graph))


def calibrate(
    graph: Graph, settings: Settings, data: Data | None, hold_out: bool, threads: int, cache: ShardCache | None = None
) -> Statistics:
    """Collect each tensor's statistics on the samples.

    Only a model that is already quantized can do without `data`. A `cache` keeps partial results between calls.
    """
    from npumake.quantize.calibrate.collect import collect

    return collect(graph, _settings_for("stats", settings, graph), data, hold_out, threads, cache)


def measure_sensitivity(graph: Graph, settings: Settings, data: Data, hold_out: bool, threads: int) -> Sensitivity:
    """Measure how much each tensor's errors disturb the outputs, for the per-tensor quantizer."""
    from npumake.quantize.per_tensor.sensitivity import measure_sensitivity

    return measure_sensitivity(graph, _settings_for("sensitivity", settings, graph), data, hold_out, threads)


def settled(mblt: Mblt, statistics: Statistics) -> Mblt:
    """The placement, once what the statistics show that the NPU would compute badly has moved to the CPU."""
    from npumake.quantize.placement import settled

    return settled(mblt, statistics, _toolchain(mblt.target))


def as_built(mblt: Mblt, package: Package) -> Mblt:
    """The placement that the package has: `mblt` itself, unless the statistics or a vendor's compiler changed it."""
    from npumake.partition.place import placed_again

    placed = placed_again(mblt, package.kept_on_cpu, _toolchain(mblt.target))
    return replace(placed, accounts=package.accounts) if package.accounts else placed


def tune(mblt: Mblt, statistics: Statistics, settings: Settings, calibration: Evaluation, threads: int) -> Tuning:
    """Fit weights and search for widths on the calibration samples, as high effort or a budget asks."""
    from npumake.tune.tuner import tune

    return tune(
        settled(mblt, statistics), statistics, _settings_for("tune", settings, mblt.graph), calibration, threads
    )


def quantize(
    mblt: Mblt, statistics: Statistics, settings: Settings, tuning: Tuning | None = None, threads: int = 1
) -> tuple[Quantizer, Quantized]:
    """Chooses scales and integer weights for the native toolchain, where each channel may have its own scale."""
    from npumake.quantize.quantizer import Quantizer
    from npumake.quantize.spending import default_plan

    quantization = tuning.settings if tuning else settings.quantization
    quantizer = Quantizer(settled(mblt, statistics), statistics, quantization, threads)
    plan = default_plan(quantizer, _toolchain(mblt.target).cycle_model(mblt.target))
    return quantizer, quantizer.quantized(plan, tuning.weights if tuning else ())


def quantize_per_tensor(
    mblt: Mblt, statistics: Statistics, settings: Settings, tuning: Tuning | None = None
) -> tuple[PerTensorQuantizer, Design]:
    """Chooses factors, widths and grids under the rules of a real chip, or of a symmetric profile."""
    from npumake.package.per_tensor import per_tensor_quantizer

    quantization = tuning.settings if tuning else settings.quantization
    quantizer = per_tensor_quantizer(settled(mblt, statistics), statistics, quantization)
    return quantizer, quantizer.default_design().with_fitted(tuning.weights if tuning else ())


def _needs_per_tensor(mblt: Mblt, statistics: Statistics, settings: Settings) -> bool:
    """An already quantized model keeps its own scales, so a profile has no say in it."""
    return is_per_tensor(settings if statistics.samples else Settings(), mblt.target)


def build_package(
    mblt: Mblt, statistics: Statistics, settings: Settings, tuning: Tuning | None = None, threads: int = 1
) -> Package:
    def provenance(used: Quantization) -> dict[str, Any]:
        return {
            "npumake": __version__,
            "quantization": asdict(used),
            "calibration": {"samples": statistics.samples, "sha256": statistics.digest},
        } | ({"budget": tuning.budget} if tuning and tuning.budget else {})

    _check_decoder(mblt.graph, settings, mblt.target)
    settings = _settings_for("mxq", settings, mblt.graph)
    if _needs_per_tensor(mblt, statistics, settings):
        from npumake.package.per_tensor import assemble_per_tensor

        per_tensor, design = quantize_per_tensor(mblt, statistics, settings, tuning)
        return assemble_per_tensor(per_tensor, design, settings, provenance(per_tensor.settings))
    from npumake.package.assemble import assemble

    quantizer, quantized = quantize(mblt, statistics, settings, tuning, threads)
    return assemble(quantized, settings, provenance(quantizer.planner.settings))


def with_decoder(package: Package, mblt: Mblt, setting: DecoderSetting | None = None) -> Package:
    """The package with the decoder of its outputs recorded, if it is a detector whose head is named or recognized."""
    from npumake.evaluate.detection.decoder import decoder_for

    decoder = None if package.kv_cache else decoder_for(mblt.graph, setting, [each.name for each in package.outputs])
    return replace(package, decoder=decoder.to_data()) if decoder else package


def export(package: Package) -> Graph:
    from npumake.package.export import as_qdq

    return as_qdq(package)


def evaluate(
    mblt: Mblt, package: Package, settings: Settings, evaluation: Evaluation, threads: int
) -> EvaluationResult:
    from npumake.evaluate.compare import compare

    settings = _settings_for("eval", settings, mblt.graph)
    return compare(as_built(mblt, package), package, settings, evaluation, threads)


def check(
    mblt: Mblt, package: Package, settings: Settings, calibration: Data, threads: int, ahead: FloatModel | None = None
) -> EvaluationResult:
    """Evaluates on a few calibration samples, which shows a ruined package where no evaluation is run."""
    from npumake.evaluate.compare import compare

    with collected_warnings():  # Calibration has given those about these samples.
        samples = Evaluation(calibration.for_check(bool(package.language) and not package.has_encoder))
        settings = _settings_for("eval", settings, mblt.graph)
        return compare(as_built(mblt, package), package, settings, samples, threads, is_trial=True, ahead=ahead)


def _check_ahead(mblt: Mblt, settings: Settings, calibration: Data, submit: Submit) -> FloatModel | None:
    """Start the float side of `check`, for a core that quantizing leaves idle."""
    from npumake.evaluate.compare import float_model_ahead

    with collected_warnings():
        samples = Evaluation(calibration.for_check(are_passages=False))
        return float_model_ahead(mblt, _settings_for("eval", settings, mblt.graph), samples, submit)


def analyze(
    mblt: Mblt,
    statistics: Statistics,
    settings: Settings,
    tuning: Tuning | None,
    evaluation: Evaluation,
    threads: int,
    calibration: Evaluation,
    scope: Scope,
    evaluated: EvaluationResult | None = None,
) -> dict[str, Any]:
    """Find where a package's noise comes from, and try the settings that might lessen it.

    `calibration` has the samples that `tune` takes. `evaluated` is the package's eval.json, if there is one already.
    """
    from npumake.tune.analyze.analysis import analyze
    from npumake.tune.analyze.measure import NativeExaminer
    from npumake.tune.analyze.per_tensor import PerTensorExaminer
    from npumake.tune.analyze.trials import Compiled, Trials

    if not statistics.samples:
        raise NpumakeError(
            "there is no noise of npumake's to analyze: the model was already quantized, and keeps its own scales\n"
            "  eval.json compares the package with it; to see where quantizing costs accuracy, analyze the float model"
        )
    settings = with_bundled_preprocessing(settings, mblt.graph.metadata)

    def compile_with(changed: Settings) -> Compiled:
        """Run the stages that a build would run again after this change to the manifest."""
        placed, seen, tuned = mblt, statistics, tuning
        if changed.body != settings.body:
            seen = calibrate(mblt.graph, changed, calibration.data, evaluation.held_out, threads)
            seen = replace(seen, sensitivity=statistics.sensitivity)
            placed = place(mblt.graph, mblt.target, changed)
        if changed != settings:
            tuned = tune(placed, seen, changed, calibration, threads) if changed.quantization.needs_tuning else None
        package = build_package(placed, seen, changed, tuned, threads)
        return Compiled(as_built(placed, package), package)

    trials = Trials(compile_with, settings, threads)
    if is_per_tensor(settings, mblt.target):
        quantizer, design = quantize_per_tensor(mblt, statistics, settings, tuning)
        return analyze(PerTensorExaminer(quantizer.mblt, design), trials, evaluation, scope, evaluated)
    examiner = NativeExaminer(*quantize(mblt, statistics, settings, tuning, threads))
    return analyze(examiner, trials, evaluation, scope, evaluated)


def load(path: File, *, plugins: Named = None, scheme: str | None = None) -> LoadedModel | LanguageModel:
    """Opens an MXQ package, to be run on the simulator. `plugins` are the files that it needs, unless installed.

    `scheme` picks one of those that it was built with. By default it is the first.
    """
    from npumake.package.mxq import load_mxq
    from npumake.runtime.language import LanguageModel
    from npumake.runtime.model import LoadedModel

    with activated(plugins):
        package = load_mxq(Path(path)).under(scheme)
        return LanguageModel(package, all_cores()) if package.language else LoadedModel(package)


def compile(
    model: File | object,
    *,
    calib_data_path: File | Sequence[File] | None = None,
    target_device: str,
    output: File,
    backend: str | None = None,
    weights: File | None = None,
    model_options: Options = None,
    example_inputs: object = None,
    plugins: Named = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    input_dtypes: Mapping[str, str] | None = None,
    input_values: Mapping[str, Any] | None = None,
    input_from: Mapping[str, str] | None = None,
    config_preset: str | None = None,
    compile_config: Config = None,
    cpu_offload: bool | None = None,
    min_sqnr_db: float | None = None,
    threads: int | None = None,
) -> None:
    """Compiles one model to the MXQ file `output`, in this process, calibrating on every sample.

    `model` is what `--model` takes, or a PyTorch module, with the arguments of one call of it as `example_inputs`.
    A model that is already quantized needs no `calib_data_path`. Nothing is written if the package has less than
    `min_sqnr_db`, by default 6 dB, on a few of the samples. `input_from` maps each input that holds a streaming
    model's state to the output that feeds it.
    """
    check_output(Path(output), model)
    tool_versions(read_target(find("target", target_device)))  # A missing toolchain fails now, too.
    settings = read_options(config_preset, compile_config, cpu_offload)
    data = calibration_data(calib_data_path, settings)
    inputs = input_settings(input_shapes or {}, input_values or {}, input_dtypes or {}, input_from or {})
    options = {**(model_options or {}), **({"weights": weights} if weights else {})}
    threads = threads or all_cores()
    with activated(plugins), SideTasks(threads) as side_tasks:
        mblt = parse(
            model, target_device, backend, inputs, settings, threads, options, example_inputs, side_tasks.submit
        )
        for warning in review_partition(mblt):
            warn(warning)
        package = _checked_package(mblt, data, settings, Path(output), threads, min_sqnr_db, side_tasks)
    _save(package, Path(output))


def parse(
    model: File | object,
    target_device: str,
    backend: str | None,
    inputs: Mapping[str, InputSetting],
    settings: Settings,
    threads: int | None,
    options: Options = None,
    examples: object = None,
    submit: Submit = at_once,
) -> Mblt:
    """The first half of `compile`."""
    target = read_target(find("target", target_device))
    check_fit(settings, target)  # What the target cannot take fails now, not after the import.
    graph = import_model(model, inputs, backend, threads or all_cores(), options, examples, settings.llm, submit)
    return place(graph, target, settings)


def write_package(
    mblt: Mblt,
    data: Data | None,
    settings: Settings,
    output: Path,
    threads: int | None,
    min_sqnr_db: float | None = None,
) -> None:
    """The second half of `compile`."""
    with SideTasks(threads := threads or all_cores()) as side_tasks:
        package = _checked_package(mblt, data, settings, output, threads, min_sqnr_db, side_tasks)
    _save(package, output)


def _save(package: Package, output: Path) -> None:
    from npumake.package.mxq import save_mxq

    save_mxq(package, output)


def _checked_package(
    mblt: Mblt,
    data: Data | None,
    settings: Settings,
    output: Path,
    threads: int,
    min_sqnr_db: float | None,
    side_tasks: SideTasks,
) -> Package:
    check_fit(settings, mblt.target)
    tool_versions(mblt.target)
    if settings.llm != (parsed := Settings.from_data(mblt.settings).llm):
        from npumake.partition.steps import check_changed_steps

        check_changed_steps(mblt, parsed, settings, _toolchain(mblt.target))
    sampled = _as_sampled(mblt, data)
    statistics = calibrate(sampled.graph, settings, data, False, threads)
    side_tasks.wait()  # For the check of the import, which has shared the cores with calibration.
    if data and is_per_tensor(settings, mblt.target):
        statistics = replace(statistics, sensitivity=measure_sensitivity(mblt.graph, settings, data, False, threads))
    tuning = None
    if data and settings.quantization.needs_tuning:
        tuning = tune(sampled, statistics, settings, Evaluation(data), threads)
    ahead = _check_ahead(sampled, settings, data, side_tasks.submit) if data else None
    package = with_decoder(build_package(mblt, statistics, settings, tuning, threads), mblt)
    limits = {} if min_sqnr_db is None else {"min_sqnr_db": min_sqnr_db}
    if limits and not data:
        raise ConfigError("min_sqnr_db: there are no samples to check it on\n  give calibration data, or leave it out")
    result = check(sampled, package, settings, data, threads, ahead) if data else None
    if result and (failures := failed_gates(limits, result.sqnr_figures)):
        raise NpumakeError(
            f"{output}: was not written, since on calibration samples it fails the {failures['min_sqnr_db']}\n"
            "  to find the cause, write a manifest with  npumake init  and run  npumake analyze  on it\n"
            "  to accept the noise, lower the limit:  --min-sqnr-db DB,  or  min_sqnr_db=DB  in Python"
        )
    return package


def _as_sampled(mblt: Mblt, data: Data | None) -> Mblt:
    """The model that the samples are inputs of. For a language model's embeddings, it starts after their lookup."""
    from npumake.data.embedded import are_embeddings
    from npumake.graph.embedded import taking_embeddings

    decoder = Decoder.of(mblt.graph.metadata)
    if not (data and decoder and not decoder.encoded and not decoder.embeddings and are_embeddings(data)):
        return mblt
    graph, placements = taking_embeddings(mblt.graph, decoder), {n.name: p for n, p in mblt.placements.items()}
    return replace(mblt, graph=graph, placements={node: placements[node.name] for node in graph.nodes})


def read_options(
    preset: str | None, config: Config, cpu_offload: bool | None, over: Mapping[str, Any] | None = None
) -> Settings:
    given = merged(
        over or {}, preset_and_config(preset, Path(config) if isinstance(config, str | os.PathLike) else config)
    )
    return Settings.from_data(given | ({} if cpu_offload is None else {"cpu_offload": cpu_offload}))


def check_output(output: Path, source: object) -> None:
    is_file = isinstance(source, str | os.PathLike) and Path(source).exists()
    if output.is_dir() or (is_file and output.exists() and output.samefile(str(source))):
        what = "a folder" if output.is_dir() else "the input itself"
        raise ConfigError(f"{output}: the output is {what}\n  name a new file")


def calibration_data(paths: File | Sequence[File] | None, settings: Settings) -> Data | None:
    """Fails at once where the paths hold no samples, before the model is imported."""
    from npumake.data.dataset_file import TRAIN, with_splits
    from npumake.data.find import find_files

    if paths is None:
        return None
    data = Data(with_splits([Path(paths)] if isinstance(paths, str | os.PathLike) else map(Path, paths), TRAIN))
    if not find_files(data.sources, text=settings.tokenizes or None):
        raise ConfigError("no calibration data were given\n  name a folder of samples")
    return data
