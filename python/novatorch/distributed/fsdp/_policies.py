"""The settings of `fully_shard`."""

from __future__ import annotations

from dataclasses import dataclass

import novatorch


@dataclass(frozen=True)
class MixedPrecisionPolicy:
    """The dtypes in which a module computes, reduces its gradients and returns its results.

    The shards, and so the optimizer, keep the parameters' own dtype. `reduce_dtype` defaults to
    `param_dtype`. With `cast_forward_inputs`, floating-point inputs are cast to `param_dtype`.
    """

    param_dtype: novatorch.dtype | None = None
    reduce_dtype: novatorch.dtype | None = None
    output_dtype: novatorch.dtype | None = None
    cast_forward_inputs: bool = True


@dataclass
class OffloadPolicy:
    """The shards stay on the mesh's device."""


@dataclass
class CPUOffloadPolicy(OffloadPolicy):
    """The shards and their gradients stay in host memory, where the optimizer then runs."""

    pin_memory: bool = True
