"""Graphs that users build, with shapes and types inferred as they go."""

from __future__ import annotations

import contextlib
import keyword
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cudnn_ffi._arguments import Ints, choice, epsilon, integers, per_axis, real
from cudnn_ffi._calling.operation import refuse_stream, request_for
from cudnn_ffi._calling.plan import Plan, make_plan
from cudnn_ffi._cuda.arrays import Array, spec_of
from cudnn_ffi._descriptors.geometry import Geometry, Padding, Shape
from cudnn_ffi._graph import modes
from cudnn_ffi._graph.fusion import Fusion
from cudnn_ffi._graph.term import Term
from cudnn_ffi._ops.matmul.operations import product_shape
from cudnn_ffi._ops.normalization.layer import check_norm
from cudnn_ffi._planning.options import Keywords
from cudnn_ffi._planning.problem import check_dtype
from cudnn_ffi._planning.program import RESERVE
from cudnn_ffi._tensors.dtypes import GRAPH_FLOATS, dtype_name
from cudnn_ffi._tensors.spec import TensorSpec, like, preferred_layout
from cudnn_ffi._tensors.view import View

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Argument: TypeAlias = "GraphTensor | float"
_DTYPES = {"n": GRAPH_FLOATS, "b": ("bool",)}


def _operator(mode: str, reflected: bool = False) -> Callable[..., GraphTensor]:
    def apply(self: GraphTensor, *other: _Argument) -> GraphTensor:
        return self._graph.pointwise(mode, *((*other, self) if reflected else (self, *other)))

    return apply


class GraphTensor:
    """An input or a result in a `Graph`. It has a shape and a type, but no data.

    It takes the operators `@ + - * / **`, `abs`, `== != < <= > >=` and, for bools, `& | ~`.
    """

    __array_ufunc__ = None  # a NumPy scalar on the left then defers to the operators here

    def __init__(self, graph: Graph, term: Term) -> None:
        self._graph = graph
        self._term = term

    @property
    def shape(self) -> Shape:
        return self._term.spec.shape

    @property
    def dtype(self) -> str:
        return self._term.spec.dtype

    def astype(self, dtype: Any) -> GraphTensor:
        """The tensor rounded to another floating-point type."""
        with self._graph._node("astype", x=self) as node:
            result = like(node.specs[0], dtype=dtype_name(dtype))
            check_dtype("dtype", result, GRAPH_FLOATS)
            return node.giving(result)

    def __matmul__(self, other: GraphTensor) -> GraphTensor:
        with self._graph._node("matmul", a=self, b=other) as node:
            a, b = node.factors()
            return node.giving(TensorSpec(product_shape(a, b), a.dtype))

    __add__, __radd__ = _operator("add"), _operator("add")
    __mul__, __rmul__ = _operator("mul"), _operator("mul")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __neg__, __abs__ = _operator("neg"), _operator("abs")
    __lt__, __le__ = _operator("cmp_lt"), _operator("cmp_le")
    __gt__, __ge__ = _operator("cmp_gt"), _operator("cmp_ge")
    __eq__, __ne__ = _operator("cmp_eq"), _operator("cmp_neq")  # type: ignore[assignment]
    __hash__ = object.__hash__
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __invert__ = _operator("logical_not")

    def __bool__(self) -> bool:
        raise TypeError(f"{self._term.name} has no value yet: use & | ~, or 'binary_select'")

    def __repr__(self) -> str:
        return f"<GraphTensor {self._term}>"


class _Node:
    """A node that is being checked, and joins its graph once its result is known."""

    def __init__(self, graph: Graph, kind: str, mode: str) -> None:
        self._graph, self._kind, self._mode = graph, kind, mode
        self._operands: list[str | float] = []
        self.name = f"{mode or kind}#{len(graph._terms)}"
        self.specs: list[TensorSpec] = []  # of the operands that are tensors

    def take(self, name: str, operand: object) -> None:
        if self._kind == "pointwise" and isinstance(operand, (int, float, np.number)):
            self._operands.append(real(name, operand))
        else:
            term = self._graph._term_of(name, operand)
            self._operands.append(term.name)
            self.specs.append(term.spec)

    def factors(self) -> Sequence[TensorSpec]:
        first, second = self.specs
        check_dtype(str(self._operands[0]), first, GRAPH_FLOATS)
        check_dtype(str(self._operands[1]), second, [first.dtype])
        return self.specs

    def giving(self, spec: TensorSpec, **settings: object) -> GraphTensor:
        operands, kept = tuple(self._operands), tuple(sorted(settings.items()))
        return self._graph._add(Term(self.name, self._kind, spec, operands, self._mode, kept))


