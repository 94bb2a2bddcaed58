"""`ops.profiler`: the two ends of `record_function` as ops, which an `fx` graph can hold."""

import novatorch
from novatorch import _C, Tensor
from novatorch.library import Library


def _enter(name: str, args: str | None = None) -> Tensor:
    _C._range_begin(name if args is None else f"{name} {args}")
    return novatorch.empty(0, device="cpu")  # ranges nest, so a handle need say nothing


_library = Library("profiler", "FRAGMENT")
_library.define("_record_function_enter(str name, str? args=None) -> Tensor")
_library.define("_record_function_exit(Tensor handle) -> ()")
_library.impl("_record_function_enter", _enter, "CompositeImplicitAutograd")
_library.impl("_record_function_exit", lambda handle: _C._range_end(), "CompositeImplicitAutograd")
