"""Classify an image with one of timm's ResNets. PyCUDA and cudnn_ffi do all the GPU work.

pip install huggingface_hub pillow safetensors
python examples/resnet.py photo.jpg --model timm/resnet18.a1_in1k
"""

import argparse
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from pycuda import gpuarray

import cudnn_ffi as cudnn

SIZE, CROP = 224, 0.95
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def upload(values):
    """An (N, C, H, W) host array as a float16 GPUArray with the channels last in memory."""
    last = np.ascontiguousarray(values.transpose(0, 2, 3, 1), np.float16)
    return gpuarray.to_gpu(last).transpose((0, 3, 1, 2))


class Conv:
    """A convolution with the batch norm that follows it folded into its weights and bias."""

    def __init__(self, weights, conv, norm, stride=1):
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        self.w = upload(weights[f"{conv}.weight"] * gain[:, None, None, None])
        self.bias = gpuarray.to_gpu(bias.astype(np.float16))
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
        self.bias = gpuarray.to_gpu(weights["fc.bias"].astype(np.float16))

    def __call__(self, images):
        x = cudnn.max_pool(self.stem(images), 3, stride=2, padding=1)
        for block in self.blocks:
            x = block(x)
        return cudnn.conv(cudnn.avg_pool(x, x.shape[2:]), self.w, self.bias, tune=True)


def read_weights(model):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    is_file = Path(model).is_file()
    return load_file(model if is_file else hf_hub_download(model, "model.safetensors"))


def read_image(path):
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    side = round(SIZE / CROP)
    pixels = np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC)) / 255
    middle = slice((side - SIZE) // 2, (side + SIZE) // 2)
    return ((pixels[middle, middle] - MEAN) / STD).transpose(2, 0, 1)[None]


def main():
    import pycuda.autoinit  # noqa: F401

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("image", type=Path)
    parser.add_argument(
        "--model",
        default="timm/resnet50.a1_in1k",
        help="a Hugging Face name or a .safetensors file (default: %(default)s)",
    )
    args = parser.parse_args()
    images, network = upload(read_image(args.image)), ResNet(read_weights(args.model))

    network(images)  # Tunes each layer. Later runs of this program find the choices on disk.
    with cudnn.capture() as recording:
        probabilities = cudnn.softmax(network(images), axis=1)
    recording.replay()  # For the next image: images.set(...), then replay again.

    scores = probabilities.get().ravel()
    for index in np.argsort(-scores)[:5]:
        print(f"ImageNet class {index:3}  {scores[index]:.1%}")


if __name__ == "__main__":
    main()
