"""Makes methods of Tensor from top-level functions, which may not be loaded yet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import novatorch
from novatorch import _C
from novatorch._core._overrides import overridable


def _named(function: Callable[..., Any], name: str, doc: str) -> Callable[..., Any]:
    function.__name__, function.__qualname__, function.__doc__ = name, f"Tensor.{name}", doc
    return overridable(function)


def method(name: str) -> Callable[..., Any]:
    """A method that passes its tensor to `novatorch.<name>`."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(novatorch, name)(self, *args, **kwargs)

    return _named(call, name, f"`novatorch.{name}` of this tensor.")


def in_place(name: str) -> Callable[..., Any]:
    """A method that writes the result of the method `name` to its tensor."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        # The gradient may need the old values.
        old = self.clone() if _C.is_grad_enabled() else self
        result = getattr(old, name)(*args, **kwargs)
        if result.shape != self.shape or not novatorch.can_cast(result.dtype, self.dtype):
            raise RuntimeError(
                f"{name}_: the result is {result.dtype} {list(result.shape)}, but the tensor to "
                f"hold it is {self.dtype} {list(self.shape)}"
            )
        return self.copy_(result)

    return _named(call, f"{name}_", f"`{name}`, in place.")
