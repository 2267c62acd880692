"""The connectionist temporal classification loss, from logits."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from cudnn_ffi import enums
from cudnn_ffi._arguments import INT32_MAX, flag, integers, is_sequence
from cudnn_ffi._cuda.arrays import Array
from cudnn_ffi._cuda.driver import CaptureError
from cudnn_ffi._cuda.site import current_site
from cudnn_ffi._cuda.spec import TensorSpec, like
from cudnn_ffi._descriptors.arithmetic import OpTensorDescriptor
from cudnn_ffi._descriptors.ctc import CTC_DTYPES, MAX_LABELS, CTCLossDescriptor
from cudnn_ffi._ops.core.kernels import Addresses, Launch, LegacyCall, Workspace
from cudnn_ffi._ops.core.operand import Operand
from cudnn_ffi._ops.core.operation import Operation
from cudnn_ffi._ops.core.problem import Keywords, Problem, Route, check_dtype, check_spec
from cudnn_ffi._ops.core.program import Program, unsupported
from cudnn_ffi._ops.sequences.batches import (
    HostInts,
    describe_3d,
    parse_lengths,
    per_sequence,
    steps_and_batch,
    steps_first,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

Counts = TensorSpec | tuple[int, ...]  # on the GPU, or part of the problem

_COUNTS = "labels", "label_lengths", "lengths"


class _HostCall(LegacyCall):
    """It uploads from host memory of its own, which would be gone by the time of a replay."""

    def bind(self, addresses: Addresses) -> Launch:
        if current_site().recording:
            raise CaptureError("ctc_loss cannot be captured without the feature ctc_loss_v8")
        return super().bind(addresses)


@dataclass(frozen=True)
class CtcLoss(Problem):
    x: TensorSpec
    labels: Counts  # of all sequences, end to end
    label_lengths: Counts
    lengths: Counts
    batch_first: bool
    training: bool

    def outputs(self) -> dict[str, TensorSpec]:
        y = TensorSpec(_loss_shape(self.x, self.batch_first), self.x.dtype)
        return {"y": y, "gradient": like(self.x)} if self.training else {"y": y}

    def is_empty(self) -> bool:
        return self.x.size == 0  # no labels at all still have a loss

    def routes(self) -> Sequence[Route]:
        return [Route("legacy", partial(self._lower, algorithm)) for algorithm in enums.CTCLossAlgo]

    def _lower(self, algorithm: Any, program: Program) -> None:
        if program.options.deterministic and algorithm.name != "DETERMINISTIC":
            unsupported("the other algorithm is not deterministic")
        x = program.dense(steps_first(program["x"], self.batch_first))
        with program.dense_result(program["y"]) as y:
            if not self.training:
                return self._call(program, algorithm, x, y, None)
            with program.dense_result(steps_first(program["gradient"], self.batch_first)) as dx:
                if self.lengths != (x.shape[0],) * x.shape[1]:
                    program.fill(dx, 0)  # cuDNN leaves the padding unwritten
                self._call(program, algorithm, x, y, dx)

    def _call(
        self, program: Program, algorithm: Any, x: Operand, y: Operand, dx: Operand | None
    ) -> None:
        library, variant = program.library, algorithm.name.lower()
        loss = CTCLossDescriptor(x.dtype, max_label_length=self._most_labels(), library=library)
        tensor = describe_3d(library, x.shape, x.dtype)
        if library.features.ctc_loss_v8:
            counts = [self._on_gpu(program, name) for name in _COUNTS]
            size = program.size("cudnnGetCTCLossWorkspaceSize_v8", algorithm, loss, tensor, tensor)
            arguments = algorithm, loss, tensor, x, *counts, y, tensor, dx, Workspace(size)
            return program.call("cudnnCTCLoss_v8", *arguments, variant=variant)
        if len(self.inputs()) > 1:
            library.require("ctc_loss_v8")
        lists = [library.ffi.new("int[]", getattr(self, name)) for name in _COUNTS]
        size = program.size("cudnnGetCTCLossWorkspaceSize", tensor, tensor, *lists, algorithm, loss)
        arguments = tensor, x, *lists, y, tensor, dx, algorithm, loss, Workspace(size)
        program.choose(lambda: [_HostCall(program.target, "cudnnCTCLoss", arguments, variant)])

    def _most_labels(self) -> int:
        if isinstance(self.label_lengths, tuple):
            return max(self.label_lengths)
        assert isinstance(self.labels, TensorSpec)
        return min(self.labels.size, MAX_LABELS)

    def _on_gpu(self, program: Program, name: str) -> Operand:
        counts = getattr(self, name)
        if isinstance(counts, TensorSpec) and counts.size:
            return program.dense(program[name])
        return program.upload(counts if isinstance(counts, tuple) else ())

    def backward(self, wrt: str, outputs: Mapping[str, TensorSpec]) -> Problem:
        if not self.training or wrt != "x":
            raise ValueError("ctc_loss has a gradient in training, for x")
        return CtcLossBackward(like(outputs["y"]), outputs["gradient"], self.batch_first)


@dataclass(frozen=True)
class CtcLossBackward(Problem):
    dy: TensorSpec
    gradient: TensorSpec
    batch_first: bool

    in_place = ("gradient",)

    def outputs(self) -> dict[str, TensorSpec]:
        return {"dx": like(self.gradient)}

    def legacy(self, program: Program) -> None:
        axis = 0 if self.batch_first and self.dy.ndim else 1
        shape = [self.dy.size if index == axis else 1 for index in range(3)]
        dy = program.dense(program["dy"]).reshape(*shape)
        gradient = program.dense(steps_first(program["gradient"]))
        multiply = OpTensorDescriptor("mul", dy.dtype, library=program.library)
        with program.dense_result(steps_first(program["dx"])) as dx:
            program.call("cudnnOpTensor", multiply, 1.0, gradient, 1.0, dy, 0.0, dx)


def _loss_shape(x: TensorSpec, batch_first: bool) -> tuple[int, ...]:
    return steps_and_batch(x, batch_first)[1:] if x.ndim != 2 else ()


def _check_logits(name: str, x: TensorSpec) -> None:
    check_dtype(name, x, CTC_DTYPES)
    if x.ndim not in (2, 3) or x.shape[-1] == 0:
        raise ValueError(f"{name} needs 2 or 3 axes, the last with a blank class, not {x.shape}")
    if x.size > INT32_MAX:
        raise ValueError(f"{name} has 2**31 elements or more, which cuDNN cannot index")


def _rows(labels: HostInts, label_lengths: tuple[int, ...] | None, batch: int) -> list[Any]:
    """Each sequence's labels, from rows that may be padded, or from all of them end to end."""
    if not is_sequence(labels):
        raise TypeError(f"labels must be a sequence or a GPU array, not {labels!r}")
    rows = list(labels)
    if not all(map(is_sequence, rows)) or not rows:
        if label_lengths is None and batch > 1:
            raise ValueError("labels need a row for each sequence, or label_lengths to split them")
        ends = [0, *itertools.accumulate(label_lengths or [len(rows)] * batch)]
        if ends[-1] != len(rows):
            raise ValueError(f"label_lengths add up to {ends[-1]}, but labels has {len(rows)}")
        return [rows[start:end] for start, end in itertools.pairwise(ends)]
    if len(rows) != batch:
        raise ValueError(f"labels needs a row for each of {batch} sequences, not {len(rows)}")
    if label_lengths is None:
        return rows
    if any(len(row) < length for row, length in zip(rows, label_lengths, strict=True)):
        raise ValueError("label_lengths reach past the end of a row of labels")
    return [row[:length] for row, length in zip(rows, label_lengths, strict=True)]


