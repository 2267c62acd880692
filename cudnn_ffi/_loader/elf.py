"""Linux shared libraries as files. They are vetted first: loading a truncated one crashes."""

import mmap
import os
import struct
from pathlib import Path
from typing import NamedTuple

_ELF64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_SYMTAB, _DT_SYMENT = 6, 11
_DT_NEEDED, _DT_STRTAB, _DT_STRSZ, _DT_SONAME, _DT_RPATH, _DT_RUNPATH = 1, 5, 10, 14, 15, 29


class Linkage(NamedTuple):
    soname: str
    needed: list[str]
    rpath: list[Path]  # searched before LD_LIBRARY_PATH
    runpath: list[Path]  # searched after it


class _Segment(NamedTuple):
    type: int
    offset: int
    address: int
    size: int


def read(path: Path) -> Linkage:
    """How a library links. Raises ValueError, completing "the file ...", if it is unfit to load."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            return _linkage(data, path.parent)
        except (struct.error, StopIteration, KeyError, OverflowError):
            raise ValueError("is truncated or damaged") from None


def _linkage(data: mmap.mmap, origin: Path) -> Linkage:
    segments = _segments(data)
    dynamic = next(segment for segment in segments if segment.type == _PT_DYNAMIC)
    entries = list(struct.iter_unpack("<qQ", data[dynamic.offset : dynamic.offset + dynamic.size]))
    address, size = dict(entries)[_DT_STRTAB], dict(entries)[_DT_STRSZ]
    start = next(
        segment.offset + address - segment.address
        for segment in segments
        if segment.type == _PT_LOAD and 0 <= address - segment.address < segment.size
    )
    strings = data[start : start + size]

    def texts(wanted: int) -> list[str]:
        offsets = (offset for tag, offset in entries if tag == wanted)
        return [os.fsdecode(strings[at : strings.find(b"\0", at)]) for at in offsets]

    def folders(tag: int) -> list[Path]:
        names = ":".join(texts(tag)).replace("$ORIGIN", str(origin)).split(":")
        return [Path(name) for name in names if os.path.isabs(name)]

    soname = "".join(texts(_DT_SONAME))
    return Linkage(soname, texts(_DT_NEEDED), folders(_DT_RPATH), folders(_DT_RUNPATH))


def _segments(data: mmap.mmap) -> list[_Segment]:
    if data[:6] != _ELF64_LITTLE_ENDIAN:
        raise ValueError("is not a 64-bit Linux shared library")
    machine, table, entry_size, count = struct.unpack_from("<18xH12xQ14xHH", data)
    built_for = _MACHINES.get(machine, "another processor")
    if built_for != os.uname().machine:
        raise ValueError(f"was built for {built_for}, and this machine is {os.uname().machine}")
    offsets = (table + index * entry_size for index in range(count))
    segments = [_Segment(*struct.unpack_from("<I4xQQ8xQ", data, offset)) for offset in offsets]
    if any(segment.offset + segment.size > len(data) for segment in segments):
        raise ValueError("is truncated")
    return segments


def alias(name: str, needed: str) -> bytes:
    """An empty library called `name`. Whoever looks up a symbol in it finds that of `needed`."""
    machine = next((n for n, known in _MACHINES.items() if known == os.uname().machine), 0)
    strings = f"\0{name}\0{needed}\0".encode()
    dynamic_at, symbols_at, strings_at, symbol_size = 256, 384, 512, 24
    size = strings_at + len(strings)
    tags = {
        _DT_SONAME: 1,
        _DT_NEEDED: len(name) + 2,
        _DT_STRTAB: strings_at,
        _DT_STRSZ: len(strings),
        _DT_SYMTAB: symbols_at,
        _DT_SYMENT: symbol_size,
    }
    spans = {_PT_LOAD: (0, size), _PT_DYNAMIC: (dynamic_at, 128), _PT_GNU_STACK: (0, 0)}
    shared_object, read_write = 3, 6
    head = _ELF64_LITTLE_ENDIAN + struct.pack(
        "<B9xHHI8xQ12xHHH6x", 1, shared_object, machine, 1, 64, 64, 56, len(spans)
    )
    for kind, (at, length) in spans.items():
        head += struct.pack("<II6Q", kind, read_write, at, at, at, length, length, mmap.PAGESIZE)
    dynamic = b"".join(struct.pack("<qQ", *tag) for tag in tags.items())
    return (head.ljust(dynamic_at, b"\0") + dynamic).ljust(strings_at, b"\0") + strings
