"""Our one kernel, which moves data as cuDNN cannot: by any strides, an index, or to any type.

It is PTX text that the driver compiles, so it needs no toolkit. Sizes and strides are parameters,
so that a process loads only a few forms of it.
"""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from cudnn_ffi._cuda import driver
from cudnn_ffi._cuda.context import Context

THREADS = 256
ITEMS = 4  # elements that a thread loads before it stores any, so that their latencies overlap

# The parameter is an array of 64-bit words: these, then `AXIS_WORDS` for each axis, innermost
# first. Strides and `step`, that of the indexed axis, count bytes.
WORDS = "target", "source", "index", "count", "step", "limit", "ignored", "missing"
AXIS_WORDS = "size", "multiplier", "shift", "target", "source", "index"

# How each type lies in memory. A number stands for that many bytes, which are moved as they are.
_STORED = {"float16": "u16", "bfloat16": "u16", "float32": "u32", "float64": "u64"}
_STORED |= {"bool": "u8", "int8": "s8", "uint8": "u8", "int32": "s32", "int64": "s64"}
_STORED |= {"float8_e4m3fn": "u8", "float8_e5m2": "u8"}
_STORED |= {"1": "u8", "2": "u16", "4": "u32", "8": "u64", "16": "v2.u64"}

# From the register %bits to the one that is named after its type, and back.
_UNPACK = {
    "float16": ("f32", ["cvt.u16.u64 %f16, %bits", "cvt.f32.f16 %f32, %f16"]),
    "bfloat16": ("f32", ["cvt.u32.u64 %f32, %bits", "shl.b32 %f32, %f32, 16"]),
    "float32": ("f32", ["cvt.u32.u64 %f32, %bits"]),
    "float64": ("f64", ["mov.b64 %f64, %bits"]),
}
_PACK = {
    "float16": ("f16", ["cvt.u64.u16 %bits, %f16"]),
    "bfloat16": (  # to nearest even, on GPUs that have no instruction for it too
        "f32",
        [
            "setp.nan.f32 %p, %f32, %f32",
            "bfe.u32 %a, %f32, 16, 1",
            "add.u32 %a, %a, 32767",
            "add.u32 %a, %a, %f32",
            "shr.u32 %a, %a, 16",
            "selp.b32 %a, 32704, %a, %p",
            "cvt.u64.u32 %bits, %a",
        ],
    ),
    "float32": ("f32", ["cvt.u64.u32 %bits, %f32"]),
    "float64": ("f64", ["mov.b64 %bits, %f64"]),
}


def _hex(number: float) -> str:
    return f"0f{struct.pack('>f', number).hex()}"


def _to_fp8(digits: int, least: int, largest: float) -> list[str]:
    """To nearest even, saturating, on any GPU. 2**`least` is the smallest normal number."""
    dropped = 23 - digits
    lift = _hex(2.0 ** (least + dropped))  # beside which a subnormal's unit is the last bit
    return [
        *("and.b32 %a, %f32, 2147483647", f"min.f32 %a, %a, {_hex(largest)}"),
        *(f"bfe.u32 %b, %a, {dropped}, 1", "add.u32 %b, %b, %a"),
        f"sub.u32 %b, %b, {(126 + least << 23) - (1 << dropped - 1) + 1}",
        *(f"shr.u32 %b, %b, {dropped}", f"setp.lt.f32 %p, %a, {_hex(2.0**least)}"),
        *(f"add.f32 %a, %a, {lift}", "@%p and.b32 %b, %a, 127"),
        *("setp.nan.f32 %p, %f32, %f32", "@%p mov.b32 %b, 127"),
        *("shr.u32 %a, %f32, 31", "mad.lo.u32 %b, %a, 128, %b", "cvt.u64.u32 %bits, %b"),
    ]


_FROM_HALF = ["cvt.u16.u32 %f16, %a", "cvt.f32.f16 %f32, %f16"]
_UNPACK["float8_e5m2"] = "f32", ["cvt.u32.u64 %a, %bits", "shl.b32 %a, %a, 8", *_FROM_HALF]
_UNPACK["float8_e4m3fn"] = (
    "f32",
    [
        *("cvt.u32.u64 %b, %bits", "and.b32 %a, %b, 127", "setp.eq.u32 %p, %a, 127"),
        *("and.b32 %a, %b, 128", "add.u32 %a, %a, %b", "shl.b32 %a, %a, 7"),  # the sign moves by 8
        *("@%p mov.b32 %a, 32767", *_FROM_HALF, f"mul.f32 %f32, %f32, {_hex(256)}"),
    ],
)
_PACK["float8_e4m3fn"] = "f32", _to_fp8(3, -6, 448)
_PACK["float8_e5m2"] = "f32", _to_fp8(2, -14, 57344)
_INTEGER_IN, _INTEGER_OUT = ("s64", ["mov.b64 %s64, %bits"]), ("s64", ["mov.b64 %bits, %s64"])

_REGISTERS = {
    "pred": "p counted found",
    "b16": "f16",
    "b32": "rest outer a b f32",
    "b64": "target source index at word bits more f64 s64",
}


class Form(NamedTuple):
    rank: int
    source: str
    target: str
    index_type: str  # "" if there is no index
    scatters: (
        bool  # whether the index is into the target. Floats are added to it, and bytes stored.
    )
    ignores: bool = False  # whether one index is passed over, or negative ones count from the end


def divider(size: int) -> tuple[int, int]:
    """(m, s) such that n // size == (n + (n * m >> 32)) >> s, for n below 2**31."""
    shift = (size - 1).bit_length()
    return ((1 << shift) - size << 32) // size + 1, shift


