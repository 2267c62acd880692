"""An operation whose first parameter, `arrays`, is a list."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from cudnn_ffi._calling.operation import Operation
from cudnn_ffi._calling.plan import Plan
from cudnn_ffi._cuda.arrays import spec_of
from cudnn_ffi._planning.problem import Problem

_T = TypeVar("_T")


def numbered(arrays: Iterable[_T]) -> dict[str, _T]:
    return {f"x{index}": array for index, array in enumerate(arrays)}


class Variadic(Operation):
    """The arrays travel as the keywords x0, x1 and so on, so all else sees an ordinary call."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(**self._spread(args, kwargs))

    def plan(self, /, *args: Any, **kwargs: Any) -> Plan:
        """Choose an engine without running it. A `TensorSpec` may stand for any array."""
        return super().plan(**self._spread(args, kwargs))

    @functools.cached_property
    def _good_forms(self) -> set[tuple[Any, ...]]:
        """The counts of positional arguments, with the keywords, that fit the signature."""
        return set()

    def _spread(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        if (form := (len(args), *kwargs)) not in self._good_forms:
            super()._name_arguments(args, kwargs)  # which refuses, but is slow for every call
            self._good_forms.add(form)
        arguments = dict(zip(self._positional, args, strict=False), **kwargs)
        if not isinstance(arrays := arguments.pop("arrays"), (list, tuple)):
            raise TypeError(f"arrays must be a list or a tuple, not a {type(arrays).__name__}")
        if not arrays:
            raise ValueError("arrays must not be empty")
        return numbered(arrays) | arguments

    def _name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(kwargs)

    def _problem_for(self, arguments: Mapping[str, Any]) -> Problem:
        given = ((name, each) for name, each in arguments.items() if name[1:].isdigit())
        return super()._problem_for({**arguments, "arrays": [spec_of(*each) for each in given]})
