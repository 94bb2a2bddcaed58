"""GoogLeNet (Szegedy et al., 2015), with batch norm and with 3 x 3 in place of 5 x 5."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import novatorch
from novatorch import Tensor, nn

from ._api import published
from ._utils import initialize, normal
from .inception import BasicConv2d, Inceptions, with_weights

# Each block's channels: 1 x 1, two pairs of 1 x 1 and 3 x 3, and the pooled branch.
_BLOCKS = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


class GoogLeNetOutputs(NamedTuple):
    """What the model gives while it trains with its auxiliary classifiers."""

    logits: Tensor
    aux_logits2: Tensor
    aux_logits1: Tensor


class Inception(nn.Module):
    """Four branches side by side."""

    def __init__(self, in_channels: int, *widths: int) -> None:
        super().__init__()
        narrowed = partial(BasicConv2d, in_channels, kernel_size=1)
        self.branch1 = narrowed(widths[0])
        self.branch2 = nn.Sequential(narrowed(widths[1]), BasicConv2d(*widths[1:3], 3, padding=1))
        self.branch3 = nn.Sequential(narrowed(widths[3]), BasicConv2d(*widths[3:5], 3, padding=1))
        self.branch4 = nn.Sequential(nn.MaxPool2d(3, 1, 1), narrowed(widths[5]))
        self.out_channels = widths[0] + widths[2] + widths[4] + widths[5]

    def forward(self, x: Tensor) -> Tensor:
        return novatorch.cat([branch(x) for branch in self.children()], 1)


class InceptionAux(nn.Module):
    """A classifier of features from the middle, which helps in training."""

    def __init__(self, in_channels: int, num_classes: int, dropout: float = 0.7) -> None:
        super().__init__()
        self.conv = BasicConv2d(in_channels, 128, 1)
        self.fc1, self.fc2 = nn.Linear(2048, 1024), nn.Linear(1024, num_classes)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Any:
        x = self.conv(nn.functional.adaptive_avg_pool2d(x, 4)).flatten(1)
        return self.fc2(self.dropout(self.fc1(x).relu()))


class GoogLeNet(Inceptions):
    """`fc` gives the scores, and so do `aux1` and `aux2` in training."""

    _auxiliary, _outputs = ("aux1", "aux2"), GoogLeNetOutputs

    def __init__(
        self,
        num_classes: int = 1000,
        aux_logits: bool = True,
        transform_input: bool = False,
        init_weights: bool | None = None,
        *,
        dropout: float = 0.2,
        dropout_aux: float = 0.7,
    ) -> None:
        super().__init__()
        pool = partial(nn.MaxPool2d, stride=2, ceil_mode=True)
        self.conv1, self.maxpool1 = BasicConv2d(3, 64, 7, 2, 3), pool(3)
        self.conv2, self.conv3 = BasicConv2d(64, 64, 1), BasicConv2d(64, 192, 3, padding=1)
        width = 192
        for name, widths in _BLOCKS.items():
            if name[1] == "a":
                self.add_module(f"maxpool{int(name[0]) - 1}", pool(2 if name == "5a" else 3))
            self.add_module(f"inception{name}", block := Inception(width, *widths))
            width = block.out_channels
        self.aux1 = InceptionAux(512, num_classes, dropout_aux) if aux_logits else None
        self.aux2 = InceptionAux(528, num_classes, dropout_aux) if aux_logits else None
        self._finish(aux_logits, transform_input, width, num_classes, dropout)
        self._layers = [name for name in self._layers if name not in self._auxiliary]
        for name, reader in ("inception4b", "aux1"), ("inception4e", "aux2"):
            self._layers.insert(self._layers.index(name), reader)
        if init_weights is not False:
            initialize(self, normal(0.01), normal(0.01))


googlenet, GoogLeNet_Weights = published(
    "GoogLeNet", partial(with_weights, GoogLeNet, False), loads=True
)
