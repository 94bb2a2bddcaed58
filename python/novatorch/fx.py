"""novatorch does not trace symbolically. Model code marks functions for a tracer all the same."""

from novatorch.jit import script as wrap

__all__ = ["wrap"]
