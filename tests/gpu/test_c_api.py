"""A convolution through `library.checked`, as a ported program would make it."""

import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi.enums import ConvolutionFwdAlgo
from tests.gpu.support import assert_close, functional, random, torch


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("as_address", [False, True])
def test_a_convolution_blends_into_its_result_on_the_handles_stream(dtype, as_address):
    shapes = (3, 5, 9, 7), (6, 5, 3, 2), (3, 6, 7, 6)
    values = [random(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    library, stream = cudnn.load(), torch.cuda.Stream()
    x_desc, y_desc = (cudnn.TensorDescriptor(shape, dtype) for shape in shapes[::2])
    w_desc, conv = cudnn.FilterDescriptor(shapes[1], dtype), cudnn.ConvolutionDescriptor(dtype)
    with torch.cuda.stream(stream):
        arrays = [torch.tensor(np.asarray(each, dtype)).cuda() for each in values]
        x, w, y = (each.data_ptr() if as_address else each for each in arrays)
        operands = x_desc, x, w_desc, w, conv, ConvolutionFwdAlgo.IMPLICIT_GEMM, None, 0
        library.checked.cudnnConvolutionForward(
            library.handle(stream), 0.5, *operands, 2, y_desc, y
        )
        found = arrays[2].cpu().numpy()
    x, w, y = (torch.tensor(each).double() for each in values)
    assert_close(found, (0.5 * functional.conv2d(x, w) + 2 * y).numpy(), dtype)
