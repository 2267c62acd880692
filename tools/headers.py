"""Read one release's headers into ABI facts: names, types and values, in a normal form."""

import operator
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator

# All that cuDNN's headers need from CUDA's, so that no toolkit is required.
CUDA_TYPES = """\
typedef void *cudaStream_t;
typedef void *cudaGraph_t;
typedef enum { MAJOR_VERSION = 0, MINOR_VERSION = 1, PATCH_LEVEL = 2 } libraryPropertyType;
"""
_CUDA_HEADERS = ("cuda_runtime.h", "cuda_runtime_api.h", "driver_types.h", "library_types.h")
_C_TYPES = ("size_t", *(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)))
# These describe the headers' own release. Ask the loaded library instead.
_VERSION_MACRO = re.compile(r"_(MAJOR|MINOR|PATCH|PATCHLEVEL|VERSION|M(AJ|IN)OR_NUMBER)$")
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "<<": operator.lshift}


@dataclass
class Api:
    """What one release declares. Every mapping is keyed by C name, in the headers' order."""

    release: tuple[int, ...]
    macros: dict[str, int | float] = field(default_factory=dict)
    enums: dict[str, dict[str, int]] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)
    # What callers depend on: each field of a struct, or a signature without names and const.
    shapes: dict[str, list[str]] = field(default_factory=dict)


@contextmanager
def cuda_stand_ins() -> Iterator[Path]:
    """An include folder that satisfies cuDNN's references to CUDA's headers."""
    with tempfile.TemporaryDirectory() as folder:
        for name in _CUDA_HEADERS:
            Path(folder, name).touch()
        yield Path(folder)


def read(include: Path) -> Api:
    """Parse ``include/cudnn.h`` and the headers it includes."""
    source = _preprocess(include)
    macros = dict(re.findall(r"^#define (CUDNN_\w+) (\S.*)$", source, re.MULTILINE))
    api = Api(tuple(int(macros[f"CUDNN_{part}"]) for part in ("MAJOR", "MINOR", "PATCHLEVEL")))
    prelude = "".join(f"typedef int {name};" for name in _C_TYPES) + CUDA_TYPES
    numbers: dict[str, Any] = {}
    for node in CParser().parse(prelude + re.sub(r"(?m)^#.*", "", source)).ext:
        if isinstance(node, c_ast.Decl | c_ast.Typedef) and (node.name or "").startswith("cudnn"):
            _declare(api, node, numbers)
    for name, text in macros.items():
        if not _VERSION_MACRO.search(name):
            expression = CParser().parse(f"int x = {text};").ext[0].init
            api.macros[name] = numbers[name] = _evaluate(expression, numbers)
    return api


def _preprocess(include: Path) -> str:
    with cuda_stand_ins() as folder:
        for name in ("stdint.h", "stddef.h", "stdbool.h"):
            (folder / name).touch()
        flags = ["-E", "-P", "-dD", "-undef", "-nostdinc", "-Dbool=_Bool", "-I", str(folder)]
        return subprocess.check_output(["cc", *flags, str(include / "cudnn.h")], text=True)


def _declare(api: Api, node: Any, numbers: dict[str, Any]) -> None:
    inner = node.type.type
    if isinstance(node.type, c_ast.FuncDecl):
        api.functions[node.name] = _text(node)
        api.shapes[node.name] = [_shape(node.type)]
    elif isinstance(inner, c_ast.Enum):
        members = api.enums[node.name] = {}
        value = -1
        for member in inner.values.enumerators:
            value = _evaluate(member.value, numbers) if member.value else value + 1
            members[member.name] = numbers[member.name] = value
    elif isinstance(inner, c_ast.Struct | c_ast.Union) and inner.decls:
        inner.name = None  # Tags come and go between releases.
        api.types[node.name] = _text(node)
        api.shapes[node.name] = [f"{_shape(m.type)} {m.name}" for m in inner.decls]
    else:
        api.types[node.name] = _text(node)
        api.shapes[node.name] = [_shape(node.type)]


def _text(node: Any) -> str:
    text = " ".join(CGenerator().visit(node).split())
    return text.replace("()", "(void)") + ";"


def _shape(node: Any) -> str:
    match node:
        case c_ast.FuncDecl():
            parameters = [_shape(p.type) for p in node.args.params] if node.args else ["void"]
            decayed = (re.sub(r"\[\w*\]$", "*", parameter) for parameter in parameters)
            return f"{_shape(node.type)}({', '.join(decayed)})"
        case c_ast.PtrDecl():
            return f"{_shape(node.type)}*"
        case c_ast.ArrayDecl():
            return f"{_shape(node.type)}[{CGenerator().visit(node.dim) if node.dim else ''}]"
        case c_ast.TypeDecl():
            return _shape(node.type)
    return " ".join(CGenerator().visit(node).split())


def _evaluate(node: Any, numbers: dict[str, Any]) -> Any:
    match node:
        case c_ast.Constant(type="double"):
            return float(node.value)
        case c_ast.Constant():
            return int(node.value.rstrip("uUlL"), 0)
        case c_ast.ID():
            return numbers[node.name]
        case c_ast.UnaryOp(op="-"):
            return -_evaluate(node.expr, numbers)
        case c_ast.BinaryOp():
            left, right = _evaluate(node.left, numbers), _evaluate(node.right, numbers)
            return _OPERATORS[node.op](left, right)
    raise ValueError(f"cannot evaluate {CGenerator().visit(node)}")
