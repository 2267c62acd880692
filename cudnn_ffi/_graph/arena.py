"""One block of memory for all intermediates, which share it by lifetime."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Mapping, Sequence

_ALIGNMENT = 256


def offsets_in_arena(
    sizes: Mapping[str, int], steps: Sequence[Iterable[str]]
) -> tuple[dict[str, int], int]:
    """The offset of each buffer, and the arena's size. Each step names the buffers that it uses."""
    last = {name: index for index, names in enumerate(steps) for name in names}
    rounded = {name: size + -size % _ALIGNMENT for name, size in sizes.items()}
    arena, offsets = _Arena(), dict[str, int]()
    for index, names in enumerate(steps):
        own = [name for name in dict.fromkeys(names) if name in sizes]
        for name in sorted((n for n in own if n not in offsets), key=lambda n: -sizes[n]):
            offsets[name] = arena.take(rounded[name])
        for name in (name for name in own if last[name] == index):
            arena.give_back(offsets[name], rounded[name])
    return offsets, arena.size


class _Arena:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # starts and ends, in order

    def take(self, size: int) -> int:
        """From the smallest gap that fits, or else from the end."""
        gaps = self._gaps
        if fitting := [(end - start, start) for start, end in gaps if end - start >= size]:
            start, end = gaps.pop(bisect.bisect_left(gaps, (min(fitting)[1], 0)))
            self.give_back(start + size, end - start - size)
            return start
        start = gaps.pop()[0] if gaps and gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        if not size:
            return
        gaps, end = self._gaps, start + size
        index = bisect.bisect_left(gaps, (start, 0))
        if index < len(gaps) and gaps[index][0] == end:
            end = gaps.pop(index)[1]
        if index and gaps[index - 1][1] == start:
            start = gaps.pop(index := index - 1)[0]
        gaps.insert(index, (start, end))
