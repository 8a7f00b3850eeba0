"""Bit widths: chosen by predicted noise, pinned by overrides, or found for a budget."""

import numpy as np
import pytest

from harness import Built, sqnr
from nets import Net, small_cnn
from npumake.errors import ConfigError, NpumakeError


def bits_of(built):
    return {name: each.bits for name, each in built.annotation.tensors.items()}


def weight_bits_of(built):
    return {name: each.blocks[0].bits for name, each in built.annotation.weights.items()}


def named_cnn(width=16):
    net, x, channels = Net(), "image", 3
    net.input(x, [1, 3, 12, 12])
    for n in range(4):
        weights = net.constant(net.weights(width, channels, 3, 3), f"block{n}.conv.weight")
        x = net.Conv(x, weights, pads=[1] * 4, name=f"/block{n}/Conv")
        x = net.BatchNormalization(x, *net.random.uniform(0.5, 1.5, (4, width)), name=f"/block{n}/Norm", out=f"norm{n}")
        x, channels = net.Relu(x, name=f"/block{n}/Relu", out=f"act[{n}]"), width
    return net.model(net.conv(x, width, 4, 1, out="y"))


def smooth(random, tensor):
    """Neighbouring pixels are alike, as in photos."""
    return random.normal(size=tensor.shape).cumsum(-1).cumsum(-2) / 8


def test_channels_of_very_different_sizes_get_their_own_scales(tmp_path):
    net, sizes = Net(), 10.0 ** np.linspace(-2, 2, 8)
    x = net.Relu(net.Conv(net.input("x", [1, 3, 8, 8]), net.weights(8, 3, 3, 3) * sizes[:, None, None, None]))
    model = net.model(net.Conv(x, net.weights(4, 8, 1, 1) / sizes[:, None, None]))
    own, shared = (
        Built(model, tmp_path / str(on), quantization={"channel_scales": on, "mixed_precision": False}).worst_db()
        for on in (True, False)
    )
    assert own > 30 > shared + 15


def test_a_cheap_tensor_with_outliers_gets_16_bits(tmp_path):
    net = Net()
    spiky = net.Exp(net.Mul(net.conv(net.input("x", [1, 32, 8, 8]), 32, 2), 2.0), out="spiky")
    model = net.model(net.Tanh(net.conv(spiky, 2, 2, 1)))
    mixed, plain = (Built(model, tmp_path / str(on), quantization={"mixed_precision": on}) for on in (True, False))
    assert (bits_of(mixed)["spiky"], bits_of(plain)["spiky"]) == (16, 8)
    assert mixed.worst_db() > plain.worst_db() + 10
    assert mixed.package.figures.int8_mac_share >= 0.9


def test_the_bias_takes_away_the_mean_error_of_rounding(tmp_path):
    net = Net()
    model = net.model(net.Conv(net.input("x", [1, 64, 8, 8]), net.weights(8, 64, 1, 1), out="y"))
    options = {"weight_bits": 4, "mixed_precision": False}
    built = Built(model, tmp_path, draw=lambda random, t: random.normal(10, 1, t.shape), quantization=options)
    mean_error = (built.actual()["y"] - built.expected()["y"]).mean((0, 1, 3, 4))
    assert np.abs(mean_error).max() < 0.1 < np.abs(built.annotation.weights["y"].drift).max() / 5


def test_a_percentile_ignores_freak_values(tmp_path):
    net = Net()
    model = net.model(net.conv(net.input("x", [1, 3, 16, 16]), 3, 4))

    def freaky(random, tensor):
        return np.where(random.random(tensor.shape) < 1e-3, 100, random.normal(size=tensor.shape))

    options = ({"range": "minmax"}, {"range": "percentile", "percentile": 99})
    whole, most = (
        Built(model, tmp_path / o["range"], draw=freaky, quantization=o | {"mixed_precision": False}) for o in options
    )
    assert (
        whole.package.binaries[0].inputs[0].scale.max()
        > 100 / 255
        > 10 * most.package.binaries[0].inputs[0].scale.max()
    )


@pytest.mark.parametrize(
    "match", ["/block1/Conv", "/block1/Norm", "block1.conv.weight", "norm1", "/block1/*", ["*1/Conv"]]
)
def test_overrides_take_the_source_models_names(tmp_path, match):
    overrides = [{"match": match, "activation_bits": 16, "weight_bits": 16}]
    built = Built(named_cnn(), tmp_path, quantization={"mixed_precision": False, "overrides": overrides})
    assert [name for name, bits in bits_of(built).items() if bits == 16] == ["act[1]", "y"]
    assert [name for name, bits in weight_bits_of(built).items() if bits == 16] == ["norm1"]


