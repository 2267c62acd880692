"""Train a small U-Net to find discs and squares, on PyCUDA arrays and with no kernel of its own.

It computes in float16 and keeps its weights in float32. The forward pass, its gradients and Adam
are one graph, which replays as one CUDA graph.
"""

import numpy as np
import pycuda.autoinit  # noqa: F401
from pycuda import gpuarray

import cudnn_ffi as cudnn

STEPS, BATCH, SIZE, GROUPS, RATE = 40, 8, 32, 4, 0.003
LOSS_SCALE = 1024  # keeps small gradients within the range of float16
BORDER, CLASSES = ((1, 1), (1, 1)), 3
BLOCKS = {"down0": (1, 16), "down1": (16, 32), "bottom": (32, 32), "up1": (64, 16), "up0": (32, 16)}


def initial_weights():
    rng, weights = np.random.default_rng(0), {}
    for name, (channels, filters) in BLOCKS.items():
        weights[name] = rng.normal(0, (9 * channels) ** -0.5, (filters, channels, 3, 3))
        weights |= {f"{name}_scale": np.ones(filters), f"{name}_bias": np.zeros(filters)}
    return weights | {"head": rng.normal(0, 0.25, (CLASSES, 16, 1, 1)), "bias": np.zeros(CLASSES)}


def batches():
    """Noisy images of a disc or a square, and the class of each pixel."""
    rng, places = np.random.default_rng(1), np.indices((SIZE, SIZE))
    for _ in range(STEPS):
        offsets = abs(places - rng.uniform(8, SIZE - 8, (BATCH, 2, 1, 1)))
        kinds = rng.integers(1, CLASSES, (BATCH, 1, 1))
        distances = np.where(kinds == 1, np.linalg.norm(offsets, axis=1), offsets.max(1))
        labels = kinds * (distances < 6)
        yield (labels > 0)[:, None] + rng.normal(0, 0.2, (BATCH, 1, SIZE, SIZE)), labels


def block(x, at, name):
    x = cudnn.conv(cudnn.pad(x, BORDER, "reflect"), at[name].astype("float16"))
    return cudnn.group_norm(x, GROUPS, at[f"{name}_scale"], at[f"{name}_bias"], activation="silu")


def level(x, at, depth=0):
    """A block, the coarser levels, and a block that sees the results of both."""
    if depth == 2:
        return block(x, at, "bottom")
    skip = block(x, at, f"down{depth}")
    coarse = level(cudnn.avg_pool(skip, 2), at, depth + 1)
    fine = cudnn.resize(coarse, skip.shape[2:], ("bilinear", "nearest")[depth])
    return block(cudnn.concatenate([fine, skip], axis=1), at, f"up{depth}")


def unet_loss(at):
    head = at["head"].astype("float16"), at["bias"].astype("float16")
    return cudnn.cross_entropy(cudnn.conv(level(at["images"], at), *head), at["labels"])


def adam_step(loss_of, weights, data, **keywords):
    """A bound call that trains `weights` on `data`, which are GPU arrays by name."""
    moments = {f"{m}_{n}": cudnn.scale(w, 0) for n, w in weights.items() for m in "mv"}
    decays = {name: cudnn.to_device(1, "float32") for name in ("decay1", "decay2")}
    graph, arrays = cudnn.Graph(), data | weights | moments | decays
    at = {name: graph.input(name, array) for name, array in arrays.items()}
    gradients = graph.gradients((loss := loss_of(at)) * LOSS_SCALE, [at[n] for n in weights])
    new = {"decay1": at["decay1"] * 0.9, "decay2": at["decay2"] * 0.999}
    size, spread = RATE / (1 - new["decay1"]), cudnn.rsqrt(1 - new["decay2"])
    for name, scaled in zip(weights, gradients, strict=True):
        gradient = scaled * (1 / LOSS_SCALE)
        m = new[f"m_{name}"] = 0.9 * at[f"m_{name}"] + 0.1 * gradient
        v = new[f"v_{name}"] = 0.999 * at[f"v_{name}"] + 0.001 * (gradient * gradient)
        new[name] = at[name] - m * size / (cudnn.sqrt(v) * spread + 1e-8)
    return graph.plan(loss, updates=new, **keywords).bind(**arrays)


def train():
    """Gives the loss of each step."""
    weights = {name: gpuarray.to_gpu(np.float32(w)) for name, w in initial_weights().items()}
    images = gpuarray.empty((BATCH, 1, SIZE, SIZE), np.float16)
    labels = gpuarray.empty((BATCH, SIZE, SIZE), np.int32)
    step = adam_step(unet_loss, weights, {"images": images, "labels": labels})
    for pixels, classes in batches():
        images.set(pixels.astype(np.float16))
        labels.set(classes.astype(np.int32))
        yield float(step().get())


if __name__ == "__main__":
    for step, loss in enumerate(train(), 1):
        print(f"step {step}: loss {loss:.4f}")
