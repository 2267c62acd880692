"""What only the graph API offers: attention, matrix products, norms and graphs of one's own."""

from cudnn_ffi._ops.fusions.graph import Graph, GraphTensor
from cudnn_ffi._ops.fusions.linear import matmul, matmul_backward
from cudnn_ffi._ops.fusions.norms import (
    layer_norm,
    layer_norm_backward,
    rms_norm,
    rms_norm_backward,
)
from cudnn_ffi._ops.fusions.sdpa import attention, attention_backward

__all__ = [
    "Graph",
    "GraphTensor",
    "attention",
    "attention_backward",
    "layer_norm",
    "layer_norm_backward",
    "matmul",
    "matmul_backward",
    "rms_norm",
    "rms_norm_backward",
]
