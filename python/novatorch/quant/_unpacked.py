"""The `weight` of a quantized layer: a copy that becomes the layer's own when it is written to."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from novatorch import _C, Tensor
from novatorch._core._nested import map_tensors, tensors_in
from novatorch._core._overrides import DisableTorchFunctionSubclass, written_by


class UnpackedWeight(Tensor):
    """Its views are of this class too. A write that it does not see raises, and is never lost."""

    _is_stored_as_tensor = True
    _before_write: Callable[[], Tensor]  # gives the layer the copy, and returns its new parameter

    @staticmethod
    def of(x: Tensor, before_write: Callable[[], Tensor]) -> UnpackedWeight:
        weight: UnpackedWeight = x.as_subclass(UnpackedWeight)
        weight._before_write = before_write
        return weight

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        with DisableTorchFunctionSubclass():
            if func == vars(_C.TensorBase)["data"].__set__ and isinstance(args[0], cls):
                func(args[0]._before_write(), args[1])
            for x in written_by(func, args, kwargs):
                if isinstance(x, cls):
                    x._before_write()
            sources = {_C._storage_id(x): x for x in tensors_in((args, kwargs)) if type(x) is cls}

            def marked(x: Tensor) -> Tensor:
                source = sources.get(_C._storage_id(x)) if type(x) is Tensor else None
                return x if source is None else cls.of(x, source._before_write)

            return map_tensors(marked, func(*args, **kwargs))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.as_subclass(Tensor), memo)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)
