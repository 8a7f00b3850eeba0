"""The page in a real Chromium."""

import re
from itertools import pairwise, product

import numpy as np
import pytest
from viewed import many_headed_model, residual_model, write_mblt

from nets import Net
from npumake import api
from npumake.graph.mblt import load_mblt, save_mblt
from npumake.report.view import layout
from npumake.report.view.page import render_page

expect = pytest.importorskip("playwright.sync_api", reason="playwright is not installed").expect

HOSTILE = [
    "<script>alert(1)</script>",
    "</script><img src=x onerror=alert(2)>",
    "<!--<script>",
    "../입력:0",
    "n" * 300,
    "$script \\ \"' &amp;",
    "__proto__",
]


@pytest.fixture
def show(tab, tmp_path):
    """Opens an MBLT's page. Afterwards, nothing else may have been requested, logged, thrown or alerted."""
    file, events = tmp_path / "view.html", []
    tab.on("request", lambda request: events.append(request.url))
    for kind in ("console", "pageerror", "dialog"):
        tab.on(kind, lambda event: events.append(str(event)))

    def open_page(mblt, title="model.mblt"):
        file.write_bytes(render_page(load_mblt(mblt), title))
        tab.goto(file.as_uri())
        return tab

    yield open_page
    assert events == [file.as_uri()]


@pytest.fixture(scope="module")
def heads_mblt(tmp_path_factory):
    return write_mblt(many_headed_model(), tmp_path_factory.mktemp("heads") / "heads.mblt")


def node(page, name):
    return page.locator("#graph").get_by_label(name, exact=True)


