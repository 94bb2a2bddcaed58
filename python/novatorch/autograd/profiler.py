"""The older home of `profiler.record_function`."""

from novatorch.profiler import record_function

__all__ = ["record_function"]
