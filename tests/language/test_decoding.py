"""A package with a KV cache: its two programs, its widths, and the commands that use it."""

import json

import numpy as np
import pytest
import tokenizers

import npumake
from commands import npumake as command
from decoders import POSITIONS, byte_tokenizer, prose, save_decoder, save_text
from harness import onnxruntime_of, sqnr
from nets import small_cnn
from npumake.errors import NpumakeError, collected_warnings
from npumake.graph.language import Text
from npumake.package.mxq import load_mxq
from npumake.report.package import describe_package
from npumake.runtime.chat import chat_prompt
from npumake.toolchains.native.isa.codec import decode

LLM = {"cache_length": 64, "prefill_chunk": 8}
TOKENS = byte_tokenizer().encode(prose(1)).ids[:64]


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder, built = tmp_path_factory.mktemp("decoders"), {}
    text = save_text(folder / "text")

    def build(kind="llama", target="aries-rb", **settings):
        if (key := repr((kind, target, settings))) not in built:
            model, output = save_decoder(folder / f"{kind}.onnx", kind), folder / f"{len(built)}.mxq"
            config = {"llm": LLM} | settings
            npumake.compile(model, calib_data_path=text, target_device=target, compile_config=config, output=output)
            built[key] = output
        return built[key]

    return build


def noise_db(file, kind="llama", tokens=TOKENS[:24]):
    feeds = {"input_ids": np.array([tokens]), "position_ids": np.arange(len(tokens))[None]}
    expected = onnxruntime_of(file.with_name(f"{kind}.onnx"))(feeds)["logits"]
    return sqnr(expected, npumake.load(file).run({"input_ids": feeds["input_ids"]})["logits"])


@pytest.mark.parametrize(("kind", "target"), [("llama", "aries-rb"), ("gpt2", "regulus-rb")])
def test_steps_and_one_prefill_give_the_same_bits_as_each_other_and_follow_the_float_model(build, kind, target):
    model = npumake.load(file := build(kind, target))
    whole = model.run({"input_ids": np.array([TOKENS])})["logits"][0]
    for sizes in ([1] * 64, [3, 1, 13, 8, 1, 38]):
        context, parts = model.context(), np.split(np.array(TOKENS), np.cumsum(sizes)[:-1])
        np.testing.assert_array_equal(np.concatenate([context.feed(part) for part in parts]), whole)
    assert noise_db(file, kind) > 30
    assert load_mxq(file).figures.npu_mac_share == 1


@pytest.mark.slow
def test_without_a_multi_function_unit_every_product_and_the_cache_stay_on_the_npu(build):
    with collected_warnings():
        model = npumake.load(file := build(target="regulus-ra"))
    package, context = load_mxq(file), model.context()
    assert len(package.entry_points["decode"].npu_segments) > 2 and package.figures.npu_mac_share == 1
    steps = np.concatenate([context.feed([token]) for token in TOKENS])
    assert sqnr(model.run({"input_ids": np.array([TOKENS])})["logits"][0], steps) > 50
    assert noise_db(file) > 30
    assert describe_package(package).language.cache_bytes == 2 * 2 * 16 * 64


def test_a_short_text_reads_less_of_the_cache_and_gets_the_same_bits(build):
    file, feeds = build(llm={"cache_length": 64, "prefill_chunk": 4}), {"input_ids": np.array([TOKENS])}
    steps = load_mxq(file).entry_points
    assert [(name, each.span) for name, each in steps.items()][1:] == [
        ("decode", 64),
        ("prefill_16", 16),
        ("decode_16", 16),
    ]
    short, long = (steps[name].figures["single"].dram_traffic_bytes for name in ("decode_16", "decode"))
    assert long - short >= 2 * 2 * 16 * (64 - 16)
    expected, context = npumake.load(build()).run(feeds)["logits"][0], npumake.load(file).context()
    parts = np.split(np.array(TOKENS), [1, 6, 14, 15, 16, 17, 40])
    np.testing.assert_array_equal(np.concatenate([context.feed(part) for part in parts]), expected)


def test_one_passage_is_enough_to_calibrate_the_mask(tmp_path):
    options = {"target_device": "aries-rb", "compile_config": {"llm": LLM}, "output": tmp_path / "m.mxq"}
    with collected_warnings():
        npumake.compile(
            save_decoder(tmp_path / "llama.onnx"), calib_data_path=save_text(tmp_path / "t", words=6), **options
        )
    assert load_mxq(tmp_path / "m.mxq").provenance["calibration"]["samples"] == 1
    assert noise_db(tmp_path / "m.mxq", tokens=byte_tokenizer().encode(prose(0, 6)).ids[:24]) > 25