@functools.cache
def ptx(form: Form) -> str:
    oldest = 60 if form.scatters and form.target == "float64" else 50
    size = 8 * (len(WORDS) + form.rank * len(AXIS_WORDS))
    lines = [
        re.sub(r"%\w+\b(?!\.)", rf"\g<0>_{item}", f"  {line};")  # each has registers of its own
        for phase in (_load, _store)
        for item in range(ITEMS)
        for line in phase(form, item)
    ]
    registers = (
        f"  .reg .{kind} {', '.join(f'%{name}_<{ITEMS}>' for name in names.split())};"
        for kind, names in _REGISTERS.items()
    )
    return "\n".join(
        [
            f".version 6.0\n.target sm_{oldest}\n.address_size 64",
            f".visible .entry move(.param .align 8 .b8 words[{size}]) {{",
            *registers,
            *lines,
            "}\n",
        ]
    )


def _word(name: str, axis: int | None = None) -> str:
    if axis is None:
        return f"[words+{8 * WORDS.index(name)}]"
    return f"[words+{8 * (len(WORDS) + axis * len(AXIS_WORDS) + AXIS_WORDS.index(name))}]"


def _load(form: Form, item: int) -> Iterator[str]:
    yield from ("mov.u32 %a, %ctaid.x", "mov.u32 %b, %tid.x", f"add.u32 %b, %b, {item * THREADS}")
    yield f"mad.lo.u32 %rest, %a, {THREADS * ITEMS}, %b"
    yield from (f"ld.param.u32 %a, {_word('count')}", "setp.lt.u32 %counted, %rest, %a")
    yield from _find_addresses(form)
    yield from (f"ld.param.u64 %bits, {_word('missing')}", "mov.b64 %more, %bits")
    if form.index_type:
        yield from _follow_index(form)
    condition = "%found" if form.index_type else "%counted"
    yield f"@{condition} ld.global.{_STORED[form.source]} {_data(form)}, [%source]"


def _store(form: Form, item: int) -> Iterator[str]:
    if not form.source.isdigit():
        yield from _convert(form.source, form.target)
    if form.scatters and not form.source.isdigit():
        kind = _PACK[form.target][0]
        yield f"@%found red.global.add.{kind} [%target], %{kind}"
    else:
        condition = "%found" if form.scatters else "%counted"
        yield f"@{condition} st.global.{_STORED[form.target]} [%target], {_data(form)}"


def _data(form: Form) -> str:
    return "{%bits, %more}" if form.source == "16" else "%bits"


def _find_addresses(form: Form) -> Iterator[str]:
    operands = ("target", "source", "index")[: 2 + bool(form.index_type)]
    for name in operands:
        yield from (f"ld.param.u64 %{name}, {_word(name)}", f"cvta.to.global.u64 %{name}, %{name}")
    for axis in range(form.rank):
        if axis < form.rank - 1:
            yield f"ld.param.u32 %a, {_word('multiplier', axis)}"
            yield "mad.hi.u32 %outer, %rest, %a, %rest"
            yield from (f"ld.param.u32 %a, {_word('shift', axis)}", "shr.u32 %outer, %outer, %a")
            yield from (f"ld.param.u32 %a, {_word('size', axis)}", "mul.lo.u32 %a, %outer, %a")
            yield from ("sub.u32 %a, %rest, %a", "cvt.u64.u32 %at, %a", "mov.b32 %rest, %outer")
        else:
            yield "cvt.u64.u32 %at, %rest"
        for name in operands:
            yield f"ld.param.u64 %word, {_word(name, axis)}"
            yield f"mad.lo.s64 %{name}, %at, %word, %{name}"


def _follow_index(form: Form) -> Iterator[str]:
    """An ignored index gives zero bits, and one that is out of range those of `missing`."""
    yield from ("mov.b64 %at, 0", f"@%counted ld.global.{_STORED[form.index_type]} %at, [%index]")
    if form.ignores:
        yield from (f"ld.param.u64 %word, {_word('ignored')}", "setp.eq.s64 %p, %at, %word")
        yield from ("@%p mov.b64 %bits, 0", "@%p mov.b64 %more, 0", "@%p mov.b64 %at, -1")
    yield f"ld.param.u64 %word, {_word('limit')}"
    if not form.ignores:
        yield from ("setp.lt.s64 %p, %at, 0", "@%p add.s64 %at, %at, %word")
    yield from ("setp.lt.u64 %found, %at, %word", "and.pred %found, %found, %counted")
    indexed = "%target" if form.scatters else "%source"
    yield from (
        f"ld.param.u64 %word, {_word('step')}",
        f"mad.lo.s64 {indexed}, %at, %word, {indexed}",
    )


def _convert(source: str, target: str) -> Iterator[str]:
    (old, unpack), (new, pack) = _UNPACK.get(source, _INTEGER_IN), _PACK.get(target, _INTEGER_OUT)
    yield from unpack
    if target == "bool":
        zero = {"s64": "0", "f32": "0f00000000", "f64": "0d0000000000000000"}[old]
        yield from (f"setp.eq.{old} %p, %{old}, {zero}", "selp.b64 %s64, 0, 1, %p")
    elif old != new:
        rounding = ".rzi" if new == "s64" else "" if (old, new) == ("f32", "f64") else ".rn"
        yield f"cvt{rounding}.{new}.{old} %{new}, %{old}"
    yield from pack


def kernel(context: Context, form: Form) -> int:
    """It is loaded into the context, which must be current, and goes when that does."""
    if form not in context.kernels:
        with driver.relaxed():
            module = driver.get("cuModuleLoadData", "CUmodule", ptx(form).encode())
            context.kernels[form] = driver.get("cuModuleGetFunction", "CUfunction", module, b"move")
    return context.kernels[form]
