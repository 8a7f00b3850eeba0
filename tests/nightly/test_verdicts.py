"""What counts as a regression, and what is blamed for it."""

from dataclasses import replace

import pytest

from fake_fleets import BOUNDARY, LIMITS, Fleet, compared
from npumake.errors import ConfigError
from npumake.fleet.keys.ingredients import Ingredient, IngredientKind
from npumake.fleet.manifest.selection import Selection
from npumake.regression.findings import Tolerances
from npumake.regression.snapshot import Failure
from npumake.regression.verdicts import judge

BITS = "setting compile.quantization.weight_bits"
TWO = ("aries-rb", "regulus-rb")


def verdict(now, before=None, **options):
    (only,) = compared(before or Fleet(), now, **options).verdicts
    return only


def outcomes(before, now, **options):
    return {each.name: each.outcome for each in compared(before, now, **options).verdicts}


def causes(now, before=None):
    return {finding.subject: [str(cause) for cause in finding.causes] for finding in verdict(now, before).findings}


@pytest.mark.parametrize(
    ("key", "at_the_limit", "worse", "better"),
    [
        ("accuracy", 89.5, 89.4, 90.6),
        ("sqnr", 39, 38.9, 41.1),
        ("worst_sqnr", 39, 38.9, 41.1),
        ("latency", 2.04, 2.05, 1.9),
        ("npu_share", 98.5, 98.4, 100),
        ("size", 105_000, 105_001, 90_000),
    ],
)
def test_each_figure_has_a_direction_and_a_tolerance(key, at_the_limit, worse, better):
    found = [verdict(Fleet().change(values={key: value})) for value in (at_the_limit, worse, better, None)]
    assert [each.outcome for each in found] == ["same", "worse", "improved", "worse"]
    assert [finding.subject for finding in found[1].findings] == [key]
    assert "no longer measured" in found[3].findings[0].text


def test_a_word_error_rate_is_worse_when_it_rises():
    def scored(rate):
        return Fleet().change(values={"accuracy": None, "wer": rate}, metric="wer").snapshot

    tolerances = Tolerances(LIMITS | {"wer": 0.5}, 2, False)
    found = [judge(scored(10), scored(rate), Selection(), tolerances)[0].outcome for rate in (10.5, 11, 9)]
    assert found == ["same", "worse", "improved"]


def test_a_gain_hides_no_loss_and_one_output_is_reported_once():
    found = verdict(Fleet().change(values={"latency": 1, "sqnr": 30, "worst_sqnr": 30}))
    assert found.outcome == "worse"
    assert [finding.text for finding in found.findings] == [
        "SQNR fell from 40.0 dB to 30.0 dB (-10 dB; tolerance 1 dB)",
        "est. latency fell from 2 ms to 1 ms (-50%)",
    ]


def test_another_metric_is_not_compared_with_the_old_one():
    (finding,) = verdict(Fleet().change(values={"accuracy": 99}, metric="mAP50")).findings
    assert (finding.direction, finding.text) == ("worse", "accuracy (top1) is no longer measured")


def test_a_boundary_may_move_only_with_a_growing_body_or_by_leave():
    moved = [BOUNDARY[0], 'output "y" [1, 20]']
    (finding,) = verdict(Fleet().change(boundary=moved)).findings
    assert finding.direction == "worse"
    assert finding.text.endswith('lost output "y" [1, 10] and gained output "y" [1, 20]')
    assert verdict(Fleet().change(boundary=moved), any_boundary=True).outcome == "same"
    assert verdict(Fleet().change(boundary=moved, values={"npu_share": 100})).outcome == "improved"
    assert verdict(Fleet().change(boundary=BOUNDARY[::-1])).findings == []


