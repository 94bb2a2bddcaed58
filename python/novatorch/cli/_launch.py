"""Starts this machine's ranks of a job, and ends them all when one fails."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, replace

from novatorch.cli import CommandError
from novatorch.cli._foreground import become
from novatorch.distributed import _pmi

DEFAULT_PORT = 29500
_GRACE_SECONDS = 5  # between asking a rank to end and killing it
_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Job:
    """With no `node_rank`, the machine at `master_addr` is node 0 and numbers the others."""

    nproc: int
    nnodes: int = 1
    node_rank: int | None = 0
    master_addr: str | None = None
    master_port: int | None = None


def _listen(job: Job) -> socket.socket | None:
    """The socket of node 0 in a job on several machines, if this is that node."""
    if job.nnodes == 1 or job.node_rank:
        return None
    try:
        if job.node_rank is None:
            socket.create_server((job.master_addr, 0)).close()  # fails on any other machine
        return socket.create_server(("", job.master_port))
    except OSError as error:
        if job.node_rank is None:
            return None
        raise CommandError(
            f"cannot listen on port {job.master_port} ({error.strerror}); "
            "choose another --master-port"
        ) from None


def _pmi_connection(job: Job, server: _pmi.PmiServer | None) -> socket.socket:
    """For a rank here. The server is in the launcher of node 0."""
    if server is None:
        return _pmi.connect(str(job.master_addr), job.master_port or 0)
    ours, theirs = socket.socketpair()
    server.serve(ours)
    return theirs


def _variables(job: Job, local_rank: int, connection: socket.socket | None) -> dict[str, str]:
    rank, size = (job.node_rank or 0) * job.nproc + local_rank, job.nnodes * job.nproc
    values = {
        "RANK": rank,
        "WORLD_SIZE": size,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": job.nproc,
        "GROUP_RANK": job.node_rank,
        "MASTER_ADDR": job.master_addr,
        "MASTER_PORT": job.master_port,
        "PYTHONUNBUFFERED": 1,  # a rank that is killed must not take its last words along
    }
    if connection:
        values |= {"PMI_RANK": rank, "PMI_SIZE": size, "PMI_FD": connection.fileno()}
    return {name: str(value) for name, value in values.items()}


def _start(
    command: list[str], environment: dict[str, str], connection: socket.socket
) -> subprocess.Popen[bytes]:
    """In a session of its own, so that its descendants can be found, and bound to die with us."""
    prctl = getattr(ctypes.CDLL(None), "prctl", None)
    try:
        return subprocess.Popen(
            command,
            env=environment,
            pass_fds=[connection.fileno()],
            start_new_session=True,
            preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
        )
    except OSError as error:
        raise CommandError(f"cannot start {command[0]}: {error.strerror}") from None


def _signal_all(ranks: list[subprocess.Popen[bytes]], number: int) -> None:
    for process in ranks:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)


def _end_all(ranks: list[subprocess.Popen[bytes]], first_signal: int) -> None:
    try:
        _signal_all(ranks, first_signal)
        _signal_all(ranks, signal.SIGCONT)
        deadline = time.monotonic() + _GRACE_SECONDS
        while any(process.poll() is None for process in ranks) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    finally:
        _signal_all(ranks, signal.SIGKILL)
        for process in ranks:
            process.wait()


def _wait(ranks: list[subprocess.Popen[bytes]], first_rank: int) -> int:
    """The first status that is not 0, as a shell would give it."""
    while True:
        codes = [process.poll() for process in ranks]
        # A rank that was killed is the likelier cause of the others' ends.
        failures = sorted((code, rank) for rank, code in enumerate(codes, first_rank) if code)
        for code, rank in failures:
            how = (
                f"exited with status {code}"
                if code > 0
                else f"was killed ({signal.strsignal(-code)})"
            )
            print(f"novatorch run: rank {rank} {how}, so the job ends", file=sys.stderr)
        if failures:
            return failures[0][0] if failures[0][0] > 0 else 128 - failures[0][0]
        if None not in codes:
            return 0
        time.sleep(_POLL_SECONDS)


def _join(job: Job) -> tuple[Job, _pmi.PmiServer | None]:
    """The job with nothing left open, and on node 0 its server."""
    if (job.node_rank or 0) >= job.nnodes:
        raise CommandError(
            f"--node-rank is {job.node_rank}; "
            f"with --nnodes {job.nnodes} the last is {job.nnodes - 1}"
        )
    if job.nnodes > 1 and not job.master_addr:
        raise CommandError("with several --nnodes, pass the address of node 0 as --master-addr")
    address = job.master_addr or "127.0.0.1"
    port = job.master_port or (DEFAULT_PORT if job.nnodes > 1 else _pmi.free_port())
    job = replace(job, master_addr=address, master_port=port)
    if (listener := _listen(job)) is None and job.nnodes > 1:
        return replace(job, node_rank=job.node_rank or _pmi.ask_for_node_rank(address, port)), None
    server = _pmi.PmiServer(job.nnodes, job.nproc)
    if listener:
        server.serve_all(listener, (job.nnodes - 1) * (job.nproc + (job.node_rank is None)))
    return replace(job, node_rank=0), server


def _launch_on_windows(job: Job, command: list[str], environment: dict[str, str]) -> int:
    if job.nproc * job.nnodes > 1:
        raise CommandError(
            "on Windows a job has one rank, since NCCL and MPICH need Linux; use WSL 2 for more"
        )
    try:
        return become(command, environment | _variables(_join(job)[0], 0, None))
    except OSError as error:
        raise CommandError(f"cannot start {command[0]}: {error.strerror}") from None


def launch(job: Job, command: list[str], environment: dict[str, str]) -> int:
    """Run the command as each rank, and return the job's exit status."""
    if sys.platform == "win32":
        return _launch_on_windows(job, command, environment)
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda caught, frame: sys.exit(128 + caught))
    ranks: list[subprocess.Popen[bytes]] = []
    first_signal = signal.SIGTERM
    try:
        job, server = _join(job)
        for local_rank in range(job.nproc):
            with _pmi_connection(job, server) as connection:
                variables = _variables(job, local_rank, connection)
                ranks.append(_start(command, environment | variables, connection))
        status = _wait(ranks, (job.node_rank or 0) * job.nproc)
        if server and status == 0:
            server.wait_for_last_words(_pmi.LAST_WORDS_SECONDS)
        return status
    except TimeoutError as error:
        raise CommandError(f"the launcher of {error}") from None
    except KeyboardInterrupt:
        first_signal = signal.SIGINT
        raise
    finally:
        _end_all(ranks, first_signal)
