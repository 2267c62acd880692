"""A ResNet in one-line calls, folded and fused by hand: what a `Graph` is measured against."""

from itertools import count, takewhile

import numpy as np

import cudnn_ffi as cudnn


def upload(values):
    return cudnn.to_device(values, "float16", layout="NHWC")


class Conv:
    """A convolution with the batch norm that follows it folded into its weights and bias."""

    def __init__(self, weights, conv, norm, stride=1):
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        self.w = upload(weights[f"{conv}.weight"] * gain[:, None, None, None])
        self.bias = upload(bias)
        self.keywords = {"stride": stride, "padding": self.w.shape[-1] // 2, "tune": True}

    def __call__(self, x, activation="relu", residual=None):
        fused = {"activation": activation, "residual": residual}
        return cudnn.conv(x, self.w, self.bias, **fused, **self.keywords)


class Block:
    def __init__(self, weights, name, stride):
        depth = 3 if f"{name}.conv3.weight" in weights else 2
        self.convs = [
            Conv(weights, f"{name}.conv{n}", f"{name}.bn{n}", stride if n == depth - 1 else 1)
            for n in range(1, depth + 1)
        ]
        self.projection = None
        if f"{name}.downsample.0.weight" in weights:
            self.projection = Conv(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)

    def __call__(self, x):
        residual = self.projection(x, activation=None) if self.projection else x
        for conv in self.convs[:-1]:
            x = conv(x)
        return self.convs[-1](x, residual=residual)


class ResNet:
    """A function from images of shape (N, 3, H, W) to logits of shape (N, classes, 1, 1)."""

    def __init__(self, weights):
        self.stem = Conv(weights, "conv1", "bn1", stride=2)
        self.blocks = []
        for stage in range(1, 5):
            names = (f"layer{stage}.{index}" for index in count())
            for name in takewhile(lambda name: f"{name}.conv1.weight" in weights, names):
                halves = stage > 1 and name.endswith(".0")
                self.blocks.append(Block(weights, name, stride=2 if halves else 1))
        self.w = upload(weights["fc.weight"][:, :, None, None])
        self.bias = upload(weights["fc.bias"])

    def __call__(self, images):
        x = cudnn.max_pool(self.stem(images), 3, stride=2, padding=1)
        for block in self.blocks:
            x = block(x)
        return cudnn.conv(cudnn.avg_pool(x, x.shape[2:]), self.w, self.bias, tune=True)
