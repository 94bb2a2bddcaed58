"""Feature pyramids (Lin et al., 2017)."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from novatorch import Tensor, nn

from .misc import Conv2dNormActivation, Layer, ReadsOlderKeys

Levels = tuple[list[Tensor], list[str]]


def _initialize(pyramid: nn.Module) -> None:
    for module in pyramid.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_uniform_(module.weight, a=1)
            if module.bias is not None:
                nn.init.zeros_(module.bias)


class ExtraFPNBlock(nn.Module):
    """Takes a pyramid's outputs, its inputs and their names, and gives more outputs and names."""


class LastLevelMaxPool(ExtraFPNBlock):
    """Adds "pool": every other row and column of the coarsest output."""

    def forward(self, x: list[Tensor], y: list[Tensor], names: list[str]) -> Levels:
        return [*x, nn.functional.max_pool2d(x[-1], 1, 2)], [*names, "pool"]


class LastLevelP6P7(ExtraFPNBlock):
    """Adds RetinaNet's two coarser levels, from the last output if its channels fit, else input."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.p6 = nn.Conv2d(in_channels, out_channels, 3, 2, 1)
        self.p7 = nn.Conv2d(out_channels, out_channels, 3, 2, 1)
        self.use_P5 = in_channels == out_channels
        _initialize(self)

    def forward(self, p: list[Tensor], c: list[Tensor], names: list[str]) -> Levels:
        sixth = self.p6((p if self.use_P5 else c)[-1])
        return [*p, sixth, self.p7(sixth.relu())], [*names, "p6", "p7"]


class FeaturePyramidNetwork(ReadsOlderKeys):
    """Gives feature maps, from fine to coarse, the same channels and the coarser ones' context."""

    _older_key = r"(inner|layer)_blocks\.\d+", r"\g<0>.0"

    def __init__(
        self,
        in_channels_list: Sequence[int],
        out_channels: int,
        extra_blocks: nn.Module | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        linear: dict[str, Any] = {"norm_layer": norm_layer, "activation_layer": None}
        self.inner_blocks = nn.ModuleList(
            Conv2dNormActivation(inputs, out_channels, 1, **linear) for inputs in in_channels_list
        )
        self.layer_blocks = nn.ModuleList(
            Conv2dNormActivation(out_channels, out_channels, 3, **linear) for _ in in_channels_list
        )
        _initialize(self)
        self.extra_blocks = extra_blocks

    def forward(self, x: Mapping[str, Tensor]) -> dict[str, Tensor]:
        names, maps = list(x), list(x.values())
        merged, outputs = None, list[Tensor]()
        for level in reversed(range(len(maps))):
            lateral = self.inner_blocks[level](maps[level])
            if merged is not None:
                lateral = lateral + nn.functional.interpolate(merged, lateral.shape[-2:])
            outputs.insert(0, self.layer_blocks[level](merged := lateral))
        if self.extra_blocks is not None:
            outputs, names = self.extra_blocks(outputs, maps, names)
        return OrderedDict(zip(names, outputs, strict=True))
