"""GPU time of ResNet-50's convolutions, their gradients and fused batch norm, beside PyTorch."""

import json
from functools import partial

import torch
from timing import geometric_mean, gpu_seconds, side_by_side
from torch.nn import functional

import cudnn_ffi as cudnn

BATCH = 32

# Every distinct convolution of ResNet-50: input size, input and output channels, window, stride.
LAYERS = [
    (224, 3, 64, 7, 2),
    *[(56, 64, 64, 1, 1), (56, 64, 64, 3, 1), (56, 64, 256, 1, 1), (56, 256, 64, 1, 1)],
    *[(56, 256, 128, 1, 1), (56, 128, 128, 3, 2), (56, 256, 512, 1, 2)],
    *[(28, 128, 512, 1, 1), (28, 512, 128, 1, 1), (28, 128, 128, 3, 1)],
    *[(28, 512, 256, 1, 1), (28, 256, 256, 3, 2), (28, 512, 1024, 1, 2)],
    *[(14, 256, 1024, 1, 1), (14, 1024, 256, 1, 1), (14, 256, 256, 3, 1)],
    *[(14, 1024, 512, 1, 1), (14, 512, 512, 3, 2), (14, 1024, 2048, 1, 2)],
    *[(7, 512, 2048, 1, 1), (7, 2048, 512, 1, 1), (7, 512, 512, 3, 1)],
]


def tensor(*shape):
    values = torch.randn(shape, device="cuda", dtype=torch.float16)
    return values.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else values


def convolution(size, channels, filters, window, stride):
    x, w = tensor(BATCH, channels, size, size), tensor(filters, channels, window, window) * 0.05
    bias, padding = tensor(filters), window // 2
    geometry = {"stride": stride, "padding": padding}
    dy = torch.randn_like(functional.conv2d(x, w, **geometry))
    tuned = geometry | {"tune": True}

    def gradients(*wanted):
        settings = [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1
        return partial(torch.ops.aten.convolution_backward, dy, x, w, None, *settings, wanted)

    pairs = {
        "conv": (partial(cudnn.conv, x, w, **tuned), partial(functional.conv2d, x, w, **geometry)),
        "conv_bias_relu": (
            partial(cudnn.conv, x, w, bias, activation="relu", **tuned),
            partial(
                torch.cudnn_convolution_relu, x, w, bias, [stride] * 2, [padding] * 2, [1, 1], 1
            ),
        ),
        "backward_data": (
            partial(cudnn.conv_backward_data, dy, w, x.shape, **tuned),
            gradients(True, False, False),
        ),
        "backward_weights": (
            partial(cudnn.conv_backward_weights, dy, x, w.shape, **tuned),
            gradients(False, True, False),
        ),
    }
    times = {
        name: side_by_side(gpu_seconds, {"cudnn_ffi": ours, "pytorch": theirs})
        for name, (ours, theirs) in pairs.items()
    }
    separate = {"separate": lambda: functional.conv2d(x, w, bias, **geometry).relu_()}
    times["conv_bias_relu"] |= side_by_side(gpu_seconds, separate)
    if stride > 1:
        folded = partial(cudnn.conv_backward_data, dy, w, x.shape, fold=True, **tuned)
        times["backward_data"] |= side_by_side(gpu_seconds, {"folded": folded})
    return times


def batch_norm():
    x, residual = tensor(BATCH, 256, 56, 56), tensor(BATCH, 256, 56, 56)
    scale, bias, mean, var = (torch.rand(256, device="cuda") for _ in range(4))
    fused = {"training": True, "residual": residual, "activation": "relu"}

    def separate():
        return (
            functional.batch_norm(x, mean, var, scale, bias, training=True).add_(residual).relu_()
        )

    calls = {
        "cudnn_ffi": partial(cudnn.batch_norm, x, scale, bias, mean, var, **fused, tune=True),
        "untuned": partial(cudnn.batch_norm, x, scale, bias, mean, var, **fused),
        "pytorch": separate,
        "compiled": torch.compile(separate),
    }
    return side_by_side(gpu_seconds, calls)


def measure():
    torch.backends.cudnn.benchmark = True
    layers = {"{}px {}->{} k{} s{}".format(*layer): convolution(*layer) for layer in LAYERS}
    speedups = {
        name: geometric_mean(t[name]["pytorch"] / t[name]["cudnn_ffi"] for t in layers.values())
        for name in next(iter(layers.values()))
    }
    return {"speedup": speedups, "batch_norm_us": batch_norm(), "layers_us": layers}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=1))
