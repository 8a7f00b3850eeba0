"""Speech and translation models beside Transformers, on sentences that they were not calibrated on.

python benchmarks/speech.py [whisper] [wav2vec2] [t5]
"""

import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jiwer
import numpy as np
import soundfile
import torch
import transformers
from scipy.signal import resample_poly

import npumake
from npumake.package.mxq import load_mxq
from running import TARGET, cost_of, print_header, print_machine, print_row
from spoken import plain_sentences, speak

MODELS = {"whisper": "openai/whisper-tiny", "wav2vec2": "facebook/wav2vec2-base-960h", "t5": "google-t5/t5-small"}
CALIBRATED, TESTED, RATE = 16, 40, 16000
TASKS = ("translate English to German: ", "translate English to French: ")


def compiled(name: str, samples: Path) -> tuple[Any, list[str]]:
    """The loaded package, and the cells that describe it."""
    file = samples.with_name("model.mxq")
    options = ["--model", f"hf://{MODELS[name]}", "--calib-data-path", samples, "--target-device", TARGET]
    cost = cost_of(["-m", "npumake", "compile", *options, "--output", file])
    figures = {name: each.figures["single"] for name, each in load_mxq(file).entry_points.items()}
    share = min(each.npu_mac_share for each in figures.values())
    times = ", ".join(
        f"{name} {figures[name].latency_ms:.3g}" for name in ("main", "encode", "decode") if name in figures
    )
    cells = f"{share:.1%}", times, f"{cost.seconds:.0f}", f"{cost.gib:.1f}", f"{file.stat().st_size / 1e6:.0f}"
    return npumake.load(file), [*cells]


def word_errors(truths: list[str], texts: list[str]) -> str:
    plain = [[re.sub(r"[^\w ]", "", each.lower().replace("-", " ")) for each in side] for side in (truths, texts)]
    return f"{100 * jiwer.wer(*plain):.1f}"


def in_transformers(name: str, clips: list[Path], window: int | None = None) -> list[str]:
    """The float model's texts. With a `window`, each clip is repeated to fill that, as for a package."""
    kind = transformers.AutoModelForCTC if name == "wav2vec2" else transformers.AutoModelForSpeechSeq2Seq
    model, processor = kind.from_pretrained(MODELS[name]), transformers.AutoProcessor.from_pretrained(MODELS[name])
    texts = []
    for clip in clips:
        sound, rate = soundfile.read(clip, dtype="float32")
        sound = resample_poly(sound, RATE, rate)
        inputs = processor(np.resize(sound, window or len(sound)), sampling_rate=RATE, return_tensors="pt")
        with torch.no_grad():
            tokens = model(**inputs).logits[0].argmax(1) if name == "wav2vec2" else model.generate(**inputs)[0]
        kept = tokens[: round(len(tokens) * len(sound) / (window or len(sound)))]
        texts.append(processor.decode(kept, skip_special_tokens=name == "whisper"))
    return texts


def hear(name: str, calibration: list[str], tests: list[str], folder: Path) -> None:
    speak(calibration, folder / "calibration")
    clips, (model, cells) = [*speak(tests, folder / "tests")], compiled(name, folder / "calibration")
    ours, floats = [model.transcribe(each) for each in clips], {"": in_transformers(name, clips)}
    if name == "wav2vec2":
        floats[", repeated to fill the window"] = in_transformers(name, clips, model.inputs[0].shape[1])
    for how, texts in floats.items():
        scores = f"WER {word_errors(tests, texts)}{how}", f"WER {word_errors(tests, ours)}"
        print_row(MODELS[name], *scores, f"WER {word_errors(texts, ours)}", *cells)


def translate(name: str, calibration: list[str], tests: list[str], folder: Path) -> None:
    prompts, tested = ([TASKS[n % 2] + each for n, each in enumerate(side)] for side in (calibration, tests))
    (folder / "prompts.txt").write_text("\n".join(prompts), encoding="utf-8")
    (model, cells), agreed = compiled(name, folder / "prompts.txt"), []
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODELS[name])
    for prompt in tested:
        ids = np.array([model.encode(prompt)])
        tokens = theirs.generate(torch.from_numpy(ids), max_new_tokens=128, num_beams=1, do_sample=False).numpy()
        logits = model.run({"input_ids": ids, "decoder_input_ids": tokens[:, :-1]})["logits"]
        agreed += [*(logits.argmax(2) == tokens[:, 1:])[0]]
    print_row(MODELS[name], "", "", f"{np.mean(agreed):.1%} of {len(agreed)} tokens agree", *cells)


def main(chosen: list[str]) -> None:
    print_machine()
    torch.set_num_threads(1)  # Its threads spin while they wait, which takes minutes where the cores are shared.
    costs = "MACs on the NPU", "Est. ms", "Compile, s", "Peak GiB", "Package, MB"
    print_header("Model", "Transformers", "Package", "Package against Transformers", *costs)
    sentences = plain_sentences()
    for name in chosen:
        with TemporaryDirectory() as folder:
            (translate if name == "t5" else hear)(
                name, sentences[::2][:CALIBRATED], sentences[1::2][:TESTED], Path(folder)
            )


if __name__ == "__main__":
    main(sys.argv[1:] or [*MODELS])
