"""Classify an image with one of timm's ResNets. PyCUDA and cudnn_ffi do all the GPU work.

pip install huggingface_hub pillow safetensors
python examples/resnet.py photo.jpg --model timm/resnet18.a1_in1k
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from pycuda import gpuarray

import cudnn_ffi as cudnn

SIZE, CROP = 224, 0.95
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
relu = partial(cudnn.activation, mode="relu")


def upload(values):
    """An (N, C, H, W) host array as a float16 GPUArray with the channels last in memory."""
    last = np.ascontiguousarray(values.transpose(0, 2, 3, 1), np.float16)
    return gpuarray.to_gpu(last).transpose((0, 3, 1, 2))


def resnet(x, at, norm):
    """Logits, from the tensors `at` under timm's names and a function for batch norm."""

    def layer(x, conv, name, stride=1):
        w = at[f"{conv}.weight"]
        return norm(cudnn.conv(x, w, stride=stride, padding=w.shape[-1] // 2), name)

    x = cudnn.max_pool(relu(layer(x, "conv1", "bn1", 2)), 3, stride=2, padding=1)
    for block in sorted({name.rsplit(".", 2)[0] for name in at if ".conv" in name}, key=position):
        depth, y = 3 if f"{block}.conv3.weight" in at else 2, x
        stride = 2 if block.endswith(".0") and block != "layer1.0" else 1
        for n in range(1, depth + 1):
            y = relu(y) if n > 1 else y
            y = layer(y, f"{block}.conv{n}", f"{block}.bn{n}", stride if n == depth - 1 else 1)
        if f"{block}.downsample.0.weight" in at:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = relu(y + x)
    features = cudnn.avg_pool(x, x.shape[2:]).reshape(x.shape[:2])
    return features @ at["fc.weight"].transpose() + at["fc.bias"]


def position(block):
    return [*map(int, block.removeprefix("layer").split("."))]


def classifier(images, weights):
    """A plan for images like these. It folds each batch norm into the convolution before it."""
    graph = cudnn.Graph()
    at = {
        name: graph.constant(values, "float16" if values.ndim > 1 or "fc" in name else "float32")
        for name, values in weights.items()
    }

    def norm(x, name):
        parts = "weight", "bias", "running_mean", "running_var"
        return cudnn.batch_norm(x, *(at[f"{name}.{part}"] for part in parts))

    logits = resnet(graph.input("images", images), at, norm)
    return graph.plan({"logits": logits, "scores": cudnn.softmax(logits, axis=1)}, tune=True)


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
    images = upload(read_image(args.image))
    classify = classifier(images, read_weights(args.model)).bind(images)
    scores = classify().scores.get().ravel()  # For the next image: images.set(...), then again.
    for index in np.argsort(-scores)[:5]:
        print(f"ImageNet class {index:3}  {scores[index]:.1%}")


if __name__ == "__main__":
    main()
