"""Cross-entropy."""

from __future__ import annotations

import numpy as np

import cudnn_ffi as cudnn
from cudnn_ffi._tensors.dtypes import compute_dtype
from cudnn_ffi._verify.case import Case
from cudnn_ffi._verify.tape import Data, Tensor, gradients


def entropy(logits: Tensor, labels: Data, ignore_index: int, reduction: str) -> Tensor:
    axis = min(1, len(logits.shape) - 1)
    counts = labels != ignore_index
    classes = np.moveaxis(np.eye(logits.shape[axis])[labels * counts] * counts[..., None], -1, axis)
    losses: Tensor = ((logits.logsumexp(axis) - logits) * classes).sum(axis).reshape(*labels.shape)
    if reduction == "none":
        return losses
    return losses.sum(None).reshape() * (
        1 / max(int(counts.sum()), 1) if reduction == "mean" else 1
    )


def cross_entropy(case: Case) -> None:
    shape, classes = case.shape(case.between(0, 3), 300), case.size(129)
    logits = case.tensor(case.normal((*shape[:1], classes, *shape[1:]), 3) + case.pick(0, -100))
    ignored, reduction = case.pick(-100, 0, 255), case.pick("mean", "mean", "sum", "none")
    labels = np.where(case.rng.random(shape) < 0.2, ignored, case.rng.integers(0, classes, shape))
    loss, wide = entropy(logits, labels, ignored, reduction), compute_dtype(case.dtype)
    arguments = {"logits": logits, "labels": Tensor(labels, dtype=case.pick("int32", "int64"))}
    settings = {**arguments, "ignore_index": ignored, "reduction": reduction}
    is_undefined = reduction == "mean" and (labels == ignored).all()
    expected = {"loss": loss * (np.nan if is_undefined else 1)}
    case.check(cudnn.cross_entropy, settings, expected, sizes={"loss": 1}, out_dtype=wide)
    dloss = case.normal(loss.shape, labels.size if reduction == "mean" else 1, wide)
    (dlogits,) = gradients([(loss, dloss)], logits)
    sizes = {"dlogits": max(abs(dlogits).max(), 0.1) / 4}
    case.check(
        cudnn.cross_entropy_backward,
        {"dloss": dloss, **settings},
        {"dlogits": dlogits},
        sizes=sizes,
    )
