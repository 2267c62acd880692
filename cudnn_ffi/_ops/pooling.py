"""Max and average pooling in 1 to 3 dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cudnn_ffi._arguments import Ints, flag, integers
from cudnn_ffi._backend.description import Description
from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._cuda.arrays import Array
from cudnn_ffi._descriptors.geometry import Geometry, Shape
from cudnn_ffi._descriptors.pooling import MAX_AXES, PoolingDescriptor, Window
from cudnn_ffi._planning.options import Keywords
from cudnn_ffi._planning.problem import Problem, Route, check_dtype, check_spec
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import BFLOAT16, MOST_ROWS, staged
from cudnn_ffi._tensors.spec import TensorSpec, like, preferred_layout

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class _Pooling:
    mode: str
    window: Window
    count_padding: bool

    @classmethod
    def parse(
        cls,
        mode: str,
        shape: Shape,
        window: Ints,
        stride: Ints | None,
        padding: Ints,
        count_padding: bool = True,
        name: str = "x",
    ) -> _Pooling:
        values = len(integers("window", window))
        axes = values if values > 1 else max(len(shape) - 2, 1)
        if axes > MAX_AXES or not axes <= len(shape) <= axes + 2:
            raise ValueError(
                f"{name} must be (N, C, spatial), (C, spatial) or (spatial), with 1 to 3 spatial "
                f"axes that match window {window}, not {shape}"
            )
        parsed = Window.parse(axes, window, stride, padding)
        parsed.output_shape(shape, name)
        return cls(mode, parsed, flag("count_padding", count_padding))

    def parts(
        self, program: Program, inputs: str, output: str, widen: Sequence[str] = ()
    ) -> Iterator[Sequence[Any]]:
        """The named operands as (N, C, spatial), in batches."""
        model, rank = program[output].spec, len(self.window.size) + 2
        layout = preferred_layout(model) if model.ndim == rank else "NCHW"
        with staged(program, inputs, output, layout=layout, widen=widen) as operands:
            full = [operand and operand.with_rank(rank) for operand in operands]
            if layout == "NCHW" and full[-1].shape[1] > MOST_ROWS:  # channels have a grid axis too
                full = [
                    each and each.reshape(math.prod(each.shape[:2]), 1, *each.shape[2:])
                    for each in full
                ]
            yield from program.batches(*full, most=MOST_ROWS)

    def call(
        self, program: Program, function: str, inputs: str, output: str, stands_in: bool = False
    ) -> None:
        size, stride, padding = self.window
        descriptor = PoolingDescriptor(
            self.mode,
            size,
            stride=stride,
            padding=padding,
            count_padding=self.count_padding,
            deterministic=program.options.deterministic,
            library=program.library,
        )
        for *sources, result in self.parts(program, inputs, output):
            if stands_in:  # for y and x, which the gradient of an average does not read
                sources = [sources[1], sources[1], result]
            program.call(function, descriptor, 1.0, *sources, 0.0, result)


@dataclass(frozen=True)
class Pool(Problem):
    x: TensorSpec
    pooling: _Pooling

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x, self.pooling.window.output_shape(self.x.shape))}

    def routes(self) -> Sequence[Route]:
        return [Route("legacy", self.legacy, plain=True), Route("graph", self._in_graph)]

    def legacy(self, program: Program) -> None:
        self.pooling.call(program, "cudnnPoolingForward", "x", "y")

    def _in_graph(self, program: Program) -> None:
        program.library.require("resample")
        pooling, (size, stride, padding) = self.pooling, self.pooling.window
        average = f"AVGPOOL_{'IN' if pooling.count_padding else 'EX'}CLUDE_PADDING"
        mode = "MAXPOOL" if pooling.mode == "max" else average
        program.avoid("average_in_graph", pooling.mode != "max")
        is_line = len(size) == 1 and program.has_fault("pooling_in_1d")
        if is_line:
            size, stride, padding = (1, *size), (1, *stride), (0, *padding)
        widen = BFLOAT16 if program.has_fault("bfloat16_pooling") else ()
        for x, y in pooling.parts(program, "x", "y", widen):
            if is_line:
                x, y = x.unsqueeze(2), y.unsqueeze(2)
            graph, geometry = Description(), Geometry(stride, padding, padding, (1,) * len(size), 1)
            graph.store(graph.pool(mode, graph.tensor(x), size, geometry, y.shape), y)
            program.execute(graph)

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        x, y = (self.x, outputs["y"]) if self.pooling.mode == "max" else (None, None)
        return PoolBackward(like(outputs["y"]), x, y, self.x.shape, self.pooling)


@dataclass(frozen=True)
class PoolBackward(Problem):
    dy: TensorSpec
    x: TensorSpec | None
    y: TensorSpec | None
    x_shape: Shape
    pooling: _Pooling

    def outputs(self) -> dict[str, TensorSpec]:
        return {"dx": like(self.x or self.dy, self.x_shape)}

    def legacy(self, program: Program) -> None:
        stands_in = not self.x and program.has_fault("null_pooling_input")
        self.pooling.call(program, "cudnnPoolingBackward", "y dy x", "dx", stands_in)


@Operation
def max_pool(
    x: Array,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Ints = 0,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The maximum of each window. `stride` defaults to the window.

    `x` is (N, C, spatial). With a value of `window` for each spatial axis, N and C may be missing.
    A 1-D or 2-D array with one value of `window` is pooled along its last axis.
    """
    check_dtype("x", x)
    return Pool(x, _Pooling.parse("max", x.shape, window, stride, padding))


@Operation
def avg_pool(
    x: Array,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Ints = 0,
    count_padding: bool = True,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The mean of each window, as `max_pool` places them. `count_padding` counts it as zeros."""
    check_dtype("x", x)
    return Pool(x, _Pooling.parse("avg", x.shape, window, stride, padding, count_padding))


@Operation
def max_pool_backward(
    dy: Array,
    x: Array,
    y: Array,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Ints = 0,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The gradient of `max_pool`, whose result was `y`."""
    check_dtype("x", x)
    pooling = _Pooling.parse("max", x.shape, window, stride, padding)
    for name, spec in (("dy", dy), ("y", y)):
        check_spec(name, spec, pooling.window.output_shape(x.shape), x.dtype)
    return PoolBackward(dy, x, y, x.shape, pooling)


@Operation
def avg_pool_backward(
    dy: Array,
    x_shape: Ints,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Ints = 0,
    count_padding: bool = True,
    **keywords: Unpack[Keywords],
) -> Problem:
    """The gradient of `avg_pool`, whose input had `x_shape`."""
    check_dtype("dy", dy)
    shape = integers("x_shape", x_shape, minimum=0)
    pooling = _Pooling.parse("avg", shape, window, stride, padding, count_padding, "x_shape")
    check_spec("dy", dy, pooling.window.output_shape(shape), dy.dtype)
    return PoolBackward(dy, None, None, shape, pooling)
