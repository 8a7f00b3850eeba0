"""Sentences from WikiText-2, and clips in which espeak-ng reads them."""

import re
import subprocess
from pathlib import Path

from reference import SHARED

VOICES = ("en-us", "en-gb", "en-us+f3", "en-us+m3")


def plain_sentences() -> list[str]:
    """Those of 8 to 22 words that have only letters and commas, so that they are written as they are spoken."""
    text = (SHARED / "data/wikitext2/test_200k.txt").read_text(encoding="utf-8")
    sentences = (each.strip().replace(" ,", ",") for each in re.split(r" \. |\n", text))
    return [*dict.fromkeys(f"{s}." for s in sentences if re.fullmatch(r"[A-Z][a-z]*(,? [A-Za-z][a-z]*){7,21}", s))]


def speak(sentences: list[str], folder: Path) -> dict[Path, str]:
    """Write a clip of each sentence, in several voices by turns, and return the sentences by their files."""
    folder.mkdir()
    clips = {folder / f"{number:03}.wav": sentence for number, sentence in enumerate(sentences)}
    for number, (file, sentence) in enumerate(clips.items()):
        subprocess.run(["espeak-ng", "-v", VOICES[number % len(VOICES)], "-s", "150", "-w", file, sentence], check=True)
    return clips
