"""Language models on WikiText-2: compile time, memory, perplexity and tokens a second, beside onnxruntime.

python benchmarks/language.py [MODEL[:BITS] ...]
"""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnxruntime

import npumake
from npumake import api
from npumake.config.data import Data
from npumake.config.settings import Llm, Settings
from npumake.data.samples import Reader
from npumake.evaluate.perplexity import surprise
from npumake.graph.storage import save_graph
from npumake.package.mxq import load_mxq
from npumake.report.package import describe_package
from reference import SHARED
from running import TARGET, cost_of, print_header, print_machine, print_row

MODELS = {"distilgpt2": "hf://distilbert/distilgpt2", "SmolLM2": "hf://HuggingFaceTB/SmolLM2-135M-Instruct"}
PASSAGES, DECODED = 12, 16


class LanguageBench:
    """The first half of the text calibrates, and the second evaluates."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        text = (SHARED / "data/wikitext2/test_200k.txt").read_text(encoding="utf-8")
        (folder / "calib.txt").write_text(text[: len(text) // 2], encoding="utf-8")
        (folder / "test.txt").write_text(text[len(text) // 2 :], encoding="utf-8")
        graph = api.import_model(MODELS[name], {}, None, api.all_cores(), llm=Llm())
        save_graph(graph, folder / "float.onnx")
        reader = Reader(graph, Settings(llm=Llm()))
        (folder / "prepared").mkdir()
        for number, sample in enumerate(reader.samples(Data((folder / "calib.txt",)))):
            np.savez(folder / "prepared" / f"{number:04}.npz", **reader.prepare(sample).tensors)
        samples = reader.samples(Data((folder / "test.txt",), PASSAGES))
        self.passages = [each.passage.tensors(with_gap=False) for each in samples]
        self.float = self.in_onnxruntime(folder / "float.onnx")

    def perplexity(self, logits_of: Any) -> float:
        return float(np.exp(np.mean([surprise(logits_of(p)[0, :-1], p["input_ids"][0, 1:]) for p in self.passages])))

    def in_onnxruntime(self, file: Path) -> float:
        options = onnxruntime.SessionOptions()  # Its rewrites of QDQ pairs fail at this opset.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(file, options)
        return self.perplexity(lambda passage: session.run(None, passage)[0])

    def print_row(self, tool: str, perplexity: float, *cells: object) -> None:
        change = 100 * (perplexity / self.float - 1)
        print_row(self.name, tool, f"{perplexity:.2f} ({change:+.1f}%)", *cells)

    def peer(self) -> None:
        files = [self.folder / name for name in ("float.onnx", "prepared", "peer.onnx")]
        cost = cost_of([Path(__file__).with_name("peers.py"), "onnxruntime-gemm", *files])
        self.print_row("onnxruntime", self.in_onnxruntime(files[-1]), f"{cost.seconds:.0f}", f"{cost.gib:.1f}")

    def npumake(self, bits: int) -> None:
        config, output = self.folder / "config.json", self.folder / "model.mxq"
        config.write_text(json.dumps({"quantization": {"weight_bits": bits}}))
        options = ["--model", MODELS[self.name], "--config-preset", "llm", "--compile-config", config]
        options += ["--calib-data-path", self.folder / "calib.txt", "--target-device", TARGET, "--output", output]
        cost, model = cost_of(["-m", "npumake", "compile", *options]), npumake.load(output)
        perplexity = self.perplexity(lambda passage: model.run({"input_ids": passage["input_ids"]})["logits"])
        context, tokens = model.context(), self.passages[0]["input_ids"][0]
        steps, start = [context.feed(tokens[:1])], time.perf_counter()
        steps += [context.feed([token]) for token in tokens[1 : DECODED + 1]]
        rate = DECODED / (time.perf_counter() - start)
        assert np.array_equal(np.concatenate(steps), model.context().feed(tokens[: DECODED + 1])), "unlike a prefill"
        summary = describe_package(load_mxq(output)).to_json()
        estimates = (f"{summary['language'][f'{step}_tokens_per_second']:,.0f}" for step in ("prefill", "decode"))
        cells = f"{cost.seconds:.0f}", f"{cost.gib:.1f}", f"{output.stat().st_size / 1e6:.0f}", f"{rate:.1f}"
        share = f"{summary['npu_mac_share']:.1%}"
        self.print_row(f"npumake, {bits}-bit weights", perplexity, *cells, share, " / ".join(estimates))


def main(chosen: list[str]) -> None:
    print_machine()
    measured = "Perplexity", "Compile, s", "GiB", "MB", "Simulated tokens/s", "MACs on the NPU"
    print_header("Model", "Tool", *measured, "Estimated tokens/s: prefill / decode")
    for name in dict.fromkeys(each.partition(":")[0] for each in chosen):
        with TemporaryDirectory() as folder:
            bench = LanguageBench(name, Path(folder))
            print_row(name, "float", f"{bench.float:.2f}")
            for bits in (each.partition(":")[2] for each in chosen if each.partition(":")[0] == name):
                bench.npumake(int(bits or 8))
            bench.peer()


if __name__ == "__main__":
    main(sys.argv[1:] or ["distilgpt2", "SmolLM2", "SmolLM2:4"])
