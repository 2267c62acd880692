"""Our operations on NumPy's arrays, by their definitions. Arguments are checked as they really are.

So this sees an array in the wrong place or a wrong axis in a caller, and nothing of cuDNN.
"""

import sys

import numpy as np

import cudnn_ffi as cudnn
from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._tensors.spec import Stored
from tests.graph.definitions import evaluated


def numpy_as_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", np)
    monkeypatch.setattr(Operation, "__call__", _call)
    monkeypatch.setattr(cudnn, "dropout_state", lambda seed: np.array([seed], "uint8"))


def _spec(value):
    if not isinstance(value, np.ndarray):
        return value
    return Stored.of(
        value.shape, value.dtype.name, np.array(value.strides) // value.itemsize, 0
    ).seen


def _call(operation, *args, out=None, **kwargs):
    given = operation._name_arguments(args, kwargs)
    request = operation._request_for({name: _spec(v) for name, v in given.items()}, _spec(out))
    problem = request.problem
    if problem.name == "dropout":
        given["state"] += 1
        kept = np.random.default_rng(given["state"]).random(given["x"].shape) > problem.probability
        return given["x"] * kept / (1 - problem.probability), kept.view("uint8")
    if problem.name == "dropout_backward":
        return given["dy"] * given["reserve"] / (1 - problem.probability)
    operands = {name: given[name].astype(float) for name in problem.inputs()}
    values = evaluated(problem, operands | {"eps": given.get("eps")})
    if problem.updates():
        x, share = operands["x"], given["momentum"]
        for name, new in ("running_mean", x.mean((0, 2))), ("running_var", x.var((0, 2), ddof=1)):
            given[name] += share * (new - given[name])
    results = [_empty(spec) if out is None else out for _, spec in request.outputs]
    for result, found in zip(results, values, strict=False):
        result[...] = found
    return results if len(results) > 1 else results[0]


def _empty(spec):
    strides = [stride * spec.itemsize for stride in spec.strides]
    return np.ndarray(spec.shape, spec.dtype, bytearray(spec.nbytes), 0, strides)
