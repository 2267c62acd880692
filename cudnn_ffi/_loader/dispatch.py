"""Choose a copy of cuDNN and load it, once."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from . import fixes, search
from .errors import LibraryLoadError, LibraryNotFoundError
from .library import Library
from .parts import Parts
from .search import Installation
from .version import Version, VersionRequest, matcher

_lock = threading.RLock()
_libraries: dict[Path, Library] = {}
_default: Library | None = None


def load(
    path: str | os.PathLike[str] | None = None, *, version: VersionRequest | None = None
) -> Library:
    """Load cuDNN. The same copy always gives the same object.

    Args:
        path: The main library file, or a folder that holds it. It defaults to the environment
            variable CUDNN_FFI_LIBRARY, and is never swapped for another copy. With neither, we
            search the process, pip's wheels, the conda environment and the system.
        version: The releases to accept, such as ``9``, ``"8.9"`` or ``">=8.5,<10"``.

    Raises:
        LibraryNotFoundError: There is no such copy.
        LibraryLoadError: There is, but it is broken or clashes with one already loaded.
    """
    global _default
    if path is None and version is None:
        if _default is None:
            with _lock:
                _default = _default or _choose(None, None)
        return _default
    with _lock:
        return _choose(path, version)


def preferred(found: Iterable[Installation]) -> Iterator[Installation]:
    """The order in which copies are tried: a damaged one only after every sound one."""
    damaged = []
    for installation in found:
        if installation.problems and installation.source != "process":
            damaged.append(installation)
        else:
            yield installation
    yield from damaged


def _choose(path: str | os.PathLike[str] | None, version: VersionRequest | None) -> Library:
    accepts = matcher(version)
    location = path if path is not None else os.environ.get(search.ENVIRONMENT_VARIABLE) or None
    if location is None:
        found = search.candidates()
    elif not os.fspath(location):
        raise ValueError("path is empty")
    else:
        found = [(file, "path") for file in search.main_files(location) if os.path.lexists(file)]

    failures, others = [], []
    for installation in preferred(search.examine(found)):
        try:
            known = _version_of(installation, accepts)
        except LibraryLoadError as error:
            failures.append(str(error))
            continue
        if accepts(known):
            return _libraries[installation.path]
        others.append(f"cuDNN {known} at {installation.path}")
    if failures:
        raise LibraryLoadError("\n".join(failures))
    origin = "" if path is not None else f" (from {search.ENVIRONMENT_VARIABLE})"
    where = f"at {os.fsdecode(location)}{origin}" if location else f"in {_places_searched()}"
    wanted = "cuDNN" if version is None else f"cuDNN {version}"
    instead = f" Found instead: {'; '.join(others)}." if others else ""
    raise LibraryNotFoundError(
        f"No {wanted} was found {where}.{instead} Fix: {fixes.INSTALL_CUDNN}, or set "
        f"{search.ENVIRONMENT_VARIABLE} to the path of a copy"
    )


def _version_of(installation: Installation, accepts: Callable[[Version], bool]) -> Version:
    """A copy's version. It gets loaded unless it states one that is not wanted."""
    path = installation.path
    if path not in _libraries:
        if installation.version and not accepts(installation.version):
            return installation.version
        _libraries[path] = Library(Parts(path))
    return _libraries[path].version


def _places_searched() -> str:
    return ", ".join(
        f"{source} ({', '.join(map(str, dict.fromkeys(where))) or 'no folder'})"
        for source, where in search.places().items()
    )
