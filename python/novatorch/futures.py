"""Results that may not be there yet, with PyTorch's methods."""

from __future__ import annotations

import concurrent.futures
from collections.abc import Callable
from typing import Any, Generic, TypeVar

__all__ = ["Future", "collect_all", "wait_all"]

Value = TypeVar("Value")
Next = TypeVar("Next")


class Future(Generic[Value]):
    """A value or an exception that some thread sets once."""

    def __init__(self) -> None:
        self._state: concurrent.futures.Future[Value] = concurrent.futures.Future()

    def done(self) -> bool:
        """Whether it has been set."""
        return self._state.done()

    def wait(self) -> Value:
        """Blocks until it is set, and returns the value or raises the exception."""
        return self._state.result()

    def value(self) -> Value:
        """Like `wait`, for a future that is done."""
        if not self.done():
            raise RuntimeError("Future.value: the future is not done; call wait()")
        return self.wait()

    def set_result(self, result: Value) -> None:
        """Sets the value, and runs the callbacks."""
        self._set(self._state.set_result, result)

    def set_exception(self, result: BaseException) -> None:
        """Sets the exception, and runs the callbacks."""
        self._set(self._state.set_exception, result)

    def _set(self, setter: Callable[[Any], None], result: Any) -> None:
        try:
            setter(result)
        except concurrent.futures.InvalidStateError:
            raise RuntimeError("a Future can only be set once") from None

    def add_done_callback(self, callback: Callable[[Future[Value]], object]) -> None:
        """Calls `callback` with this future once it is done."""
        self._state.add_done_callback(lambda _: callback(self))

    def then(self, callback: Callable[[Future[Value]], Next]) -> Future[Next]:
        """The same, and returns a future of what the callback returns."""
        following: Future[Next] = Future()

        def run(done: Future[Value]) -> None:
            try:
                result = callback(done)
            except Exception as error:
                failure = RuntimeError(f"the callback of a Future raised {error!r}")
                failure.__cause__ = error
                following.set_exception(failure)
            else:
                following.set_result(result)

        self.add_done_callback(run)
        return following


def collect_all(futures: list[Future[Any]]) -> Future[list[Future[Any]]]:
    """A future of the list, which is done when all of them are."""
    joined: Future[list[Future[Any]]] = Future()
    pending = list(futures)

    def follow(_: object = None) -> None:
        while pending and pending[-1].done():
            pending.pop()
        if pending:
            pending[-1].add_done_callback(follow)
        else:
            joined.set_result(futures)

    follow()
    return joined


def wait_all(futures: list[Future[Any]]) -> list[Any]:
    """Their values."""
    return [future.wait() for future in futures]
