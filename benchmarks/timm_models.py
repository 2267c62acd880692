"""Inference on models that a seed draws from timm's families, in float16 and with no tuning.

We run their ONNX exports, as ourselves and on the road of cuDNN 7.6.5. Beside us are
`torch.compile` with freezing, and onnxruntime's CUDA provider if it is installed. All are
replayed as CUDA graphs. Each model and batch is prepared in a process of its own, all at once.
Then they take turns on the GPU.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import tempfile
from functools import partial
from pathlib import Path

os.environ.update(TORCHINDUCTOR_FREEZING="1", TORCHINDUCTOR_COMPILE_THREADS="1")

import numpy as np
import onnx
import timm
import torch
from timing import geometric_mean, host_seconds, side_by_side

import cudnn_ffi as cudnn

PUBLISHED_SEED = 3801  # nothing was tuned on its draw
MOST_PARAMETERS, LONGEST_SIDE = 60e6, 288
MOST_ERROR = 0.05  # of the largest result. A way that is further off has no time.


def is_small(name):
    try:
        with torch.device("meta"):
            model = timm.create_model(name)
    except (NotImplementedError, RuntimeError):  # a few need real numbers to be built
        return False
    has_few = sum(each.numel() for each in model.parameters()) <= MOST_PARAMETERS
    return has_few and max(input_size(model)[1:]) <= LONGEST_SIDE


def input_size(model):
    return model.pretrained_cfg["input_size"]


def drawn(seed, count):
    """One from each of so many families."""
    rng, names = random.Random(seed), []
    families = sorted(timm.list_modules())
    for family in rng.sample(families, len(families)):
        members = timm.list_models(module=family, exclude_filters="test_*")
        candidates = rng.sample(members, min(len(members), 4))
        if name := next(filter(is_small, candidates), None):
            names.append(name)
        if len(names) == count:
            break
    return names


def ours(model, x, path, road=None):
    library = cudnn.load().restricted(road) if road else cudnn.load()
    step = cudnn.onnx.load(path, "float16", library=library).bind(x=cudnn.to_device(x.numpy()))
    (result,) = step().values()
    return step, result.get


def compiled(model, x, path):
    model = torch.compile(model.cuda().half().to(memory_format=torch.channels_last))
    x = x.cuda().half().contiguous(memory_format=torch.channels_last)
    for _ in range(2):
        model(x)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = model(x)
    return lambda kept=(model, x): graph.replay(), lambda: y.float().cpu().numpy()


def onnxruntime_gpu(model, x, path, **provider):
    import onnxruntime
    from onnxruntime.transformers.onnx_model import OnnxModel

    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        raise ImportError("onnxruntime-gpu is not installed")
    onnxruntime.preload_dlls()
    half = OnnxModel(onnx.load(path))
    half.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    providers = [("CUDAExecutionProvider", {"enable_cuda_graph": 1, **provider})]
    session = onnxruntime.InferenceSession(half.model.SerializeToString(), providers=providers)
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(x.numpy(), "cuda"))
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    return partial(session.run_with_iobinding, binding), binding.get_outputs()[0].numpy


WAYS = {
    "cudnn_ffi": ours,
    "as_7.6.5": partial(ours, road="7.6.5"),
    "onnxruntime": onnxruntime_gpu,
    "onnxruntime_nhwc": partial(onnxruntime_gpu, prefer_nhwc=1),
    "torch_compile": compiled,  # last, since it converts the model in place
}


@torch.no_grad()
def prepared(name, batch, ways, folder, announce):
    """The steps that gave the right result, and what went wrong with the others."""
    torch.manual_seed(0)
    model, path = timm.create_model(name).eval(), Path(folder, "model.onnx")
    x = torch.randn(batch, *input_size(model))
    names = {"input_names": ["x"], "output_names": ["y"]}
    torch.onnx.export(model, (x,), path, dynamo=False, opset_version=17, **names)
    expected, steps, failures = model(x).numpy(), {}, {}
    for way in (way for way in WAYS if way in ways):
        announce(way)
        try:
            step, result = WAYS[way](model, x, path)
            for _ in range(4):  # after which it is a replay
                step()
            tolerance = MOST_ERROR * np.abs(expected).max()
            np.testing.assert_allclose(result(), expected, rtol=0, atol=tolerance)
            steps[way] = step
        except Exception as error:
            failures[way] = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        torch.cuda.synchronize()  # which raises if this way has killed the context
    return steps, failures


def work(name, batch, ways, parent):
    with tempfile.TemporaryDirectory() as folder:
        steps, failures = prepared(name, batch, ways, folder, parent.send)
    parent.send("ready")
    parent.recv()
    # A run of onnxruntime waits for its result, so all wait.
    clock = partial(host_seconds, calls=1, rounds=30, until_done=True)
    parent.send((side_by_side(clock, steps), failures))


def started(name, batch, ways):
    pipe, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=work, args=(name, batch, ways, theirs), daemon=True).start()
    theirs.close()
    return pipe


def last_word(pipe):
    """It is "ready", or the way that was running when the process ended."""
    word = None
    with contextlib.suppress(EOFError):
        while word != "ready":
            word = pipe.recv()
    return word


def measure(cases, ways):
    """A way that ends its process fails, and the case starts again without it."""
    pipes, fatal, results = {}, {case: {} for case in cases}, {}
    while waiting := [case for case in cases if case not in pipes]:
        tries = {case: started(*case, {*ways} - {*fatal[case]}) for case in waiting}
        for case, pipe in tries.items():
            word = last_word(pipe)
            if word == "ready":
                pipes[case] = pipe
            elif word in ways:
                fatal[case][word] = "it ended the process or its CUDA context"
            else:
                raise SystemExit(f"{case} could not be exported")
    for name, batch in cases:
        pipes[name, batch].send("go")
        us, failures = pipes[name, batch].recv()
        results[f"{name}, batch {batch}"] = {"us": us, "failures": failures | fatal[name, batch]}
    return results


def summary(results):
    """Each other way's time over ours, on the cases that both ran."""
    found = {}
    for way in [*WAYS][1:]:
        times = (each["us"] for each in results.values())
        if ratios := [us[way] / us["cudnn_ffi"] for us in times if {way, "cudnn_ffi"} <= us.keys()]:
            ends = {"least": round(min(ratios), 3), "most": round(max(ratios), 3)}
            found[way] = {"cases": len(ratios), "geometric_mean": geometric_mean(ratios), **ends}
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=PUBLISHED_SEED)
    parser.add_argument("--count", type=int, default=12)
    parser.add_argument("--models", nargs="+", help="in place of a draw")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=[*WAYS])
    given = parser.parse_args()
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork")  # which spares the imports. CUDA has not started yet.
    names = given.models or drawn(given.seed, given.count)
    cases = [(name, batch) for name in names for batch in given.batches]
    results = measure(cases, given.ways)
    report = {"seed": given.seed, "models": results, "times_ours": summary(results)}
    print(json.dumps(report, indent=1))
