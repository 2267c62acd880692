"""Graphs that users build, with shapes and types inferred as they go."""

from __future__ import annotations

import contextlib
import keyword
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cudnn_ffi._arguments import Ints, choice, integers, real
from cudnn_ffi._calling.dispatch import Symbol
from cudnn_ffi._calling.operation import Operation, refuse_stream, request_for
from cudnn_ffi._calling.plan import Plan, make_plan
from cudnn_ffi._calling.shortcut import result_type
from cudnn_ffi._cuda.arrays import Array, kind_of, spec_of
from cudnn_ffi._descriptors.arithmetic import REDUCTIONS
from cudnn_ffi._descriptors.geometry import Padding, Shape
from cudnn_ffi._graph.fusion import Fusion
from cudnn_ffi._graph.node import Node, listing
from cudnn_ffi._ops.convolution.plain import conv
from cudnn_ffi._ops.matmul.operations import matmul
from cudnn_ffi._ops.normalization.layer import layer_norm, rms_norm
from cudnn_ffi._ops.pointwise import modes
from cudnn_ffi._ops.pointwise.functions import OPERANDS, Pointwise
from cudnn_ffi._ops.pooling.operations import avg_pool, max_pool
from cudnn_ffi._ops.reduction import Reduction, reduce
from cudnn_ffi._planning.options import Keywords
from cudnn_ffi._planning.problem import Problem, check_dtype
from cudnn_ffi._planning.reserve import RESERVE
from cudnn_ffi._planning.staging import checked_axis
from cudnn_ffi._tensors.dtypes import GRAPH_FLOATS, dtype_name
from cudnn_ffi._tensors.spec import TensorSpec, like
from cudnn_ffi._tensors.variables import MISSING, Rule, Variable

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Argument: TypeAlias = "GraphTensor | float"
_Form = Callable[[TensorSpec], TensorSpec]


def _operator(mode: modes.Mode, reflected: bool = False) -> Callable[..., GraphTensor]:
    def apply(self: GraphTensor, *other: _Argument) -> GraphTensor:
        return self._graph.pointwise(mode, *((*other, self) if reflected else (self, *other)))

    return apply


