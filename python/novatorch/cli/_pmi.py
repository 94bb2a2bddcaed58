"""The launcher's side of PMI-1, the line protocol by which MPI's ranks find each other.

Serving it ourselves, over sockets that the ranks inherit, lets a job on one machine open no port,
and lets the launcher say which rank ended. It is a table of strings and a barrier.
"""

from __future__ import annotations

import atexit
import contextlib
import socket
import threading
import time
import uuid
from pathlib import Path

_LONGEST_LINE = 4096
_FIXED_REPLIES = {
    "init": "response_to_init pmi_version=1 pmi_subversion=1 rc=0",
    "get_maxes": "maxes kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum appnum=0",
    "finalize": "finalize_ack",
}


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
        self._talking: set[threading.Thread] = set()

    def serve(self, connection: socket.socket) -> None:
        """Answer a rank until it finalizes or closes the connection."""
        threading.Thread(target=self._converse, args=(connection,), daemon=True).start()

    def serve_all(self, listener: socket.socket) -> None:
        """Answer the ranks of other machines."""

        def accept() -> None:
            while True:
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
            case "barrier_in":
                self._barrier.wait()
                return "barrier_out"
            case command:
                return _FIXED_REPLIES[command]
