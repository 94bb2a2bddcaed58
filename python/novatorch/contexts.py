"""Contexts keep jobs that share a device apart: each has a stream and a memory budget."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from contextvars import ContextVar, Token
from typing import Any, Self, TypeVar

import novatorch
from novatorch import _C

Result = TypeVar("Result")

# What the extension reads at each call: None, or [the context's handle, whether it is cancelled].
_session: ContextVar[list[Any] | None] = ContextVar("novatorch session", default=None)
_context: ContextVar[Context | None] = ContextVar("novatorch context", default=None)


def current_context() -> Context | None:
    """That of this thread or task, if it has one."""
    return _context.get()


def chosen_device(device: Any) -> novatorch.device:
    """`device`, or for None the current context's, or else a GPU if there is one."""
    if device is None and (context := current_context()):
        return context.device
    best = "cuda" if device is None and novatorch.cuda.is_available() else "cpu"
    return novatorch.device(best if device is None else device)


class Context:
    """Tensors made on its device while it is current count against its budget, until freed."""

    def __init__(self, name: str, max_vram: int | None = None, device: Any = None) -> None:
        if max_vram is not None and not max_vram >= 0:
            raise ValueError(
                f"max_vram is {max_vram}; pass a number of bytes, or None for no limit"
            )
        self.name, self.max_vram = name, None if max_vram is None else int(max_vram)
        self._handle = _C._context_new(name, self.max_vram, chosen_device(device), _session.get)
        self._stream = _C._context_stream(self._handle)
        self.device = _C._stream_device(self._stream)
        self._worker: Any = None
        self.closed = False

    def stats(self) -> dict[str, Any]:
        """The bytes that its tensors hold, their peak, its budget, and how often that refused."""
        used, peak, refusals = _C._context_stats(self._handle)
        return {
            "name": self.name,
            "used_bytes": used,
            "peak_bytes": peak,
            "max_bytes": self.max_vram,
            "refusals": refusals,
        }

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError(f"the context '{self.name}' is closed")

    def _follow_caller(self) -> None:
        """Put its later work after what the caller has queued, which may be its input."""
        _C._stream_wait_stream(self._stream, _C._current_stream(self.device))

    def _wait(self) -> None:
        _C._stream_synchronize(self._stream)

    async def run(self, function: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Result:
        """Call a function in this context, on its own thread. Calls take turns.

        If the task is cancelled, the function's next op raises, and its memory is returned.
        """
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        session = context_session(self)
        self._follow_caller()
        self._worker = self._worker or ThreadPoolExecutor(1, f"novatorch {self.name}")
        job = self._worker.submit(session._call, function, args, kwargs)
        try:
            result: Result = await asyncio.wrap_future(job)
        except asyncio.CancelledError:
            session._cancel()
            if not job.cancel():
                await asyncio.to_thread(job.exception)
            del job  # it may have finished after all, and hold a result
            novatorch.empty_cache()
            raise
        return result

    def close(self) -> None:
        """Finish its work, and give the memory that it has cached back to the system.

        Tensors that the program still holds stay valid.
        """
        self.closed = True
        if self._worker:
            self._worker.shutdown(cancel_futures=True)
        self._wait()
        novatorch.empty_cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Context({self.name!r}, max_vram={self.max_vram}, device='{self.device}')"


def create_context(name: str, max_vram: int | None = None, device: Any = None) -> Context:
    """A context with a budget of `max_vram` bytes: of host memory, if its device is the CPU."""
    return Context(name, max_vram, device)


class context_session:
    """Makes a context current for this thread (`with`) or task (`async with`).

    The block's end waits for its work, so its results are safe to use anywhere.
    """

    def __init__(self, context: Context) -> None:
        context._check_open()
        self.context = context
        self._state = [context._handle, False]
        self._tokens: list[tuple[Token[Any], Token[Any]]] = []

    def _enter(self) -> Context:
        self._tokens.append((_session.set(self._state), _context.set(self.context)))
        return self.context

    def _leave(self) -> None:
        session, context = self._tokens.pop()
        _session.reset(session)
        _context.reset(context)

    def _cancel(self) -> None:
        self._state[1] = True

    def _call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        self._enter()
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # their tensors would fill the budget
            raise
        finally:
            self._leave()
            self.context._wait()

    def __enter__(self) -> Context:
        self.context._check_open()
        self.context._follow_caller()
        return self._enter()

    def __exit__(self, *exception: object) -> None:
        self._leave()
        self.context._wait()

    async def __aenter__(self) -> Context:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, trace: Any) -> None:
        import asyncio

        self._leave()
        if isinstance(error, asyncio.CancelledError):
            traceback.clear_frames(trace)
        await asyncio.to_thread(self.context._wait)
