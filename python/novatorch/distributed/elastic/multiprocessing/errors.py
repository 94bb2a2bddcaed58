"""The failure of a rank, as its launcher reports it."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class ChildFailedError(Exception):
    """A rank failed, after printing why. `status` is its exit status, as a shell gives it."""

    def __init__(self, name: str, status: int) -> None:
        super().__init__(f"{name} failed with status {status}")
        self.status = status


def record(fn: Function) -> Function:
    """Returns the function itself: a rank's traceback already reaches the launcher's terminal."""
    return fn
