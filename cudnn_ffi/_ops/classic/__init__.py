"""cuDNN's classic layers, one file for each family."""

from cudnn_ffi._descriptors.arithmetic import OpTensorDescriptor, ReduceTensorDescriptor
from cudnn_ffi._descriptors.dropout import DropoutDescriptor, dropout_state
from cudnn_ffi._descriptors.lrn import LRNDescriptor
from cudnn_ffi._descriptors.pooling import PoolingDescriptor
from cudnn_ffi._descriptors.spatial_transformer import SpatialTransformerDescriptor
from cudnn_ffi._ops.classic.activations import activation, activation_backward
from cudnn_ffi._ops.classic.dropouts import dropout, dropout_backward
from cudnn_ffi._ops.classic.elementwise import add, fill, op_tensor, op_tensor_backward, scale
from cudnn_ffi._ops.classic.local_norm import (
    divisive_norm,
    divisive_norm_backward,
    local_response_norm,
    local_response_norm_backward,
)
from cudnn_ffi._ops.classic.pooling import avg_pool, avg_pool_backward, max_pool, max_pool_backward
from cudnn_ffi._ops.classic.reduction import reduce, reduce_backward
from cudnn_ffi._ops.classic.softmaxes import (
    log_softmax,
    log_softmax_backward,
    softmax,
    softmax_backward,
)
from cudnn_ffi._ops.classic.spatial_transformer import (
    affine_grid,
    affine_grid_backward,
    grid_sample,
    grid_sample_backward,
)

__all__ = [
    "DropoutDescriptor",
    "LRNDescriptor",
    "OpTensorDescriptor",
    "PoolingDescriptor",
    "ReduceTensorDescriptor",
    "SpatialTransformerDescriptor",
    "activation",
    "activation_backward",
    "add",
    "affine_grid",
    "affine_grid_backward",
    "avg_pool",
    "avg_pool_backward",
    "divisive_norm",
    "divisive_norm_backward",
    "dropout",
    "dropout_backward",
    "dropout_state",
    "fill",
    "grid_sample",
    "grid_sample_backward",
    "local_response_norm",
    "local_response_norm_backward",
    "log_softmax",
    "log_softmax_backward",
    "max_pool",
    "max_pool_backward",
    "op_tensor",
    "op_tensor_backward",
    "reduce",
    "reduce_backward",
    "scale",
    "softmax",
    "softmax_backward",
]
