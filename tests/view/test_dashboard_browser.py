"""The nightly dashboard in a real Chromium."""

import pytest

from fake_fleets import HOSTILE, Fleet, a_month, compared
from npumake.regression.history import add_run, recent_runs
from npumake.report.regression.dashboard import render_dashboard

expect = pytest.importorskip("playwright.sync_api", reason="playwright is not installed").expect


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
    assert set(events) == {file.as_uri()}


def models(page):
    return page.locator("tbody th > span").all_text_contents()


def press(page, name):
    page.get_by_role("button", name=name).first.dispatch_event("click")


def test_the_morning_after_a_bad_night(show):
    page = show(*a_month(), {("yolox_nano", "aries-rb"): "dashboard_files/abc.html"})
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
