"""NVIDIA cuDNN 7, 8 and 9 from Python, through one API with feature flags."""

import importlib as _importlib
import typing as _typing

from . import enums

if _typing.TYPE_CHECKING:
    from ._cuda.capture import Recording, capture
    from ._cuda.device_array import DeviceArray, to_device
    from ._cuda.driver import CaptureError, DriverError
    from ._cuda.spec import TensorSpec
    from ._descriptors.activation import ActivationDescriptor
    from ._descriptors.convolution import ConvolutionDescriptor
    from ._descriptors.tensor import FilterDescriptor, TensorDescriptor
    from ._descriptors.transform import (
        FoldedDescriptors,
        TensorTransformDescriptor,
        folded_backward_data_descriptors,
    )
    from ._graph.backend import BackendDescriptor
    from ._graph.target import DeviceRecord, record_device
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
    from ._ops.classic import (
        DropoutDescriptor,
        LRNDescriptor,
        OpTensorDescriptor,
        PoolingDescriptor,
        ReduceTensorDescriptor,
        SpatialTransformerDescriptor,
        activation,
        activation_backward,
        add,
        affine_grid,
        affine_grid_backward,
        avg_pool,
        avg_pool_backward,
        divisive_norm,
        divisive_norm_backward,
        dropout,
        dropout_backward,
        dropout_state,
        fill,
        grid_sample,
        grid_sample_backward,
        local_response_norm,
        local_response_norm_backward,
        log_softmax,
        log_softmax_backward,
        max_pool,
        max_pool_backward,
        op_tensor,
        op_tensor_backward,
        reduce,
        reduce_backward,
        scale,
        softmax,
        softmax_backward,
    )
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
    from ._ops.core.bound import BoundCall
    from ._ops.core.plan import Plan
    from ._ops.fusions import (
        Graph,
        GraphTensor,
        attention,
        attention_backward,
        layer_norm,
        layer_norm_backward,
        matmul,
        matmul_backward,
        rms_norm,
        rms_norm_backward,
    )
    from ._ops.normalization.batch_norm import batch_norm, batch_norm_backward
    from ._ops.sequences import (
        RNN,
        CTCLossDescriptor,
        RNNDataDescriptor,
        RNNDescriptor,
        ctc_loss,
        ctc_loss_backward,
        rnn,
        rnn_backward,
    )
    from ._ops.transform import transform
else:
    # Each name is imported on first use, from the first of these modules that has it.
    _HOMES = (
        "_loader",
        "_cuda.capture",
        "_cuda.device_array",
        "_cuda.driver",
        "_cuda.spec",
        "_descriptors.activation",
        "_descriptors.convolution",
        "_descriptors.tensor",
        "_descriptors.transform",
        "_graph.backend",
        "_graph.target",
        "_ops.core.bound",
        "_ops.core.plan",
        "_ops.convolution.plain",
        "_ops.convolution.transposed",
        "_ops.normalization.batch_norm",
        "_ops.transform",
        "_ops.classic",
        "_ops.sequences",
        "_ops.fusions",
    )

    def __getattr__(name):
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := _importlib.import_module(f"{__name__}.{home}"), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return __all__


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
