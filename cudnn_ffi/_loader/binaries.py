"""Check one shared library file, and open it."""

import ctypes
import mmap
import os
from pathlib import Path

from . import elf, system
from .errors import LibraryLoadError


def vet(path: Path, fix: str) -> elf.Linkage:
    """How a library links, or a LibraryLoadError if loading it would fail or crash."""
    try:
        if not path.is_file():
            if path.is_symlink():
                raise ValueError(f"is a dangling link to {os.readlink(path)}")
            raise ValueError("is not a file" if path.exists() else "is missing")
        if not path.stat().st_size:
            raise ValueError("is empty")
        # Windows refuses a bad DLL cleanly, so it needs no more checks.
        return elf.Linkage(path.name, [], [], []) if system.WINDOWS else elf.read(path)
    except ValueError as error:
        raise LibraryLoadError(f"{path} {error}. Fix: {fix}") from None
    except OSError as error:
        raise LibraryLoadError(f"{path} cannot be read: {error.strerror}. Fix: {fix}") from None


def mentions(path: Path, text: str) -> bool:
    """Whether a library's bytes hold a text, such as the name of a file that it opens later."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(text.encode()) >= 0


def open_file(path: Path, fix: str) -> ctypes.CDLL:
    """Load a library for good. Whoever later asks for it by name gets this file."""
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        if "undefined symbol" in str(error):
            cause = "is from another release than the libraries it is loaded with"
        else:
            cause = "cannot be loaded"
        raise LibraryLoadError(f"{path} {cause} ({error}). Fix: {fix}") from None
