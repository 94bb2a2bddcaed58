"""Linear layers that multiply in float8 while they train."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from novatorch import _C, Tensor, nn

Model = TypeVar("Model", bound=nn.Module)


class Float8Linear(nn.Linear):
    """A Linear whose product, and those of its gradients, are of float8.

    Its parameters keep their dtype and it has no other state, so its checkpoints are a Linear's.
    """

    def forward(self, input: Tensor) -> Tensor:
        return _C.float8_linear(input, self.weight, self.bias)


def float8_training(model: Model, include: Callable[[str, nn.Module], bool] | None = None) -> Model:
    """Turns the model's Linear layers into Float8Linear, in place, and returns the model.

    `include(name, layer)` chooses them. By default the last of several is left as it is, since it
    usually gives the logits. Subclasses of Linear are always left.
    """
    layers = [
        (name, layer)
        for name, layer in model.named_modules()
        if type(layer) in (nn.Linear, Float8Linear)
    ]
    if include is not None:
        layers = [(name, layer) for name, layer in layers if include(name, layer)]
    elif len(layers) > 1:
        layers.pop()
    if not layers:
        raise ValueError(f"float8_training: found no Linear to convert in {type(model).__name__}")
    for _, layer in layers:
        layer.__class__ = Float8Linear
    return model
