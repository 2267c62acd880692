"""Which keys a query sees by its position alone: causal masks and sliding windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from cudnn_ffi._arguments import choice, flag, integer, is_sequence

Corner = Literal["top_left", "bottom_right"]
Window = Sequence[int | None]


@dataclass(frozen=True)
class Band:
    """Query i sees the keys from `left` before its diagonal to `right` after it; None is all."""

    left: int | None = None
    right: int | None = None
    from_end: bool = False  # whether the diagonal ends at the last query and key

    @classmethod
    def parse(cls, causal: object, window: Any) -> Band:
        is_named = isinstance(causal, str)
        from_end = is_named and choice("causal", causal, get_args(Corner)) == "bottom_right"
        if window is not None and not (is_sequence(window) and len(window) == 2):
            raise ValueError(f"window must be (left, right), each a count or None, not {window!r}")
        sides = (None, None) if window is None else window
        left, right = (None if n is None else integer("window", n, minimum=0) for n in sides)
        return cls(left, 0 if is_named or flag("causal", causal) else right, from_end)

    def simplified(self, queries: int, keys: int, has_lengths: bool, is_measured: bool) -> Band:
        """Without bounds that hide nothing. If it `is_measured` from, the diagonal stays."""
        behind, ahead = (keys - 1, queries - 1) if self.from_end else (queries - 1, keys - 1)
        left = None if self.left is None or self.left >= behind else self.left
        right = None if self.right is None or self.right >= ahead else self.right
        matters = is_measured or (left, right) != (None, None)
        return Band(left, right, self.from_end and matters and (has_lengths or queries != keys))


EVERYTHING, CAUSAL = Band(), Band(right=0)
