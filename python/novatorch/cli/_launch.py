"""Starts this machine's ranks of a job, and ends them all when one fails."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

from novatorch.cli import CommandError
from novatorch.cli._pmi import PmiServer

DEFAULT_PORT = 29500
_GRACE_SECONDS = 5  # between asking a rank to end and killing it
_LAST_WORDS_SECONDS = 30
_POLL_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1


def _free_port() -> int:
    """One whose successor, on which the ranks meet, is free just now."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1]) - 1


def _connect(address: str, port: int) -> socket.socket:
    seconds = int(os.environ.get("NOVATORCH_RANK_TIMEOUT") or 600)
    deadline = time.monotonic() + seconds
    while True:
        try:
            connection = socket.create_connection((address, port), timeout=_GRACE_SECONDS)
        except OSError as error:
            if time.monotonic() > deadline:
                raise CommandError(
                    f"the launcher of node 0 did not answer at {address}:{port} "
                    f"within {seconds} seconds ({error})"
                ) from None
            time.sleep(_POLL_SECONDS)
        else:
            connection.settimeout(None)
            return connection


def _pmi_connections(job: argparse.Namespace, server: PmiServer | None) -> Iterator[socket.socket]:
    """One for each rank here. The server is in the launcher of node 0."""
    if server is None:
        yield from (_connect(job.master_addr, job.master_port) for _ in range(job.nproc))
        return
    if job.nnodes > 1:
        try:
            server.serve_all(socket.create_server(("", job.master_port)))
        except OSError as error:
            raise CommandError(
                f"cannot listen on port {job.master_port} ({error.strerror}); "
                "choose another --master-port"
            ) from None
    for _ in range(job.nproc):
        ours, theirs = socket.socketpair()
        server.serve(ours)
        yield theirs


def _variables(
    job: argparse.Namespace, local_rank: int, connection: socket.socket
) -> dict[str, str]:
    rank, size = job.node_rank * job.nproc + local_rank, job.nnodes * job.nproc
    values = {
        "RANK": rank,
        "WORLD_SIZE": size,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": job.nproc,
        "GROUP_RANK": job.node_rank,
        "MASTER_ADDR": job.master_addr,
        "MASTER_PORT": job.master_port,
        "PMI_RANK": rank,
        "PMI_SIZE": size,
        "PMI_FD": connection.fileno(),
        "PYTHONUNBUFFERED": 1,  # a rank that is killed must not take its last words along
    }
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


def launch(job: argparse.Namespace, command: list[str], environment: dict[str, str]) -> int:
    """Run the command as each rank, and return the job's exit status."""
    if job.node_rank >= job.nnodes:
        raise CommandError(
            f"--node-rank is {job.node_rank}; "
            f"with --nnodes {job.nnodes} the last is {job.nnodes - 1}"
        )
    if job.nnodes > 1 and not job.master_addr:
        raise CommandError("with several --nnodes, pass the address of node 0 as --master-addr")
    job.master_addr = job.master_addr or "127.0.0.1"
    job.master_port = job.master_port or (DEFAULT_PORT if job.nnodes > 1 else _free_port())
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda caught, frame: sys.exit(128 + caught))
    ranks: list[subprocess.Popen[bytes]] = []
    server = PmiServer(job.nnodes, job.nproc) if job.node_rank == 0 else None
    first_signal = signal.SIGTERM
    try:
        for local_rank, connection in enumerate(_pmi_connections(job, server)):
            with connection:
                ranks.append(
                    _start(
                        command, environment | _variables(job, local_rank, connection), connection
                    )
                )
        status = _wait(ranks, job.node_rank * job.nproc)
        if server and status == 0:
            server.wait_for_last_words(_LAST_WORDS_SECONDS)
        return status
    except KeyboardInterrupt:
        first_signal = signal.SIGINT
        raise
    finally:
        _end_all(ranks, first_signal)
