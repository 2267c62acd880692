"""NVIDIA cuDNN 7, 8 and 9 from Python, through one API with feature flags."""

import importlib as _importlib
import sys as _sys
from typing import Any as _Any

from . import _supplied
from . import enums as enums

__version__ = "0.3.0"

# The public names by module. Each is imported on first use. Type checkers read __init__.pyi, which
# `python -m tools.api_reference` writes from this table.
_EXPORTS = {
    "_backend.descriptor": "BackendDescriptor",
    "_backend.target": "DeviceRecord record_device",
    "_calling.bound": "BoundCall",
    "_calling.plan": "Plan",
    "_cuda.capture": "Recording capture",
    "_cuda.device_array": "DeviceArray to_device",
    "_cuda.driver": "CaptureError DriverError",
    "_descriptors.activation": "ActivationDescriptor",
    "_descriptors.arithmetic": "OpTensorDescriptor ReduceTensorDescriptor",
    "_descriptors.convolution": "ConvolutionDescriptor",
    "_descriptors.ctc": "CTCLossDescriptor",
    "_descriptors.dropout": "DropoutDescriptor dropout_state",
    "_descriptors.lrn": "LRNDescriptor",
    "_descriptors.pooling": "PoolingDescriptor",
    "_descriptors.rnn": "RNNDataDescriptor RNNDescriptor",
    "_descriptors.rnn_model": "RNN",
    "_descriptors.spatial_transformer": "SpatialTransformerDescriptor",
    "_descriptors.tensor": "FilterDescriptor TensorDescriptor",
    "_descriptors.transform": (
        "FoldedDescriptors TensorTransformDescriptor folded_backward_data_descriptors"
    ),
    "_graph.graph": "Graph",
    "_graph.plan": "GraphPlan",
    "_graph.tensor": "GraphTensor",
    "_loader": (
        "AllocFailedError BadParamError CudnnError ExecutionFailedError FeatureUnavailableError "
        "Installation InternalError Library LibraryLoadError LibraryNotFoundError NoDeviceError "
        "NotInitializedError NotSupportedError StatusError Version installations load"
    ),
    "_ops.attention.operations": "attention attention_backward",
    "_ops.convolution.causal": "causal_conv causal_conv_backward",
    "_ops.matmul.grouped": "grouped_matmul grouped_matmul_backward",
    "_ops.attention.rope": "rope rope_backward",
    "_ops.convolution.plain": "conv conv_backward_bias conv_backward_data conv_backward_weights",
    "_ops.convolution.transposed": (
        "conv_transpose conv_transpose_backward_data conv_transpose_backward_weights"
    ),
    "_ops.cross_entropy": "cross_entropy cross_entropy_backward",
    "_ops.matmul.operations": "matmul matmul_backward",
    "_ops.movement.cast": "cast",
    "_ops.movement.concatenate": "concatenate concatenate_backward",
    "_ops.movement.pad": "pad pad_backward",
    "_ops.movement.resize": "adaptive_avg_pool adaptive_avg_pool_backward resize resize_backward",
    "_ops.movement.sampling": "affine_grid affine_grid_backward grid_sample grid_sample_backward",
    "_ops.movement.take": "put take take_backward",
    "_ops.movement.transform": "transform transform_backward",
    "_ops.normalization.batch.operations": "batch_norm batch_norm_backward",
    "_ops.normalization.group": (
        "group_norm group_norm_backward instance_norm instance_norm_backward"
    ),
    "_ops.normalization.layer": "layer_norm layer_norm_backward rms_norm rms_norm_backward",
    "_ops.normalization.local": (
        "divisive_norm divisive_norm_backward local_response_norm local_response_norm_backward"
    ),
    "_ops.normalization.softmax": "log_softmax log_softmax_backward softmax softmax_backward",
    "_ops.pointwise.activations": "activation activation_backward",
    "_ops.pointwise.arithmetic": "add fill op_tensor op_tensor_backward scale",
    "_ops.pointwise.dropout": "dropout dropout_backward",
    "_ops.pointwise.elementary": (
        "absolute absolute_backward ceil ceil_backward cos cos_backward div div_backward erf "
        "erf_backward exp exp_backward floor floor_backward log log_backward neg neg_backward "
        "reciprocal reciprocal_backward rsqrt rsqrt_backward sin sin_backward sqrt sqrt_backward "
        "tan tan_backward"
    ),
    "_ops.pointwise.prelu": "prelu prelu_backward",
    "_ops.pooling.operations": "avg_pool avg_pool_backward max_pool max_pool_backward",
    "_ops.reduction": "reduce reduce_backward",
    "_ops.sequences.ctc": "ctc_loss ctc_loss_backward",
    "_ops.sequences.recurrent": "rnn rnn_backward",
    "_tensors.spec": "TensorSpec",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = ["enums"]
__all__ += _HOMES

# Pickles of 0.1.0 name these modules, and find here what they had.
_HOMES["_unpickle_results"] = "_calling.shortcut"
for _former in ("_cuda.spec", "_graph.target", "_ops.core", "_ops.core.dispatch"):
    _sys.modules[f"{__name__}.{_former}"] = _sys.modules[__name__]


def _imported(module: str, name: str) -> _Any:
    return getattr(_importlib.import_module(f"{__name__}.{module}"), name)


_supplied.lend_handle = lambda *given: _imported("_cuda.lending", "lend_handle")(*given)
_supplied.converted_arguments = lambda *given: _imported(
    "_descriptors.c_arguments", "converted_arguments"
)(*given)


def __getattr__(name: str) -> object:
    if name in ("compat", "onnx"):  # not in __all__, since `import *` must work without onnx
        return _importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _imported(_HOMES[name], name))


def __dir__() -> list[str]:
    return __all__