def test_statuses():
    before = Fleet(["gone", "breaks", "mended", "hopeless", "steady"]).fail("mxq", "mended").fail("mxq", "hopeless")
    now = Fleet(["breaks", "mended", "hopeless", "steady", "fresh", "stillborn"])
    for model in ("breaks", "hopeless", "stillborn"):
        now.fail("mxq", model)
    comparison = compared(before, now)
    assert [(each.model, each.outcome) for each in comparison.verdicts] == [
        ("breaks", "broken"),
        ("gone", "vanished"),
        ("hopeless", "failing"),
        ("stillborn", "failing"),
        ("mended", "improved"),
        ("fresh", "new"),
        ("steady", "same"),
    ]
    assert comparison.headline == "2 of 7 packages regressed"


def test_a_dropped_target_vanishes_by_a_setting():
    gone, kept = compared(Fleet(targets=TWO), Fleet()).verdicts
    assert (gone.name, gone.outcome, kept.outcome) == ("net/regulus-rb", "vanished", "same")
    assert gone.findings[0].causes[0].kind == "setting"


def test_an_unreadable_manifest_stands_for_all_its_targets():
    whole, spoiled = Fleet(targets=TWO), Fleet().spoil_manifest("net")
    assert outcomes(whole, spoiled) == {"net/aries-rb": "broken", "net/regulus-rb": "broken"}
    assert outcomes(spoiled, whole) == {"net/aries-rb": "improved", "net/regulus-rb": "improved"}
    assert outcomes(spoiled, spoiled) == {"net": "failing"}
    assert causes(spoiled)["status"][0].startswith("setting: the manifest")


def test_variants_fail_with_their_manifest_and_vanish_with_its_matrix():
    def variants(*names):
        fleet = Fleet(names)
        for name in names:
            fleet.change(name, manifest="net")
        return fleet

    both = variants("net-w4", "net-w8")
    found = outcomes(both, Fleet().spoil_manifest("net"), selection=Selection(models=["net"]))
    assert found == {"net-w4/aries-rb": "broken", "net-w8/aries-rb": "broken"}
    (gone,) = compared(both, variants("net-w8")).regressions
    assert str(gone.findings[0].causes[0]).startswith("setting: the matrix of net")


def test_a_change_explains_only_the_figures_that_it_bears_on():
    edits = {BITS: "4", "evaluation sample b.npy": "1"}
    now = Fleet().change(edits=edits, differ=["mxq", "eval"], values={"latency": 3, "accuracy": 80})
    bits = "setting: compile.quantization.weight_bits changed from 8 to 4"
    assert causes(now) == {"latency": [bits], "accuracy": [bits, "data: evaluation sample b.npy changed"]}
    assert verdict(now).first_stage == "mxq"


def test_a_change_in_a_stage_that_gave_the_same_files_explains_nothing():
    edits = {"library scipy": "1.17", "library onnxscript": "0.8", "calibration sample a.npy": "1"}
    now = Fleet().change(edits=edits, differ=["stats", "mxq", "eval"], values={"accuracy": 80})
    assert causes(now) == {"accuracy": ["data: calibration sample a.npy changed"]}
    assert verdict(now).first_stage == "stats"


def test_nor_does_a_change_whose_effect_died_out_on_the_way():
    now = Fleet().change(edits={"model file": "1", "code codegen": "1"}, differ=["import", "mxq"], values={"size": 2e5})
    assert causes(now) == {"size": ["compiler: the compiler's code in codegen changed"]}


def test_a_failure_is_blamed_on_its_stage_and_those_before_it():
    now = Fleet().fail("mblt", edits={"model file": "1", "evaluation sample b.npy": "1"}, differ=["import"])
    assert causes(now) == {"status": ["model: model file changed"]}
    assert causes(Fleet().fail("mxq"))["status"][0].startswith("unknown: ")


def test_a_failed_gate_is_blamed_on_its_limit_or_on_its_figure():
    before = Fleet().change(gates={"max_latency_ms": 2.5})
    failure = Failure("eval", ["max_latency_ms"], "gate max_latency_ms: ...")
    both = {"edits": {BITS: "16", "evaluation sample b.npy": "1"}, "differ": ["mxq", "eval"], "failure": failure}
    tightened = Fleet().change(gates={"max_latency_ms": 1}, **both)
    assert causes(tightened, before) == {"status": ["setting: gates.max_latency_ms changed from 2.5 to 1"]}
    slower = Fleet().change(gates={"max_latency_ms": 2.5}, values={"latency": 3}, **both)
    assert causes(slower, before)["status"] == ["setting: compile.quantization.weight_bits changed from 8 to 16"]


