"""Graphs that differ only in their lengths, and so can share kernels and the verdicts on them."""

from __future__ import annotations

from cudnn_ffi._backend.description import Description
from cudnn_ffi._backend.descriptor import BackendDescriptor, finalized
from cudnn_ffi._backend.target import Target
from cudnn_ffi._cuda.site import current_site


class Lineage:
    """The first of them is compiled for its own shape. Only a second shows that lengths change."""

    def __init__(self, first: str) -> None:
        self.first = first
        self.proven: set[str] = set()  # engines, by name
        self._kernels: BackendDescriptor | None = None

    def kernels(self, graph: BackendDescriptor) -> BackendDescriptor:
        """cuDNN's kernel cache."""
        if self._kernels is None:
            self._kernels = finalized(graph.library, "kernel_cache", operation_graph=graph)
        return self._kernels


def lineage_of(target: Target, description: Description, fingerprint: str) -> Lineage | None:
    """None for a graph that is to be compiled for its shape alone."""
    if not (description.fixed_sizes and target.handle and target.library.features.kernel_cache):
        return None
    known = current_site().executables  # which bounds how many are kept
    key = Lineage, target.library, description.fixed_sizes, description.topology()
    lineage: Lineage = known[key] or Lineage(fingerprint)
    known[key] = lineage
    return None if lineage.first == fingerprint else lineage
