"""Linear layers that multiply in float8 while they train."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from novatorch import _C, Tensor, nn
from novatorch.quant._choosing import not_skipped

Model = TypeVar("Model", bound=nn.Module)


class Float8Linear(nn.Linear):
    """A Linear whose matmul, and those of its gradients, are in float8.

    Its parameters keep their dtype and it has no other state, so its checkpoints are a Linear's.
    """

    def forward(self, input: Tensor) -> Tensor:
        return _C.float8_linear(input, self.weight, self.bias)


def float8_training(model: Model, *, skip: Iterable[str] | str | None = None) -> Model:
    """Turns the model's Linear layers into Float8Linear, in place, and returns the model.

    `skip` names modules to leave, with `*` for any text. By default it is the last of several
    Linear layers, which usually gives the logits. Subclasses of Linear are always left.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"float8_training: got {type(model).__name__}; pass a module")
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and type(layer) in (nn.Linear, Float8Linear)
    }
    if skip is None and len(layers) > 1:
        layers.popitem()
    for layer in not_skipped("float8_training", model, layers, skip or ()).values():
        layer.__class__ = Float8Linear
    return model