def box(page, name):
    """Once what was asked for has been drawn."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return node(page, name).bounding_box()


def find(page, query):
    page.fill("#search", query)
    page.press("#search", "Enter")


def test_support_shows_in_colour_in_shape_and_in_text(show, split_mblt):
    page = show(split_mblt)
    fills = {"stem": "rgb(29, 95, 214)", "last": "rgb(211, 227, 255)", "second_sum": "rgb(0, 0, 0)"}
    for name, fill in fills.items():
        expect(node(page, name).locator("path")).to_have_css("fill", fill)
    expect(page.locator(".vertex .op", has_text="×")).to_have_count(2)
    expect(node(page, "last").locator("path")).not_to_have_css("stroke-dasharray", "none")
    assert sorted(page.locator(".label").all_text_contents()) == ["1×2×8×8", *["1×3×16×16"] * 2, *["1×8×8×8"] * 4]


def test_each_node_lies_in_its_region(show, split_mblt):
    page = show(split_mblt)
    members = {"CPU head": ["first_sum"], "NPU body": ["stem", "middle"], "CPU tail": ["second_sum", "last"]}
    for title, names in members.items():
        region = page.locator("#regions .region", has_text=title).bounding_box()
        for each in (box(page, name) for name in names):
            assert region["y"] < each["y"] < each["y"] + each["height"] < region["y"] + region["height"]


def test_the_summary_is_the_partition_report(show, split_mblt):
    summary, report = show(split_mblt).locator("#summary"), api.report_partition(load_mblt(split_mblt)).to_json()
    expect(summary).to_contain_text(f"{report['npu_mac_share']:.1%} of 51.7 k MACs")
    assert summary.locator(".warning").all_text_contents() == report["warnings"] != []
    summary.get_by_role("button", name="CumSum second_sum").click()
    expect(summary.page.locator("#node-name")).to_have_text("second_sum")


def test_a_click_shows_attributes_and_reasons_and_leads_to_the_blocker(show, split_mblt):
    page = show(split_mblt)
    details = page.locator("#details")
    node(page, "stem").click()
    expect(details).to_contain_text("strides[2, 2]")
    expect(details).to_contain_text("constant float32 [8, 3, 3, 3]")
    node(page, "last").click()
    details.locator(".reason").get_by_role("button", name="second_sum").click()
    expect(page.locator(".vertex.selected")).to_have_attribute("aria-label", "second_sum")
    (reason,) = next(p.reasons for n, p in load_mblt(split_mblt).placements.items() if n.name == "second_sum")
    assert details.locator(".reason dd").all_text_contents() == [
        reason.rule,
        reason.actual,
        reason.limit,
        reason.remedy,
    ]
    page.keyboard.press("Escape")
    expect(page.locator("#summary")).to_be_visible()


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("CONV", ["stem", "middle", "last"]),
        ("features", ["stem_relu"]),
        ("unsupported", ["first_sum", "second_sum"]),
        ("conv stranded", ["last"]),
        ("op:conv ste", ["stem"]),
        ("op:con", []),
        ("c1", ["stem"]),
        ("(.*", []),
    ],
)
def test_search_steps_through_its_matches(show, split_mblt, query, names):
    page = show(split_mblt)
    page.fill("#search", query)
    expect(page.locator("#results h3")).to_contain_text(f"{len(names)} node")
    expect(page.locator(".vertex.match")).to_have_count(len(names))
    for name in names + names[:1]:
        page.press("#search", "Enter")
        expect(page.locator("#node-name")).to_have_text(name)


def test_search_finds_what_the_page_says(show, split_mblt):
    page = show(split_mblt)

    def found(query):
        page.fill("#search", query)
        return page.locator("#results li code").all_text_contents()

    for placed, placement in load_mblt(split_mblt).placements.items():
        for reason in placement.reasons:
            assert all(placed.name in found(text) for text in (reason.actual, reason.limit, reason.remedy))
    body = ["stem", "stem_relu", "middle"]
    assert [found(text) for text in page.locator("footer span:has(i)").all_inner_texts()[:2]] == [body, ["last"]]
    for query, names in {
        "supported": [*body, "last"],
        "NPU body": body,
        "on the CPU": ["first_sum", "second_sum", "last"],
        "CPU tail unsupported": ["second_sum"],
        "strides [2, 2]": ["stem"],
        "1x2x8x8": ["last"],
    }.items():
        assert found(query) == names, query
    warning = page.locator("#summary .warning").first.text_content()
    found(warning)
    expect(page.locator("#results .warning")).to_have_text([warning])


def test_a_long_list_opens_to_its_end(show, heads_mblt):
    page = show(heads_mblt)
    body, outputs = page.locator("#summary .card.npu_body"), [t.name for t in load_mblt(heads_mblt).body.outputs]
    body.get_by_role("button", name="and 3 more").press("Enter")
    assert body.locator(".port-name button").all_text_contents() == ["image", *outputs]
    page.keyboard.press("Enter")
    expect(page.locator("#node-name")).to_have_text(outputs[8].removesuffix("_output_0"))
    page.locator("#details").get_by_role("button", name="Conv", exact=True).click()
    page.locator("#details").get_by_role("button", name="and 3 more").click()
    expect(page.locator("#details").get_by_role("button", name="Conv", exact=True)).to_have_count(11)


def test_a_wire_shows_its_name_and_shape_where_it_crosses_a_boundary(show, heads_mblt):
    page = show(heads_mblt)
    page.set_viewport_size({"width": 2400, "height": 800})
    page.click("#fit")
    expect(page.locator(".crossing")).to_have_count(11)
    line, boxes = page.locator("#regions .cpu_tail").bounding_box()["y"], []
    for crossing in page.locator(".crossing").all():
        head = int(re.search(r"heads\.(\d+)/", crossing.locator("title").text_content())[1])
        name, shape = crossing.locator("text").all_text_contents()
        assert f"heads.{head}/" in name and shape == f"1×{head + 1}×8×8"
        boxes.append(crossing.bounding_box())
    assert all(each["y"] < line < each["y"] + each["height"] for each in boxes)
    assert all(a["x"] + a["width"] < b["x"] for a, b in pairwise(sorted(boxes, key=lambda each: each["x"])))
    page.locator(".crossing", has_text="heads.5/").click()
    expect(page.locator("#node-name")).to_have_text("/model/heads.5/prediction_layers/final/Conv")


def test_no_two_names_are_cut_to_the_same_text(show, tmp_path):
    layers = [f"/model/layers.{n}/self_attention/{part}_projection/MatMul" for n in (1, 11) for part in "qk"]
    odd = [f"{start}{'n' * 300}" for start in ("", "a", "b")] + [f"{start}/{'층' * 12}" for start in "ab"]
    tangled = [
        "/".join(words) + "/and/a/long/common/ending" for words in product(["left_branch", "right_side"], repeat=3)
    ]
    net = Net()
    x, names = net.conv(net.input("x", [1, 4, 4, 4]), 4, 4), layers + odd + tangled
    page = show(write_mblt(net.model(*(net.conv(x, 4, 4, name=name) for name in names)), tmp_path / "names.mblt"))
    page.click("#fit")
    expect(page.locator(".vertex.npu")).to_have_count(len(names) + 1)
    shown = dict(
        page.locator(".vertex.npu").evaluate_all("(all) => all.map((e) => [e.ariaLabel, e.lastChild.textContent])")
    )
    assert len(set(shown.values())) == len(shown) and max(map(len, shown.values())) <= 21
    assert "11/" in shown[layers[2]] and "q_" in shown[layers[2]]
    page.fill("#search", "MatMul")
    assert page.locator("#results li code").all_text_contents() == layers


def test_pan_and_zoom(show, split_mblt):
    page = show(split_mblt)
    start = box(page, "middle")
    page.mouse.move(start["x"] + 20, start["y"] + 20)
    page.mouse.down()
    page.mouse.move(start["x"] + 120, start["y"] - 30, steps=3)
    page.mouse.up()
    dragged = box(page, "middle")
    assert dragged == pytest.approx(start | {"x": start["x"] + 100, "y": start["y"] - 50}, abs=1)
    expect(page.locator("#details")).to_be_hidden()

    page.mouse.move(dragged["x"], dragged["y"])
    page.keyboard.down("Control")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Control")
    zoomed = box(page, "middle")
    assert zoomed["width"] > 1.2 * start["width"]
    assert (zoomed["x"], zoomed["y"]) == pytest.approx((dragged["x"], dragged["y"]), abs=1)

    page.mouse.wheel(0, 60)
    assert box(page, "middle")["y"] == pytest.approx(zoomed["y"] - 60, abs=1)
    page.click("#zoom-out")
    assert box(page, "middle")["width"] < zoomed["width"]
    page.click("#fit")
    assert box(page, "middle") == pytest.approx(start, abs=1)


def test_hostile_names_stay_text(show, tmp_path):
    net = Net()
    x = net.conv(net.input("</script><b>in", [1, 3, 8, 8]), 3, 4)
    for index, name in enumerate(HOSTILE):
        x = net.conv(x, 4, 4, size=1, name=name, out=f"{name}:out")
        x = x if index else net.CumSum(x, np.int64(1), name="<b>sum</b>")
    page = show(write_mblt(net.model(x), tmp_path / "hostile.mblt"), title="</title><b>x")
    for name in HOSTILE:
        find(page, name)
        assert page.text_content("#node-name") == name
        assert box(page, name) and node(page, name).evaluate("(vertex) => vertex.getBBox().width") < 150
        assert page.evaluate(
            "[...document.querySelectorAll('html, aside')].every((e) => e.scrollWidth <= e.clientWidth)"
        )
    assert page.text_content("#title") == "</title><b>x"
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


def test_unused_inputs_and_outputs_that_are_inputs_or_constants(show, tmp_path):
    net = Net()
    net.input("unused", [2])
    x = net.input("x", [1, 4, 8, 8])
    left, right = net.Split(net.conv(net.Add(x, x), 4, 4), axis=1, num_outputs=2, outputs=2)
    constant = net.Identity(np.ones(3), out="ones")
    page = show(write_mblt(net.model(left, right, net.Identity(x), constant), tmp_path / "odd.mblt"))
    expect(page.locator(".vertex.port")).to_have_count(6)
    for vertex in page.locator(".vertex").all():
        vertex.click()
        assert page.text_content("#node-name") == vertex.get_attribute("aria-label")


@pytest.mark.slow
def test_2000_nodes_open_readable_and_only_those_in_sight_are_drawn(show, tmp_path):
    page = show(write_mblt(residual_model(2000), tmp_path / "deep.mblt"))
    expect(node(page, "image")).to_be_in_viewport()
    assert box(page, "image")["height"] > 30
    find(page, "block_399_end")
    expect(node(page, "block_399_end")).to_be_in_viewport()
    assert page.locator("#graph *").count() < 300
    page.click("#minimap")
    expect(page.locator(".vertex[aria-label^='block_200_']")).to_be_in_viewport()
    page.click("#fit")
    expect(page.locator("#graph .outline")).to_be_visible()
    assert page.locator("#graph *").count() < 30
    page.click("#stage")
    expect(page.locator(".vertex.selected")).to_be_in_viewport()


def test_a_wire_with_no_trunk_shows_both_its_ends(show, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MAX_WAYPOINTS", 0)
    net = Net()
    x = net.conv(net.input("x", [1, 4, 8, 8]), 4, 4, out="skip")
    page = show(write_mblt(net.model(net.Add(net.Tanh(net.conv(x, 4, 4)), x, name="join")), tmp_path / "skip.mblt"))
    node(page, "join").click()
    expect(page.locator(".wire.loose.selected")).to_have_text(["skip", "skip"])


@pytest.mark.slow
def test_a_detector_gets_its_verdict(show, shared, tmp_path):
    source = shared / "models/onnx/yolox_nano_416_nms.onnx"
    save_mblt(api.parse(source, "aries-rb", None, {}, api.read_options(None, None, None), 1), tmp_path / "yolox.mblt")
    page = show(tmp_path / "yolox.mblt")
    expect(page.locator("#summary .row", has_text="The backbone is in the body")).to_contain_text("yes")
    page.locator("#summary").get_by_role("button", name="NonMaxSuppression").click()
    expect(page.locator(".vertex.selected.unsupported")).to_be_in_viewport()


def test_a_share_that_is_unknown_is_shown_so(show, tmp_path):
    net = Net()
    model = net.model(net.Det(net.conv(net.input("x", [1, 3, 4, 4]), 3, 4)))
    summary = show(write_mblt(model, tmp_path / "det.mblt")).locator("#summary")
    expect(summary).to_contain_text("unknown share of the MACs")
    expect(summary).to_contain_text("1 node, unknown MACs")
