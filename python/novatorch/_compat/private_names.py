"""Private names of `torch._C` that common libraries call on their ordinary path."""

from types import SimpleNamespace

from novatorch import _C

vars(_C).update(
    # The transforms of `func` hand plain tensors to a function.
    _functorch=SimpleNamespace(is_functorch_wrapped_tensor=lambda tensor: False),
    # PyTorch also logs nothing, unless its build has a logger.
    _log_api_usage_once=lambda event: None,
)
