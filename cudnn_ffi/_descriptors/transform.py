"""The descriptor of a tensor transform, and those of a folded data gradient."""

from __future__ import annotations

import math
from typing import NamedTuple, get_type_hints

from cudnn_ffi._arguments import INT32_MAX, Ints, integers, is_sequence, per_axis
from cudnn_ffi._descriptors.base import MAX_RANK, Descriptor, check_descriptor, chosen_library
from cudnn_ffi._descriptors.convolution import ConvolutionDescriptor
from cudnn_ffi._descriptors.geometry import Shape
from cudnn_ffi._descriptors.tensor import MIN_RANK, VECTORISED, FilterDescriptor, TensorDescriptor
from cudnn_ffi._loader import Library
from cudnn_ffi._tensors.spec import layout_name


class Rearrangement(NamedTuple):
    """Padding (cropping, where negative) of the unfolded tensor, and a fold or its inverse."""

    pad_before: Shape
    pad_after: Shape
    factors: Shape
    unfolds: bool

    @classmethod
    def parse(
        cls, rank: int, pad_before: Ints, pad_after: Ints, fold: Ints | None, unfold: Ints | None
    ) -> Rearrangement:
        if fold is not None and unfold is not None:
            raise ValueError("give fold or unfold, not both")
        name, factors = ("fold", fold) if unfold is None else ("unfold", unfold)
        if factors is not None and rank < 3:
            raise ValueError(f"{name} needs a tensor with spatial axes, not one of rank {rank}")
        return cls(
            _pads("pad_before", pad_before, rank),
            _pads("pad_after", pad_after, rank),
            per_axis(name, 1 if factors is None else factors, max(rank - 2, 0), minimum=1),
            unfold is not None,
        )

    def unfolded_shape(self, shape: Shape) -> Shape:
        """The shape of the source once unfolded, if it is to be, and padded."""
        if self.unfolds:
            if shape[1] % math.prod(self.factors):
                raise ValueError(
                    f"unfold={self.factors} needs a multiple of {math.prod(self.factors)} "
                    f"channels, not {shape[1]}"
                )
            spatial = (size * factor for size, factor in zip(shape[2:], self.factors, strict=True))
            shape = shape[0], shape[1] // math.prod(self.factors), *spatial
        padded = tuple(map(sum, zip(shape, self.pad_before, self.pad_after, strict=True)))
        if any(size < min(old, 1) for size, old in zip(padded, shape, strict=True)):
            raise ValueError(
                f"pad_before={self.pad_before} and pad_after={self.pad_after} crop all of {shape}"
            )
        return padded


def _pads(name: str, pads: Ints, rank: int) -> Shape:
    """One value for every axis. A lone number pads the spatial axes."""
    if not is_sequence(pads):
        return ((0, 0) + integers(name, pads) * rank)[:rank]
    if len(integers(name, pads)) != rank:
        raise ValueError(f"{name} needs a value for each of {rank} axes, N and C too, not {pads}")
    return per_axis(name, pads, rank, minimum=-INT32_MAX)


