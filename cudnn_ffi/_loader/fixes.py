"""The command that repairs each kind of broken installation."""

import os
from pathlib import Path

from . import folders, system

INSTALL_CUDNN = (
    "pip install nvidia-cudnn-cu13 (nvidia-cudnn-cu12 for a CUDA 12 driver), "
    "or conda install -c conda-forge cudnn"
)
_PACKAGES = {  # by library: its PyPI project and its conda-forge package
    "cublas": ("nvidia-cublas", "libcublas"),
    "cublasLt": ("nvidia-cublas", "libcublas"),
    "nvrtc": ("nvidia-cuda-nvrtc", "cuda-nvrtc"),
}


def reinstall(folder: Path) -> str:
    """How to restore the copy of cuDNN whose libraries are in a folder."""
    site = folder.parent.parent.parent
    for record in folders.matching(site, "nvidia_cudnn_cu*.dist-info"):
        project, version = record.stem.split("-")[:2]
        return f"pip install --force-reinstall --no-deps {project.replace('_', '-')}=={version}"
    for prefix in folder.parents[: 2 if system.WINDOWS else 1]:
        if os.path.isdir(prefix / "conda-meta"):
            split = bool(folders.matching(prefix, "conda-meta/libcudnn-*.json"))
            return f"conda install -c conda-forge --force-reinstall {'lib' * split}cudnn"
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
