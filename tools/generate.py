"""Regenerate cdefs/ and the docs' feature table from the headers of every cuDNN release.

    python -m tools.generate

Needs a C preprocessor. The first run downloads each release once (some 35 GB) and keeps only its
headers. It writes nothing if a release breaks the ABI in a way that one cdef per major can't cover.
"""

import itertools
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import build_ffi
from tools import fetch, headers
from tools.headers import Api

ROOT = Path(__file__).parent.parent
# Constants that moved or went within a major. The loader takes each release's own value from the
# table, so listing one here is all it needs, once a person has seen that the change is real.
UNSTABLE_CONSTANTS = {
    "CUDNN_ATTR_KERNEL_CACHE_IS_ENGINECFG_KERNEL_CACHED",
    "CUDNN_ATTR_OPERATION_BLOCK_SCALE_QUANTIZE_DENOM_FACTOR_MODE",
    # 9.10.0 alone numbers these differently.
    "CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR",
    "CUDNN_BACKEND_OPERATION_BLOCK_SCALE_DEQUANTIZE_DESCRIPTOR",
    "CUDNN_BACKEND_OPERATION_BLOCK_SCALE_QUANTIZE_DESCRIPTOR",
    "CUDNN_BACKEND_OPERATION_CONTRACT_BAND_MATRIX_DESCRIPTOR",
    "CUDNN_BACKEND_OPERATION_EXPAND_BAND_MATRIX_DESCRIPTOR",
}


def dotted(release: Sequence[int]) -> str:
    return ".".join(map(str, release))


def breaks(old: Api, new: Api) -> Iterator[str]:
    """The changes that would make ``new``'s declarations wrong for ``old``'s library."""
    before, after = _facts(old), _facts(new)
    for name, (kind, fact) in before.items():
        if name in UNSTABLE_CONSTANTS:
            continue
        if name not in after:
            yield f"{name} was removed"
        elif name in old.shapes:
            # A struct may gain fields at its end: the older library never reads them.
            if old.shapes[name] != new.shapes[name][: len(old.shapes[name])]:
                yield f"{name} changed from `{fact}` to `{after[name][1]}`"
        elif (kind, fact) != after[name] and not name.endswith(("_COUNT", "_COUNTS")):
            yield f"{name} changed from {fact} to {after[name][1]}"


def cdef(api: Api) -> str:
    """The declarations of one release, as cffi takes them."""
    macros = [f"#define {n} {v}" for n, v in sorted(api.macros.items()) if isinstance(v, int)]
    enums = [
        "\n".join(
            ["typedef enum {", *(f"    {n} = {v}," for n, v in members.items()), f"}} {name};"]
        )
        for name, members in sorted(api.enums.items())
    ]
    sections = [
        [f"// The ABI of cuDNN {dotted(api.release)}. Written by tools/generate.py: do not edit."],
        headers.CUDA_TYPES.splitlines(),
        macros,
        enums,
        list(api.types.values()),
        [text for _, text in sorted(api.functions.items())],
    ]
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


def availability(apis: Sequence[Api]) -> str:
    """The table of what each release has, as JSON with one name per line.

    A name maps to its spans ``[first, last, kind, fact]``: runs of releases that agree on it.
    The kind of an enumerator is the name of its enum.
    """
    facts = [(dotted(api.release), _facts(api)) for api in apis]
    lines = []
    for name in sorted({name for _, known in facts for name in known}):
        spans = []
        for fact, run in itertools.groupby(facts, key=lambda entry: entry[1].get(name)):
            releases = [release for release, _ in run]
            if fact:
                spans.append([releases[0], releases[-1], *fact])
        lines.append(f"{json.dumps(name)}: {json.dumps(spans)}")
    releases = json.dumps([release for release, _ in facts])
    return f'{{"releases": {releases},\n"names": {{\n' + ",\n".join(lines) + "\n}}\n"


def outputs(apis: Sequence[Api]) -> dict[str, str]:
    """The contents of cdefs/ by file name, for releases given oldest first."""
    problems = [
        f"{dotted(old.release)} -> {dotted(new.release)}: {problem}"
        for old, new in itertools.pairwise(apis)
        if old.release[0] == new.release[0]
        for problem in breaks(old, new)
    ]
    if problems:
        raise ValueError("\n".join(["The ABI changed within a major release:", *problems]))
    newest = {api.release[0]: api for api in apis}
    files = {f"cudnn{major}.h": cdef(api) for major, api in newest.items()}
    return {**files, "availability.json": availability(apis)}


def _facts(api: Api) -> dict[str, tuple[str, Any]]:
    return {
        **{name: ("macro", value) for name, value in api.macros.items()},
        **dict.fromkeys(api.enums, ("enum", None)),
        **{n: (enum, v) for enum, members in api.enums.items() for n, v in members.items()},
        **{name: ("type", text) for name, text in api.types.items()},
        **{name: ("function", text) for name, text in api.functions.items()},
    }


def main() -> None:
    apis = [headers.read(fetch.headers(package)) for package in fetch.offered()]
    try:
        files = outputs(apis)
    except ValueError as error:
        sys.exit(str(error))
    for name, text in files.items():
        (ROOT / "cdefs" / name).write_text(text)
    build_ffi.build()
    from tools import feature_table  # It imports the package, which reads what was just built.

    feature_table.write()
    for api in apis:
        print(f"{dotted(api.release):8} {len(api.functions)} functions, {len(api.enums)} enums")


if __name__ == "__main__":
    main()
