"""The terminal, JUnit and Markdown, read back by real parsers."""

import json
from itertools import pairwise
from xml.etree import ElementTree

from markdown_it import MarkdownIt

from fake_fleets import HOSTILE, Fleet, compared
from npumake.report.regression.junit import render_junit
from npumake.report.regression.markdown import MAX_LISTED, render_markdown
from npumake.report.regression.text import print_comparison


def hostile():
    now = Fleet(HOSTILE)
    for name in HOSTILE:
        now.fail(
            "mxq",
            name,
            error=f"{name}\x1b[31m\x00\udcff",
            edits={"setting compile.quantization.weight_bits": json.dumps(name[:40])},
        )
    return compared(Fleet(HOSTILE), now)


def test_junit_fails_regressions_and_skips_old_failures():
    models = ["old", "slow", "steady"]
    now = (
        Fleet(models)
        .fail("mxq", "old")
        .change("slow", edits={"code codegen": "1"}, differ=["mxq"], values={"latency": 3})
    )
    suite = ElementTree.fromstring(render_junit(compared(Fleet([*models, "gone"]).fail("mxq", "old"), now)))[0]
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["4", "2", "1"]
    cases = {case.get("classname"): case[0] for case in suite}
    assert {name: first.tag for name, first in cases.items()} == {
        "gone": "failure",
        "slow": "failure",
        "old": "skipped",
        "steady": "system-out",
    }
    assert "from 2 ms to 3 ms" in cases["slow"].get("message")
    assert "compiler: the compiler's code in codegen changed" in cases["slow"].text
    assert "first stage that differs is mxq" in cases["slow"].text


def test_names_stay_text_in_junit():
    suite = ElementTree.fromstring(render_junit(hostile()))[0]
    assert {case.get("classname") for case in suite} == set(HOSTILE)
    assert all(r"\x1b[31m\x00\udcff" in case[0].text for case in suite)


def test_names_stay_text_in_markdown():
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(render_markdown(hostile()).decode())
    inline = [child for token in tokens for child in token.children or []]
    assert {token.type for token in inline} == {"text", "strong_open", "strong_close"}
    bold = [token.content for before, token in pairwise(inline) if before.type == "strong_open"]
    assert sorted(bold) == sorted(f"{name}/aries-rb" for name in HOSTILE)
    cells = [token.children[0].content for token in tokens if token.type == "inline"]
    values = (json.dumps(name[:40], ensure_ascii=False) for name in HOSTILE)
    assert all(f"compile.quantization.weight_bits changed from 8 to {each}" in cells for each in values)


def test_a_long_summary_says_what_it_leaves_out():
    summary = render_markdown(compared(Fleet([f"m{n}" for n in range(MAX_LISTED + 7)]), Fleet([]))).decode()
    assert summary.count("- **") == MAX_LISTED
    assert "and 7 more, which the dashboard shows" in summary


def test_names_stay_text_in_the_terminal(capsys):
    print_comparison(hostile())
    printed = capsys.readouterr().out
    assert all(f"began to fail: {name}/aries-rb\n" in printed for name in HOSTILE)
    assert "\x1b" not in printed
