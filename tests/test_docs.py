"""The manual agrees with the code."""

import json
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", ["operators", "isa", "qb-options"])
def test_generated_tables_are_current(name):
    page = (ROOT / f"docs/{name}.md").read_text()
    assert "<!-- generated" in page
    assert runpy.run_path(ROOT / "docs/generate.py")["refreshed"](page) == page, "run  make docs"


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            assert not anchor or anchor in anchors(target), (page.name, anchor)
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_quantization_setting_is_described():
    schema = json.loads((ROOT / "configs/schemas/compile.schema.json").read_text())
    page = (ROOT / "docs/quantization.md").read_text()
    assert [key for key in schema["properties"]["quantization"]["properties"] if f"| `{key}` |" not in page] == []
