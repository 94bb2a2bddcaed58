"""An optimizer's step on tensors and state that the caller keeps."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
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


def as_function(cls: Any, **slots: str) -> Callable[..., None]:
    """The step of an optimizer class, as a function of `params`, `grads`, lists of state, and its
    settings as keywords. `slots` maps the name of each list to its key in the state."""

    def step(params: list[Tensor], grads: list[Tensor], *lists: Any, **settings: Any) -> None:
        if len(lists) > len(slots):
            raise TypeError(f"{step.__name__}: pass the settings and the hints as keywords")
        if any(settings.pop(name, None) is not None for name in ("grad_scale", "found_inf")):
            raise NotImplementedError(f"{step.__name__}: unscale the gradients first")
        lists += tuple(settings.pop(name) for name in list(slots)[len(lists) :])
        for hint in "has_complex", "has_sparse_grad":
            settings.pop(hint, None)
        if "beta1" in settings:
            settings["betas"] = settings.pop("beta1"), settings.pop("beta2")
        if not params:
            return
        aliases = [parameter.detach() for parameter in params]
        optimizer = cls(aliases, **settings)
        kept = [(key, given) for key, given in zip(slots.values(), lists, strict=True) if given]
        for i, alias in enumerate(aliases):
            alias.grad = grads[i]
            optimizer.state[alias] = {key: given[i] for key, given in kept if given[i] is not None}
        optimizer._step_groups()
        for key, given in kept:  # SGD makes its buffers in the first step
            for i, alias in enumerate(aliases):
                if given[i] is None:
                    given[i] = optimizer.state[alias].get(key)

    step.__name__ = step.__qualname__ = cls.__name__.lower()
    step.__doc__ = f"One step of {cls.__name__}, on `params`, `grads` and the lists {list(slots)}."
    return step
