"""NVIDIA cuDNN 7, 8 and 9 from Python, through one API with feature flags."""

from . import enums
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
from ._ops.batch_norm import batch_norm, batch_norm_backward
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
from ._ops.core.plan import BoundCall, Plan
from ._ops.transform import transform

__all__ = [
    "ActivationDescriptor",
    "AllocFailedError",
    "BackendDescriptor",
    "BadParamError",
    "BoundCall",
    "CaptureError",
    "ConvolutionDescriptor",
    "CudnnError",
    "DeviceArray",
    "DeviceRecord",
    "DriverError",
    "ExecutionFailedError",
    "FeatureUnavailableError",
    "FilterDescriptor",
    "FoldedDescriptors",
    "Installation",
    "InternalError",
    "Library",
    "LibraryLoadError",
    "LibraryNotFoundError",
    "NoDeviceError",
    "NotInitializedError",
    "NotSupportedError",
    "Plan",
    "Recording",
    "StatusError",
    "TensorDescriptor",
    "TensorSpec",
    "TensorTransformDescriptor",
    "Version",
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
    "enums",
    "folded_backward_data_descriptors",
    "installations",
    "load",
    "record_device",
    "to_device",
    "transform",
]
