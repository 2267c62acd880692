"""NVIDIA cuDNN 7, 8 and 9 from Python, through one API with feature flags."""

import importlib as _importlib
import sys as _sys
import typing as _typing

from . import enums

if _typing.TYPE_CHECKING:
    from ._backend.descriptor import BackendDescriptor
    from ._backend.target import DeviceRecord, record_device
    from ._calling.bound import BoundCall
    from ._calling.plan import Plan
    from ._cuda.capture import Recording, capture
    from ._cuda.device_array import DeviceArray, to_device
    from ._cuda.driver import CaptureError, DriverError
    from ._descriptors.activation import ActivationDescriptor
    from ._descriptors.arithmetic import OpTensorDescriptor, ReduceTensorDescriptor
    from ._descriptors.convolution import ConvolutionDescriptor
    from ._descriptors.ctc import CTCLossDescriptor
    from ._descriptors.dropout import DropoutDescriptor, dropout_state
    from ._descriptors.lrn import LRNDescriptor
    from ._descriptors.pooling import PoolingDescriptor
    from ._descriptors.rnn import RNNDataDescriptor, RNNDescriptor
    from ._descriptors.rnn_model import RNN
    from ._descriptors.spatial_transformer import SpatialTransformerDescriptor
    from ._descriptors.tensor import FilterDescriptor, TensorDescriptor
    from ._descriptors.transform import (
        FoldedDescriptors,
        TensorTransformDescriptor,
        folded_backward_data_descriptors,
    )
    from ._graph.graph import Graph, GraphTensor
    from ._loader import (
        AllocFailedError,
        BadParamError,
        CudnnError,
        ExecutionFailedError,
        FeatureUnavailableError,
        Installation,
        InternalError,
        Library,
        LibraryLoadError,
        LibraryNotFoundError,
        NoDeviceError,
        NotInitializedError,
        NotSupportedError,
        StatusError,
        Version,
        installations,
        load,
    )
    from ._ops.attention.operations import attention, attention_backward
    from ._ops.convolution.plain import (
        conv,
        conv_backward_bias,
        conv_backward_data,
        conv_backward_weights,
    )
    from ._ops.convolution.transposed import (
        conv_transpose,
        conv_transpose_backward_data,
        conv_transpose_backward_weights,
    )
    from ._ops.matmul.operations import matmul, matmul_backward
    from ._ops.movement.sampling import (
        affine_grid,
        affine_grid_backward,
        grid_sample,
        grid_sample_backward,
    )
    from ._ops.movement.transform import transform
    from ._ops.normalization.batch.operations import batch_norm, batch_norm_backward
    from ._ops.normalization.layer import (
        layer_norm,
        layer_norm_backward,
        rms_norm,
        rms_norm_backward,
    )
    from ._ops.normalization.local import (
        divisive_norm,
        divisive_norm_backward,
        local_response_norm,
        local_response_norm_backward,
    )
    from ._ops.normalization.softmax import (
        log_softmax,
        log_softmax_backward,
        softmax,
        softmax_backward,
    )
    from ._ops.pointwise.activations import activation, activation_backward
    from ._ops.pointwise.arithmetic import add, fill, op_tensor, op_tensor_backward, scale
    from ._ops.pointwise.dropout import dropout, dropout_backward
    from ._ops.pooling import avg_pool, avg_pool_backward, max_pool, max_pool_backward
    from ._ops.reduction import reduce, reduce_backward
    from ._ops.sequences.ctc import ctc_loss, ctc_loss_backward
    from ._ops.sequences.recurrent import rnn, rnn_backward
    from ._tensors.spec import TensorSpec
