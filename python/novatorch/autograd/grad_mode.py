"""Whether ops are recorded for gradients. Each mode is a context manager and a decorator."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast

from novatorch import _C

__all__ = [
    "enable_grad",
    "inference_mode",
    "is_inference_mode_enabled",
    "no_grad",
    "set_grad_enabled",
]

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

_GENERATOR_FLAG = 0x20  # inspect.CO_GENERATOR, which is slow to import
ALL_LEVELS = 0xFF  # of forward mode, with a bit for each


class Mode:
    """A context manager that, as a decorator, holds during each call and each generator step."""

    def __enter__(self) -> Any:
        raise NotImplementedError

    def __exit__(self, *exception: object) -> None:
        raise NotImplementedError

    def clone(self) -> Self:
        """A fresh one, so that calls may nest and run on several threads."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def _steps(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        resume: Callable[[Any], Any] = generator.send
        value = None
        while True:
            try:
                with self.clone():
                    result = resume(value)
            except StopIteration as stop:
                return stop.value
            try:
                value, resume = (yield result), generator.send
            except BaseException as error:
                value, resume = error, generator.throw

    def __call__(self, function: AnyFunction) -> AnyFunction:
        def call(*arguments: Any, **keywords: Any) -> Any:
            with self.clone():
                return function(*arguments, **keywords)

        def generate(*arguments: Any, **keywords: Any) -> Any:
            return (yield from self._steps(function(*arguments, **keywords)))

        is_generator = getattr(getattr(function, "__code__", None), "co_flags", 0) & _GENERATOR_FLAG
        return cast(AnyFunction, functools.wraps(function)(generate if is_generator else call))


class _Thread(threading.local):
    is_inference = False
    allows_threads = True


thread = _Thread()


class _GradMode(Mode):
    _enabled: bool

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if arguments and callable(arguments[0]):  # a decorator with no parentheses
            return cast(Self, cls()(arguments[0]))
        return super().__new__(cls)

    def __enter__(self) -> None:
        self.prev = _C._set_grad_enabled(self._enabled)

    def __exit__(self, *exception: object) -> None:
        _C._set_grad_enabled(self.prev)


class no_grad(_GradMode):
    """Records nothing, so that results need no gradient and nothing is saved for one."""

    _enabled = False


class unrecorded(no_grad):
    """For the inside of a `Function`, which has its own rule for forward mode too."""

    def __enter__(self) -> None:
        self.prev, self._levels = _C._set_grad_enabled(False), _C._set_dual_levels(0)

    def __exit__(self, *exception: object) -> None:
        _C._set_dual_levels(self._levels)
        _C._set_grad_enabled(self.prev)


class enable_grad(_GradMode):
    """Records again, inside no_grad."""

    _enabled = True


class set_grad_enabled(_GradMode):
    """Sets the mode at once. As a context manager or decorator, it restores the old one."""

    def __init__(self, mode: bool) -> None:
        self._enabled = bool(mode)
        self._before: bool | None = _C._set_grad_enabled(self._enabled)

    def _undo(self) -> None:
        if self._before is not None:
            _C._set_grad_enabled(self._before)
            self._before = None

    def __enter__(self) -> None:
        self._undo()
        super().__enter__()

    def __call__(self, function: AnyFunction) -> AnyFunction:
        self._undo()
        return super().__call__(function)


class inference_mode(_GradMode):
    """Like no_grad, and it stops tangents too. Unlike in PyTorch, its results may be used with
    autograd afterwards."""

    def __init__(self, mode: bool = True) -> None:
        self._enabled = not mode

    def __enter__(self) -> None:
        super().__enter__()
        self._levels = _C._set_dual_levels(ALL_LEVELS if self._enabled else 0)
        self._outer, thread.is_inference = thread.is_inference, not self._enabled

    def __exit__(self, *exception: object) -> None:
        thread.is_inference = self._outer
        _C._set_dual_levels(self._levels)
        super().__exit__()


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside inference_mode."""
    return thread.is_inference


class set_multithreading_enabled:
    """Sets whether a backward pass may use other threads. It runs on the caller's either way."""

    def __init__(self, mode: bool) -> None:
        self._outer, thread.allows_threads = thread.allows_threads, bool(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        thread.allows_threads = self._outer


def is_multithreading_enabled() -> bool:
    """What `set_multithreading_enabled` has set on this thread."""
    return thread.allows_threads
