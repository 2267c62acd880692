"""cuDNN 7 checks a call's arguments before it touches the GPU, so that much can be tested here.

The calls have made-up addresses, so they run as a script that is shown no GPU.
"""

import itertools
import sys
from types import SimpleNamespace

import cudnn_ffi as cudnn
from cudnn_ffi import RNN, TensorSpec
from cudnn_ffi._descriptors import rnn as descriptors
from cudnn_ffi._ops.sequences import rnn_calls
from tests.gpu.support import ROOT, run_python
from tests.ops.test_rnn import launch, lowered

MODELS = [
    RNN("lstm", 6, 8, num_layers=2, proj_size=3),
    RNN("gru", 6, 8, bidirectional=True, bias=False),
    RNN("tanh", 6, 6, skip_input=True),
]


def statuses(library, handle):
    for model, lengths in itertools.product(MODELS, [None, [3, 5]]):
        x, w = TensorSpec((5, 2, 6), "float32"), TensorSpec(model.weight_count, "float32")
        common = {"x": x, "w": w, "model": model, "lengths": lengths}
        _, inference = lowered(cudnn.rnn, library, handle, **common)
        forward, training = lowered(cudnn.rnn, library, handle, **common, training=True)
        saved = {name: forward.specs[name.removeprefix("d")] for name in ("dy", "y", "reserve")}
        backward, gradients = lowered(cudnn.rnn_backward, library, handle, **common, **saved)
        names = [*forward.specs, *backward.specs, "<scratch>", "<workspace>"]
        addresses = {name: (n + 1) << 32 for n, name in enumerate(names)}
        for kernel in inference + training + gradients:
            status = launch(kernel, addresses, lengths)
            yield library.ffi.string(library.ffi.cast("cudnnStatus_t", status))


def main(path):
    library = cudnn.load(path)
    memory = library.ffi.new("char[]", 1 << 16)
    handle = SimpleNamespace(pointer=library.ffi.cast("cudnnHandle_t", memory))
    descriptors.current_site = lambda: SimpleNamespace(handle=lambda _: handle)
    print(*set(statuses(library, handle)))
    describe = rnn_calls.RNNDataDescriptor
    rnn_calls.RNNDataDescriptor = lambda shape, _, **rest: describe(shape, "float64", **rest)
    print(*set(statuses(library, handle)))


def test_cudnn_7_accepts_the_arguments_and_refuses_wrong_ones(library_file):
    script = ROOT / "tests/ops/test_rnn_cudnn7.py"
    right, wrong = run_python(script, library_file("7.6.5"), CUDA_VISIBLE_DEVICES="").splitlines()
    assert right == "CUDNN_STATUS_EXECUTION_FAILED"
    assert wrong == "CUDNN_STATUS_NOT_SUPPORTED"


if __name__ == "__main__":
    main(sys.argv[1])
