"""Generate text with a small Llama on PyCUDA arrays: a cache of keys, and a captured step.

python examples/generate.py "Why is the sky blue?"

It needs huggingface_hub, tokenizers, safetensors and ml_dtypes.
"""

import argparse
import json
from pathlib import Path

import ml_dtypes  # noqa: F401  (lets NumPy hold the bfloat16 of the file)
import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
from huggingface_hub import snapshot_download
from pycuda import gpuarray, tools
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import cudnn_ffi as cudnn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]

pool = tools.DeviceMemoryPool()


def upload(values, dtype):
    return gpuarray.to_gpu(np.ascontiguousarray(values, dtype), pool.allocate)


def by_heads(tokens):
    """A view of (tokens, heads, head size) as attention has it."""
    return tokens.reshape(1, *tokens.shape).transpose((0, 2, 1, 3))


class Llama:
    def __init__(self, folder, room, dtype):
        """The cache has `room` for that many tokens."""
        config = json.loads((folder / "config.json").read_bytes())
        self.eps, self.end = config["rms_norm_eps"], config["eos_token_id"]
        self.head = config["hidden_size"] // config["num_attention_heads"]
        stored = load_file(folder / "model.safetensors")
        self.embedding = upload(stored["model.embed_tokens.weight"], dtype)
        stored.setdefault("lm_head.weight", stored.pop("model.embed_tokens.weight"))
        self.weights = {name: upload(values.T, dtype) for name, values in stored.items()}
        base = config.get("rope_parameters", config)["rope_theta"]
        rates = base ** -(np.arange(0, self.head, 2) / self.head)
        angles = np.arange(room)[:, None, None] * rates
        self.turns = upload(np.cos(angles), "float32"), upload(np.sin(angles), "float32")
        blank = np.zeros((room, config["num_key_value_heads"], self.head))
        self.caches = [
            (upload(blank, dtype), upload(blank, dtype)) for _ in range(config["num_hidden_layers"])
        ]

    def linear(self, name, x, **fused):
        return cudnn.matmul(x, self.weights[f"{name}.weight"], **fused)

    def norm(self, name, x):
        return cudnn.rms_norm(x, self.weights[f"{name}.weight"], eps=self.eps)

    def attend(self, name, x, cache, positions, length, turns):
        q, k, v = (self.linear(f"{name}.{n}_proj", x).reshape(len(x), -1, self.head) for n in "qkv")
        cudnn.put(cache[0], positions, cudnn.rope(k, *turns))
        cudnn.put(cache[1], positions, v)
        arrays = map(by_heads, (cudnn.rope(q, *turns), *cache))
        cudnn.attention(*arrays, kv_lengths=length, causal="bottom_right", out=by_heads(q))
        return q.reshape(len(x), -1)

    def __call__(self, tokens, positions, length):
        """The likeliest next token. `length` counts all tokens so far, these included."""
        x = cudnn.take(self.embedding, tokens)
        turns = [cudnn.take(table, positions) for table in self.turns]
        for index, cache in enumerate(self.caches):
            name = f"model.layers.{index}"
            h = self.norm(f"{name}.input_layernorm", x)
            h = self.attend(f"{name}.self_attn", h, cache, positions, length, turns)
            x = self.linear(f"{name}.self_attn.o_proj", h, residual=x)
            h = self.norm(f"{name}.post_attention_layernorm", x)
            gate = self.linear(f"{name}.mlp.gate_proj", h, activation="silu")
            h = cudnn.op_tensor(gate, self.linear(f"{name}.mlp.up_proj", h), op="mul")
            x = self.linear(f"{name}.mlp.down_proj", h, residual=x)
        logits = self.linear("lm_head", self.norm("model.norm", x[len(x) - 1 :]))
        return cudnn.reduce(logits, "max", 1, indices=True).indices


def generate(folder, prompt, count, dtype="float32"):
    """Up to `count` tokens that follow those of `prompt`, chosen greedily."""
    model, known = Llama(folder, len(prompt) + count, dtype), len(prompt)
    first = model(*(upload(each, "int32") for each in (prompt, range(known), [known])))
    inputs = [upload([each], "int32") for each in (first.get()[0], known, known + 1)]
    model(*inputs)  # engines cannot have their trials in a capture
    with cudnn.capture() as step:
        following = model(*inputs)
    token = int(first.get()[0])
    for position in range(known, known + count):
        if token == model.end:
            return
        yield token
        for array, value in zip(inputs, (token, position, position + 1), strict=True):
            array.set(np.int32([value]))
        step.replay()
        token = int(following.get()[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on Hugging Face")
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    args = parser.parse_args()
    folder = Path(args.model)
    folder = (
        folder if folder.is_dir() else Path(snapshot_download(args.model, allow_patterns=FILES))
    )
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(CHAT.format(args.question)).ids
    print(tokenizer.decode(list(generate(folder, prompt, args.tokens, args.dtype))))


if __name__ == "__main__":
    main()
