"""The `novatorch` command.

Each module here whose name has no leading underscore is a subcommand. Its docstring is its help,
and it defines `add_arguments(parser)` and `run(arguments)`, which returns an exit status or None.
"""

from __future__ import annotations

import argparse
import importlib
import io
import pkgutil
import shlex
import subprocess
import sys
from collections.abc import Sequence

import novatorch

INTERRUPTED = 130  # what shells report after Ctrl-C


class CommandError(Exception):
    """Something that the user can put right. It is shown as a message, with no traceback."""


def quoted(word: str) -> str:
    """As this system's shell needs it in a command."""
    return subprocess.list2cmdline([word]) if sys.platform == "win32" else shlex.quote(word)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="novatorch", description="Deep learning with a C core.")
    parser.add_argument("--version", action="version", version=f"novatorch {novatorch.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for _, name, _ in pkgutil.iter_modules(__path__):
        if name.startswith("_"):
            continue
        module = importlib.import_module(f"{__name__}.{name}")
        description = module.__doc__ or ""
        command = commands.add_parser(
            name.replace("_", "-"), help=description.partition("\n")[0], description=description
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    from novatorch.cli.run import count_own_words

    ours = 1 + count_own_words(words[1:])
    if words[:1] != ["run"] or ours >= len(words):
        return _parser().parse_args(words)
    # The rest belongs to another program, and argparse would take its options for ours.
    arguments = _parser().parse_args([*words[:ours], "SCRIPT"])
    arguments.command_line = words[ours:]
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    arguments = _parse(list(sys.argv[1:] if argv is None else argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # it may lack the script of a text or a path
    try:
        return arguments.run(arguments) or 0
    except CommandError as error:
        print(f"novatorch {arguments.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"novatorch {arguments.command}: interrupted", file=sys.stderr)
        return INTERRUPTED