else:
    # Each name is imported on first use, from the first of these modules that has it.
    _HOMES = (
        "_loader",
        "_tensors.spec",
        "_cuda.capture",
        "_cuda.device_array",
        "_cuda.driver",
        "_descriptors.activation",
        "_descriptors.convolution",
        "_descriptors.tensor",
        "_descriptors.transform",
        "_backend.descriptor",
        "_backend.target",
        "_calling.bound",
        "_calling.plan",
        "_calling.shortcut",
        "_ops.convolution.plain",
        "_ops.convolution.transposed",
        "_ops.normalization.batch.operations",
        "_ops.movement.transform",
        "_descriptors.arithmetic",
        "_descriptors.ctc",
        "_descriptors.dropout",
        "_descriptors.lrn",
        "_descriptors.pooling",
        "_descriptors.rnn",
        "_descriptors.rnn_model",
        "_descriptors.spatial_transformer",
        "_ops.pointwise.activations",
        "_ops.pointwise.arithmetic",
        "_ops.pointwise.dropout",
        "_ops.pooling",
        "_ops.reduction",
        "_ops.movement.sampling",
        "_ops.normalization.layer",
        "_ops.normalization.local",
        "_ops.normalization.softmax",
        "_ops.matmul.operations",
        "_ops.attention.operations",
        "_ops.sequences.ctc",
        "_ops.sequences.recurrent",
        "_graph.graph",
    )

    def __getattr__(name):
        for home in _HOMES if name in (*__all__, "_unpickle_results") else ():
            if hasattr(module := _importlib.import_module(f"{__name__}.{home}"), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__

    # Pickles of 0.1.0 name these modules, and find here what they had.
    for _former in ("_cuda.spec", "_graph.target", "_ops.core", "_ops.core.dispatch"):
        _sys.modules[f"{__name__}.{_former}"] = _sys.modules[__name__]


__all__ = [
    "RNN",
    "ActivationDescriptor",
    "AllocFailedError",
    "BackendDescriptor",
    "BadParamError",
    "BoundCall",
    "CTCLossDescriptor",
    "CaptureError",
    "ConvolutionDescriptor",
    "CudnnError",
    "DeviceArray",
    "DeviceRecord",
    "DriverError",
    "DropoutDescriptor",
    "ExecutionFailedError",
    "FeatureUnavailableError",
    "FilterDescriptor",
    "FoldedDescriptors",
    "Graph",
    "GraphTensor",
    "Installation",
    "InternalError",
    "LRNDescriptor",
    "Library",
    "LibraryLoadError",
    "LibraryNotFoundError",
    "NoDeviceError",
    "NotInitializedError",
    "NotSupportedError",
    "OpTensorDescriptor",
    "Plan",
    "PoolingDescriptor",
    "RNNDataDescriptor",
    "RNNDescriptor",
    "Recording",
    "ReduceTensorDescriptor",
    "SpatialTransformerDescriptor",
    "StatusError",
    "TensorDescriptor",
    "TensorSpec",
    "TensorTransformDescriptor",
    "Version",
    "activation",
    "activation_backward",
    "add",
    "affine_grid",
    "affine_grid_backward",
    "attention",
    "attention_backward",
    "avg_pool",
    "avg_pool_backward",
    "batch_norm",
    "batch_norm_backward",
    "capture",
    "conv",
    "conv_backward_bias",
    "conv_backward_data",
    "conv_backward_weights",
    "conv_transpose",
    "conv_transpose_backward_data",
    "conv_transpose_backward_weights",
    "ctc_loss",
    "ctc_loss_backward",
    "divisive_norm",
    "divisive_norm_backward",
    "dropout",
    "dropout_backward",
    "dropout_state",
    "enums",
    "fill",
    "folded_backward_data_descriptors",
    "grid_sample",
    "grid_sample_backward",
    "installations",
    "layer_norm",
    "layer_norm_backward",
    "load",
    "local_response_norm",
    "local_response_norm_backward",
    "log_softmax",
    "log_softmax_backward",
    "matmul",
    "matmul_backward",
    "max_pool",
    "max_pool_backward",
    "op_tensor",
    "op_tensor_backward",
    "record_device",
    "reduce",
    "reduce_backward",
    "rms_norm",
    "rms_norm_backward",
    "rnn",
    "rnn_backward",
    "scale",
    "softmax",
    "softmax_backward",
    "to_device",
    "transform",
]