class Graph:
    """A computation for cuDNN to fuse: declare inputs, combine them, and `plan` the results.

    Shapes broadcast as in NumPy. Arithmetic is in float32. A result has its operands' type, or
    float32 if they differ, and is rounded to it where it is stored, convolved or multiplied by `@`.
    """

    def __init__(self) -> None:
        self._terms: dict[str, Term] = {}

    def input(self, name: str, like: Array | TensorSpec) -> GraphTensor:
        """Declare the plan's next parameter. Only the shape, type and layout of `like` count."""
        self._check_name(name)
        spec = spec_of(name, like)
        check_dtype(name, spec, (*GRAPH_FLOATS, "bool"))
        if not spec.size:
            raise ValueError(f"{name} must not be empty, but has shape {spec.shape}")
        return self._add(Term(name, "input", spec))

    def pointwise(self, mode: str, *operands: _Argument, **settings: float) -> GraphTensor:
        """One of cuDNN's pointwise operations, such as "gelu", "exp", "max" or "relu_bwd"."""
        mode = choice("mode", mode, modes.POINTWISE)
        takes, gives = modes.POINTWISE[mode]
        named = {f"operand {index}": each for index, each in enumerate(operands, 1)}
        with self._node("pointwise", mode, **named) as node:
            if len(operands) != len(takes) or not node.specs:
                raise TypeError(f"it takes {len(takes)} operands, at least one a tensor")
            for (name, each), kind in zip(named.items(), takes, strict=True):
                is_tensor = isinstance(each, GraphTensor)
                spec = self._term_of(name, each).spec if is_tensor else TensorSpec((), "float32")
                check_dtype(name, spec, _DTYPES[kind])
            known = modes.SETTINGS.get(mode.removesuffix("_bwd"), ())
            for name in settings.keys() - set(known):
                raise TypeError(f"its settings are {list(known)}, not {name!r}")
            result = _broadcast(node.specs, "bool" if gives == "b" else _promoted(node.specs))
            return node.giving(result, **{name: real(name, n) for name, n in settings.items()})

    def reduce(self, x: GraphTensor, op: str, axis: Ints | None = None) -> GraphTensor:
        """A float32 "sum", "min", "max" or "absmax" that leaves `axis` (or all) with size 1."""
        with self._node("reduce", choice("op", op, modes.REDUCTIONS), x=x) as node:
            (spec,) = node.specs
            check_dtype("x", spec, GRAPH_FLOATS)
            axes = range(spec.ndim) if axis is None else integers("axis", axis)
            if not axes or not all(-spec.ndim <= each < spec.ndim for each in axes):
                raise ValueError(f"axis must name axes of shape {spec.shape}, not {axis}")
            reduced = {each % spec.ndim for each in axes}
            shape = [1 if each in reduced else size for each, size in enumerate(spec.shape)]
            return node.giving(like(spec, shape, "float32"))

    def conv(
        self,
        x: GraphTensor,
        w: GraphTensor,
        *,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
    ) -> GraphTensor:
        """A convolution in two or three dimensions, as the operation `conv` has it."""
        with self._node("conv", x=x, w=w) as node:
            layout = preferred_layout(*node.factors())
            _check_image(x)
            geometry = Geometry.parse(x.shape, w.shape, stride, padding, dilation, groups)
            shape = geometry.output_shape(x.shape, w.shape)
            return node.giving(TensorSpec(shape, x.dtype, layout=layout), geometry=geometry)

    def max_pool(
        self, x: GraphTensor, window: Ints, *, stride: Ints | None = None, padding: Padding = 0
    ) -> GraphTensor:
        """The largest value in each window. `stride` defaults to `window`."""
        return self._pool("max_pool", x, window, stride, padding)

    def avg_pool(
        self, x: GraphTensor, window: Ints, *, stride: Ints | None = None, padding: Padding = 0
    ) -> GraphTensor:
        """The mean of each window, in which padding counts as zeros."""
        return self._pool("avg_pool", x, window, stride, padding)

    def layer_norm(
        self, x: GraphTensor, scale: GraphTensor, bias: GraphTensor, *, eps: float = 1e-5
    ) -> GraphTensor:
        """As the operation `layer_norm`, outside training."""
        return self._norm("layer_norm", eps, x=x, scale=scale, bias=bias)

    def rms_norm(self, x: GraphTensor, scale: GraphTensor, *, eps: float = 1e-5) -> GraphTensor:
        """As the operation `rms_norm`, outside training."""
        return self._norm("rms_norm", eps, x=x, scale=scale)

    def plan(
        self, outputs: GraphTensor | Mapping[str, GraphTensor], **keywords: Unpack[Keywords]
    ) -> Plan:
        """A plan from the inputs to one result, named y, or to several by name."""
        refuse_stream(keywords)
        for name in keywords.keys() - Keywords.__optional_keys__:
            raise TypeError(f"plan() got an unexpected keyword argument {name!r}")
        results: dict[str, Term] = {}
        for name, tensor in outputs.items() if isinstance(outputs, Mapping) else [("y", outputs)]:
            self._check_name(name)
            term = self._term_of(f"output {name}", tensor)
            if term.kind == "input" or term in results.values():
                raise ValueError(
                    f"output {name} is {term.name}, which has memory already: "
                    "copy it with pointwise('identity', ...)"
                )
            results[name] = term
        if not results:
            raise ValueError("outputs must not be empty")
        problem = Fusion(self._leading_to(list(results.values())), tuple(results.items()))
        return make_plan(request_for(problem, keywords.get("out"), keywords))

    def __str__(self) -> str:
        return "\n".join(map(str, self._terms.values()))

    def _pool(
        self, kind: str, x: GraphTensor, window: Ints, stride: Ints | None, padding: Padding
    ) -> GraphTensor:
        with self._node(kind, x=x) as node:
            check_dtype("x", node.specs[0], GRAPH_FLOATS)
            _check_image(x)
            window = per_axis("window", window, len(x.shape) - 2, minimum=1)
            as_filter, stride = (x.shape[1], 1, *window), window if stride is None else stride
            geometry = Geometry.parse(x.shape, as_filter, stride, padding, 1, x.shape[1])
            sides = zip(geometry.pad_before, geometry.pad_after, window, strict=True)
            if any(max(pads) >= size for *pads, size in sides):
                raise ValueError(f"padding must be less than the window {window}, not {padding}")
            if any(map(int.__gt__, window, geometry.padded(x.shape))):
                raise ValueError(f"window {window} is larger than x of shape {x.shape}")
            result = like(node.specs[0], geometry.output_shape(x.shape, as_filter))
            return node.giving(result, window=window, geometry=geometry)

    def _norm(self, kind: str, eps: float, **operands: GraphTensor) -> GraphTensor:
        with self._node(kind, **operands) as node:
            check_norm(*node.specs)
            return node.giving(like(node.specs[0]), eps=epsilon(eps))

    @contextlib.contextmanager
    def _node(self, kind: str, mode: str = "", /, **operands: object) -> Iterator[_Node]:
        """Errors in the block get the name of the node."""
        node = _Node(self, kind, mode)
        try:
            for name, operand in operands.items():
                node.take(name, operand)
            yield node
        except (TypeError, ValueError) as error:
            names = (
                o._term.name if isinstance(o, GraphTensor) else "..." for o in operands.values()
            )
            raise type(error)(f"{node.name}({', '.join(names)}): {error}") from None

    def _add(self, term: Term) -> GraphTensor:
        self._terms[term.name] = term
        return GraphTensor(self, term)

    def _term_of(self, name: str, tensor: object) -> Term:
        if not isinstance(tensor, GraphTensor):
            raise TypeError(
                f"{name} must be a tensor of the graph, not a {type(tensor).__name__}: "
                "declare arrays with Graph.input"
            )
        if tensor._graph is not self:
            raise ValueError(f"{name} is {tensor._term.name} of another graph")
        return tensor._term

    def _check_name(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a name must be a string, not {name!r}")
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise ValueError(f"a name must be a public Python identifier, not {name!r}")
        if name in ("out", "stream", RESERVE, *self._terms):
            raise ValueError(f"the name {name!r} is taken: choose another")

    def _leading_to(self, results: Sequence[Term]) -> tuple[Term, ...]:
        needed: set[str | float] = {term.name for term in results}
        for term in reversed(self._terms.values()):
            if term.name in needed:
                needed.update(term.operands)
            elif term.kind == "input":
                raise ValueError(f"input {term.name} does not lead to any output")
        return tuple(term for term in self._terms.values() if term.name in needed)


def _check_image(x: GraphTensor) -> None:
    if len(x.shape) not in (4, 5):
        raise ValueError(f"x must have 4 or 5 axes (N, C, spatial), not shape {x.shape}")


def _promoted(specs: Sequence[TensorSpec]) -> str:
    dtypes = {spec.dtype for spec in specs} - {"bool"}
    return dtypes.pop() if len(dtypes) == 1 else "float32"


def _broadcast(specs: Sequence[TensorSpec], dtype: str) -> TensorSpec:
    """The result of a pointwise operation, laid out like its largest operand."""
    shapes = [spec.shape for spec in specs]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast") from None
    widest = max(specs, key=lambda spec: spec.size)
    return like(View(widest, "").with_rank(len(shape)).tidy().spec, shape, dtype)
