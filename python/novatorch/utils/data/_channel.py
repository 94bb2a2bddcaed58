"""Carries objects between a loader and its workers.

A message is a nameless file in memory, whose descriptor travels over a socket. So a sender never
waits for the reader, the size of /dev/shm does not matter, and nothing is left behind by a process
that is killed. Tensors are stored as plain bytes and read straight into their final memory.

Windows cannot send descriptors, so there the socket carries a ticket for the file. The worker holds
every file that is under way, in either direction, so that those never read end with it.
"""

from __future__ import annotations

import io
import pickle
import socket
import struct
import sys
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch._core._files import nameless_file, redeem, ticket_for

_START = struct.Struct("q")  # where in the file the pickle starts; the tensors come before it
_TICKET_BYTES = 256


def channel_ends() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()
    if sys.platform == "win32":  # where they are TCP, which would hold short messages back
        for end in ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return ends


def _bytes_of(tensor: Tensor) -> Any:
    return tensor.reshape(-1).view(novatorch.uint8).numpy()


class _Writer(pickle.Pickler):
    def __init__(self, pickled: io.BytesIO, file: io.BufferedRandom) -> None:
        super().__init__(pickled, pickle.HIGHEST_PROTOCOL)
        self._file = file

    def persistent_id(self, value: Any) -> Any:
        if type(value) is not Tensor or value.device.type != "cpu" or value.numel() == 0:
            return None
        offset = self._file.tell()
        self._file.write(_bytes_of(value.detach().contiguous()))
        return offset, tuple(value.shape), value.dtype, value.requires_grad


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BufferedReader, start: int, pinned: bool) -> None:
        file.seek(start)
        super().__init__(io.BytesIO(file.read()))
        self._file = file
        self._pinned = pinned

    def persistent_load(self, saved: Any) -> Tensor:
        offset, shape, dtype, requires_grad = saved
        tensor = novatorch.empty(shape, dtype=dtype, device="cpu", pin_memory=self._pinned)
        self._file.seek(offset)
        self._file.readinto(_bytes_of(tensor))
        return tensor.requires_grad_(requires_grad)


def send(channel: socket.socket, message: Any, worker_pid: int | None = None) -> None:
    """Only the loader gives `worker_pid`. Raises ConnectionError if the other end has gone."""
    with open(nameless_file("novatorch-batch"), "r+b") as file:
        pickled = io.BytesIO()
        _Writer(pickled, file).dump(message)
        start = file.tell()
        file.write(pickled.getvalue())
        file.flush()
        if sys.platform == "win32":
            ticket = pickle.dumps(ticket_for(file.fileno(), worker_pid))
            channel.sendall(_START.pack(start) + ticket.ljust(_TICKET_BYTES))
        else:
            socket.send_fds(channel, [_START.pack(start)], [file.fileno()])


def receive(channel: socket.socket, pinned: bool = False) -> Any:
    """Wait for a message. Raises ConnectionError if the other end has gone."""
    if sys.platform == "win32":
        header = channel.recv(_START.size + _TICKET_BYTES, socket.MSG_WAITALL)
        descriptors = [redeem(pickle.loads(header[_START.size :]))] if header else []
    else:
        header, descriptors, _, _ = socket.recv_fds(channel, _START.size, 1)
    if not header:
        raise ConnectionResetError("the other end of the channel is closed")
    if not descriptors:
        raise OSError("DataLoader: too many open files to receive a batch; raise `ulimit -n`")
    with open(descriptors[0], "rb") as file:
        return _Reader(file, _START.unpack_from(header)[0], pinned).load()
