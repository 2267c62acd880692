"""NVIDIA cuDNN 7, 8 and 9 from Python."""

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from cudnn_ffi._loader import CudnnError


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Each module of this package is one, and its docstring is its help."""
    parser = argparse.ArgumentParser(prog="cudnn-ffi", description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for _, name, _ in pkgutil.iter_modules(__path__):
        if not name.startswith("_"):
            module = importlib.import_module(f"{__name__}.{name}")
            summary = (module.__doc__ or "").partition("\n")[0]
            command = commands.add_parser(name, help=summary, description=module.__doc__)
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    args = parser.parse_args(argv)
    try:
        status: int = args.run(args)
    except CudnnError as error:
        print(f"cudnn-ffi: {error}", file=sys.stderr)
        return 1
    return status
