"""Show a C name of cuDNN: its declaration or value, and the releases that have it."""

import argparse

from cudnn_ffi._loader import CudnnError, catalog
from cudnn_ffi._loader.replacements import replacement


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="such as cudnnRNNForward, CUDNN_FMA_MATH or cudnnDataType_t")


def run(args: argparse.Namespace) -> int:
    name = _resolve(args.name)
    spans = catalog.spans(name)
    print(name)
    for span in spans:
        print(f"  {catalog.describe_range(span.first, span.last)}: {_definition(span)}")
    if spans[-1].last < catalog.releases()[-1]:
        print(f"  Removed after {spans[-1].last}: {replacement(name) or 'nothing replaces it'}")
    for member in catalog.enums().get(name, ()):
        print(f"    {member}: {catalog.describe_releases(catalog.having(member))}")
    return 0


def _resolve(typed: str) -> str:
    """The C name meant, in whatever case it was typed, with or without its prefix."""
    by_lower_case = {name.lower(): name for name in catalog.names()}
    for prefix in ("", "cudnn", "cudnn_"):
        if name := by_lower_case.get(prefix + typed.strip().lower()):
            return name
    raise CudnnError(f"No known release of cuDNN has {typed}.{catalog.suggest(typed)}")


def _definition(span: catalog.Span) -> str:
    if span.kind in ("function", "type"):
        return str(span.fact)
    if span.kind == "enum":
        return "an enum"
    return f"{span.fact} ({'a macro' if span.kind == 'macro' else span.kind})"