def test_a_package_that_failed_a_gate_can_still_get_worse():
    def withheld(**changes):
        return Fleet().change(failure=Failure("eval", ["max_latency_ms"], "gate max_latency_ms: ..."), **changes)

    assert verdict(withheld(), withheld()).outcome == "failing"
    assert verdict(withheld(values={"accuracy": 60}), withheld()).outcome == "worse"
    crashes = Fleet().fail("import", edits={"model file": "1"})
    assert verdict(crashes, withheld()).outcome == "worse"
    assert causes(crashes, withheld()) == {"status": ["model: model file changed"]}


def test_a_new_data_set_is_one_cause_and_a_shared_cause_is_counted():
    before, now = Fleet(targets=TWO), Fleet(targets=TWO)
    now.provenance["net", None, "stats"].ingredients.update(
        {Ingredient(IngredientKind.CALIBRATION_SAMPLE, f"{n}.npy"): "1" for n in range(100)}
    )
    for target in TWO:
        now.change(target=target, differ=["stats", "mxq", "eval"], values={"accuracy": 80, "sqnr": 20})
    ((cause, hit),) = compared(before, now).by_cause()
    assert (cause.kind, len(hit)) == ("data", 2)
    assert cause.text.endswith("and 98 more changes")


def test_a_selection_also_finds_what_only_the_baseline_knows():
    before = Fleet(["a", "b", "c"], TWO)
    for model in "ab":
        for target in TWO:
            before.change(model, target, tags=["vision"])
    now = Fleet(["b", "c"], TWO).spoil_manifest("b")
    chosen = Selection(tags=("vision",), targets=("aries-rb",))
    assert outcomes(before, now, selection=chosen) == {"b/aries-rb": "broken", "a/aries-rb": "vanished"}
    assert set(outcomes(before, now, selection=Selection(models=("c",))).values()) == {"same"}
    with pytest.raises(ConfigError, match="vision"):
        compared(before, now, Selection(tags=("visoin",)))


def test_a_build_that_stopped_early_cannot_pass():
    whole, early = Fleet().snapshot, replace(Fleet().snapshot, until="partition")
    with pytest.raises(ConfigError, match="stopped at partition"):
        judge(whole, early, Selection(), Tolerances(LIMITS, 2))
    assert judge(early, whole, Selection(), Tolerances(LIMITS, 2))[0].outcome == "same"


def test_a_package_that_differs_within_its_tolerances_is_changed():
    found = verdict(Fleet().change(edits={BITS: "16"}, differ=["mxq", "eval"], values={"sqnr": 40.5}))
    assert (found.outcome, found.regressed) == ("changed", False)
    assert [*map(str, found.findings[0].causes)] == ["setting: compile.quantization.weight_bits changed from 8 to 16"]
    assert verdict(Fleet().change(edits={"evaluation sample b.npy": "1"}, differ=["eval"])).outcome == "same"


@pytest.mark.parametrize(
    ("float_score", "blamed", "cleared"), [(81, "float_model", "quantization"), (91, "quantization", "float_model")]
)
def test_a_loss_is_split_between_training_and_quantization(float_score, blamed, cleared):
    edits, differ = {"model file": "1", BITS: "4"}, ["import", "mblt", "mxq", "eval"]
    now = Fleet().change(edits=edits, differ=differ, values={"accuracy": 80}, float_score=float_score)
    found = {each.subject: each for each in verdict(now, Fleet().change(float_score=91)).findings}
    assert (found[blamed].direction, found[cleared].direction) == ("worse", "neither")
    assert found[blamed].text.startswith("10 points of that")
    assert ("setting" in [each.kind for each in found[blamed].causes]) == (blamed == "quantization")
