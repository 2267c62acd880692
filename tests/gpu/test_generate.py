"""examples/generate.py beside transformers."""

import runpy
from pathlib import Path

import pytest

from tests.gpu.support import ROOT, Optional, torch

transformers = Optional("transformers")


@pytest.fixture
def example():
    pytest.importorskip("pycuda.autoprimaryctx")
    return runpy.run_path(str(ROOT / "examples" / "generate.py"))


def assert_same_tokens(example, folder, prompt, count):
    model = transformers.LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=count, do_sample=False)
    expected = [n for n in expected[0, len(prompt) :].tolist() if n != model.config.eos_token_id]
    assert len(set(expected)) > 3
    assert list(example["generate"](folder, prompt, count)) == expected


def test_a_tiny_random_model_gives_the_same_tokens(example, tmp_path):
    sizes = {"hidden_size": 96, "intermediate_size": 80, "vocab_size": 300, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 6, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.3)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    assert_same_tokens(example, tmp_path, [5, 17, 200, 3, 99], 12)


def test_the_published_model_gives_the_same_tokens(example):
    try:
        folder = example["snapshot_download"](example["MODEL"], allow_patterns=example["FILES"])
    except OSError:
        pytest.skip(f"{example['MODEL']} cannot be downloaded")
    tokenizer = example["Tokenizer"].from_file(f"{folder}/tokenizer.json")
    prompt = tokenizer.encode(example["CHAT"].format("Why is the sky blue?")).ids
    assert_same_tokens(example, Path(folder), prompt, 24)
