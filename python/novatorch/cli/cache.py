"""Show, clear or export the cache of compiled GPU kernels."""

from __future__ import annotations

import argparse
import os

from novatorch.cli import CommandError, quoted
from novatorch.cuda import kernel_cache

NO_FOLDER = "there is no folder for it, so every run compiles afresh; set NOVATORCH_CACHE_DIR"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's three actions."""
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    actions.add_parser("stats", help="show its folder, size, limits and counts")
    actions.add_parser("clear", help="remove every kernel")
    export = actions.add_parser("export", help="copy the kernels for a machine without NVRTC")
    export.add_argument("folder", help="where to put them; kernels that are there already stay")


def size_text(size_bytes: int) -> str:
    """A size for people to read."""
    if size_bytes < 2**20:
        return f"{size_bytes / 2**10:.1f} KiB"
    return (
        f"{size_bytes / 2**20:.1f} MiB" if size_bytes < 2**30 else f"{size_bytes / 2**30:.1f} GiB"
    )


def _print_stats() -> None:
    stats = kernel_cache.stats()
    print(f"folder     {stats.folder or NO_FOLDER}")
    print(f"kernels    {stats.entries} (limit {stats.max_entries})")
    print(f"size       {size_text(stats.bytes)} (limit {size_text(stats.max_bytes)})")
    print(f"kept for   {stats.max_days} days after the last use")
    print(f"hits       {stats.total_hits}")
    print(f"misses     {stats.total_misses}")
    print(f"evictions  {stats.total_evictions}")


def _act(options: argparse.Namespace) -> None:
    if options.action == "stats":
        _print_stats()
    elif options.action == "clear":
        print(f"Removed {kernel_cache.clear()} kernels.")
    else:
        count = kernel_cache.export(options.folder)
        print(f"Exported {count} kernels. To run from them with nothing but the driver, set")
        print(f"  NOVATORCH_KERNELS={quoted(os.path.abspath(options.folder))}")


def run(options: argparse.Namespace) -> None:
    """Carries the action out."""
    try:
        _act(options)
    except (OSError, RuntimeError, ValueError) as error:
        raise CommandError(str(error)) from error