def test_a_name_is_taken_as_it_is_before_as_a_glob_and_the_last_override_wins(tmp_path):
    overrides = [{"match": "*", "activation_bits": 16}, {"match": ["act[2]", "image"], "activation_bits": 8}]
    built = Built(named_cnn(), tmp_path, quantization={"overrides": overrides})
    assert [name for name, bits in bits_of(built).items() if bits == 8] == ["act[2]", "image"]


def test_every_override_that_matches_nothing_is_an_error(tmp_path):
    overrides = [
        {"match": ["/block1/Cnov", "head*"], "activation_bits": 16},
        {"match": "/block1/Relu", "weight_bits": 4},
    ]
    with pytest.raises(ConfigError) as error:
        Built(named_cnn(), tmp_path, quantization={"overrides": overrides})
    for part in ('did you mean "/block1/Conv"', '"head*" matches nothing', '"/block1/Relu" matches no weights'):
        assert part in str(error.value)


def test_an_override_that_cannot_hold_is_not_passed_over_silently(tmp_path):
    built = Built(named_cnn(), tmp_path, quantization={"overrides": [{"match": "y", "activation_bits": 8}]})
    assert [each for each in built.warnings if '"y" cannot have the bits' in each]


def test_4_bit_weights_are_packed_and_cost_less_traffic(tmp_path):
    net = Net()
    model = net.model(net.MatMul(net.input("x", [1, 1023]), net.weights(256, 1023).T))
    narrow, plain = (Built(model, tmp_path / str(bits), quantization={"weight_bits": bits}) for bits in (4, 8))
    narrow.assert_exact()
    assert narrow.worst_db() > 15
    assert narrow.file.stat().st_size < 0.6 * plain.file.stat().st_size
    assert narrow.package.figures.dram_traffic_bytes < 0.6 * plain.package.figures.dram_traffic_bytes
    assert narrow.package.figures.cycles < plain.package.figures.cycles


def test_high_effort_is_more_accurate_on_unseen_samples(tmp_path):
    plain, fitted = (
        Built(named_cnn(), tmp_path / effort, draw=smooth, quantization={"weight_bits": 4, "effort": effort})
        for effort in ("default", "high")
    )
    fitted.assert_exact()
    assert fitted.worst_db() > plain.worst_db() + 2


@pytest.fixture(scope="module")
def narrowest(tmp_path_factory):
    return Built(named_cnn(), tmp_path_factory.mktemp("narrowest"), quantization={"mixed_precision": False})


@pytest.mark.slow
def test_a_budget_buys_only_what_it_needs_and_can_be_pinned(tmp_path, narrowest):
    start = narrowest.worst_db(narrowest.samples)
    met = [
        Built(named_cnn(), tmp_path / str(n), quantization={"budget": {"min_sqnr_db": start + n}}) for n in (-1, 3, 20)
    ]
    assert met[0].package.binaries[0].code == narrowest.package.binaries[0].code
    assert met[0].package.figures.cycles < met[1].package.figures.cycles < met[2].package.figures.cycles
    assert start + 3 <= met[1].worst_db(met[1].samples) < start + 6
    assert met[2].worst_db(met[2].samples) >= start + 20

    pinned = Built(named_cnn(), tmp_path / "pinned", quantization=met[1].package.provenance["quantization"])
    assert pinned.tuning is None
    assert (pinned.package.binaries[0].code, pinned.package.binaries[0].constants) == (
        met[1].package.binaries[0].code,
        met[1].package.binaries[0].constants,
    )


def test_a_budget_with_high_effort_is_judged_on_samples_that_were_not_fitted(tmp_path):
    options = {"weight_bits": 4, "effort": "high", "budget": {"min_sqnr_db": 30}}
    built = Built(small_cnn(), tmp_path, draw=smooth, quantization=options)
    assert built.tuning.budget["measured"]["samples"] == len(built.samples) // 2
    assert sqnr(built.expected()["logits"], built.actual()["logits"]) > 28


def test_a_budget_out_of_reach_says_how_far_it_got(tmp_path):
    with pytest.raises(NpumakeError, match=r"no mix meets \{min_sqnr_db: 150\}.* the SQNR is \d+"):
        Built(small_cnn(), tmp_path, quantization={"budget": {"min_sqnr_db": 150}})
    with pytest.raises(ConfigError, match="needs a metric"):
        Built(small_cnn(), tmp_path, quantization={"budget": {"max_accuracy_drop": 1}})


def test_settings_that_would_do_nothing_are_named(tmp_path):
    with pytest.raises(ConfigError, match="set  range: percentile"):
        Built(small_cnn(), tmp_path, quantization={"percentile": 99})
    net = Net()
    model = net.model(net.conv(net.input("x", [1, 4, 6, 6]), 4, 4, group=4, name="thin"))
    built = Built(model, tmp_path, quantization={"overrides": [{"match": "thin", "weight_bits": 4}]})
    assert [each for each in built.warnings if 'keep 8 bits, in "thin"' in each]
