"""Compile cdefs/ into cudnn_ffi/_abi/, so that nothing parses C at run time.

Each cdefs/NAME.h becomes a cffi out-of-line ABI module, which is plain Python: no compiler is
involved. The build backend runs this; in a checkout, run it after changing cdefs/.
"""

import shutil
from pathlib import Path
from typing import Any

from cffi import FFI
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
CDEFS = ROOT / "cdefs"
ABI = ROOT / "cudnn_ffi" / "_abi"


def build() -> None:
    ABI.mkdir(exist_ok=True)
    (ABI / "__init__.py").touch()
    shutil.copy(CDEFS / "availability.json", ABI)
    for header in sorted(CDEFS.glob("*.h")):
        ffi = FFI()
        ffi.cdef(header.read_text(encoding="utf-8"))
        ffi.set_source(f"cudnn_ffi._abi.{header.stem}", None)
        ffi.compile(tmpdir=str(ROOT))


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build()


if __name__ == "__main__":
    build()