def _check_row(index: int, row: tuple[int, ...], classes: int, steps: int | None) -> None:
    if len(row) > MAX_LABELS:
        raise ValueError(f"labels has {len(row)} for sequence {index}; cuDNN takes {MAX_LABELS}")
    if wrong := [label for label in row if not 0 < label < classes]:
        raise ValueError(
            f"labels must be from 1 to {classes - 1}, as 0 is the blank, not {wrong[0]}"
        )
    needed = len(row) + sum(a == b for a, b in itertools.pairwise(row))
    if steps is not None and needed > steps:
        raise ValueError(
            f"labels of sequence {index} need {needed} steps, with a blank between repeats, "
            f"but it has {steps}"
        )


@Operation
def ctc_loss(
    x: Array,
    labels: Array | HostInts,
    label_lengths: Array | HostInts | None = None,
    lengths: Array | HostInts | None = None,
    *,
    batch_first: bool = False,
    training: bool = False,
    **keywords: Unpack[Keywords],
) -> Problem:
    """Each sequence's negative log-likelihood of its labels. Class 0 is the blank.

    `x` holds logits, (steps, batch, classes), and `lengths` the steps of each sequence. `labels`
    has a row for each sequence, or all labels end to end; `label_lengths` says how many count.
    The three are host values, which are checked, or flat int32 GPU arrays, which cannot be.
    In `training` the result is (y, gradient), with the gradient of y.sum() for `x`.
    """
    _check_logits("x", x)
    batch_first, training = flag("batch_first", batch_first), flag("training", training)
    steps, batch = steps_and_batch(x, batch_first)
    for name, counts in (("label_lengths", label_lengths), ("lengths", lengths)):
        if isinstance(counts, TensorSpec):
            check_spec(name, counts, [batch], "int32")
    if not isinstance(lengths, TensorSpec):
        lengths = parse_lengths(lengths, steps, batch) or (steps,) * batch
    if not isinstance(label_lengths, TensorSpec | None):
        label_lengths = per_sequence("label_lengths", label_lengths, batch, 0, MAX_LABELS)

    if isinstance(labels, TensorSpec):
        check_dtype("labels", labels, ["int32"])
        if labels.ndim != 1 or label_lengths is None:
            raise ValueError(
                "labels on the GPU must lie end to end on one axis, with label_lengths"
            )
        if isinstance(label_lengths, tuple) and (total := sum(label_lengths)) > labels.size:
            raise ValueError(f"label_lengths add up to {total}, but labels has {labels.size}")
    elif isinstance(label_lengths, TensorSpec):
        raise TypeError("label_lengths can be on the GPU only if labels are")
    else:
        rows = [integers("labels", row) for row in _rows(labels, label_lengths, batch)]
        for index, row in enumerate(rows):
            _check_row(
                index, row, x.shape[-1], lengths[index] if isinstance(lengths, tuple) else steps
            )
        labels, label_lengths = tuple(itertools.chain(*rows)), tuple(map(len, rows))
    return CtcLoss(x, labels, label_lengths, lengths, batch_first, training)


@Operation
def ctc_loss_backward(
    dy: Array, gradient: Array, *, batch_first: bool = False, **keywords: Unpack[Keywords]
) -> Problem:
    """The gradient for the logits: `ctc_loss`'s `gradient`, each sequence's scaled by its `dy`."""
    _check_logits("gradient", gradient)
    batch_first = flag("batch_first", batch_first)
    check_spec("dy", dy, _loss_shape(gradient, batch_first), gradient.dtype)
    return CtcLossBackward(dy, gradient, batch_first)
