"""The descriptor of local response normalisation and divisive normalisation."""

from __future__ import annotations

import math
from typing import NamedTuple

from cudnn_ffi._arguments import integer, real
from cudnn_ffi._descriptors.base import Descriptor
from cudnn_ffi._loader import Library

_MAX_WINDOW = 16
_MINIMA = {"alpha": 0.0, "beta": 0.01, "k": 1e-5}


class Neighbourhood(NamedTuple):
    """The divisor (k + alpha * mean of squares in a window) ** beta."""

    window: int
    alpha: float
    beta: float
    k: float

    @classmethod
    def parse(cls, window: int, alpha: float, beta: float, k: float) -> Neighbourhood:
        if not 1 <= (window := integer("window", window)) <= _MAX_WINDOW:
            raise ValueError(f"window must be between 1 and {_MAX_WINDOW}, not {window}")
        for (name, least), value in zip(_MINIMA.items(), (alpha, beta, k), strict=True):
            if not least <= real(name, value) < math.inf:
                raise ValueError(f"{name} must be finite and at least {least}, not {value}")
        return cls(window, float(alpha), float(beta), float(k))


class LRNDescriptor(Descriptor):
    """Division by (k + alpha * mean of squares in a window) ** beta.

    It serves local response normalisation, across channels, and divisive normalisation, in space.
    """

    _c_name = "LRN"
    _shown = Neighbourhood._fields

    def __init__(
        self,
        window: int,
        *,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        library: Library | None = None,
    ) -> None:
        settings = Neighbourhood.parse(window, alpha, beta, k)
        super().__init__(library)
        self._set("cudnnSetLRNDescriptor", *settings)

    def _read(self) -> Neighbourhood:
        return Neighbourhood._make(cell[0] for cell in self._get("cudnnGetLRNDescriptor"))

    @property
    def window(self) -> int:
        return self._read().window

    @property
    def alpha(self) -> float:
        return self._read().alpha

    @property
    def beta(self) -> float:
        return self._read().beta

    @property
    def k(self) -> float:
        return self._read().k
