"""The descriptor of an activation function."""

from __future__ import annotations

from cudnn_ffi._arguments import choice, real
from cudnn_ffi._descriptors.base import Descriptor
from cudnn_ffi._loader import Library

MODES = ("identity", "relu", "sigmoid", "tanh", "clipped_relu", "elu", "swish")
_DEFAULT_COEFFICIENTS = {"clipped_relu": 6.0, "elu": 1.0, "swish": 1.0}


class ActivationDescriptor(Descriptor):
    """An activation function that passes NaN on.

    `coefficient` is the ceiling of "clipped_relu" (6), alpha of "elu" (1) or beta of "swish" (1).
    """

    _c_name = "Activation"
    _shown = ("mode", "coefficient")

    def __init__(
        self, mode: str, *, coefficient: float | None = None, library: Library | None = None
    ) -> None:
        mode = choice("mode", mode, MODES)
        if coefficient is None:
            coefficient = _DEFAULT_COEFFICIENTS.get(mode, 0.0)
        elif mode not in _DEFAULT_COEFFICIENTS:
            raise ValueError(f"{mode} takes no coefficient")
        coefficient = real("coefficient", coefficient)
        super().__init__(library)
        if mode == "swish":
            self.library.require("swish")
        self._set(
            "cudnnSetActivationDescriptor",
            self._constant(f"CUDNN_ACTIVATION_{mode.upper()}"),
            self._constant("CUDNN_PROPAGATE_NAN"),
            coefficient,
        )
        if mode == "swish":
            self._set("cudnnSetActivationDescriptorSwishBeta", coefficient)

    @property
    def mode(self) -> str:
        (c_name,) = self._get("cudnnGetActivationDescriptor")[0]
        return str(c_name).removeprefix("CUDNN_ACTIVATION_").lower()

    @property
    def coefficient(self) -> float | None:
        if self.mode == "swish":
            return float(self._get("cudnnGetActivationDescriptorSwishBeta")[0][0])
        coefficient = self._get("cudnnGetActivationDescriptor")[2][0]
        return coefficient if self.mode in _DEFAULT_COEFFICIENTS else None
