"""GPU work that is captured once, and then replayed without its Python code."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import novatorch
from novatorch import _C
from novatorch._core._tensor import Tensor
from novatorch.cuda import streams


class _Pool:
    def __init__(self) -> None:
        self._handle = _C._memory_pool_new()


class _Thread(threading.local):
    graph: CUDAGraph | None = None


_thread = _Thread()


def graph_pool_handle() -> Any:
    """Memory for graphs to share, if they never run at the same time."""
    return _Pool()


def is_current_stream_capturing() -> bool:
    """Whether this thread's GPU work goes into a graph."""
    return _C._is_capturing()


class CUDAGraph:
    """Kernels that read and write the same tensors at each replay. Capture them with `graph`."""

    def __init__(self, keep_graph: bool = False) -> None:
        self.reset()

    def reset(self) -> None:
        """Drops the kernels and the memory."""
        self._handle: object = None
        self._pool: _Pool | None = None
        self._between: list[Callable[[], object]] = []

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        """From now on, this thread's GPU work is stored and not run. Other threads are free."""
        if capture_error_mode not in ("global", "thread_local", "relaxed"):
            raise ValueError(
                f"got capture_error_mode={capture_error_mode!r}; pass 'global', 'thread_local' or "
                "'relaxed'"
            )
        if self._handle is not None:
            raise RuntimeError("this CUDAGraph holds a capture already; make another, or reset it")
        self._pool = pool or _Pool()
        self._handle = _C._graph_begin(self._pool)
        _thread.graph = self

    def capture_end(self) -> None:
        if _thread.graph is not self:
            raise RuntimeError("capture_end: this thread is not capturing this graph")
        _thread.graph = None
        _C._graph_end()

    def _check_captured(self, op: str) -> None:
        if self._handle is None:
            raise RuntimeError(f"{op}: this CUDAGraph holds no capture")

    def instantiate(self) -> None:
        """Only checks for a capture, since the first replays build the driver's graphs."""
        self._check_captured("instantiate")

    def register_generator_state(self, generator: novatorch.Generator) -> None:
        """Has nothing to do: each replay advances every generator that the graph draws from."""

    def replay(self) -> None:
        """Issues the captured work to the current stream."""
        self._check_captured("replay")
        _C._graph_replay(self, 0)
        for part, work in enumerate(self._between, 1):
            work()
            _C._graph_replay(self, part)

    def pool(self) -> Any:
        """Its memory, for another graph to share."""
        self._check_captured("pool")
        return self._pool


def step_at_each_replay(optimizer: Any, step: Callable[[], object]) -> None:
    """An optimizer counts its steps on the host, and its kernels get what follows from the count
    as numbers. So they cannot be stored: the step runs between two parts of the graph."""
    assert _thread.graph is not None
    parameters = optimizer._all_parameters()
    captured = [p.grad for p in parameters]

    def swap_in(gradients: list[Tensor | None]) -> list[Tensor | None]:
        old = [p.grad for p in parameters]
        for parameter, before, after in zip(parameters, old, gradients, strict=True):
            if before is not after:
                parameter.grad = after
        return old

    def work() -> None:
        outer = swap_in(captured)
        try:
            step()
        finally:
            swap_in(outer)

    _C._graph_divide()
    _thread.graph._between.append(work)


class graph:
    """Captures the GPU work of a `with` block into `cuda_graph`."""

    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: Any = None,
        stream: streams.Stream | None = None,
        capture_error_mode: str = "global",
    ) -> None:
        self.cuda_graph, self.pool, self.capture_error_mode = cuda_graph, pool, capture_error_mode
        self._stream = streams.stream(stream)

    def __enter__(self) -> None:
        _C.empty_cache()  # a private pool cannot use what is cached
        self._stream.__enter__()
        try:
            self.cuda_graph.capture_begin(self.pool, self.capture_error_mode)
        except BaseException:
            self._stream.__exit__()
            raise

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            self.cuda_graph.capture_end()
        finally:
            self._stream.__exit__()
        if kind is not None:  # half of the work must not be replayed
            self.cuda_graph.reset()


def make_graphed_callables(
    callables: Any,
    sample_args: Sequence[Any],
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: Any = None,
) -> Any:
    """A function or module, or a tuple of them, whose forward and backward passes are graphs.

    Later calls must have the shapes of `sample_args`, and come in the order of the tuple. Each
    overwrites the results of the call before.
    """
    from novatorch.cuda._graphed import make_graphed

    is_one = not isinstance(callables, tuple)
    pairs = [(callables, sample_args)] if is_one else list(zip(callables, sample_args, strict=True))
    made = make_graphed(pairs, num_warmup_iters, allow_unused_input, pool or _Pool())
    return made[0] if is_one else tuple(made)
