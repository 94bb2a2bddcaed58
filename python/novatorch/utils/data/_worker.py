"""The life of a worker process. It answers each task with one message: (epoch, kind, payload)."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import os
import pickle
import random
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from typing import Any

import numpy

import novatorch

from . import _worker_info
from ._channel import receive, send
from ._fetch import Recipe
from ._worker_info import WorkerInfo

BATCH, END, FAILURE = "batch", "end", "failure"


def _exit_with_parent() -> None:
    """Runs on a thread, since the worker may be stuck in the data set when its parent is killed."""
    parent, first_parent_id = multiprocessing.parent_process(), os.getppid()
    # The pipe behind is_alive stays open while any later child of the parent holds a copy of it.
    while parent and parent.is_alive() and os.getppid() == first_parent_id:
        parent.join(0.2)
    os._exit(1)


def _settle_in(info: WorkerInfo) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()  # collecting the parent's objects would copy their pages and run their finalisers
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    novatorch.set_num_threads(1)
    novatorch.manual_seed(info.seed)
    random.seed(info.seed)
    numpy.random.seed(divmod(info.seed, 2**32))
    _worker_info.this_worker = info
    _worker_info.this_thread.generator = None


def _portable(error: Exception, worker_id: int) -> Exception:
    """A copy that survives pickling, with the worker's traceback as a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    trace = "".join(traceback.format_exception(error)).rstrip()
    copy.add_note(f"It was raised in DataLoader worker {worker_id}:\n{trace}")
    return copy


class _Server:
    def __init__(self, recipe: Recipe, worker_id: int, init: Callable[[int], Any] | None) -> None:
        self._recipe = recipe
        self._worker_id = worker_id
        self._init = init
        self._epoch: int | None = None

    def _batch(self, epoch: int, task: Any) -> Any:
        if self._init:
            self._init(self._worker_id)
            self._init = None
        if epoch != self._epoch:
            self._fetch = self._recipe.begin_epoch()
            self._epoch = epoch
        return self._fetch(task)

    def answer(self, channel: socket.socket, epoch: int, task: Any) -> None:
        try:
            send(channel, (epoch, BATCH, self._batch(epoch, task)))
        except StopIteration:
            send(channel, (epoch, END, None))
        except Exception as error:
            send(channel, (epoch, FAILURE, _portable(error, self._worker_id)))


def serve(
    channel: socket.socket, recipe: Recipe, info: WorkerInfo, init: Callable[[int], Any] | None
) -> None:
    """Answer tasks until the channel is shut."""
    _settle_in(info)
    server = _Server(recipe, info.id, init)
    with channel, contextlib.suppress(ConnectionError):
        while True:
            server.answer(channel, *receive(channel))
