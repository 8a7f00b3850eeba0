"""The nightly dashboard in a real Chromium."""

import re

import pytest

from fake_fleets import HOSTILE, Fleet, a_month, compared
from npumake.fleet.manifest.selection import Selection
from npumake.regression.history import add_run, recent_runs
from npumake.report.regression.dashboard import render_dashboard

expect = pytest.importorskip("playwright.sync_api", reason="playwright is not installed").expect

GRAPH = "graph.html"


@pytest.fixture(scope="module")
def month():
    return a_month()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a dashboard. Afterwards, nothing else may have been requested, logged, thrown or alerted."""
    file, events = tmp_path / "dashboard.html", []
    tab.on("request", lambda request: events.append(request.url))
    for kind in ("console", "pageerror", "dialog"):
        tab.on(kind, lambda event: events.append(str(event)))

    def open_page(comparison, nights=(), views=None):
        for night in nights:
            add_run(tmp_path / "history", night)
        file.write_bytes(render_dashboard(comparison, recent_runs(tmp_path / "history"), views or {}))
        tab.goto(file.as_uri())
        return tab

    yield open_page
    assert set(events) - {(tmp_path / GRAPH).as_uri()} == {file.as_uri()}


def models(page):
    return page.locator("tbody th > span").all_text_contents()


def press(page, name):
    page.get_by_role("button", name=name).first.dispatch_event("click")


def test_the_morning_after_a_bad_night(show, month):
    page = show(*month, {("yolox_nano", "aries-rb"): "dashboard_files/abc.html"})
    expect(page.locator("h1")).to_have_text("13 of 36 packages regressed")
    assert page.locator("thead th").all_text_contents() == ["Model", "Status", "aries-rb", "regulus-ra", "regulus-rb"]
    assert models(page)[:6] == ["keyword_spotter", "ultraface", "resnet50", "vit_base", "yolox_nano", "unet_roads"]
    assert page.get_by_role("link").get_attribute("href") == "dashboard_files/abc.html"

    press(page, "codegen changed")
    assert models(page) == ["resnet50", "vit_base"]
    press(page, "codegen changed")
    press(page, "3 vanished")
    assert models(page) == ["ultraface"]
    press(page, "3 vanished")
    page.fill("#search", " TEXT")
    assert models(page) == ["minilm", "distilbert_sst2"]
    page.fill("#search", "no such model")
    expect(page.locator("#nothing")).to_be_visible()

    press(page, "keyword_spotter/aries-rb")
    panel = page.locator("#details")
    for said in ("fails in mblt", "model file changed", "first stage that differs is import", "nothing in the model"):
        expect(panel).to_contain_text(said)
    chart = panel.locator(".chart").first
    assert chart.locator(".failed").count() == 3
    assert [chart.locator(".trend").get_attribute("d").count(letter) for letter in "ML"] == [2, 25]
    page.keyboard.press("Escape")
    expect(panel).to_be_hidden()


def test_back_from_a_graph_finds_the_page_as_it_was_left(show, month, tmp_path):
    (tmp_path / GRAPH).write_text("<p>A graph")
    page = show(*month, {("vit_base", "regulus-ra"): GRAPH})
    page.set_viewport_size({"width": 1280, "height": 420})
    for button in ("7 got worse", "codegen changed", "Size"):
        press(page, button)
    press(page.locator("thead"), "regulus-rb")
    press(page.locator("thead"), "regulus-rb")
    page.select_option("#order", "loss")
    page.fill("#search", "Vision /regulus")
    page.get_by_title("Details of vit_base/regulus-ra").click()

    def seen():
        controls = page.input_value("#search"), page.input_value("#order"), page.evaluate("scrollY")
        return page.locator("main").inner_html(), page.locator("#details").inner_html(), *controls

    left = seen()
    assert sorted(models(page)) == ["resnet50", "vit_base"] and left[-1] > 0
    page.get_by_role("link", name="Open the graph").click()
    expect(page.locator("body")).to_have_text("A graph")
    page.go_back()
    page.wait_for_function("scrollY > 0")
    assert seen() == left

    page.evaluate("location.hash = 'figure=__proto__&sort=up.on.gone&outcome=x&cause=x&selected=gone&query=minilm'")
    expect(page.locator("tbody th > span")).to_have_text(["minilm"])
    expect(page.locator("#details")).to_be_hidden()


@pytest.mark.parametrize("days", [[3], [1, 2, 3]])
def test_a_trend_starts_at_the_baseline_and_has_axes(show, days):
    nights = [Fleet(day=day).change(values={"sqnr": 17.0}) for day in days]
    page = show(compared(Fleet(), nights[-1]), [night.snapshot for night in nights])
    assert page.locator(".spark .trend").evaluate("(line) => line.getBBox().height") > 15
    page.get_by_title("Details of net").click()
    chart = page.locator("#details section.worse .chart")
    assert chart.locator(".trend").evaluate("(line) => line.getBBox().height") > 40
    assert chart.locator(".axis.value text").all_text_contents() == ["40.0 dB", "17.0 dB"]
    first, *_, last = chart.locator(".axis.time text").all_text_contents()
    days_here = [each.snapshot.time.astimezone().day for each in (Fleet(), nights[-1])]
    assert [int(re.fullmatch(r"(\d+) (Feb|Mar) 2026", text)[1]) for text in (first, last)] == days_here
    expect(chart.locator(".ring")).to_have_text(re.compile("The baseline, .*: 40.0 dB"))


def test_the_panel_opens_at_its_top_takes_the_focus_and_moves_nothing(show, month):
    page = show(*month)
    page.set_viewport_size({"width": 1280, "height": 400})
    panel, cell = page.locator("#details"), page.get_by_title("Details of mobilenet_v3/aries-rb")

    def places():
        return page.locator("th, td, .spark").evaluate_all(
            "(all) => all.map((e) => e.getBoundingClientRect().toJSON())"
        )

    page.evaluate("scrollTo(0, 700)")
    cell.focus()
    closed = places()
    page.keyboard.press("Enter")
    expect(panel).to_be_focused()
    assert places() == closed
    assert page.locator("#matrix").bounding_box()["y"] < 0 == page.locator("thead th").first.bounding_box()["y"]
    page.keyboard.press("Tab")
    expect(page.locator("#close")).to_be_focused()
    page.keyboard.press("Escape")
    expect(cell).to_be_focused()

    cell.click()
    assert panel.evaluate("(panel) => { panel.scrollTop = 200; return panel.scrollTop; }") == 200
    page.get_by_title("Details of resnet18/aries-rb").click()
    assert panel.evaluate("(panel) => panel.scrollTop") == 0
    page.evaluate("scrollBy(1000, 0)")
    table = page.locator("#matrix").bounding_box()
    assert table["x"] + table["width"] <= panel.bounding_box()["x"]


def test_the_failure_bars_count_only_the_packages_that_were_compared(show):
    nights = [Fleet(["a", "b"], ["aries-rb", "regulus-ra"], day) for day in range(3)]
    nights[0].fail("mxq", "a", "regulus-ra")
    nights[1].spoil_manifest("b")
    nights[2].fail("mxq", "a", "aries-rb").fail("mxq", "b", "regulus-ra")
    page = show(compared(nights[0], nights[2], Selection(targets=["aries-rb"])), [night.snapshot for night in nights])
    counts = [text.split(": ")[1] for text in page.locator("#health title").all_text_contents()]
    assert counts == [f"{failed} of 2 packages failed" for failed in (0, 1, 1)]


def test_the_filter_takes_a_package_as_the_reports_name_it(show, month):
    page = show(month[0])
    for query, names in {
        "resnet50/regulus-ra": ["resnet50/regulus-ra"],
        "ResNet/aries": ["resnet50/aries-rb", "resnet18/aries-rb"],
        "audio regulus-rb": ["keyword_spotter/regulus-rb"],
        "aries-rb/resnet50": [],
    }.items():
        page.fill("#search", query)
        titles = page.locator("td:not(.faded) button").evaluate_all("(all) => all.map((e) => e.title)")
        assert titles == [f"Details of {name}" for name in names]


def test_a_cause_lists_all_its_packages_on_request(show, month):
    cause = show(month[0]).locator("#causes li", has_text="codegen changed")
    press(cause, "and 1 more")
    expect(cause.locator(".link")).to_have_text(
        [f"{m}/regulus-{t}" for m in ("resnet50", "vit_base") for t in ("ra", "rb")]
    )


def test_columns_sort_by_number_with_the_unmeasured_last(show):
    names = ["m10", "m9", "m2", "dead"]
    now = Fleet(names).fail("mxq", "dead")
    before = Fleet(names).change("m2", values={"latency": 200})
    for model, latency in {"m10": 9, "m9": 10, "m2": 100}.items():
        now.change(model, values={"latency": latency})
    page = show(compared(before, now))
    for button, order in [
        ("Model", ["dead", "m2", "m9", "m10"]),
        ("aries-rb", ["m10", "m9", "m2", "dead"]),
        ("aries-rb", ["m2", "m9", "m10", "dead"]),
        ("aries-rb", ["m10", "m9", "m2", "dead"]),
    ]:
        press(page.locator("thead"), button)
        assert models(page) == order
    page.select_option("#order", "loss")
    assert models(page) == ["m9", "m10", "m2", "dead"]
    expect(page.get_by_title("Details of m9/aries-rb")).to_have_text("10 ms+400%")
    press(page.locator("#figures"), "Size")
    expect(page.get_by_title("Details of m9/aries-rb")).to_have_text("97.7 KiBworse: est. latency")


def test_names_stay_text(show):
    names = [*HOSTILE, "</script><script>alert(3)</script>"]
    now = Fleet(names, [names[-1]])
    for name in names:
        now.fail("mxq", name, names[-1], error=name, tags=[name], edits={"setting compile.cpu_offload": name})
    page = show(compared(Fleet(names, [names[-1]]), now))
    assert sorted(models(page)) == sorted(names)
    for number, name in enumerate(models(page)):
        page.locator("tbody button").nth(number).dispatch_event("click")
        assert page.locator("#details").locator("h2, pre").all_text_contents() == [name, name]
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_a_fleet_with_no_target_and_no_figure_still_shows(show):
    spoiled = Fleet().spoil_manifest("net")
    page = show(compared(spoiled, spoiled), [spoiled.snapshot])
    expect(page.locator("h1")).to_have_text("No regression in 1 package")
    page.get_by_title("Details of net").click()
    expect(page.locator("#details pre")).to_have_text("is not valid YAML")
