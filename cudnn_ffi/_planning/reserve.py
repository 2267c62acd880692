"""What a forward pass keeps for its backward pass.

The backward pass must read it as the route that filled it does, and gets nothing but the array.
So each such route has a number below 16, which is the array's size modulo 16.
"""

from cudnn_ffi._tensors.spec import TensorSpec

RESERVE = "reserve"
UNSIZED_RESERVE = TensorSpec(0, "uint8")  # among a problem's outputs, until a route sizes it
_WRITERS = 16


def reserve_spec(size: int, writer: int) -> TensorSpec:
    return TensorSpec(size + -size % _WRITERS + writer, "uint8")


def writer_of(reserve: TensorSpec) -> int:
    return reserve.size % _WRITERS
