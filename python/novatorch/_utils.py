"""Two private names of PyTorch that mixed-precision training code has long imported."""

from __future__ import annotations

from collections.abc import Sequence

from novatorch import Tensor
from novatorch.nn.utils import parameters_to_vector

_flatten_dense_tensors = parameters_to_vector


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Views of `flat`, shaped like the tensors."""
    parts = flat.split([x.numel() for x in tensors])
    return tuple(part.view(x.shape) for part, x in zip(parts, tensors, strict=True))