class GraphTensor(Symbol):
    """An input or a result in a `Graph`. It has a shape and a type, but no data.

    It takes the operators `@ + - * / **`, `abs`, `== != < <= > >=` and, for bools, `& | ~`. Any
    operation that is given one adds a node to its graph.
    """

    __array_ufunc__ = None  # a NumPy scalar on the left then defers to the operators here

    def __init__(self, graph: Graph, term: str) -> None:
        self._graph, self._name, self._spec = graph, term, graph._specs[term]

    def _call(self, launcher: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not isinstance(launcher, Operation):
            raise TypeError("a plan takes arrays: give a GraphTensor to the operation itself")
        return self._graph._apply(launcher, launcher._name_arguments(args, kwargs))

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> str:
        return self._spec.dtype

    def astype(self, dtype: Any) -> GraphTensor:
        """The tensor rounded to another floating-point type."""
        with self._graph._naming("astype", [self]) as name:
            check_dtype("x", self._spec, (*GRAPH_FLOATS, "bool"))
            check_dtype("dtype", like(self._spec, dtype=dtype_name(dtype)), GRAPH_FLOATS)
            problem = Pointwise("identity", (), self._spec, rounds_to=dtype_name(dtype))
            return self._graph._add(name, problem, {"first": self._name})[0]

    def __matmul__(self, other: GraphTensor) -> GraphTensor:
        return self._graph._one(matmul, {"a": self, "b": other})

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
        raise TypeError(f"{self._name} has no value yet: use & | ~, or 'binary_select'")

    def __repr__(self) -> str:
        return f"<GraphTensor {self._name}: {self._spec}>"


class Graph:
    """A computation for cuDNN to fuse: declare inputs, combine them, and `plan` the results.

    Shapes broadcast as in NumPy. Arithmetic is in float32. A result has its operands' type, or
    float32 if they differ. It is rounded to that where it is stored, convolved, multiplied by `@`
    or given to an operation that cuDNN never fuses.
    """

    def __init__(self) -> None:
        self._sources: dict[str, TensorSpec | Variable] = {}
        self._nodes: list[Node] = []
        self._specs: dict[str, TensorSpec] = {}  # of all tensors
        self._scalars: set[str] = set()  # those that are made of scalars alone

    def input(self, name: str, like: Array | TensorSpec) -> GraphTensor:
        """Declare the plan's next parameter. Only the shape, type and layout of `like` count."""
        self._check_name(name)
        spec = spec_of(name, like)
        if not spec.size and spec.dtype != "uint8":  # a reserve may be
            raise ValueError(f"{name} must not be empty, but has shape {spec.shape}")
        self._sources[name] = self._specs[name] = spec
        return GraphTensor(self, name)

    def scalar(self, name: str, default: float | None = None) -> GraphTensor:
        """Declare a number that calls give by keyword, as a float or a one-element GPU array.

        Like a Python number, it leaves the type of a result to the other operands.
        """
        self._check_name(name)
        self._sources[name] = Rule().parse(
            name, MISSING if default is None else real(name, default)
        )
        self._specs[name] = TensorSpec((), "float32")
        self._scalars.add(name)
        return GraphTensor(self, name)

    def pointwise(self, mode: modes.Mode, *operands: _Argument, **settings: float) -> GraphTensor:
        """One of cuDNN's pointwise operations, such as "gelu", "exp", "max" or "relu_bwd"."""
        count = len(modes.POINTWISE[known := choice("mode", mode, modes.POINTWISE)][0])
        with self._naming(known, operands) as name:
            given, wiring = list[TensorSpec | Variable](), {}
            for index, (field, each) in enumerate(zip(OPERANDS, operands, strict=False), 1):
                if isinstance(each, (int, float, np.number)):
                    given.append(Variable(field, real(f"operand {index}", each)))
                    continue
                wiring[field] = tensor = self._name_of(f"operand {index}", each)
                given.append(
                    Variable(field, MISSING) if tensor in self._scalars else self._specs[tensor]
                )
            if len(operands) != count or not wiring:
                raise TypeError(f"it takes {count} operands, at least one a tensor")
            (result,) = self._add(name, problem := Pointwise.parse(known, given, settings), wiring)
        if not problem.inputs() and result.dtype != "bool":
            self._scalars.add(name)
        return result

    def reduce(self, x: GraphTensor, op: Reduction, axis: Ints | None = None) -> GraphTensor:
        """As the operation `reduce` with `keepdims`, but the result is float32."""
        with self._naming(op_name := choice("op", op, REDUCTIONS), [x]):
            check_dtype("x", spec := self._specs[self._name_of("x", x)], GRAPH_FLOATS)
            axes = (
                None
                if axis is None
                else {checked_axis(a, spec.ndim) for a in integers("axis", axis)}
            )
        arguments = {"x": x, "op": op, "axis": axes, "keepdims": True}
        return self._one(reduce, arguments, op_name, partial(like, dtype="float32"))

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
        """As the operation `conv`."""
        geometry = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
        return self._one(conv, {"x": x, "w": w, **geometry})

    def max_pool(
        self,
        x: GraphTensor,
        window: Ints,
        *,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> GraphTensor:
        """As the operation `max_pool`."""
        moves = {"stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}
        return self._one(max_pool, {"x": x, "window": window, **moves})

    def avg_pool(
        self,
        x: GraphTensor,
        window: Ints,
        *,
        stride: Ints | None = None,
        padding: Padding = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
    ) -> GraphTensor:
        """As the operation `avg_pool`."""
        moves = {"stride": stride, "padding": padding, "dilation": dilation, "ceil_mode": ceil_mode}
        return self._one(avg_pool, {"x": x, "window": window, **moves})

    def layer_norm(
        self, x: GraphTensor, scale: GraphTensor, bias: GraphTensor, *, eps: _Argument = 1e-5
    ) -> GraphTensor:
        """As the operation `layer_norm`, laid out like `x`."""
        arguments = {"x": x, "scale": scale, "bias": bias, "eps": eps}
        return self._one(layer_norm, arguments, form=lambda _: like(x._spec))

    def rms_norm(self, x: GraphTensor, scale: GraphTensor, *, eps: _Argument = 1e-5) -> GraphTensor:
        """As the operation `rms_norm`, laid out like `x`."""
        return self._one(
            rms_norm, {"x": x, "scale": scale, "eps": eps}, form=lambda _: like(x._spec)
        )

    def plan(
        self, outputs: GraphTensor | Mapping[str, GraphTensor], **keywords: Unpack[Keywords]
    ) -> Plan:
        """A plan from the inputs to one result, named y, or to several by name."""
        refuse_stream(keywords)
        for name in keywords.keys() - Keywords.__optional_keys__:
            raise TypeError(f"plan() got an unexpected keyword argument {name!r}")
        results: dict[str, str] = {}
        for name, tensor in outputs.items() if isinstance(outputs, Mapping) else [("y", outputs)]:
            self._check_name(name)
            own = self._name_of(f"output {name}", tensor)
            if own in self._sources or own in results.values():
                raise ValueError(
                    f"output {name} is {own}, which has memory already: "
                    "copy it with pointwise('identity', ...)"
                )
            results[name] = own
        if not results:
            raise ValueError("outputs must not be empty")
        problem = Fusion.of([*self._sources.items()], self._leading_to(results.values()), results)
        return make_plan(request_for(problem, keywords.get("out"), keywords))

    def __str__(self) -> str:
        return "\n".join(listing(self._sources.items(), self._nodes))

    def _one(
        self,
        operation: Operation,
        arguments: dict[str, Any],
        title: str = "",
        form: _Form | None = None,
    ) -> GraphTensor:
        result: GraphTensor = self._apply(operation, arguments, title, form)
        return result

    def _apply(
        self,
        operation: Operation,
        arguments: dict[str, Any],
        title: str = "",
        form: _Form | None = None,
    ) -> Any:
        """Add the node of a call, whose result is given another `form` if there is one."""
        arrays = {
            name: value
            for name, value in arguments.items()
            if isinstance(value, (GraphTensor, TensorSpec))
            or kind_of(value)
            or (value is not None and name in operation._hints and operation._needs_array(name))
        }
        with self._naming(title or operation._name, arrays.values()) as name:
            for keyword_ in arguments.keys() & Keywords.__optional_keys__:
                raise TypeError(f"{keyword_}= is for the graph's plan, not for a node")
            wiring = {field: self._name_of(field, value) for field, value in arrays.items()}
            described = {
                field: MISSING
                if own in self._scalars and field in operation._rules
                else self._specs[own]
                for field, own in wiring.items()
            }
            problem = operation._problem_for(arguments | described)
            if problem.accumulates():
                raise ValueError("a node has no out= to add to: add its result to a tensor")
            for field in problem.updates():
                if not isinstance(self._sources.get(wiring[field]), TensorSpec):
                    raise ValueError(f"{field} is updated in place, so it must be an input")
            results = self._add(name, problem, wiring, form)
        if len(results) > 1:
            return result_type(tuple(problem.outputs()))(*results)
        return results[0] if results else arguments[problem.updates()[0]]

    def _add(
        self, name: str, problem: Problem, wiring: Mapping[str, str], form: _Form | None = None
    ) -> list[GraphTensor]:
        outputs = problem.outputs()
        results = {
            name if len(outputs) == 1 else f"{name}.{output}": form(spec) if form else spec
            for output, spec in outputs.items()
        }
        self._nodes.append(Node(name, problem, tuple(wiring.items()), tuple(results.items())))
        self._specs |= results
        return [GraphTensor(self, each) for each in results]

    @contextlib.contextmanager
    def _naming(self, title: str, operands: Iterable[object]) -> Iterator[str]:
        """The name of the next node, which errors in the block get."""
        name = f"{title}#{len(self._sources) + len(self._nodes)}"
        try:
            yield name
        except (TypeError, ValueError) as error:
            names = (each._name if isinstance(each, GraphTensor) else "..." for each in operands)
            raise type(error)(f"{name}({', '.join(names)}): {error}") from None

    def _name_of(self, label: str, tensor: object) -> str:
        if not isinstance(tensor, GraphTensor):
            raise TypeError(
                f"{label} must be a tensor of the graph, not a {type(tensor).__name__}: "
                "declare arrays with Graph.input"
            )
        if tensor._graph is not self:
            raise ValueError(f"{label} is {tensor._name} of another graph")
        return tensor._name

    def _check_name(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a name must be a string, not {name!r}")
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise ValueError(f"a name must be a public Python identifier, not {name!r}")
        if name in ("out", "stream", RESERVE, *self._sources):
            raise ValueError(f"the name {name!r} is taken: choose another")

    def _leading_to(self, results: Iterable[str]) -> list[Node]:
        """Those that update an input count too."""
        needed, nodes = set(results), []
        for node in reversed(self._nodes):
            if node.problem.updates() or any(name in needed for name, _ in node.results):
                needed.update(tensor for _, tensor in node.wiring)
                nodes.append(node)
        for name in (name for name in self._sources if name not in needed):
            raise ValueError(f"input {name} does not lead to any output")
        return nodes[::-1]
