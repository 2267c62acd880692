"""cuDNN's enums, the same on every release: ``DataType.FLOAT``, ``Status.BAD_PARAM``.

``cudnnDataType_t`` is ``DataType``, and its members drop the words they all begin with. A member's
``value`` is its C name, since the number depends on the release. Pass members to the functions of
``library.checked``, or get the number with ``getattr(library.checked, member.value)``.
"""

import enum as _enum
import itertools as _itertools
from typing import Any as _Any

from cudnn_ffi._loader import catalog as _catalog


def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return __dir__()
    c_names = _catalog.enums().get(f"cudnn{name}_t")
    if c_names is None:
        raise AttributeError(f"cuDNN has no enum cudnn{name}_t")
    made = _enum.Enum(name, _members(name, c_names), module=__name__)  # type: ignore[misc]
    return globals().setdefault(name, made)


def __dir__() -> list[str]:
    return sorted(name.removeprefix("cudnn").removesuffix("_t") for name in _catalog.enums())


def _members(enum_name: str, c_names: list[str]) -> dict[str, str]:
    # Sentinels such as CUDNN_HEUR_MODES_COUNT have no say in the prefix.
    voters = [name.split("_")[:-1] for name in c_names if not name.endswith("_COUNT")]
    if len(voters) == 1:
        voters.append([word if word in f"CUDNN{enum_name.upper()}" else "" for word in voters[0]])
    members = {}
    for c_name in c_names:
        words = c_name.split("_")
        columns = zip(words[:-1], *voters, strict=False)
        dropped = len(list(_itertools.takewhile(lambda column: len(set(column)) == 1, columns)))
        if words[dropped][0].isdigit():
            dropped -= 1
        members["_".join(words[dropped:])] = c_name
    return members