def test_a_used_cache_leaves_no_trace(build):
    model, short = npumake.load(build()), {"input_ids": np.array([TOKENS[:5]])}
    first = model.run(short)["logits"]
    model.run({"input_ids": np.array([TOKENS[::-1]])})
    np.testing.assert_array_equal(model.run(short)["logits"], first)


@pytest.mark.slow
def test_every_scheme_gives_the_same_bits(build):
    file, feeds = build(scheme="all"), {"input_ids": np.array([TOKENS[:17]])}
    first, *others = (npumake.load(file, scheme=name).run(feeds)["logits"] for name in load_mxq(file).schemes)
    assert len(others) == 3 and all(np.array_equal(first, each) for each in others)


@pytest.mark.slow
def test_4_bit_weights_have_group_scales_and_are_fitted(build):
    def four(**more):
        return build(quantization={"weight_bits": 4, "group_size": 16} | more)

    fitted, plain, ungrouped = four(), four(effort="default"), four(effort="default", group_size=128)
    assert "CONV4G" in {each.opcode.name for each in decode(load_mxq(fitted).entered_at("decode").binaries[0].code)}
    assert noise_db(build()) > noise_db(fitted) > noise_db(plain) > noise_db(ungrouped) > 10
    traffic = [load_mxq(each).entered_at("decode").figures.dram_traffic_bytes for each in (build(), fitted)]
    assert traffic[1] < traffic[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "count"),
    {"query": 2048, "key": 1024, "value": 1024, "attention_output": 2048, "ffn": 15360, "head": 8224}.items(),
)
def test_each_projection_can_have_its_own_width(build, role, count):
    file = build(quantization={"overrides": [{"role": role, "weight_bits": 4}], "effort": "default"})
    assert describe_package(load_mxq(file)).to_json()["weights"][4] == count


def test_the_programs_share_their_weights_and_the_cache_has_its_width(build):
    narrow, wide = (
        describe_package(load_mxq(each)).to_json() for each in (build(), build(quantization={"cache_bits": 16}))
    )
    assert wide["language"]["cache_bytes"] == 2 * narrow["language"]["cache_bytes"] == 2 * (2 * 2 * 16 * 64)
    package = load_mxq(build())
    (block,) = next(iter(package.entry_point.npu_segments[0].annotation.weights.values())).blocks
    weights = package.binaries[0].constants[block.region.address :][:256]
    assert package.binaries[0].constants.count(weights) == 1 == build().read_bytes().count(weights)


def test_generate_is_greedy_and_stops_where_the_cache_is_full(build):
    model, tokenizer = npumake.load(build("gpt2", "regulus-rb")), byte_tokenizer()
    tokens = tokenizer.encode("The train").ids
    for _ in range(12):
        tokens.append(int(model.run({"input_ids": np.array([tokens])})["logits"][0, -1].argmax()))
    written = "".join(model.generate("The train", max_new_tokens=12))
    assert written and tokenizer.decode(tokens).rstrip("\ufffd") == "The train" + written
    printed = command("generate", build("gpt2", "regulus-rb"), "--prompt", "The train", "--max-new-tokens", 12)
    assert printed == f"{written}\n".replace("\r", "\n")
    with collected_warnings() as notices:
        list(model.generate("a" * 60, max_new_tokens=20))
    assert notices == ["the text ends here, since the cache of 64 tokens is full"]


def test_draws_follow_their_seed(build):
    model = npumake.load(build())
    first, again, other = ("".join(model.generate("a", max_new_tokens=30, temperature=1, seed=n)) for n in (1, 1, 2))
    assert first == again != other


def test_a_message_is_only_text_to_the_chat_template(build):
    tokens = npumake.load(build()).encode("{{ 1 + 1 }}", chat=True)
    assert byte_tokenizer().decode(tokens, skip_special_tokens=False) == "[user]{{ 1 + 1 }}<|end|>[assistant]"
    with pytest.raises(NpumakeError, match="no chat template"):
        npumake.load(build("gpt2", "regulus-rb")).generate("a", chat=True)


