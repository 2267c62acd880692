"""Show the plan cache on disk, or clear it."""

import argparse
import sys


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete every entry")


def run(args: argparse.Namespace) -> int:
    from cudnn_ffi._planning import disk_cache

    try:
        if args.clear:
            disk_cache.trim(0)
        sizes = [status.st_size for status in disk_cache.entries().values()]
        folder, limit = disk_cache.folder(), disk_cache.limit()
    except (OSError, ValueError) as error:
        print(f"cudnn-ffi: {error}", file=sys.stderr)
        return 1
    print(f"Folder: {folder}")
    print(f"Plans:  {len(sizes)}")
    print(f"Size:   {sum(sizes):,} of {limit:,} bytes")
    return 0
