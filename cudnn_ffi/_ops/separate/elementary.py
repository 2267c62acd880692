"""Division and the elementary functions, where no graph engine may compute them.

The legacy API has sums, products, a sigmoid and, in batch norm, an inverse root. The rest is built
from those in float64, whose spare digits and range let float32 results come out right.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from cudnn_ffi._ops.separate.activations import formula_step, odd_polynomial
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._ops.separate.formulas import NORMAL_LOGIT, NORMAL_REACH, Formula, worked_out
from cudnn_ffi._ops.separate.nodes import run_pointwise
from cudnn_ffi._planning.moving import move, spread
from cudnn_ffi._planning.program import Program
from cudnn_ffi._tensors.pieces import pieces
from cudnn_ffi._tensors.spec import memory_order
from cudnn_ffi._tensors.view import View

Function = Callable[..., Formula]

NARROW = "cos", "erf", "log", "sin", "tan"  # their formulas hold for what float32 can be

_CHUNK = 1 << 20  # elements at a time, since a formula has tens of temporaries
_WHOLE = 2.0**52  # from here on every number is an integer; also the unit of a float's exponent
_BIAS = 1023
_VAST = 1e150
# The first 203 bits of 1 / (2 pi), in parts whose products with a float32 are exact.
_BITS_OF_TURN = 0x145F306DC9C882A53F84EAFA3EA69BB81B6C52B3278872083FC
_PARTS_OF_TURN = [(_BITS_OF_TURN >> at) % 2**29 * 2.0 ** (at - 203) for at in range(0, 203, 29)]


def _filled(x: Formula, value: float) -> Formula:
    """`value`, but NaN where x is."""
    return x.clipped(0) + value


def _rsqrt(x: Formula) -> Formula:
    regular = _filled(x, 1).apply("over_root", x).where_positive(x)
    return regular + (x.apply("sqrt") + math.inf).where_positive(-x + math.ulp(0)) + x.clipped(0)


def _div(a: Formula, b: Formula) -> Formula:
    root, is_negative = b.apply("abs").apply("rsqrt"), -b.apply("bits")  # as -0.0 is
    return a * root * root * (_filled(b, -2).where_positive(is_negative) + 1)


def _over(a: Formula, positive: Formula) -> Formula:
    return a.apply("over_root", positive).apply("over_root", positive)


def _fraction(x: Formula) -> Formula:
    """It has the sign of x."""
    x = x.clipped(_WHOLE)
    return x - x.apply("trunc")


def _floor(x: Formula) -> Formula:
    fraction = x.apply("fraction")
    return x - fraction - _filled(x, 1).where_positive(-fraction)


def _exp(x: Formula) -> Formula:
    half = x.clipped(750) * 0.5
    root = _over(half.apply("sigmoid"), (-half).apply("sigmoid"))
    return root * root


def _log(x: Formula) -> Formula:
    """That of a power of two near x, plus 2 atanh((x - power) / (x + power))."""
    inside = x.apply("max", 1 / _VAST).apply("min", _VAST)
    exponent = (inside.apply("bits") * (1 / _WHOLE) + 0.5).apply("trunc")
    power = (exponent * _WHOLE).apply("from_bits")
    rest = _over(inside - power, inside + power).apply("series", *(2 / n for n in range(1, 16, 2)))
    below = (x.apply("sqrt") - math.inf).where_positive(inside - x)
    return (exponent - _BIAS) * math.log(2) + rest + below + x.where_positive(x - inside)


def _pow(base: Formula, exponent: Formula) -> Formula:
    size = (base.apply("abs").apply("log").clipped(_VAST) * exponent.clipped(_VAST)).apply("exp")
    rest, odd = (each.apply("fraction").apply("abs") for each in (exponent, exponent * 0.5))
    return size * (((-rest).apply("sqrt") - odd * 4).where_positive(-base) + 1)


def _turns(x: Formula) -> Formula:
    """x / (2 pi), less some whole turns."""
    return sum(((x * part).apply("fraction") for part in _PARTS_OF_TURN), x - x)


def _sine_of_turns(turns: Formula) -> Formula:
    turns = turns.apply("fraction")
    angle = (turns - (turns * 2).apply("trunc")) * math.tau
    return angle.apply("series", *((-1) ** n / math.factorial(2 * n + 1) for n in range(14)))


def _tan(x: Formula) -> Formula:
    turns = x.apply("turns")
    return turns.apply("sine_of_turns").apply("div", (turns + 0.25).apply("sine_of_turns"))


def _erf(x: Formula) -> Formula:
    return ((x * math.sqrt(2)).clipped(NORMAL_REACH).apply("series", *NORMAL_LOGIT) * 0.5).apply(
        "tanh"
    )


FUNCTIONS: dict[str, Function] = {
    "ceil": lambda x: -(-x).apply("floor"),
    "cos": lambda x: (x.apply("turns") + 0.25).apply("sine_of_turns"),
    "div": _div,
    "erf": _erf,
    "exp": _exp,
    "floor": _floor,
    "log": _log,
    "pow": _pow,
    "reciprocal": lambda x: _filled(x, 1).apply("div", x),
    "rsqrt": _rsqrt,
    "sin": lambda x: x.apply("turns").apply("sine_of_turns"),
    "tan": _tan,
}
_PARTS: dict[str, Function] = {
    "fraction": _fraction,
    "neg": Formula.__neg__,
    "sine_of_turns": _sine_of_turns,
    "turns": _turns,
}


def _step(algebra: Algebra, mode: str, x: View, *others: View | float) -> View:
    program = algebra.program
    if function := FUNCTIONS.get(mode) or _PARTS.get(mode):
        result = algebra.scratch(x.shape)
        with program.temporaries():
            return program.copy(worked_out(partial(_step, algebra), function, x, *others), result)
    match mode, others:
        case "abs", ():
            return algebra.op("max", x, x, beta=-1.0)
        case "sqrt", ():
            return algebra.op("sqrt", x)
        case "over_root", (View() as square,):
            return algebra.over_root(x, square)
        case "series", _:
            return odd_polynomial(algebra, x, [n for n in others if isinstance(n, float)])
        case "bits", ():
            return move(program, x.as_type("int64"), algebra.scratch(x.shape))
        case "from_bits", ():
            return move(program, x, algebra.scratch(x.shape, "int64")).as_type("float64")
        case "trunc", ():
            whole = move(program, x, algebra.scratch(x.shape, "int64"))
            return move(program, whole, algebra.scratch(x.shape))
    return formula_step(algebra, mode, x, *others)


def by_legacy_calls(program: Program, function: Function, *operands: View) -> None:
    """As `run_pointwise`."""
    size = operands[0].spec.size
    for start in range(0, size, _CHUNK):
        *inputs, result = (o.view([min(_CHUNK, size - start)], [1], start) for o in operands)
        with program.temporaries():
            wide = [move(program, o, program.scratch(o.shape, "float64")) for o in inputs]
            step = partial(_step, Algebra(program, wide[0].spec))
            move(program, worked_out(step, function, *wide), result)


def compute(
    program: Program, api: str, function: Function, inputs: Sequence[View], result: View
) -> None:
    """On operands of any layout and floating-point type. The inputs broadcast."""
    order, run = memory_order(result.spec), run_pointwise if api == "graph" else by_legacy_calls
    with program.temporaries(), program.dense_result(result.permute(order)) as y:
        full = [spread(program, o.with_rank(len(order)).permute(order), y.spec) for o in inputs]
        for piece in pieces(y, *full):
            run(program, function, *piece[1:], piece[0])
