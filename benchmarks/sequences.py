"""GPU time of LSTMs and of the CTC loss, beside PyTorch on the same cuDNN."""

import json
from functools import partial

import torch
from timing import gpu_seconds, side_by_side

import cudnn_ffi as cudnn

# Type, steps, batch, size of input and state, layers, and whether in both directions.
LSTMS = [
    ("float16", 50, 32, 128, 2, False),
    ("float16", 50, 64, 512, 1, False),
    ("float16", 50, 64, 1024, 2, True),
    ("float32", 50, 64, 512, 2, False),
]
CTCS = [(150, 32, 29, 40), (400, 64, 1024, 100)]  # steps, batch, classes, labels


def compare(ours, theirs):
    # Few calls a round: an LSTM launches hundreds of kernels, and the GPU's queue is finite.
    times = side_by_side(partial(gpu_seconds, calls=3), {"cudnn_ffi": ours, "pytorch": theirs})
    return times | {"ratio": round(times["cudnn_ffi"] / times["pytorch"], 3)}


def lstm(dtype, steps, batch, size, layers, bidirectional):
    placed = {"device": "cuda", "dtype": getattr(torch, dtype)}
    shape = {"num_layers": layers, "bidirectional": bidirectional}
    twin, model = (
        torch.nn.LSTM(size, size, **shape, **placed),
        cudnn.RNN("lstm", size, size, **shape),
    )
    w = torch.empty(model.weight_count, **placed)
    for name, view in model.weights(w).items():
        view.copy_(twin.state_dict()[name])
    x = torch.randn(steps, batch, size, **placed, requires_grad=True)
    dy = torch.randn(steps, batch, model.output_size, **placed)
    h = torch.randn(layers * (1 + bidirectional), batch, size, **placed)

    def train():
        y, _, _, reserve = cudnn.rnn(x, w, h, h, model=model, training=True)
        return cudnn.rnn_backward(dy, x, w, y, reserve, h, h, model=model)

    def train_twin():
        return torch.autograd.grad(twin(x, (h, h))[0], (x, *twin.parameters()), dy)

    with torch.no_grad():
        inference = compare(partial(cudnn.rnn, x, w, h, h, model=model), partial(twin, x, (h, h)))
    return {
        "engine": cudnn.rnn.plan(x, w, h, h, model=model).engine,
        "inference": inference,
        "training": compare(train, train_twin),
    }


def ctc(steps, batch, classes, count):
    """The loss with its gradient. PyTorch's public function would add kernels of its own."""
    x = torch.randn(steps, batch, classes, device="cuda")
    labels = torch.randint(1, classes, (batch * count,), dtype=torch.int32)
    counts, lengths = (count,) * batch, (steps,) * batch
    on_gpu = [torch.as_tensor(a, dtype=torch.int32).cuda() for a in (labels, counts, lengths)]
    ours = partial(cudnn.ctc_loss, x, training=True)
    theirs = partial(torch._cudnn_ctc_loss, x, blank=0, deterministic=True, zero_infinity=False)
    return {
        "host_labels": compare(
            partial(ours, tuple(labels.tolist()), counts), partial(theirs, labels, lengths, counts)
        ),
        "gpu_labels": compare(
            partial(ours, *on_gpu), partial(theirs, on_gpu[0], on_gpu[2], on_gpu[1])
        ),
    }


def measure():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        lstms = {"{} T{} N{} H{} layers={} bidirectional={}".format(*c): lstm(*c) for c in LSTMS}
    return {"lstm_us": lstms, "ctc_us": {"T{} N{} C{} L{}".format(*c): ctc(*c) for c in CTCS}}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=1))
