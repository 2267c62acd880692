"""How planning time grows with a graph. It needs no GPU: give it the path of a device record."""

import statistics
import sys
import time

import cudnn_ffi as cudnn

IMAGES = cudnn.TensorSpec((8, 32, 16, 16), "float16", layout="NHWC")
FILTERS = cudnn.TensorSpec((32, 32, 3, 3), "float16", layout="NHWC")
NODES_OF_A_BLOCK = 5  # three forward, and two for the update


def seconds(nodes, device):
    """To build, differentiate and plan a step of gradient descent on residual blocks."""
    started, graph = time.perf_counter(), cudnn.Graph()
    x, rate = graph.input("x", IMAGES), graph.scalar("rate")
    weights = {f"w{n}": graph.input(f"w{n}", FILTERS) for n in range(nodes // NODES_OF_A_BLOCK)}
    for w in weights.values():
        x = cudnn.activation(cudnn.conv(x, w, padding=1) + x, "relu")
    loss = graph.reduce(x, "sum")
    found = zip(weights.items(), graph.gradients(loss, [*weights.values()]), strict=True)
    graph.plan(loss, updates={name: w - rate * dw for (name, w), dw in found}, device=device)
    return time.perf_counter() - started


if __name__ == "__main__":
    record = cudnn.DeviceRecord.load(sys.argv[1])
    seconds(20, record)  # for imports, and the engines that all sizes share
    for count in (200, 2000):
        print(f"{count} nodes: {statistics.median(seconds(count, record) for _ in range(3)):.1f} s")
