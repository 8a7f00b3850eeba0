"""JUnit XML: a test case for each package. A regression is a failure, and a failure that is not new is skipped."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from npumake.report.console import plain
from npumake.report.regression.figures import FIGURES
from npumake.report.regression.records import OUTCOMES, Comparison, Verdict
from npumake.report.regression.text import verdict_lines


def render_junit(comparison: Comparison) -> bytes:
    counts = {
        "name": "npumake regress",
        "tests": str(len(comparison.verdicts)),
        "failures": str(len(comparison.regressions)),
        "errors": "0",
    }
    skipped = sum(verdict.outcome == "failing" for verdict in comparison.verdicts)
    root = Element("testsuites", counts)
    suite = SubElement(
        root, "testsuite", counts, skipped=str(skipped), timestamp=f"{comparison.time:%Y-%m-%dT%H:%M:%S}"
    )
    suite.extend([_case(verdict) for verdict in comparison.verdicts])
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _case(verdict: Verdict) -> Element:
    case = Element("testcase", classname=_legal(verdict.model), name=_legal(verdict.name))
    message = _legal("; ".join(finding.text for finding in verdict.findings))
    lines = list(verdict_lines(verdict))
    if verdict.regressed:
        SubElement(case, "failure", type=OUTCOMES[verdict.outcome], message=message).text = _legal("\n".join(lines))
        lines = []
    elif verdict.outcome == "failing":
        SubElement(case, "skipped", message=message)
    figures = [f"{FIGURES[key].label}: {FIGURES[key].text(value)}" for key, value in verdict.now.items()]
    SubElement(case, "system-out").text = _legal("\n".join([OUTCOMES[verdict.outcome], *lines, *figures]))
    return case


def _legal(text: str) -> str:
    """XML has no way to write most control characters, so they are spelled out as in the terminal."""
    return plain(text).plain
