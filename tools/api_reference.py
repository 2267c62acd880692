"""Write docs/api.md and cudnn_ffi/__init__.pyi from the public names.

python -m tools.api_reference
"""

import functools
import importlib
import inspect
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import cudnn_ffi
from tools import stub

PAGE = Path(__file__).parent.parent / "docs" / "api.md"
MODULES = "cudnn_ffi.onnx", "cudnn_ffi.onnx.backend", "cudnn_ffi.compat.cupyx"
INTRODUCTION = """\
# API reference

<!-- Written by `python -m tools.api_reference`: edit the docstrings, not this page. -->

These names, `cudnn_ffi.enums` and the command line are all that is public. Every operation has a
`plan` method, and its `**keywords` are those of [operations.md](operations.md#common-keywords).
"""


def call_form(name: str, function: object) -> str:
    """The signature without annotations, which are for type checkers."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def summary(value: object) -> str:
    text = inspect.cleandoc(value.__doc__ or "").replace("``", "`")
    return re.sub(r"(?m)^    (\w+): ", r"- `\1`: ", text)  # the items under "Args:"


def members(kind: type) -> Iterator[str]:
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("cudnn_ffi")]
    found = {name: value for base in ours for name, value in vars(base).items()}
    for name, value in found.items():
        if name.startswith("_"):
            continue
        if isinstance(value, (property, functools.cached_property)):
            yield f"- `{name}` {' '.join(summary(value).split())}".rstrip()
        elif inspect.isfunction(value) or isinstance(value, classmethod):
            form = call_form(name, getattr(kind, name))
            yield f"- `{form}` {' '.join(summary(value).split())}".rstrip()
        elif hasattr(value, "plan"):
            yield f"- `{name}(...)` {' '.join(summary(value).split())}"
    yield from (f"- `{name}`" for name in getattr(kind, "_fields", ()))


def entry(name: str, value: object) -> str:
    parts = [f"### {name}"]
    is_class = isinstance(value, type)
    if is_class and issubclass(value, Exception):
        parts.append(f"Bases: {', '.join(f'`{base.__name__}`' for base in value.__bases__)}.")
    elif not is_class or ("__init__" in vars(value) and name not in NOT_CONSTRUCTED):
        form = textwrap.fill(call_form(name, value), 96, subsequent_indent="    ")
        parts.append(f"```text\n{form}\n```")
    parts += [summary(value), "\n".join(members(value)) if is_class else ""]
    return "\n\n".join(filter(None, parts))


def section(name: str, value: object) -> str:
    if not isinstance(value, type):
        return "Operations" if hasattr(value, "plan") else "Functions"
    if issubclass(value, Exception):
        return "Errors"
    return "Descriptors" if "Descriptor" in name else "Classes"


# Functions hand these out; their constructors are not public.
NOT_CONSTRUCTED = {
    "GraphPlan",
    "GraphTensor",
    "BoundCall",
    "DeviceRecord",
    "Installation",
    "Library",
    "Model",
    "Plan",
    "Recording",
}


def page() -> str:
    sections = {
        name: [] for name in ("Functions", "Operations", "Classes", "Descriptors", "Errors")
    }
    for name in sorted(cudnn_ffi.__all__):
        if not inspect.ismodule(value := getattr(cudnn_ffi, name)):
            sections[section(name, value)].append(entry(name, value))
    for module in MODULES:
        names = importlib.import_module(module).__all__
        values = {name: getattr(sys.modules[module], name) for name in names}
        own = (entry(n, value) for n, value in values.items() if not inspect.ismodule(value))
        sections[module] = [summary(sys.modules[module]), *own]
    texts = ("\n\n".join([f"## {title}", *entries]) for title, entries in sections.items())
    return INTRODUCTION + "\n" + "\n\n".join(texts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    stub.FILE.write_text(stub.text(), encoding="utf-8")
