"""Check that cuDNN works: its descriptors and, if there is a GPU, a fused convolution."""

import argparse
import time

import numpy as np
import numpy.typing as npt

import cudnn_ffi as cudnn

_X, _W = (8, 32, 28, 28), (32, 32, 3, 3)
_TOLERANCE = 1e-4
_CALLS = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--require-gpu", action="store_true", help="fail if there is no GPU")
    parser.add_argument(
        "--device",
        metavar="RECORD",
        type=_read_record,
        help="also plan the convolution for a GPU saved with record_device().save()",
    )


def _read_record(path: str) -> "cudnn.DeviceRecord":
    try:
        return cudnn.DeviceRecord.load(path)
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def run(args: argparse.Namespace) -> int:
    library = cudnn.load()
    print(f"Loaded cuDNN {library.version} from {library.path}")
    library.require("legacy_api")
    _check_descriptors()
    if args.device:
        specs = (cudnn.TensorSpec(shape, "float32") for shape in (_X, _W, _W[0]))
        plan = cudnn.conv.plan(*specs, padding=1, activation="relu", device=args.device)
        print(f"Planned convolution + bias + ReLU for {args.device.name}: {plan.engine}")
    try:
        return _check_convolution()
    except cudnn.NoDeviceError as error:
        print(f"Not run: the fused convolution, its check against NumPy and its timing ({error})")
        return 1 if args.require_gpu else 0


def _check_descriptors() -> None:
    x = cudnn.TensorDescriptor(_X, "float32")
    w = cudnn.FilterDescriptor(_W, "float32")
    conv = cudnn.ConvolutionDescriptor("float32", padding=1, stride=2)
    dy = cudnn.TensorDescriptor(conv.output_shape(x, w), "float32")
    print(f"Descriptors: {x.shape} convolved with {w.shape} at stride 2 gives {dy.shape}")
    if cudnn.load().features.folding:
        folded = cudnn.folded_backward_data_descriptors(w, dy, conv, x)
        print(
            f"Folded, its data gradient is {folded.folded_grad.shape}, from a filter of "
            f"{folded.folded_filter.shape} at stride {folded.folded_conv.stride}"
        )
    else:
        print("Not run: the folded convolution, which this release lacks")


def _check_convolution() -> int:
    rng = np.random.default_rng(0)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in (_X, _W, _W[:1]))
    arrays = [cudnn.to_device(each) for each in (x, w, bias)]
    plan = cudnn.conv.plan(*arrays, padding=1, activation="relu")
    step = plan.bind(*arrays)
    expected = _reference(x, w, bias)
    error = np.abs(step().get() - expected).max() / np.abs(expected).max()
    print(f"Ran convolution + bias + ReLU by {plan.engine}")
    if not error <= _TOLERANCE:
        print(f"FAILED: it differs from NumPy by {error:.1e}, more than {_TOLERANCE:.0e}")
        return 1
    started = time.perf_counter()
    for _ in range(_CALLS):
        step()
    step.out._wait()
    microseconds = (time.perf_counter() - started) / _CALLS * 1e6
    print(f"It matches NumPy to {error:.1e} and takes {microseconds:.0f} microseconds a call")
    return 0


def _reference(*arrays: npt.NDArray[np.float32]) -> npt.NDArray[np.float64]:
    x, w, bias = (array.astype(np.float64) for array in arrays)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, _W[2:], axis=(2, 3))  # type: ignore[call-overload, unused-ignore]
    y = np.einsum("nchwrs,kcrs->nkhw", windows, w, optimize=True) + bias[:, None, None]
    return np.maximum(y, 0)  # type: ignore[no-any-return]
