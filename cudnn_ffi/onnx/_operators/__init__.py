"""A function for each operator of ONNX that does not come to us written out in others."""

from . import elementwise, movement, norms, products, recurrent, reductions, resizing, windows
from .table import OPERATORS

__all__ = ["OPERATORS", "elementwise", "movement", "norms", "products", "recurrent", "reductions"]
__all__ += ["resizing", "windows"]
