"""The command that repairs each kind of broken installation."""

import os
from collections.abc import Callable
from pathlib import Path

from . import catalog, folders, system
from .version import Version

INSTALL_CUDNN = (
    "pip install nvidia-cudnn-cu13 (nvidia-cudnn-cu12 for a CUDA 12 driver), "
    "or conda install -c conda-forge cudnn"
)
NOT_IN_JIT = (
    'is not in a "JIT" package of cuDNN, which has only the graph API. '
    f"Fix: replace it with the whole of cuDNN: {INSTALL_CUDNN}"
)
_PACKAGES = {  # by library: its PyPI project and its conda-forge package
    "cublas": ("nvidia-cublas", "libcublas"),
    "cublasLt": ("nvidia-cublas", "libcublas"),
    "nvrtc": ("nvidia-cuda-nvrtc", "cuda-nvrtc"),
}


def install_release(release: Version) -> str:
    """For CUDA 12 where there is such a build: it runs on the most GPUs and drivers."""
    conda = f'conda install -c conda-forge "cudnn={release}"'
    if release < (8, 5):  # NVIDIA's wheels begin there
        return conda
    return f'pip install "nvidia-cudnn-cu{11 if release < (8, 8) else 12}=={release}.*", or {conda}'


def install_accepted(accepts: Callable[[Version], bool]) -> str:
    """How to get the newest release that a caller accepts."""
    *known, newest = releases = catalog.releases()
    if accepts(newest) and accepts(Version(newest.major, 99, 0)):
        return INSTALL_CUDNN
    if accepted := list(filter(accepts, releases)):
        return install_release(accepted[-1])
    return f"ask for one of the known releases, from {known[0]} to {newest}"


def reinstall(folder: Path) -> str:
    """How to restore the copy of cuDNN whose libraries are in a folder."""
    site = folder.parent.parent.parent
    for record in folders.matching(site, f"nvidia_{folder.parent.name}_cu*.dist-info"):
        project, version = record.stem.split("-")[:2]
        return f"pip install --force-reinstall --no-deps {project.replace('_', '-')}=={version}"
    for prefix in folder.parents[: 2 if system.WINDOWS else 1]:
        if os.path.isdir(prefix / "conda-meta"):
            split = ("libcudnn", "libcudnn-jit")
            found = (n for n in split if folders.matching(prefix, f"conda-meta/{n}-[0-9]*.json"))
            return f"conda install -c conda-forge --force-reinstall {next(found, 'cudnn')}"
    return f"reinstall this copy, or get another with {INSTALL_CUDNN}"


def install(stem: str, major: int) -> str:
    """How to get a library that cuDNN depends on."""
    if stem == "z":
        return "apt install zlib1g, or conda install -c conda-forge libzlib"
    project, package = _PACKAGES[stem]
    if major >= 12:
        pip = f'"{project}=={major}.*"' if major >= 13 else f"{project}-cu{major}"
        return f"pip install {pip}, or conda install -c conda-forge {package} cuda-version={major}"
    conda = f"conda install -c conda-forge cudatoolkit={major}"
    return f"pip install {project}-cu11, or {conda}" if major == 11 else conda
