"""What several families of models share."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from novatorch import Tensor, nn

Initializer = Callable[[Tensor], Any]
by_fan_out = partial(nn.init.kaiming_normal_, mode="fan_out")


def normal(std: float) -> Initializer:
    return partial(nn.init.normal_, std=std)


def initialize(
    model: nn.Module, conv: Initializer | None = None, linear: Initializer | None = None
) -> None:
    """Draws the weights of these kinds of layer, and zeroes their biases."""
    for module in model.modules():
        draw = conv if isinstance(module, nn.Conv2d) else isinstance(module, nn.Linear) and linear
        if draw:
            draw(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


def _make_divisible(v: float, divisor: int = 8, min_value: int | None = None) -> int:
    """The nearest multiple, or the next if that would lose more than a tenth."""
    nearest = max(min_value or divisor, int(v / divisor + 0.5) * divisor)
    return nearest + divisor * (nearest < 0.9 * v)


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


class IntermediateLayerGetter(nn.ModuleDict):
    """Runs a model's children in order, and returns the outputs of some under new names."""

    def __init__(self, model: nn.Module, return_layers: Mapping[str, str]) -> None:
        children = list(model.named_children())
        names = [name for name, _ in children]
        if not set(return_layers) <= set(names):
            raise ValueError(f"got return_layers {[*return_layers]}, but the model has {names}")
        super().__init__(OrderedDict(children[: max(map(names.index, return_layers)) + 1]))
        self.return_layers = return_layers

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        outputs = OrderedDict()
        for name, module in self.items():
            x = module(x)
            if name in self.return_layers:
                outputs[self.return_layers[name]] = x
        return outputs


class Pooling(nn.Module):
    """A model that has `features`, an `avgpool` and a `classifier` of vectors."""

    def forward(self, x: Tensor) -> Any:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))
