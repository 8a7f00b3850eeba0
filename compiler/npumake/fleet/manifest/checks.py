"""Keys of a manifest that are each right, but do not go together."""

from collections.abc import Iterator

from npumake.config.data import PERPLEXITY, WER, Function
from npumake.config.document import Document, KeyPath
from npumake.config.target import NativeTarget
from npumake.data.find import are_clips
from npumake.errors import ConfigError
from npumake.fleet.manifest.manifest import Manifest

Problems = Iterator[tuple[KeyPath, str, str]]
"""Where, what, and the remedy."""

_ACCURACY_GATES = {"max_accuracy_drop", "min_accuracy"}


def check_manifest(document: Document, manifest: Manifest) -> None:
    by_kind = _language_model(document, manifest) if _is_language(manifest) else _other_model(manifest)
    if problems := [
        document.problem(*each) for each in (*by_kind, *_gates(manifest), *_budget(manifest), *_vendor(manifest))
    ]:
        raise ConfigError("\n".join(problems))


def _is_language(manifest: Manifest) -> bool:
    """An encoder-decoder may have the llm settings too. Before its import, only its samples or its metric show it."""
    metric, data = manifest.evaluation and manifest.evaluation.metric, manifest.calibration
    if not manifest.settings.llm or metric == WER or isinstance(metric, Function):
        return False
    return not (data and are_clips(data.sources))


def _language_model(document: Document, manifest: Manifest) -> Problems:
    evaluation = document.data.get("evaluation", {})
    for key in ("labels", "postprocess", "metric", "decoder", "classes"):
        if evaluation.get(key, PERPLEXITY) != PERPLEXITY:
            yield ("evaluation", key), "a language model is scored by its perplexity on plain text", "remove it"
    for gate in _ACCURACY_GATES & manifest.gates.keys():
        yield ("gates", gate), "a language model has no accuracy", "use max_perplexity_increase"
    if isinstance(model := document.data.get("model"), dict) and "script" in model:
        yield ("model", "script"), "a language model cannot come from a script", "name the folder that it saves"
    for key in ("export", "vendor"):
        if key in document.data:
            yield (key,), "is not for a model with a KV cache", "remove it"


def _other_model(manifest: Manifest) -> Problems:
    metric, remedy = manifest.evaluation and manifest.evaluation.metric, "add  preset: llm,  or remove it"
    if metric == PERPLEXITY:
        yield ("evaluation", "metric"), "perplexity is for a language model with a KV cache", remedy
    if "max_perplexity_increase" in manifest.gates:
        yield ("gates", "max_perplexity_increase"), "is for a language model with a KV cache", remedy
    for gate in () if metric else sorted(_ACCURACY_GATES & manifest.gates.keys()):
        remedy = "add  evaluation: {labels: FILE}  or a metric, or use the gate min_sqnr_db"
        yield ("gates", gate), "there is no accuracy to check", remedy


def _gates(manifest: Manifest) -> Problems:
    for gate in ("min_sqnr_db", "max_perplexity_increase"):
        if gate in manifest.gates and not manifest.evaluation:
            yield ("gates", gate), "there are no samples to check it on", "add  evaluation: {data: FOLDER}"


def _vendor(manifest: Manifest) -> Problems:
    if manifest.vendor and not any(isinstance(each, NativeTarget) for each in manifest.targets):
        yield ("vendor",), "is for Mobilint's compiler, and none of the targets is Mobilint's", "remove it"


def _budget(manifest: Manifest) -> Problems:
    scored, evaluation = "max_accuracy_drop" in manifest.settings.quantization.budget, manifest.evaluation
    if manifest.calibration_labels and not scored:
        remedy = "remove it, or set  compile: {quantization: {budget: {max_accuracy_drop: 1}}}"
        yield ("calibration", "labels"), "only an accuracy budget reads it", remedy
    if not (scored and evaluation):
        return
    if not evaluation.metric or (evaluation.labels and not evaluation.held_out and not manifest.calibration_labels):
        what = "the budget max_accuracy_drop is measured on these samples, which needs a metric and their labels"
        remedy = "add  labels: FILE  under both calibration and evaluation, or use the budget min_sqnr_db"
        yield ("calibration",), what, remedy
