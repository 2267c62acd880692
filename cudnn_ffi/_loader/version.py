"""Release numbers, and the ways a caller can ask for some."""

import re
from collections.abc import Callable
from typing import NamedTuple

VersionRequest = str | int | tuple[int, ...] | list[int]


class Version(NamedTuple):
    """A cuDNN release. It compares with plain tuples: ``version >= (8, 5)``."""

    major: int
    minor: int
    patch: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}.{self.patch}"


def parse(text: str) -> Version:
    return Version(*map(int, text.split(".")))


def from_number(number: int) -> Version:
    """Decode cudnnGetVersion(), which gained a digit with cuDNN 9: 8907, then 90000."""
    major, rest = divmod(number, 10_000 if number >= 90_000 else 1000)
    return Version(major, *divmod(rest, 100))


def matcher(request: VersionRequest | None) -> Callable[[Version], bool]:
    """A test for versions. 9, "==8.9" and (8, 9) are prefixes, and ">=8.5,<10" is a range."""
    if request is None:
        return lambda version: True
    # Imported here because it takes longer than the rest of the package.
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    if isinstance(request, float):
        raise TypeError(f"version {request} must be a string: as numbers, 9.1 and 9.10 are equal")
    text = ".".join(map(str, request)) if isinstance(request, tuple | list) else str(request)
    try:
        wanted = SpecifierSet(",".join(map(_as_prefix, text.split(","))))
    except InvalidSpecifier:
        raise ValueError(f"version must be like '9', '8.9' or '>=8.5,<10', not {text!r}") from None
    return lambda version: str(version) in wanted


def _as_prefix(clause: str) -> str:
    match = re.fullmatch(r"\s*(==|!=)?\s*(\d+(?:\.\d+){0,2})(?:\.\d+|\.\*)?\s*", clause)
    return f"{match[1] or '=='}{match[2]}.*" if match else clause
