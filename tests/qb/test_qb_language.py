"""A language model as the vendor's scripts use it: embeddings as its samples, and as the input of qbruntime."""

import numpy as np
import onnx
import pytest

import npumake
from decoders import PASSAGE, save_decoder
from harness import onnxruntime_of, sqnr
from npumake import qb
from npumake.errors import NpumakeError, collected_warnings
from npumake.graph.language import EMBEDDING
from npumake.qb import runtime

CACHE, WIDTH, VOCABULARY = 32, 32, 257
IDS = np.random.default_rng(1).integers(256, size=PASSAGE)


def compiled(folder, samples, **keywords):
    llm = qb.LlmConfig(apply=True, attributes={"max_cache_length": CACHE, "max_core_data_length": 8})
    with collected_warnings():
        return qb.mxq_compile(
            folder / "llama.onnx", calib_data_path=samples, save_path=folder / "llama.mxq", llm_config=llm, **keywords
        )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a decoder, its table of embeddings, and its package, calibrated on texts of several lengths."""
    folder = tmp_path_factory.mktemp("language")
    weights = onnx.load(save_decoder(folder / "llama.onnx", layers=1)).graph.initializer
    (table,) = (onnx.numpy_helper.to_array(each) for each in weights if each.name.startswith(EMBEDDING))
    np.save(folder / "table.npy", table)
    (folder / "calib").mkdir()
    for length in (5, 24, 70, 200):
        np.save(folder / f"calib/{length}.npy", table[np.random.default_rng(length).integers(256, size=(1, length))])
    compiled(folder, folder / "calib")
    return folder


@pytest.fixture
def rows(folder):
    return np.load(folder / "table.npy")[IDS][None]


@pytest.fixture
def model(folder):
    (model := runtime.Model(folder / "llama.mxq")).launch(runtime.Accelerator(0))
    return model


def test_embeddings_give_the_float_models_logits_and_ids_still_do(folder, model, rows):
    feeds = {"input_ids": IDS[None], "position_ids": np.arange(PASSAGE)[None]}
    expected = onnxruntime_of(folder / "llama.onnx")(feeds)["logits"]
    assert sqnr(expected, model.infer(rows, None, 0)[0]) > 30
    assert sqnr(expected, npumake.load(folder / "llama.mxq").run({"input_ids": IDS[None]})["logits"]) > 30


def test_a_text_may_come_in_pieces_and_be_rewound(model, rows):
    (whole,) = model.infer(rows[None], None, 0)
    assert whole.shape == (1, 1, PASSAGE, VOCABULARY)
    pieces = [model.infer([rows[None, :, start:end]], None, start)[0] for start, end in ((0, 11), (11, 12), (12, 24))]
    np.testing.assert_array_equal(np.concatenate(pieces, axis=2), whole)
    np.testing.assert_array_equal(model.infer(rows[:, 5:7], cache_size=5)[0], whole[0, :, 5:7])


def test_a_dumped_cache_comes_back_from_memory_and_from_a_folder(model, rows, tmp_path):
    assert not any(model.dump_cache_memory())
    model.infer(rows[:, :9])
    saved, _ = model.dump_cache_memory(), model.dump_cache_memory_to(tmp_path / "cache")
    (expected,) = model.infer(rows[:, 9:10], None, 9)
    for restore in (lambda: model.load_cache_memory(saved), lambda: model.load_cache_memory_from(tmp_path / "cache")):
        model.infer(rows[:, 10:])
        assert not np.array_equal(model.infer(rows[:, 9:10], None, 9)[0], expected)
        restore()
        np.testing.assert_array_equal(model.infer(rows[:, 9:10], None, 9)[0], expected)
    with pytest.raises(NpumakeError, match="does not fit this package"):
        model.load_cache_memory(saved[:-1])
    with pytest.raises(NpumakeError, match="name a folder that dump_cache_memory_to wrote"):
        model.load_cache_memory_from(tmp_path)


def test_each_text_of_a_batch_has_its_own_cache(model, rows):
    first, second = model.infer(rows[:, :6])[0], model.infer(rows[:, 10:14])[0]
    model.infer(rows[:, [0, 1, 2, 3, 4, 10, 11]], None, 0, [runtime.BatchParam(5, 0, 0), runtime.BatchParam(2, 0, 1)])
    (logits,) = model.infer(rows[:, [12, 13, 5]], None, 0, [runtime.BatchParam(2, 2, 1), runtime.BatchParam(1, 5, 0)])
    np.testing.assert_array_equal(logits, np.concatenate([second[:, 2:], first[:, 5:]], axis=1))


def test_it_describes_its_open_axis_and_its_cache(model):
    assert model.get_model_input_shape() == [(1, -1, WIDTH)] and model.get_model_output_shape() == [(1, -1, VOCABULARY)]
    assert model.get_input_buffer_info() == [runtime.BufferInfo(1, 8, WIDTH, CACHE)]
    assert model.get_model_input_data_type() is runtime.DataType.Float32


def test_wrong_calls_say_what_to_do(model, rows):
    for arguments, message in (
        ((IDS[None],), r"give floats of the shape \[1, tokens, 32\]; for token ids"),
        ((np.concatenate([rows, rows]),), "takes one text's embeddings"),
        ((rows * np.nan,), "NaN"),
        ((rows, None, 3), "cache_size: is 3, but the cache holds 0"),
        ((np.tile(rows, (1, 2, 1)),), f"48 tokens.* {CACHE}"),
        ((rows, None, 0, [runtime.BatchParam(3)]), r"has texts of \[3\] tokens, and the input has 24"),
        ((rows, None, 0, [runtime.BatchParam(float(PASSAGE))]), "a whole number of tokens"),
        ((rows, None, 2, [runtime.BatchParam(PASSAGE)]), "beside params"),
    ):
        with pytest.raises(runtime.QbRuntimeError, match=message):
            model.infer(*arguments)


def test_samples_of_another_width_are_named(folder, tmp_path):
    np.save(tmp_path / "wide.npy", np.ones((1, 9, WIDTH + 1), np.float32))
    with pytest.raises(NpumakeError, match=r"wide.npy: holds float32 of the shape \[1, 9, 33\].*\n.*\[1, tokens, 32\]"):
        compiled(folder, tmp_path)


def test_a_batch_is_refused_under_the_schemes_that_cannot_have_one(folder):
    llm = {"apply": True, "attributes": {"runtime": {"batch_size": 2}}}
    with pytest.raises(qb.QBCompilerError, match=r"all cannot be used .* batchSize of 2"), collected_warnings():
        qb.mxq_compile(folder / "llama.onnx", llm_config=llm, inference_scheme="all", use_random_calib=True)