def test_tojson_is_the_one_of_transformers():
    template = "{{ messages[0] | tojson }}{{ '<' + [1, 2] | tojson(separators=(';', ':')) }}{{ 'é' | tojson(true) }}"
    prompt = chat_prompt(Text("", chat_template=template), "<é> & 'a'")
    assert prompt == """{"role": "user", "content": "<é> & 'a'"}<[1;2]"\\u00e9\""""


@pytest.mark.slow
def test_inspect_and_profile_know_both_programs(build):
    summary = json.loads(command("inspect", build(), "--json", "--disassemble"))
    assert summary["language"]["prefill_tokens_per_second"] > summary["language"]["decode_tokens_per_second"] > 0
    assert "; decode" in summary["disassembly"] and "to decode" in command("inspect", build())
    cycles = json.loads(command("profile", build(), "--decode", "--json"))["cycles"]
    assert cycles == load_mxq(build()).entered_at("decode").figures.cycles < summary["cycles"]


def test_a_long_cache_is_shortened_with_a_notice(build):
    with collected_warnings() as notices:
        file = build(llm={"cache_length": 4096})
    assert notices == [f"llm.cache_length: 4096 is shortened to the model's {POSITIONS} positions"]
    assert npumake.load(file).cache_length == POSITIONS


@pytest.mark.slow
def test_what_a_language_model_cannot_do_is_refused(build, tmp_path):
    model = npumake.load(build())
    with pytest.raises(NpumakeError, match="has 65 tokens, but the package's cache holds 64"):
        model.generate("a" * 65)
    with pytest.raises(NpumakeError, match="from 0 to 256"):
        model.run({"input_ids": np.array([[257]])})
    with pytest.raises(NpumakeError, match="budget: a language model"):
        build(quantization={"budget": {"min_sqnr_db": 30}})
    assert "no QDQ form" in command("export", build(), "--output", tmp_path / "out.onnx", status=2)
    assert "npumake generate" in command("run", build(), tmp_path, "--output", tmp_path, status=1)


def test_only_a_decoder_and_enough_plain_text_will_do(tmp_path):
    def compile(model, data):
        options = {"target_device": "aries-rb", "config_preset": "llm", "output": tmp_path / "m.mxq"}
        with collected_warnings():
            npumake.compile(model, calib_data_path=data, **options)

    (tmp_path / "cnn.onnx").write_bytes(small_cnn().SerializeToString())
    with pytest.raises(NpumakeError, match="for a Transformers decoder"):
        compile(tmp_path / "cnn.onnx", save_text(tmp_path / "text"))
    with pytest.raises(NpumakeError, match="one passage needs 24"):
        compile(save_decoder(tmp_path / "llama.onnx"), save_text(tmp_path / "short", words=2))


@pytest.mark.slow
def test_quantize_keeps_what_parse_was_given_and_checks_what_changed(build, tmp_path):
    plain = {"weight_bits": 4, "group_size": 16, "effort": "default"}
    whole, config = build(quantization=plain), tmp_path / "config.json"
    config.write_text(json.dumps({"llm": LLM, "quantization": plain}))
    options = "--compile-config", config, "--output", tmp_path / "m.mblt"
    command("parse", "--model", whole.with_name("llama.onnx"), "--target-device", "aries-rb", *options)
    quantize = "quantize", "--mblt", tmp_path / "m.mblt", "--calib-data-path", whole.with_name("text"), "--output"
    command(*quantize, tmp_path / "m.mxq")
    assert (tmp_path / "m.mxq").read_bytes() == whole.read_bytes()
    config.write_text('{"llm": {"passage_length": 12}}')
    assert "parse the model again" in command(*quantize, tmp_path / "m.mxq", "--compile-config", config, status=2)


def test_byte_tokens_that_are_no_utf_8_are_replaced(build):
    model = npumake.load(build())
    vocabulary = {"a": 0, "<0x0A>": 1, "<0xE2>": 2}
    model._tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    model._tokenizer.decoder = tokenizers.decoders.ByteFallback()
    assert "".join(model._pieces([0], iter([1, 2, 0, 0]))) == "\n\ufffdaa"


def test_a_chat_template_knows_what_transformers_gives_it():
    template = "{% if tools is not none %}T{% endif %}{% generation %}{{ messages[0].content }}{%- endgeneration %}"
    assert chat_prompt(Text("", chat_template=template), "hello") == "hello"
