"""`torchrun`: start a script as the ranks of a job, with PyTorch's options.

The number of machines is fixed. `novatorch run --nproc` is the same launcher.
"""

from __future__ import annotations

import argparse
import os
import sys
import uuid
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch.cli import INTERRUPTED, CommandError
from novatorch.cli._launch import DEFAULT_PORT, Job, launch
from novatorch.cli.run import aliasing_environment
from novatorch.distributed.elastic.multiprocessing.errors import ChildFailedError


def get_args_parser() -> argparse.ArgumentParser:
    """The parser of `torchrun`'s command line. An option may also come from PET_ and its name."""
    parser = argparse.ArgumentParser(prog="torchrun", description=__doc__)

    def add(name: str, default: Any, help: str, *short: str) -> None:
        words = name.replace("-", "_")
        value = os.environ.get(f"PET_{words.upper()}", default)
        kind: dict[str, Any] = {"type": int if isinstance(default, int) else str, "default": value}
        if default is False:
            kind = {"action": "store_true", "default": bool(int(value))}
        parser.add_argument(*short, *dict.fromkeys([f"--{name}", f"--{words}"]), help=help, **kind)

    add("nproc-per-node", "1", "ranks on this machine: a number, gpu, cpu or auto")
    add("nnodes", "1", "machines in the job")
    add("node-rank", 0, "this machine's number, with the static back end")
    add("master-addr", None, "the address of node 0")
    add("master-port", None, "the job uses this port and the next")
    add("standalone", False, "one machine, on a free port")
    add("rdzv-backend", "static", "static, or c10d, which numbers the machines as they come")
    add("rdzv-endpoint", "", "HOST:PORT, in place of --master-addr and --master-port")
    add("rdzv-id", "none", "the name of the job, for TORCHELASTIC_RUN_ID")
    add("max-restarts", 0, "how often to start the ranks again after a failure, on one machine")
    add("module", False, "SCRIPT is a module, as for python -m", "-m")
    add("no-python", False, "SCRIPT is a program of its own")
    add("redirects", "0", "not handled: every rank writes to this terminal", "-r")
    add("local-ranks-filter", "", "not handled: every rank writes to this terminal")
    add("tee", "0", "every rank writes to this terminal anyway, and to no file", "-t")
    add("log-dir", None, "not handled together with --tee")
    for hint in "rdzv-conf", "monitor-interval", "start-method", "role", "local-addr":
        add(hint, "", "changes nothing")
    parser.add_argument("training_script", metavar="SCRIPT")
    parser.add_argument("training_script_args", nargs=argparse.REMAINDER, metavar="ARGS")
    return parser


def _count(option: str, text: str) -> int:
    least, _, most = text.partition(":")
    if not least.isdecimal() or int(least) < 1 or most not in ("", least):
        raise CommandError(f"{option} is {text!r}; pass one positive number")
    return int(least)


def _ranks_here(choice: str) -> int:
    if choice not in ("auto", "cpu", "gpu"):
        return _count("--nproc-per-node", choice)
    gpus = 0 if choice == "cpu" else novatorch.cuda.device_count()
    if choice == "gpu" and not gpus:
        raise CommandError("--nproc-per-node is gpu, but no GPU is usable")
    return gpus or os.cpu_count() or 1


def _job(options: argparse.Namespace) -> Job:
    ranks, machines = (
        _ranks_here(str(options.nproc_per_node)),
        _count("--nnodes", str(options.nnodes)),
    )
    if options.standalone:
        return Job(ranks)
    if options.rdzv_backend not in ("static", "c10d"):
        raise CommandError(f"--rdzv-backend is {options.rdzv_backend!r}; pass static or c10d")
    address, port = options.master_addr, options.master_port
    if options.rdzv_endpoint:
        address, _, port = options.rdzv_endpoint.partition(":")
        port = port or DEFAULT_PORT
    if not str(port or 0).isdecimal() or int(port or 0) > 65534:
        raise CommandError(f"the port is {port!r}; pass a number up to 65534")
    is_numbered = options.rdzv_backend == "static" or machines == 1
    return Job(ranks, machines, options.node_rank if is_numbered else None, address, int(port or 0))


def run(args: argparse.Namespace) -> None:
    """Runs the job that `get_args_parser` describes. Raises ChildFailedError if it fails."""
    job = _job(args)
    if str(args.redirects) != "0" or args.local_ranks_filter or (args.log_dir and args.tee != "0"):
        raise CommandError("the ranks' output cannot be filtered or kept; redirect it in the shell")
    if args.max_restarts and job.nnodes > 1:
        raise CommandError("--max-restarts works only on one machine")
    if args.no_python and args.module:
        raise CommandError("pass --module or --no-python, not both")
    python = [] if args.no_python else [sys.executable, *(["-m"] if args.module else [])]
    command = [*python, args.training_script, *args.training_script_args]
    environment = aliasing_environment() | {
        "TORCHELASTIC_RUN_ID": str(uuid.uuid4() if args.standalone else args.rdzv_id),
        "TORCHELASTIC_MAX_RESTARTS": str(args.max_restarts),
    }
    for restarts in range(args.max_restarts + 1):
        status = launch(job, command, environment | {"TORCHELASTIC_RESTART_COUNT": str(restarts)})
        if status == 0:
            return
    raise ChildFailedError(args.training_script, status)


def main(args: Sequence[str] | None = None) -> None:
    """Runs `torchrun`'s command line, by default the process's own."""
    try:
        run(get_args_parser().parse_args(args))
    except CommandError as error:
        sys.exit(f"torchrun: {error}")
    except ChildFailedError as error:
        sys.exit(error.status)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


if __name__ == "__main__":
    main()
