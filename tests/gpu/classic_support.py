"""Checking an operation and its gradients against a float64 function in PyTorch."""

import inspect

import cudnn_ffi as cudnn
from tests.gpu.support import assert_close, leaf, random, torch


def check(name, reference, values, dtype="float32", layout="NCHW", backward=None, **settings):
    """`values` are the host arrays by parameter; `backward` defaults to `name`_backward."""
    gpu = {key: cudnn.to_device(array, dtype, layout=layout) for key, array in values.items()}
    host = {key: leaf(array) for key, array in values.items()}
    operation, expected = getattr(cudnn, name), reference(*host.values())
    y = operation(**gpu, **settings)
    assert_close(y, expected, dtype)
    if backward is False:
        return y

    dy = random(y.shape, dtype, 9)
    expected.backward(leaf(dy))
    known = gpu | {"y": y, "dy": cudnn.to_device(dy, dtype, layout=layout)}
    known |= settings | {"x_shape": next(iter(gpu.values())).shape} | (backward or {})
    function = getattr(cudnn, "op_tensor_backward" if name == "add" else f"{name}_backward")
    wanted = inspect.signature(function).parameters.keys() | {"api", "deterministic"}
    plan = operation.plan(**gpu, **settings).backward()
    for gradients in (
        function(**{key: value for key, value in known.items() if key in wanted}),
        plan(*(known[key] for key in plan.inputs)),
    ):
        gradients = gradients if isinstance(gradients, tuple) else [gradients]
        for gradient, source in zip(gradients, host.values(), strict=True):
            assert_close(gradient, source.grad, dtype)
    return y


def strided(values, dtype="float32"):
    """`values` on the GPU with gaps between elements, its axes reversed, and an odd address."""
    memory = torch.full((*values.shape[::-1], 2), torch.nan, dtype=getattr(torch, dtype))
    memory[..., 1] = torch.tensor(values.T)
    return memory.cuda()[..., 1].permute(*reversed(range(values.ndim)))
