"""How ranks find each other when no launcher of ours, or of MPI, has started them."""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from novatorch.distributed import _pmi

_POLL_SECONDS = 0.05


def _is_loopback(address: str) -> bool:
    return address == "localhost" or address.startswith("127.")


def _start_server(listener: socket.socket, machines: int, ranks_each: int) -> socket.socket:
    """A process of its own, since MPI still talks to it after Python has ended."""
    ours, theirs = socket.socketpair()
    numbers = theirs.fileno(), listener.fileno(), machines, ranks_each
    with listener, theirs:
        subprocess.run(
            [sys.executable, "-I", "-S", _pmi.__file__, *map(str, numbers)],
            pass_fds=numbers[:2],
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            check=True,
        )
    return ours


@functools.cache  # MPI starts once in a process
def _pmi_descriptor(rank: int, size: int, address: str, port: int, seconds: float) -> int:
    if rank != 0:
        return _pmi.connect(address, port, seconds).detach()
    each = int(os.environ.get("LOCAL_WORLD_SIZE") or (size if _is_loopback(address) else 1))
    each = each if size % each == 0 else 1
    try:
        listener = socket.create_server(("127.0.0.1" if each == size else "", port))
    except OSError as error:
        raise OSError(
            f"init_process_group: cannot listen on port {port} ({error.strerror}); choose another "
            "MASTER_PORT"
        ) from None
    return _start_server(listener, size // each, each).detach()


@contextlib.contextmanager
def standing_in_for_mpiexec(
    rank: int, size: int, address: str, port: int, seconds: float
) -> Iterator[None]:
    """Within the block MPI can start, through a server that rank 0 provides."""
    if os.environ.get("LOCAL_WORLD_SIZE") == str(size) or _is_loopback(address):
        address = "127.0.0.1"
    if "TORCHELASTIC_RUN_ID" in os.environ:  # PyTorch's own torchrun listens on MASTER_PORT
        port += 2
    descriptor = _pmi_descriptor(rank, size, address, port, seconds)
    variables = {"PMI_RANK": str(rank), "PMI_SIZE": str(size), "PMI_FD": str(descriptor)}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)


def meet_in_file(path: Path, rank: int, size: int, seconds: float) -> tuple[str, int]:
    """Rank 0's address and port, once every rank has added its line to a file that all can see."""
    with open(path, "a", encoding="utf-8") as file:
        print(rank, socket.gethostname(), _pmi.free_port(), file=file)
    deadline = time.monotonic() + seconds
    while len(lines := path.read_text("utf-8").split("\n")[:-1]) < size:
        if time.monotonic() > deadline:
            raise TimeoutError(f"init_process_group: {len(lines)} of {size} ranks came to {path}")
        time.sleep(_POLL_SECONDS)
    places = {int(number): (host, int(port)) for number, host, port in map(str.split, lines)}
    if len(lines) > size or len(places) < size:
        raise ValueError(f"init_process_group: {path} is left from an earlier job; delete it")
    host, port = places[0]
    return "127.0.0.1" if all(other == host for other, _ in places.values()) else host, port
