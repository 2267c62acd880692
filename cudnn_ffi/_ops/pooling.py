"""Max and average pooling in 1 to 3 dimensions."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cudnn_ffi._arguments import Ints, flag, integers, per_axis
from cudnn_ffi._backend.description import Description
from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._descriptors.geometry import Geometry, Padding, Shape
from cudnn_ffi._descriptors.pooling import MAX_AXES, PoolingDescriptor, Window
from cudnn_ffi._ops.separate.algebra import Algebra
from cudnn_ffi._planning.problem import Link, Problem, Route, check_dtype, check_spec
from cudnn_ffi._planning.program import Program
from cudnn_ffi._planning.staging import BFLOAT16, MOST_ROWS, packed
from cudnn_ffi._tensors.dtypes import HALVES
from cudnn_ffi._tensors.spec import TensorSpec, like, preferred_layout
from cudnn_ffi._tensors.view import View


@dataclass(frozen=True)
class _Pooling:
    mode: str
    window: Window
    count_padding: bool
    uneven: Geometry | None = None  # then `window` has no padding, which is built into a copy

    @classmethod
    def parse(
        cls,
        mode: str,
        shape: Shape,
        window: Ints,
        stride: Ints | None,
        padding: Padding,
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
        size = per_axis("window", window, axes, minimum=1)
        stride = size if stride is None else stride
        moves = Geometry.parse((1, 1, *shape[-axes:]), (1, 1, *size), stride, padding, 1, 1)
        parsed = Window.parse(
            axes, size, stride, tuple(map(max, moves.pad_before, moves.pad_after))
        )
        pooling = cls(mode, parsed, flag("count_padding", count_padding))
        if moves.pad_before != moves.pad_after:
            pooling = cls(mode, parsed._replace(padding=(0,) * axes), pooling.count_padding, moves)
        pooling.output_shape(shape, name)
        return pooling

    def geometry(self) -> Geometry:
        size, stride, padding = self.window
        return self.uneven or Geometry(stride, padding, padding, (1,) * len(size), 1)

    def output_shape(self, shape: Shape, name: str = "x") -> Shape:
        is_empty = 0 in shape[-len(self.window.size) :]
        return self.window.output_shape(shape if is_empty else self._padded_shape(shape), name)

    def _padded_shape(self, shape: Shape) -> Shape:
        axes = len(self.window.size)
        return (
            (*shape[:-axes], *self.uneven.padded((1, 1, *shape[-axes:]))) if self.uneven else shape
        )

    def room_for(self, program: Program, x: View) -> tuple[View, View]:
        """Scratch memory for `x` with its uneven padding, and the place of `x` in it."""
        room = program.scratch_like(like(x.spec, self._padded_shape(x.shape)))
        before = self.geometry().pad_before
        return room, room.window((*[0] * (x.spec.ndim - len(before)), *before), x.shape)

    def padded(self, program: Program, x: View) -> View:
        if not self.uneven:
            return x
        room, place = self.room_for(program, x)
        program.fill(room, -math.inf if self.mode == "max" else 0)
        program.copy(x, place)
        return room

    @property
    def is_reweighted(self) -> bool:
        """Whether padding that is built in, and so counted, must be made up for."""
        return bool(self.uneven) and not self.count_padding

    def reweighted(
        self, program: Program, y: View, x_shape: Shape, out: View | None = None
    ) -> View:
        algebra, axes = Algebra(program, y.spec), len(self.window.size)
        plane, share = (
            algebra.scratch((1,) * (len(s) - axes) + s[-axes:]) for s in (x_shape, y.shape)
        )
        self.call(program, "Forward", [self.padded(program, algebra.fill(plane, 1))], share)
        weights = algebra.divide(algebra.fill(algebra.scratch(share.shape), 1), share)
        return algebra.op("mul", y, weights, out=out)

    def parts(
        self,
        program: Program,
        inputs: Sequence[View | None],
        output: View,
        widen: Sequence[str] = (),
    ) -> Iterator[Sequence[Any]]:
        """The operands as (N, C, spatial), in batches."""
        rank = len(self.window.size) + 2
        layout = preferred_layout(output.spec) if output.spec.ndim == rank else "NCHW"
        with packed(program, inputs, [output], layout=layout, widen=widen) as operands:
            full = [operand and operand.with_rank(rank) for operand in operands]
            if layout == "NCHW" and full[-1].shape[1] > MOST_ROWS:  # channels have a grid axis too
                full = [
                    each and each.reshape(math.prod(each.shape[:2]), 1, *each.shape[2:])
                    for each in full
                ]
            yield from program.batches(*full, most=MOST_ROWS)

    def call(
        self, program: Program, direction: str, inputs: Sequence[View | None], output: View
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
            if sources[0] is None and program.has_fault("null_pooling_input"):
                sources = [sources[1], sources[1], result]  # an average's gradient reads no y or x
            program.call(f"cudnnPooling{direction}", descriptor, 1.0, *sources, 0.0, result)


@contextlib.contextmanager
def _with_sound_channels(program: Program, x: View, y: View) -> Iterator[Sequence[View]]:
    if x.spec.ndim < 5 or x.shape[1] > 1 or not program.has_fault("one_channel_volume"):
        yield x, y
        return
    wide = [program.scratch((v.shape[0], 3, *v.shape[2:]), v.dtype, "NHWC") for v in (x, y)]
    program.fill(wide[0], 0)
    program.copy(x, wide[0].window((0,) * 5, x.shape))
    yield wide
    program.copy(wide[1].window((0,) * 5, y.shape), y)


@dataclass(frozen=True)
class Pool(Problem, name="pool"):
    x: TensorSpec
    pooling: _Pooling

    def outputs(self) -> dict[str, TensorSpec]:
        return {"y": like(self.x, self.pooling.output_shape(self.x.shape))}

    def routes(self) -> Sequence[Route]:
        graph = [Route("graph", self._in_graph)] * (not self.pooling.uneven)
        return [Route("legacy", self.legacy, plain=True), *graph]

    def links(self) -> list[Link]:
        pooling = self.pooling
        is_image = self.x.ndim == len(pooling.window.size) + 2
        kind = f"{pooling.mode}_pool" if is_image and pooling.count_padding else self.name
        geometry = dataclasses.replace(pooling.geometry(), groups=self.x.shape[is_image])
        return [Link(kind, ("x",), settings={"geometry": geometry, "window": pooling.window.size})]

    def legacy(self, program: Program) -> None:
        pooling = self.pooling
        with program.widened(HALVES * pooling.is_reweighted):
            pooling.call(program, "Forward", [pooling.padded(program, program["x"])], program["y"])
            if pooling.is_reweighted:
                pooling.reweighted(program, program["y"], self.x.shape, program["y"])

    def _in_graph(self, program: Program) -> None:
        program.library.require("resample")
        pooling, (size, stride, padding) = self.pooling, self.pooling.window
        average = f"AVGPOOL_{'IN' if pooling.count_padding else 'EX'}CLUDE_PADDING"
        mode = "MAXPOOL" if pooling.mode == "max" else average
        program.avoid("average_in_graph", pooling.mode != "max")
        is_line = len(size) == 1 and program.has_fault("pooling_in_1d")
        if is_line:
            size, stride, padding = (1, *size), (1, *stride), (0, *padding)
        geometry = Geometry(stride, padding, padding, (1,) * len(size), 1)
        widen = BFLOAT16 if program.has_fault("bfloat16_pooling") else ()
        for x, y in pooling.parts(program, [program["x"]], program["y"], widen):
            if is_line:
                x, y = x.unsqueeze(2), y.unsqueeze(2)
            with _with_sound_channels(program, x, y) as (x, y):
                graph = Description()
                graph.store(graph.pool(mode, graph.tensor(x), size, geometry, y.shape), y)
                program.execute(graph)

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        x, y = (self.x, outputs["y"]) if self.pooling.mode == "max" else (None, None)
        return PoolBackward(like(outputs["y"]), x, y, self.x.shape, self.pooling)


@dataclass(frozen=True)
class PoolBackward(Problem, name="pool_backward"):
    dy: TensorSpec
    x: TensorSpec | None
    y: TensorSpec | None
    x_shape: Shape
    pooling: _Pooling

    def outputs(self) -> dict[str, TensorSpec]:
        return {"dx": like(self.x or self.dy, self.x_shape)}

    def legacy(self, program: Program) -> None:
        pooling = self.pooling
        with program.widened(HALVES * pooling.is_reweighted):
            dy, dx = program["dy"], program["dx"]
            dy = pooling.reweighted(program, dy, self.x_shape) if pooling.is_reweighted else dy
            x = pooling.padded(program, program["x"]) if self.x else None
            room, place = pooling.room_for(program, dx) if pooling.uneven else (dx, dx)
            pooling.call(program, "Backward", [program.get("y"), dy, x], room)
            if pooling.uneven:
                program.copy(place, dx)


@Operation
def max_pool(
    x: TensorSpec, window: Ints, *, stride: Ints | None = None, padding: Padding = 0
) -> Problem:
    """The maximum of each window. `stride` defaults to the window.

    `x` is (N, C, spatial). With a value of `window` for each spatial axis, N and C may be missing.
    A 1-D or 2-D array with one value of `window` is pooled along its last axis. `padding` is as
    for `conv`, and less than the window.
    """
    check_dtype("x", x)
    return Pool(x, _Pooling.parse("max", x.shape, window, stride, padding))


@Operation
def avg_pool(
    x: TensorSpec,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
) -> Problem:
    """The mean of each window, as `max_pool` places them. `count_padding` counts it as zeros."""
    check_dtype("x", x)
    return Pool(x, _Pooling.parse("avg", x.shape, window, stride, padding, count_padding))


@Operation
def max_pool_backward(
    dy: TensorSpec,
    x: TensorSpec,
    y: TensorSpec,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
) -> Problem:
    """The gradient of `max_pool`, whose result was `y`."""
    check_dtype("x", x)
    pooling = _Pooling.parse("max", x.shape, window, stride, padding)
    for name, spec in (("dy", dy), ("y", y)):
        check_spec(name, spec, pooling.output_shape(x.shape), x.dtype)
    return PoolBackward(dy, x, y, x.shape, pooling)


@Operation
def avg_pool_backward(
    dy: TensorSpec,
    x_shape: Ints,
    window: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
    count_padding: bool = True,
) -> Problem:
    """The gradient of `avg_pool`, whose input had `x_shape`."""
    check_dtype("dy", dy)
    shape = integers("x_shape", x_shape, minimum=0)
    pooling = _Pooling.parse("avg", shape, window, stride, padding, count_padding, "x_shape")
    check_spec("dy", dy, pooling.output_shape(shape), dy.dtype)
    return PoolBackward(dy, None, None, shape, pooling)
