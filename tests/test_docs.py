"""The manual agrees with the code, its links lead somewhere, and the guide's commands work."""

import json
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
GUIDE = [DOCS / f"guide/{name}.md" for name in ("tutorial", "own-model", "shipping")]
CHIP_GUIDES = [DOCS / f"guide/{name}.md" for name in ("cpu", "qualcomm", "ethos", "rockchip")]
CODE_BLOCK = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each of a page's relative links and images."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [(Path(os.path.normpath(page.parent / file)) if file else page, anchor) for file, anchor in found]


def broken(destinations):
    return [
        (file, anchor) for file, anchor in destinations if not file.exists() or (anchor and anchor not in anchors(file))
    ]


@pytest.mark.parametrize("name", ["reference/operators", "reference/qb-options", "internals/isa"])
def test_generated_tables_are_current(name):
    page = (DOCS / f"{name}.md").read_text()
    assert "<!-- generated" in page
    assert runpy.run_path(DOCS / "generate.py")["refreshed"](page) == page, "run  make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_and_anchor_leads_somewhere(page):
    assert broken(links(page)) == []


def test_every_page_that_the_source_mentions_exists():
    files = [ROOT / "Snakefile", ROOT / "Makefile", ROOT / "pyproject.toml"]
    for folder in ("benchmarks", "compiler", "configs", "examples", "profiles", "rules"):
        files += [
            file for file in (ROOT / folder).rglob("*") if file.suffix in (".py", ".json", ".yaml", ".yml", ".smk")
        ]
    mentions = [each for file in files for each in re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", file.read_text())]
    assert mentions
    assert broken((ROOT / page, anchor) for page, anchor in mentions) == []


def test_every_file_that_the_internals_name_exists():
    text = "".join(map(prose, DOCS.glob("internals/*.md")))
    named = [path for path in re.findall(r"`(\w+/[\w/.]*)`", text) if "NAME" not in path]
    assert named
    folders = [ROOT, ROOT / "compiler/npumake"]
    assert [path for path in named if not any((folder / path).exists() for folder in folders)] == []


def test_the_readme_lists_the_guide_and_the_index_lists_every_page():
    assert {*GUIDE, *CHIP_GUIDES} == set(DOCS.glob("guide/*.md"))
    assert set(GUIDE) - {file for file, _ in links(ROOT / "README.md")} == set()
    assert set(DOCS.glob("*/*.md")) - {file for file, _ in links(DOCS / "README.md")} == set()


def test_every_quantization_setting_is_described():
    schema = json.loads((ROOT / "configs/schemas/compile.schema.json").read_text())
    page = (DOCS / "reference/quantization.md").read_text()
    assert [key for key in schema["properties"]["quantization"]["properties"] if f"| `{key}` |" not in page] == []


def as_shell(language, title, code):
    """What a reader does with a block of the guide: saves it under its title, or runs it."""
    if title:
        return f"printf %s {shlex.quote(code)} > {title}"
    if language == "python":
        return f"python -c {shlex.quote(code)}"
    assert language == "sh", f"the test cannot follow this block:\n{code}"
    return re.sub(r"(.*)# exits with (\d+)", r"status=0; \1 || status=$?; test $status = \2", code)


def without_figures(text):
    """Figures vary with the CPU, and the widths of a table's columns with them."""
    return " ".join(re.sub(r"\d+\.\d+", "N", text).split())


@pytest.mark.slow
def test_the_guide_works_as_written(tmp_path):
    blocks = [block for page in GUIDE for block in CODE_BLOCK.findall(page.read_text())]
    script = "\n".join(as_shell(*block) for block in blocks if block[0] != "text")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(
        ["bash", "-exc", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert run.returncode == 0, run.stdout
    quoted = [line for language, _, code in blocks if language == "text" for line in code.splitlines()]
    assert [line for line in quoted if without_figures(line) not in without_figures(run.stdout)] == [], run.stdout
