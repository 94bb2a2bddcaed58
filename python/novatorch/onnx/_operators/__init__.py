"""The translations of ops, which register themselves.

A translation gets the op's real result, `y`, for its dtype and rank, and then the op's arguments.
It may add nodes with `op`, and may call other ops, which are traced in turn. Sizes that it reads
from a tensor may be symbolic, so it compares only ranks and settings.
"""

from novatorch.onnx._operators import (  # noqa: F401
    attention,
    factories,
    indexing,
    layers,
    pointwise,
    reductions,
    shapes,
    spatial,
)
