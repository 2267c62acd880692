"""Norms."""

from __future__ import annotations

from cudnn_ffi._backend.fault import Fault
from cudnn_ffi._backend.faults.common import (
    OUR_KERNEL,
    SEPARATE,
)

ROWS = {
    "norm_gradient_epsilon": Fault(
        "The gradient of layer norm, without a tensor for epsilon",
        SEPARATE,
        "Reported: cudnn-frontend's dln.h always gives one there",
        before=(8, 9, 6),
    ),
    "early_norm": Fault(
        "A norm in a graph, queued right behind the kernel that writes its input",
        "A memset goes between them, which waits for that kernel",
        "Layer and RMS norm read rows that a product has yet to write, on 9.10.2; so does a "
        "gradient on 9.14",
        since=(9, 2),
        before=(9, 19),
        gpus=(90, 129),
    ),
    "norm_residual": Fault(
        "Layer or RMS norm with a residual, or behind any other node of a graph",
        SEPARATE,
        "The engine is built on 8.9.7 and 9.1.0, but refuses to run",
        before=(9, 10, 2),
    ),
    "one_pass_variance": Fault(
        "Layer norm of float32 rows whose mean is large beside their deviation",
        "The mean is taken off first",
        "Off by 2e-4 for a mean of 30 on 9.29",
        since=(9, 19, 1),
    ),
    "batch_norm_graph": Fault(
        "Batch norm in training, by the graph API",
        'The legacy API; `api="graph"` is refused',
        "Wrong gradients, and plans that fail to launch, on 8.7.0",
        before=(8, 9),
    ),
    "batch_norm_mask": Fault(
        "Batch norm in training with a ReLU, by the graph API, unless the data is channels-last "
        "with a multiple of 8 channels",
        SEPARATE,
        "Writes past its mask on 8.9.7. Wrong gradients for 108 channels on 9.21.1 and 9.29",
    ),
    "batch_norm_running": Fault(
        "Batch norm in training without running statistics, by the graph API",
        "It gets some in scratch memory",
        "No engine on 8.9.7 and 9.1.0",
        before=(9, 14),
    ),
    "batch_norm_forgets_residual": Fault(
        "A fused batch norm gradient after a forward pass of separate calls",
        "The reserve's size tells the gradient to take separate calls too",
        "It redoes the ReLU without the residual on 9.19",
    ),
    "running_sum": Fault(
        "Local response norm across channels of very different sizes",
        OUR_KERNEL,
        "Its running sum cancels on 9.19: 0.806 for 0.595",
        is_asked=False,
    ),
    "divisive_temporaries": Fault(
        "`divisive_norm` and its gradient in float16, whose temporaries are as narrow",
        "They run on float32 copies",
        "1.035 for 1.028 on 9.1.0",
    ),
    "even_divisive_window": Fault(
        "The gradient of `divisive_norm` with an even window",
        "Refused",
        "Wrong values on 9.19",
        is_asked=False,
    ),
}
