"""Takes the outputs of a model's inner layers."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from novatorch import nn

__all__ = ["create_feature_extractor"]


class _AllFound(BaseException):
    """Ends the forward pass. A model's own handlers of exceptions must not stop it."""


def _extract(model: nn.Module, names: Mapping[str, str], *args: Any, **kwargs: Any) -> Any:
    found: dict[str, Any] = {}

    def keep(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        found.setdefault(name, output)
        if found.keys() == set(names.values()):
            raise _AllFound

    with contextlib.ExitStack() as hooks, contextlib.suppress(_AllFound):
        for path, name in names.items():
            layer = model.get_submodule(path)
            hooks.callback(layer.register_forward_hook(functools.partial(keep, name)).remove)
        type(model).forward(model, *args, **kwargs)
        raise RuntimeError(f"the model did not call {[p for p in names if names[p] not in found]}")
    return found


def create_feature_extractor(
    model: nn.Module, return_nodes: Mapping[str, str] | Iterable[str]
) -> nn.Module:
    """A model with the same layers, which gives a dict of these modules' outputs and then stops.

    `return_nodes` lists paths such as "layer4.1", or maps them to the keys of the result. A module
    that is called several times gives its first output.
    """
    names = (
        dict(return_nodes) if isinstance(return_nodes, Mapping) else {p: p for p in return_nodes}
    )
    paths = {path for path, _ in model.named_modules(remove_duplicate=False)} - {""}
    if not names or not names.keys() <= paths:
        raise ValueError(
            f"create_feature_extractor: got {sorted(names.keys() - paths)}; pass paths of modules, "
            "as named_modules() lists them. Functions such as flatten cannot be named"
        )
    extractor = copy.copy(model)
    vars(extractor)["forward"] = functools.partial(_extract, extractor, names)
    return extractor
