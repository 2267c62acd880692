"""ONNX models as graphs. It needs the package `onnx`, which the extra of that name installs."""

from importlib.util import find_spec as _find_spec

if not _find_spec("onnx"):
    raise ModuleNotFoundError("ONNX models need the package onnx: pip install onnx", name="onnx")

from cudnn_ffi.onnx import backend
from cudnn_ffi.onnx._model import Model, load

__all__ = ["Model", "backend", "load"]
