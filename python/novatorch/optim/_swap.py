"""Running an optimizer's step on other tensors than its own."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

from novatorch import Tensor
from novatorch.optim.optimizer import Optimizer


@contextlib.contextmanager
def swap_in_optimizer_params_and_state(
    optimizer: Optimizer, swapin_parameters: dict[str, Tensor], swapin_optim_state: dict[str, Any]
) -> Iterator[None]:
    """In the block, the optimizer has these parameters, in the order of its own, and this
    `state_dict()`, whose tensors it changes in place."""
    own, groups = (optimizer.param_groups, optimizer.state), swapin_optim_state["param_groups"]
    ids = [key for group in groups for key in group["params"]]
    sizes = ([len(group["params"]) for group in side] for side in (groups, own[0]))
    if next(sizes) != next(sizes) or len(ids) != len(swapin_parameters):
        raise RuntimeError(
            "the parameters and the state must have the sizes of the optimizer's groups"
        )
    parameters = dict(zip(ids, swapin_parameters.values(), strict=True))
    optimizer.param_groups = [
        old | new | {"params": [parameters[key] for key in new["params"]]}
        for old, new in zip(own[0], groups, strict=True)
    ]
    optimizer.state = collections.defaultdict(
        dict, {parameters[key]: dict(state) for key, state in swapin_optim_state["state"].items()}
    )
    try:
        yield
    finally:
        optimizer.param_groups, optimizer.state = own
