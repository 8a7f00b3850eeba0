"""Tiny random Transformers models that listen or translate, and clips for them."""

import json

import numpy as np
import pytest

from decoders import END, byte_tokenizer

RATE = 16000
START, ENGLISH, GERMAN, TRANSCRIBE, UNTIMED = range(257, 262)


def sound(seed, seconds=0.8, rate=RATE):
    """A few swelling tones, which are the same at any rate."""
    random, time = np.random.default_rng(seed), np.arange(int(seconds * rate)) / rate
    tones = [
        np.sin(2 * np.pi * random.uniform(100, 3000) * time) * np.sin(random.uniform(2, 20) * time) for _ in "abcd"
    ]
    return np.sum(tones, 0, np.float32) / 5


def save_clips(folder, count=6):
    soundfile = pytest.importorskip("soundfile")
    folder.mkdir(exist_ok=True)
    for seed in range(count):
        soundfile.write(folder / f"{seed}.wav", sound(seed, 0.5 + seed / 20), RATE)
    return folder


def _libraries():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    return transformers


def _save_tokenizer(folder, *special):
    (tokenizer := byte_tokenizer()).add_special_tokens([*special])
    options = {"eos_token": END, "model_input_names": ["input_ids", "attention_mask"]}
    _libraries().PreTrainedTokenizerFast(tokenizer_object=tokenizer, **options).save_pretrained(folder)


def saved_whisper(folder):
    """It hears one second at a time, and writes up to 24 tokens."""
    transformers, ids = _libraries(), dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 256)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 48}
    config = transformers.WhisperConfig(
        **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()},
        vocab_size=262,
        d_model=32,
        num_mel_bins=16,
        init_std=0.15,
        decoder_start_token_id=START,
        **{"max_source_positions": 50, "max_target_positions": 24, **ids},
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    letters = byte_tokenizer().encode("abcdefgh ").ids
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=START,
        is_multilingual=True,
        lang_to_id={"<|en|>": ENGLISH, "<|de|>": GERMAN},
        task_to_id={"transcribe": TRANSCRIBE},
        no_timestamps_token_id=UNTIMED,
        suppress_tokens=[each for each in range(262) if each not in (*letters, 256)],
        begin_suppress_tokens=[letters[-1], 256],
        max_length=24,
        **ids,
    )
    model.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=16, chunk_length=1).save_pretrained(folder)
    _save_tokenizer(folder, "<|start|>", "<|en|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>")
    return model


def saved_t5(folder):
    transformers = _libraries()
    sizes = {"vocab_size": 257, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(**sizes, eos_token_id=256, decoder_start_token_id=0, feed_forward_proj="gated-gelu")
    model = transformers.T5ForConditionalGeneration(config).eval()
    for name, weight in model.named_parameters():
        weight.data *= 8 if "relative_attention_bias" in name else 1
    model.save_pretrained(folder)
    _save_tokenizer(folder)
    return model


def saved_wav2vec2(folder):
    transformers, symbols = _libraries(), ["<pad>", "<s>", "</s>", "<unk>", "|", *"ABCD"]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    convolutions = {"conv_dim": [8, 8], "conv_stride": [20, 20], "conv_kernel": [20, 20], "num_conv_pos_embeddings": 3}
    config = transformers.Wav2Vec2Config(vocab_size=9, num_conv_pos_embedding_groups=1, **sizes, **convolutions)
    (model := transformers.Wav2Vec2ForCTC(config).eval()).save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({each: number for number, each in enumerate(symbols)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    return model
