"""The committed cdefs agree with real headers, with the C compiler as the judge."""

import importlib
import subprocess

import pytest

from cudnn_ffi._loader import Version, catalog
from tools import fetch, generate, headers


def include_folder(build):
    return next(fetch.build(build).rglob("cudnn.h")).parent


@pytest.mark.parametrize("build", ["7.6.5", "8.9.7", "9.29"])
def test_the_cdefs_are_what_the_generator_writes(build):
    api = headers.read(include_folder(build))
    committed = generate.ROOT / "cdefs" / f"cudnn{api.release[0]}.h"
    assert generate.cdef(api) == committed.read_text()


@pytest.mark.parametrize("build", ["7.6.5", "8.4.1", "8.9.7", "9.19", "9.29"])
def test_the_compiler_agrees(build, tmp_path):
    include = include_folder(build)
    api = headers.read(include)
    ffi = importlib.import_module(f"cudnn_ffi._abi.cudnn{api.release[0]}").ffi
    spans = {name: catalog.lookup(name, Version(*api.release)) for name in catalog.names()}
    spans = {name: span for name, span in spans.items() if span}
    assert {name for name, span in spans.items() if span.kind == "function"} == set(api.functions)

    claims, lines = [], ["#include <stddef.h>", "#include <stdint.h>", headers.CUDA_TYPES]
    lines += ["#define __LIBRARY_TYPES_H__", "#include <cudnn.h>"]
    for name, span in spans.items():
        if span.kind == "function":
            # The cdef's declaration, which is the newest of this major: a conflict is an error.
            same_major = [s for s in catalog.spans(name) if s.first.major <= api.release[0]]
            lines.append(same_major[-1].fact)
        elif name == "cudnnRuntimeTag_t":  # Declared, but never defined.
            continue
        elif span.kind in ("type", "enum"):
            claims.append(f"sizeof({name}) == {ffi.sizeof(name)}")
            if ffi.typeof(name).kind == "struct":
                for member, field in ffi.typeof(name).fields:
                    claims.append(f"offsetof({name}, {member}) == {field.offset}")
        else:
            claims.append(f"{name} == {span.fact}")
    assert len(claims) > 300
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    (tmp_path / "judge.c").write_text("\n".join(lines))
    with headers.cuda_stand_ins() as cuda:
        command = ["cc", "-fsyntax-only", "-w", "-I", include, "-I", cuda, tmp_path / "judge.c"]
        result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:3000]


BASE = """
typedef enum { CUDNN_A, CUDNN_B, CUDNN_THING_COUNT } cudnnThing_t;
typedef struct { int a; float b; } cudnnPair_t;
int cudnnUse(cudnnThing_t thing, int sizes[]);
"""


@pytest.fixture
def outputs_after(tmp_path):
    def run(old, new):
        apis = []
        for minor, text in enumerate([BASE, BASE.replace(old, new)]):
            version = (
                f"#define CUDNN_MAJOR 9\n#define CUDNN_MINOR {minor}\n#define CUDNN_PATCHLEVEL 0"
            )
            (tmp_path / "cudnn.h").write_text(version + text)
            apis.append(headers.read(tmp_path))
        return generate.outputs(apis)

    return run


@pytest.mark.parametrize(
    ("old", "new", "culprit"),
    [
        ("CUDNN_A, CUDNN_B", "CUDNN_B, CUDNN_A", "CUDNN_A changed"),
        ("int a; float b;", "float b; int a;", "cudnnPair_t changed"),
        ("int a; float b;", "int b; float a;", "cudnnPair_t changed"),
        ("int sizes[]", "long sizes[]", "cudnnUse changed"),
        ("cudnnUse", "cudnnUse_v2", "cudnnUse was removed"),
    ],
)
def test_a_break_within_a_major_is_refused(outputs_after, old, new, culprit):
    with pytest.raises(ValueError, match=culprit):
        outputs_after(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [("CUDNN_B,", "CUDNN_B, CUDNN_C,"), ("float b;", "float b; int c;"), ("int sizes[]", "int *n")],
)
def test_a_compatible_change_is_taken(outputs_after, old, new):
    assert new.split()[-1].strip(",") in outputs_after(old, new)["cudnn9.h"]