class TensorTransformDescriptor(Descriptor):
    """A change of layout, with padding and with folding of spatial blocks into channels.

    `pad_before` and `pad_after` have a value for every axis, N and C included, and crop where
    negative. They apply before `fold` and after `unfold`, which have a value for each spatial axis.
    """

    _c_name = "TensorTransform"
    _shown = ("layout", "pad_before", "pad_after", "fold", "unfold")

    def __init__(
        self,
        *,
        layout: str = "NCHW",
        pad_before: Ints = 0,
        pad_after: Ints = 0,
        fold: Ints | None = None,
        unfold: Ints | None = None,
        library: Library | None = None,
    ) -> None:
        given = (("pad_before", pad_before, 0), ("pad_after", pad_after, 0))
        given += (("fold", fold, 2), ("unfold", unfold, 2))  # type: ignore[assignment]
        ranks = [
            len(integers(name, each)) + more for name, each, more in given if is_sequence(each)
        ]
        self._rank = rank = ranks[0] if ranks else MIN_RANK
        if not 3 <= rank <= MAX_RANK:
            raise ValueError(f"pad_before, pad_after and fold must suit 3 to 8 axes, not {rank}")
        change = Rearrangement.parse(rank, pad_before, pad_after, fold, unfold)
        layout = layout_name(layout, also=[VECTORISED])
        chosen_library(library).require("tensor_transform")
        super().__init__(library)
        extra = max(MIN_RANK - rank, 0)
        self._set(
            "cudnnSetTensorTransformDescriptor",
            rank + extra,
            self._constant(f"CUDNN_TENSOR_{layout}"),
            change.pad_before + (0,) * extra,
            change.pad_after + (0,) * extra,
            change.factors + (1,) * extra,
            self._constant("CUDNN_TRANSFORM_UNFOLD" if change.unfolds else "CUDNN_TRANSFORM_FOLD"),
        )

    def _read(self) -> tuple[str, Rearrangement]:
        rank = self._rank
        (layout,), before, after, factors, (direction,) = self._get(
            "cudnnGetTensorTransformDescriptor", max(rank, MIN_RANK)
        )
        return layout.removeprefix("CUDNN_TENSOR_"), Rearrangement(
            tuple(before[:rank]),
            tuple(after[:rank]),
            tuple(factor or 1 for factor in factors[: rank - 2]),  # cuDNN's own have 0 for none
            direction == "CUDNN_TRANSFORM_UNFOLD",
        )

    @property
    def layout(self) -> str:
        return self._read()[0]

    @property
    def pad_before(self) -> Shape:
        return self._read()[1].pad_before

    @property
    def pad_after(self) -> Shape:
        return self._read()[1].pad_after

    @property
    def fold(self) -> Shape | None:
        change = self._read()[1]
        return None if change.unfolds else change.factors

    @property
    def unfold(self) -> Shape | None:
        change = self._read()[1]
        return change.factors if change.unfolds else None

    def destination(self, source: TensorDescriptor) -> TensorDescriptor:
        """The tensor that `source` becomes. A fold rounds sizes up, as if padded with zeros."""
        check_descriptor("source", source, TensorDescriptor, self.library)
        if len(source.shape) != self._rank:
            raise ValueError(f"source needs the transform's {self._rank} axes, not {source.shape}")
        self._read()[1].unfolded_shape(source.shape)  # cuDNN accepts what does not fit
        result = TensorDescriptor._blank(self.library)
        result._rank = self._rank
        self._get("cudnnInitTransformDest", source.handle, result.handle)
        return result


class FoldedDescriptors(NamedTuple):
    """A strided data gradient as one of stride 1, and the transforms that lead there and back."""

    folded_filter: FilterDescriptor
    padded_diff: TensorDescriptor
    folded_conv: ConvolutionDescriptor
    folded_grad: TensorDescriptor
    filter_fold: TensorTransformDescriptor
    diff_pad: TensorTransformDescriptor
    grad_fold: TensorTransformDescriptor
    grad_unfold: TensorTransformDescriptor


def check_foldable(axes: int, dilation: Shape, groups: int) -> None:
    """cuDNN returns descriptors for groups and dilation too, but they do not fit together."""
    if axes > 2 or groups > 1 or max(dilation) > 1:
        raise ValueError(
            "fold needs a convolution in 1 or 2 dimensions without groups or dilation, not "
            f"{axes} dimensions with groups={groups} and dilation={dilation}"
        )


def folded_backward_data_descriptors(
    w: FilterDescriptor,
    dy: TensorDescriptor,
    conv: ConvolutionDescriptor,
    dx: TensorDescriptor,
    *,
    layout: str = "NCHW",
) -> FoldedDescriptors:
    """The eight descriptors of cuDNN's folded data gradient, with folded tensors in `layout`."""
    check_descriptor("conv", conv, ConvolutionDescriptor)
    library = conv.library
    library.require("folding")
    check_descriptor("dy", dy, TensorDescriptor, library)
    check_descriptor("dx", dx, TensorDescriptor, library)
    if (expected := conv.output_shape(dx, w)) != dy.shape:
        raise ValueError(f"dy must have the convolution's output shape {expected}, not {dy.shape}")
    check_foldable(len(conv.stride), conv.dilation, conv.groups)
    if conv.mode != "cross_correlation":
        raise ValueError("conv must be a cross-correlation to be folded: reverse the filter first")
    blanks = [kind._blank(library) for kind in get_type_hints(FoldedDescriptors).values()]
    for blank in blanks:
        vars(blank).update(_rank=len(dx.shape), _axes=conv._axes, _dtype=conv.dtype)
    library.checked.cudnnGetFoldedConvBackwardDataDescriptors(
        library.ffi.NULL,  # the handle is not used, and making one would need a GPU
        *(descriptor.handle for descriptor in (w, dy, conv, dx)),
        conv._constant(f"CUDNN_TENSOR_{layout_name(layout)}"),
        *(blank.handle for blank in blanks),
    )
    folded = FoldedDescriptors._make(blanks)
    folded.folded_conv._set_math(conv.allow_tf32)
    return folded
