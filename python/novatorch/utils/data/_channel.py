"""Carries objects between a loader and its workers.

A message is a nameless file in memory, whose descriptor travels over a socket. So a sender never
waits for the reader, the size of /dev/shm does not matter, and nothing is left behind by a process
that is killed. Tensors are stored as plain bytes and read straight into their final memory.
"""

from __future__ import annotations

import io
import os
import pickle
import socket
import struct
import tempfile
from typing import Any

import novatorch
from novatorch import Tensor

_START = struct.Struct("q")  # where in the file the pickle starts; the tensors come before it


def _nameless_file() -> io.BufferedRandom:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("novatorch-batch"), "r+b")
    return tempfile.TemporaryFile()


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


def send(channel: socket.socket, message: Any) -> None:
    """Raises ConnectionError if the other end has gone."""
    with _nameless_file() as file:
        pickled = io.BytesIO()
        _Writer(pickled, file).dump(message)
        start = file.tell()
        file.write(pickled.getvalue())
        file.flush()
        socket.send_fds(channel, [_START.pack(start)], [file.fileno()])


def receive(channel: socket.socket, pinned: bool = False) -> Any:
    """Wait for a message. Raises ConnectionError if the other end has gone."""
    header, descriptors, _, _ = socket.recv_fds(channel, _START.size, 1)
    if not header:
        raise ConnectionResetError("the other end of the channel is closed")
    if not descriptors:
        raise OSError("DataLoader: too many open files to receive a batch; raise `ulimit -n`")
    with open(descriptors[0], "rb") as file:
        return _Reader(file, _START.unpack(header)[0], pinned).load()
