"""ResNet-50 inference in float16, channels-last: examples/resnet.py beside timm's model."""

import json
import runpy
from functools import partial
from pathlib import Path

import hand_fused
import pycuda.autoprimaryctx  # noqa: F401
import timm
import torch
from timing import host_seconds, side_by_side
from torch.fx.experimental import optimization

import cudnn_ffi as cudnn

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "resnet.py"))
TOLERANCE = 2e-2


def random_model():
    """The time does not depend on the weights. Batch norm's statistics are fitted to noise."""
    torch.manual_seed(0)
    model = timm.create_model("resnet50", zero_init_last=False).cuda()
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.fill_(0.2 if name.endswith("bn3") else 1.0)
    model(torch.randn(16, 3, 224, 224, device="cuda"))
    return model.eval()


def as_cuda_graph(call):
    for _ in range(3):
        call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = call()
    return graph.replay, result


def batch(size, model, folded, weights):
    x = torch.randn(size, 3, 224, 224, device="cuda", dtype=torch.float16)
    x = x.contiguous(memory_format=torch.channels_last)
    images = EXAMPLE["upload"](x.cpu().numpy())
    classify, network = (
        EXAMPLE["classifier"](images, weights).bind(images),
        hand_fused.ResNet(weights),
    )
    network(images)
    with cudnn.capture() as recording:
        cudnn.softmax(network(images), axis=1)
    replay, expected = as_cuda_graph(partial(folded, x))
    compiled = torch.compile(folded, dynamic=False, options={"freezing": True})
    compiled_replay, _ = as_cuda_graph(partial(compiled, x))
    calls = {
        "cudnn_ffi": classify,
        "by_hand": recording.replay,
        "pytorch_eager": partial(model, x),
        "pytorch_cuda_graph": replay,
        "pytorch_compile": compiled_replay,
    }
    times = side_by_side(partial(host_seconds, calls=20, rounds=3, until_done=True), calls)
    error = (torch.tensor(classify().logits.get()) - expected.cpu()).abs().max()
    assert error < TOLERANCE * expected.abs().max().item(), error
    return times


@torch.no_grad()
def measure():
    model = random_model()
    weights = {name: a.cpu().numpy() for name, a in model.state_dict().items()}
    torch.backends.cudnn.benchmark = True
    both = model, optimization.fuse(model)  # which folds each batch norm into its convolution
    models = [each.half().to(memory_format=torch.channels_last) for each in both]
    return {f"batch_{size}_us": batch(size, *models, weights) for size in (1, 32)}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=1))
