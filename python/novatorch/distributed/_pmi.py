"""The launcher's side of PMI-1, the line protocol by which MPI's ranks find each other.

Serving it ourselves, over sockets that the ranks inherit, lets a job on one machine open no port,
and lets the launcher say which rank ended. It is a table of strings and a barrier. This file also
runs as a program, and so imports nothing of novatorch.
"""

from __future__ import annotations

import atexit
import contextlib
import itertools
import os
import socket
import sys
import threading
import time
import uuid
from pathlib import Path

_LONGEST_LINE = 4096
_ATTEMPT_SECONDS, _POLL_SECONDS = 5, 0.05
LAST_WORDS_SECONDS = 30
_FIXED_REPLIES = {
    "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum appnum=0",
    "finalize": "finalize_ack",
}


def free_port() -> int:
    """One that is free just now, as is its successor, on which the ranks meet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe, contextlib.suppress(OSError):
            port = int(probe.getsockname()[1]) - 1
            socket.create_server(("127.0.0.1", port)).close()
            return port


def connect(address: str, port: int, seconds: float = 0) -> socket.socket:
    """A connection to a server that may not have started yet."""
    seconds = seconds or int(os.environ.get("NOVATORCH_RANK_TIMEOUT") or 600)
    deadline = time.monotonic() + seconds
    while True:
        try:
            connection = socket.create_connection((address, port), timeout=_ATTEMPT_SECONDS)
        except OSError as error:
            if time.monotonic() > deadline:
                raise TimeoutError(
                    f"node 0 did not answer at {address}:{port} within {seconds:g} seconds "
                    f"({error})"
                ) from None
            time.sleep(_POLL_SECONDS)
        else:
            connection.settimeout(None)
            return connection


def ask_for_node_rank(address: str, port: int) -> int:
    """The next free number, for the launcher of a machine that was given none."""
    with connect(address, port) as connection, connection.makefile("rb") as replies:
        connection.sendall(b"cmd=next_node\n")
        return int(replies.readline(_LONGEST_LINE).rpartition(b"=")[2])


def _remove_shared_memory(job_name: str) -> None:
    """Ranks that are killed leave MPICH's segment behind. It is named by the job's FNV-1a hash."""
    digest = 2166136261
    for byte in job_name.encode():
        digest = (digest ^ byte) * 16777619 % 2**32
    Path(f"/dev/shm/mpich_shm_{digest:x}_0").unlink(missing_ok=True)


class PmiServer:
    """Answers every rank of a job, each on a thread."""

    def __init__(self, machines: int, ranks_each: int) -> None:
        self._size = machines * ranks_each
        self._table = {"PMI_process_mapping": f"(vector,(0,{machines},{ranks_each}))"}
        self._name = uuid.uuid4().hex
        atexit.register(_remove_shared_memory, self._name)
        self._barrier = threading.Barrier(self._size)
        self._node_ranks = itertools.count(1)
        self._talking: set[threading.Thread] = set()

    def serve(self, connection: socket.socket) -> None:
        """Answer a rank until it finalizes or closes the connection."""
        threading.Thread(target=self._converse, args=(connection,), daemon=True).start()

    def serve_all(self, listener: socket.socket, connections: int) -> None:
        """Answer so many others, and then give the port up."""

        def accept() -> None:
            with listener:
                for _ in range(connections):
                    self.serve(listener.accept()[0])

        threading.Thread(target=accept, daemon=True).start()

    def wait_for_last_words(self, seconds: float) -> None:
        """MPICH crashes if its `finalize` gets no answer, and another machine's may come late."""
        deadline = time.monotonic() + seconds
        for thread in list(self._talking):
            thread.join(max(0.0, deadline - time.monotonic()))

    def _converse(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as lines, contextlib.suppress(OSError, KeyError):
            while line := lines.readline(_LONGEST_LINE).decode("latin1"):
                self._talking.add(threading.current_thread())
                request = dict(word.partition("=")[::2] for word in line.split())
                connection.sendall(f"cmd={self._reply(request)}\n".encode("latin1"))
                if request["cmd"] == "finalize":
                    return

    def _reply(self, request: dict[str, str]) -> str:
        """Raises KeyError, which ends the conversation, for an abort or anything unknown."""
        match request["cmd"]:
            case "put":
                self._table[request["key"]] = request["value"]
                return "put_result rc=0 msg=success"
            case "get" if request["key"] in self._table:
                return f"get_result rc=0 msg=success value={self._table[request['key']]}"
            case "get":
                return "get_result rc=-1 msg=key_not_found value=unknown"
            case "get_my_kvsname":
                return f"my_kvsname kvsname={self._name}"
            case "get_universe_size":
                return f"universe_size size={self._size}"
            case "next_node":  # our own, from another machine's launcher
                return f"node rank={next(self._node_ranks)}"
            case "barrier_in":
                self._barrier.wait()
                return "barrier_out"
            case command:
                return _FIXED_REPLIES[command]


def _serve_for_rank_zero(own: int, listener: int, machines: int, ranks_each: int) -> None:
    """Goes on in a process that is nobody's child, until the ranks are done."""
    if os.fork():
        return
    server = PmiServer(machines, ranks_each)
    server.serve_all(socket.socket(fileno=listener), machines * ranks_each - 1)
    server._converse(socket.socket(fileno=own))
    server._talking.discard(threading.current_thread())
    server.wait_for_last_words(LAST_WORDS_SECONDS)


if __name__ == "__main__":
    _serve_for_rank_zero(*map(int, sys.argv[1:]))
