"""A cache that forgets what was least recently used, and is read as fast as a dict."""

from __future__ import annotations

from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class Cache(dict[_Key, _Value | None]):
    """Read it with `[]`, which gives None for a miss.

    Keeping an exact order would cost every hit. So the dict itself holds what was used lately, and
    when that is half of `limit`, it replaces the older half. A hit there brings an entry back.
    """

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._older: dict[_Key, _Value | None] = {}

    def __missing__(self, key: _Key) -> _Value | None:
        if (value := self._older.pop(key, None)) is not None:
            self[key] = value
        return value

    def __setitem__(self, key: _Key, value: _Value | None) -> None:
        if len(self) >= self._half and key not in self:
            self._older = dict(self)
            super().clear()
        dict.__setitem__(self, key, value)  # quicker than by super()

    def all_values(self) -> list[_Value]:
        return [value for value in (*self.values(), *self._older.values()) if value is not None]

    def clear(self) -> None:
        self._older = {}
        super().clear()
