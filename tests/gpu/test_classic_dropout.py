import numpy as np
import pytest

import cudnn_ffi as cudnn
from cudnn_ffi import to_device
from tests.gpu.support import FLOATS, assert_close, random, torch


def mask(state, probability=0.5):
    return cudnn.dropout(to_device(np.ones(5000, "float32")), state, probability).y.get() != 0


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("probability", [0.3, 0.5])
def test_both_passes_share_a_mask(probability, dtype, layout):
    x, dy = (random((7, 9, 31, 33), dtype, seed) for seed in (0, 1))
    arguments = to_device(x, dtype, layout=layout), cudnn.dropout_state(1), probability
    y, reserve = cudnn.dropout(*arguments)
    kept = y.get() != 0
    assert abs(kept.mean() - (1 - probability)) < 0.01
    assert_close(y, x * kept / (1 - probability), dtype)
    expected = dy * kept / (1 - probability)
    assert_close(
        cudnn.dropout_backward(to_device(dy, dtype), y, reserve, probability), expected, dtype
    )
    backward = cudnn.dropout.plan(*arguments).backward()
    assert_close(backward(to_device(dy, dtype, layout=layout), y, reserve), expected, dtype)


def test_equal_seeds_give_equal_sequences():
    first, second, other = map(cudnn.dropout_state, (7, 7, 8))
    masks = [mask(first), mask(first)]
    assert all((each == mask(second)).all() for each in masks)
    assert (masks[0] != masks[1]).mean() > 0.4
    assert (masks[0] != mask(other)).mean() > 0.4


def test_a_copy_of_the_state_resumes_the_sequence():
    state = cudnn.dropout_state(7)
    mask(state)
    saved = to_device(state.get())
    assert (mask(state) == mask(saved)).all()


def test_tuning_leaves_the_state_alone():
    state, x = cudnn.dropout_state(7), to_device(np.ones(5000, "float32"))
    tuned = cudnn.dropout(x, state, tune=True).y.get() != 0
    assert (tuned == mask(cudnn.dropout_state(7))).all()


def test_each_replay_draws_a_new_mask():
    state, twin = cudnn.dropout_state(7), cudnn.dropout_state(7)
    x = to_device(np.ones(5000, "float32"))
    with cudnn.capture() as recording:
        y, _ = cudnn.dropout(x, state)
    for _ in range(2):
        recording.replay()
        assert ((y.get() != 0) == mask(twin)).all()


@pytest.mark.parametrize("probability", [0, 1])
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 5), (300, 1000)])
def test_nothing_or_everything_is_dropped(shape, probability):
    x = to_device(random(shape), "float32")
    results = cudnn.dropout(x, cudnn.dropout_state(0), probability)
    assert_close(results.y, x.get() * (1 - probability))
    assert_close(cudnn.dropout_backward(x, *results, probability), x.get() * (1 - probability))


def test_in_place():
    x = to_device(np.ones(5000, "float32"))
    cudnn.dropout(x, cudnn.dropout_state(7), out=x)
    assert_close(x, 2.0 * mask(cudnn.dropout_state(7)))


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (2, 0, 1)])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_the_gradient_takes_a_copy_of_y_in_another_layout(order, layout):
    x = torch.ones((7, 9, 31), device="cuda").permute(order)
    y, reserve = cudnn.dropout(x, cudnn.dropout_state(1))
    kept, dy = y.cpu().numpy(), to_device(np.ones(x.shape, "float32"))
    dx = cudnn.dropout_backward(dy, to_device(kept, layout=layout), reserve)
    np.testing.assert_array_equal(dx.get(), kept)


def test_foreign_buffers_are_refused():
    x, wrong = to_device(np.ones(5000, "float32")), to_device(np.zeros(16, "uint8"))
    with pytest.raises(ValueError, match="state must come from dropout_state"):
        cudnn.dropout(x, wrong)
    with pytest.raises(ValueError, match="state must come from dropout_state"):
        cudnn.DropoutDescriptor(0.5, wrong)
    with pytest.raises(ValueError, match="reserve must be"):
        cudnn.dropout_backward(x, x, wrong)


def test_the_descriptor_points_cudnn_to_the_state():
    state = cudnn.dropout_state(7)
    descriptor = cudnn.DropoutDescriptor(0.25, state)
    ffi, c = descriptor.library.ffi, descriptor.library.checked
    cells = ffi.new("float *"), ffi.new("void **"), ffi.new("unsigned long long *")
    c.cudnnGetDropoutDescriptor(descriptor.handle, descriptor._cudnn.pointer, *cells)
    assert cells[0][0] == descriptor.probability == 0.25
    assert int(ffi.cast("uintptr_t", cells[1][0])) == state.__cuda_array_interface__["data"][0]
