"""Train a small U-Net to find discs and squares, on PyCUDA arrays and with no kernel of its own.

It computes in float16 and keeps its weights in float32. Each layer returns its result with a
function that takes the result's gradient, updates the layer's weights and gives the input's.
"""

import numpy as np
import pycuda.autoinit  # noqa: F401
from pycuda import gpuarray, tools

import cudnn_ffi as cudnn

STEPS, BATCH, SIZE, GROUPS, RATE = 40, 8, 32, 4, 0.1
LOSS_SCALE = 1024  # keeps small gradients within the range of float16
BORDER, CLASSES = ((1, 1), (1, 1)), 3
BLOCKS = {"down0": (1, 16), "down1": (16, 32), "bottom": (32, 32), "up1": (64, 16), "up0": (32, 16)}

pool = tools.DeviceMemoryPool()  # results come from the allocator of their input


def initial_weights():
    rng, weights = np.random.default_rng(0), {}
    for name, (channels, filters) in BLOCKS.items():
        w = rng.normal(0, (9 * channels) ** -0.5, (filters, channels, 3, 3))
        weights[name] = w, np.ones(filters), np.zeros(filters)
    return weights | {"head": (rng.normal(0, 0.25, (CLASSES, 16, 1, 1)), np.zeros(CLASSES))}


def batches():
    """Noisy images of a disc or a square, and the class of each pixel."""
    rng, places = np.random.default_rng(1), np.indices((SIZE, SIZE))
    for _ in range(STEPS):
        offsets = abs(places - rng.uniform(8, SIZE - 8, (BATCH, 2, 1, 1)))
        kinds = rng.integers(1, CLASSES, (BATCH, 1, 1))
        distances = np.where(kinds == 1, np.linalg.norm(offsets, axis=1), offsets.max(1))
        labels = kinds * (distances < 6)
        yield (labels > 0)[:, None] + rng.normal(0, 0.2, (BATCH, 1, SIZE, SIZE)), labels


def upload(values, dtype=np.float32):
    array = gpuarray.to_gpu(np.array(values, dtype), pool.allocate)
    return cudnn.transform(array, layout="NHWC") if array.ndim == 4 else array


def descend(parameters, gradients):
    for parameter, gradient in zip(parameters, gradients, strict=True):
        cudnn.add(parameter, gradient, beta=-RATE / LOSS_SCALE, out=parameter)


def conv(x, *parameters):
    w, *bias = (cudnn.cast(each, "float16") for each in parameters)

    def backward(dy):
        wide = {"bias_gradient": bool(bias), "out_dtype": "float32"}
        gradients = cudnn.conv_backward_weights(dy, x, w.shape, **wide)
        descend(parameters, gradients if bias else [gradients])
        return cudnn.conv_backward_data(dy, w, x.shape)

    return cudnn.conv(x, w, *bias), backward


def block(x, w, *affine):
    linear, conv_backward = conv(cudnn.pad(x, BORDER, "reflect"), w)
    y, *saved = cudnn.group_norm(linear, GROUPS, *affine, activation="silu", training=True)

    def backward(dy):
        arguments = dy, linear, GROUPS, *saved, *affine
        dlinear, *gradients = cudnn.group_norm_backward(*arguments, activation="silu")
        descend(affine, gradients)
        return cudnn.pad_backward(conv_backward(dlinear), BORDER, "reflect")

    return y, backward


def level(x, weights, depth=0):
    """A block, the coarser levels, and a block that sees the results of both."""
    if depth == 2:
        return block(x, *weights["bottom"])
    mode = ("bilinear", "nearest")[depth]
    skip, down_backward = block(x, *weights[f"down{depth}"])
    coarse, inner_backward = level(cudnn.avg_pool(skip, 2), weights, depth + 1)
    joined = cudnn.concatenate([cudnn.resize(coarse, skip.shape[2:], mode), skip], axis=1)
    y, up_backward = block(joined, *weights[f"up{depth}"])

    def backward(dy):
        widths = coarse.shape[1], skip.shape[1]
        dfine, dskip = cudnn.concatenate_backward(up_backward(dy), widths, axis=1)
        dpooled = inner_backward(cudnn.resize_backward(dfine, coarse.shape, mode))
        return down_backward(cudnn.add(dskip, cudnn.avg_pool_backward(dpooled, skip.shape, 2)))

    return y, backward


def train():
    """Gives the loss of each step."""
    weights = {name: [*map(upload, each)] for name, each in initial_weights().items()}
    dloss = upload(LOSS_SCALE)
    for images, classes in batches():
        features, unet_backward = level(upload(images, np.float16), weights)
        logits, head_backward = conv(features, *weights["head"])
        labels = upload(classes, np.int32)
        unet_backward(head_backward(cudnn.cross_entropy_backward(dloss, logits, labels)))
        yield float(cudnn.cross_entropy(logits, labels).get())


if __name__ == "__main__":
    for step, loss in enumerate(train(), 1):
        print(f"step {step}: loss {loss:.4f}")
