"""One row of the table of faults, and the engines that a row can rule out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from cudnn_ffi._backend.description import Description
from cudnn_ffi._loader.version import Version, parse

# The releases that have run on a GPU with just their own rows. Any other may have the faults of
# its neighbours among these, and is given them.
_MEASURED = """
    8.7.0 8.8.1 8.9.7
    9.0.0 9.1.1 9.2.1 9.3.0 9.4.0 9.5.1 9.6.0 9.7.1 9.8.0 9.9.0
    9.10.2 9.11.1 9.12.0 9.13.1 9.14.0 9.15.1 9.16.0 9.17.1 9.18.1 9.19.0 9.19.1
    9.20.0 9.21.1 9.22.0 9.23.2 9.24.1 9.25.1 9.26.1 9.27.0 9.28.1 9.29.0
"""
MEASURED = tuple(map(parse, _MEASURED.split()))


class Offer(NamedTuple):
    """An engine that cuDNN offers for a graph."""

    graph: Description
    engine: int
    knobs: dict[int, int]  # values by the number of their type
    notes: frozenset[str]  # members of enums.BackendNumericalNote and BackendBehaviorNote
    is_promoted: bool = False  # over the engine that cuDNN put first

    @property
    def is_compiled(self) -> bool:
        return "RUNTIME_COMPILATION" in self.notes


@dataclass(frozen=True)
class Fault:
    """A row with `rules_out` bars engines by itself. For any other, an operation asks by name."""

    condition: str
    remedy: str
    evidence: str
    since: tuple[int, ...] = ()
    before: tuple[int, ...] | None = None
    gpus: tuple[int, int] | None = None  # the first and last compute capability, 90 for 9.0
    rules_out: Callable[[Offer], object] | None = None
    is_asked: bool = True  # False if no code asks for it: its remedy, if any, is always taken
    is_offset: bool = False  # whether the remedy would make a right result wrong
    is_exact: bool = False  # whether its ends are known, so that no neighbour is given it

    def is_in(self, version: Version) -> bool:
        releases = [version] if self.is_exact else _with_neighbours(version)
        return any(
            each >= self.since and (self.before is None or each < self.before) for each in releases
        )

    def is_on(self, capability: int) -> bool:
        return self.gpus is None or self.gpus[0] <= capability <= self.gpus[1]


@functools.cache
def _with_neighbours(version: Version) -> list[Version]:
    if version in MEASURED:
        return [version]
    earlier = [each for each in MEASURED if each < version]
    later = [each for each in MEASURED if each > version]
    return [*earlier[-1:], version, *later[:1]]


def engines(
    operation: str,
    *numbers: int,
    alone: bool = True,
    where: Callable[[Offer], object] = lambda offer: True,
) -> Callable[[Offer], bool]:
    """Engines by number. cuDNN numbers those of an operation `alone` apart from its fusions."""

    def rules_out(offer: Offer) -> bool:
        is_meant = offer.graph.has(operation) and (len(offer.graph.nodes) == 1) == alone
        return is_meant and offer.engine in numbers and bool(where(offer))

    return rules_out
