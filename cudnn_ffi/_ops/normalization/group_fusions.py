"""Group norm in few passes: formulas that cuDNN compiles, between sums and a little algebra.

Operands have the axes (N, group, channel within it, pixel). All but the images are float32.
"""

from __future__ import annotations

from cudnn_ffi._ops.separate import rows
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.formulas import Formula
from cudnn_ffi._ops.separate.nodes import run_formula
from cudnn_ffi._ops.separate.reducer import reduce_into
from cudnn_ffi._planning.moving import move
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.spec import like
from cudnn_ffi._tensors.variables import Scalar
from cudnn_ffi._tensors.view import View


class Fusions:
    def __init__(self, program: Program, at: rows.Operands, activation: str | None) -> None:
        self._program, self._at, self._activation = program, at, activation
        self._x = x = at["x"]
        self._algebra = Algebra(program, like(x.spec, dtype="float32"))
        self._per_group, self._per_channel = (*x.shape[:2], 1, 1), (*x.shape[:3], 1)

    def forward(self, eps: Scalar) -> None:
        program, algebra, at, x = self._program, self._algebra, self._at, self._x
        wide = algebra.scratch(x.shape)
        mean = at.get("mean") or algebra.scratch(self._per_group)
        reduce_into(program, "mean", x if x.dtype == wide.dtype else program.copy(x, wide), mean)
        mean = self._spread(mean)
        run_formula(program, lambda x, mean: [(d := x.apply("sub", mean)) * d], [x, mean], [wide])
        variance = reduce_into(program, "mean", wide, algebra.scratch(self._per_group))
        inv_std = rows.inverse_deviation(algebra, variance, eps, at)

        def formula(*operands: Formula) -> list[Formula]:
            y = _affine(*operands)
            return [y.apply(self._activation) if self._activation else y]

        run_formula(program, formula, [x, mean, *self._gain_and_bias(inv_std)], [at["y"]])

    def backward(self) -> None:
        program, algebra, at, x = self._program, self._algebra, self._at, self._x
        mean, inv_std = self._spread(at["mean"]), at["inv_std"]
        gain, *bias = self._gain_and_bias(inv_std)
        dy, products = self._terms(mean, gain, *bias)
        plain, along = (
            reduce_into(program, "sum", each, algebra.scratch(self._per_channel))
            for each in (dy, products)
        )
        along = algebra.op("mul", along, inv_std)
        for name, sums in (("dbias", plain), ("dscale", along)):
            if name in at:
                reduce_into(program, "sum", sums, at[name])

        def pull(sums: View) -> View:
            """What a statistic's own gradient takes from each element of its group."""
            total = algebra.scratch(self._per_group)
            gained = algebra.op("mul", sums, gain, -1 / x.shape[3])
            return reduce_into(program, "mean", gained, total)

        def formula(dy: Formula, gain: Formula, *rest: Formula) -> list[Formula]:
            return [dy * gain + _affine(*rest)]

        slope, shift = algebra.op("mul", pull(along), inv_std), pull(plain)
        operands = dy, gain, x, mean, self._spread(slope), self._spread(shift)
        run_formula(program, formula, operands, [at["dx"]])

    def _terms(self, mean: View, *affine: View) -> list[View]:
        """In float32: the gradient before the activation, and that times the centred input."""
        program, dy, x = self._program, self._at["dy"], self._x
        first, products = (self._algebra.scratch(x.shape) for _ in range(2))

        def formula(dy: Formula, x: Formula, mean: Formula, *affine: Formula) -> list[Formula]:
            if not affine:
                return [dy * x.apply("sub", mean)]
            dy = dy.apply(f"{self._activation}_bwd", _affine(x, mean, *affine))
            return [dy, dy * x.apply("sub", mean)]

        if self._activation:
            run_formula(program, formula, [dy, x, mean, *affine], [first, products])
            return [first, products]
        run_formula(program, formula, [dy, x, mean], [products])
        return [dy if dy.dtype == first.dtype else program.copy(dy, first), products]

    def _spread(self, vector: View) -> View:
        """For each item and channel, so that the axes of groups and channels merge."""
        if vector.shape == self._per_channel:
            return vector
        return move(self._program, vector, self._algebra.scratch(self._per_channel))

    def _gain_and_bias(self, inv_std: View) -> list[View]:
        at, gain = self._at, self._spread(inv_std)
        gain = self._algebra.op("mul", gain, at["scale"]) if "scale" in at else gain
        return [gain, self._spread(at["bias"])] if "bias" in at else [gain]


def _affine(x: Formula, mean: Formula, gain: Formula, bias: Formula | None = None) -> Formula:
    y = x.apply("sub", mean) * gain
    return y + bias if bias else y
