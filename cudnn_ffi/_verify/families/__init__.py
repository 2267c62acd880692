"""The kinds of case, by family. Each draws a problem, computes its definition and checks calls."""

from collections.abc import Callable

from cudnn_ffi._verify.case import Case

from . import convolutions, elementwise, graphs, norms, products, sequences, windows

FAMILIES: dict[str, list[Callable[[Case], None]]] = {
    "conv": [convolutions.plain, convolutions.transposed],
    "fused_conv": [convolutions.fused, convolutions.fused_transposed],
    "transform": [convolutions.transform],
    "activation": [elementwise.activation],
    "softmax": [elementwise.softmax],
    "arithmetic": [elementwise.op_tensor, elementwise.add_scale_and_fill],
    "reduce": [elementwise.reduce],
    "dropout": [elementwise.dropout],
    "pooling": [windows.max_pool, windows.avg_pool],
    "local_norm": [windows.local_response_norm, windows.divisive_norm],
    "sampling": [windows.affine_grid, windows.grid_sample],
    "batch_norm": [norms.batch_norm_inference, norms.batch_norm_training],
    "layer_norm": [norms.layer_norm, norms.rms_norm],
    "matmul": [products.matmul],
    "attention": [products.attention],
    "rnn": [sequences.rnn],
    "ctc": [sequences.ctc_loss],
    "graph": [graphs.after_conv, graphs.after_matmul, graphs.pointwise, graphs.after_pool_or_norm],
    "graph_calls": [graphs.of_operations],
}
