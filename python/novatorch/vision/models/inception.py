"""Inception v3 (Szegedy et al., 2016), whose features also score generated images."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import novatorch
from novatorch import Tensor, nn

from ..transforms._presets import IMAGENET_MEAN, IMAGENET_STD
from ._api import loaded, published
from ._utils import initialize, normal

_ACROSS, _DOWN = (1, 7), (7, 1)
# In a branch, in place of a kernel: 3 x 3 with a stride of 2; and 1 x 3 beside 3 x 1.
_HALVING, _FORK = "halving", "fork"


class InceptionOutputs(NamedTuple):
    """What the model gives while it trains with its auxiliary classifier."""

    logits: Tensor
    aux_logits: Tensor


class BasicConv2d(nn.Module):
    """A convolution, a norm and a ReLU."""

    def __init__(self, in_channels: int, out_channels: int, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.conv = partial(nn.Conv2d, bias=False)(in_channels, out_channels, *args, **kwargs)
        self.bn = nn.BatchNorm2d(out_channels, eps=0.001)

    def forward(self, x: Tensor) -> Any:
        return self.bn(self.conv(x)).relu()


def _conv(inputs: int, outputs: int, kernel: Any) -> BasicConv2d:
    if kernel == _HALVING:
        return BasicConv2d(inputs, outputs, 3, 2)
    sides = (kernel, kernel) if isinstance(kernel, int) else kernel
    return BasicConv2d(inputs, outputs, sides, padding=(sides[0] // 2, sides[1] // 2))


class _Mixed(nn.Module):
    """Branches side by side, each a list of (channels, kernel), and then a pooled one.

    That is an average made `pooled` channels wide, or in a block that halves the size a maximum.
    """

    def __init__(self, inputs: int, pooled: int | None, **branches: list[tuple[int, Any]]) -> None:
        super().__init__()
        self._paths: list[list[list[str]]] = []
        for branch, steps in branches.items():
            self._paths.append([])
            width = inputs
            for number, (outputs, kernel) in enumerate(steps, 1):
                name = f"{branch}_{number}" if len(steps) > 1 else branch
                twins = (
                    {f"{name}a": (1, 3), f"{name}b": (3, 1)} if kernel == _FORK else {name: kernel}
                )
                for twin, shape in twins.items():
                    self.add_module(twin, _conv(width, outputs, shape))
                self._paths[-1].append([*twins])
                width = outputs
        self.branch_pool = _conv(inputs, pooled, 1) if pooled else None

    def forward(self, x: Tensor) -> Tensor:
        results = []
        for path in self._paths:
            ends = [x]
            for names in path:
                ends = [getattr(self, name)(ends[0]) for name in names]
            results += ends
        if self.branch_pool is None:
            return novatorch.cat([*results, nn.functional.max_pool2d(x, 3, 2)], 1)
        return novatorch.cat([*results, self.branch_pool(nn.functional.avg_pool2d(x, 3, 1, 1))], 1)


class InceptionA(_Mixed):
    """The block at 35 x 35."""

    def __init__(self, in_channels: int, pool_features: int) -> None:
        super().__init__(
            in_channels,
            pool_features,
            branch1x1=[(64, 1)],
            branch5x5=[(48, 1), (64, 5)],
            branch3x3dbl=[(64, 1), (96, 3), (96, 3)],
        )


class InceptionB(_Mixed):
    """From 35 x 35 to 17 x 17."""

    def __init__(self, in_channels: int) -> None:
        double = [(64, 1), (96, 3), (96, _HALVING)]
        super().__init__(in_channels, None, branch3x3=[(384, _HALVING)], branch3x3dbl=double)


class InceptionC(_Mixed):
    """The block at 17 x 17."""

    def __init__(self, in_channels: int, channels_7x7: int) -> None:
        n = channels_7x7
        super().__init__(
            in_channels,
            192,
            branch1x1=[(192, 1)],
            branch7x7=[(n, 1), (n, _ACROSS), (192, _DOWN)],
            branch7x7dbl=[(n, 1), (n, _DOWN), (n, _ACROSS), (n, _DOWN), (192, _ACROSS)],
        )


class InceptionD(_Mixed):
    """From 17 x 17 to 8 x 8."""

    def __init__(self, in_channels: int) -> None:
        long = [(192, 1), (192, _ACROSS), (192, _DOWN), (192, _HALVING)]
        super().__init__(in_channels, None, branch3x3=[(192, 1), (320, _HALVING)], branch7x7x3=long)


class InceptionE(_Mixed):
    """The block at 8 x 8."""

    def __init__(self, in_channels: int) -> None:
        super().__init__(
            in_channels,
            192,
            branch1x1=[(320, 1)],
            branch3x3=[(384, 1), (384, _FORK)],
            branch3x3dbl=[(448, 1), (384, 3), (384, _FORK)],
        )


class InceptionAux(nn.Module):
    """A classifier of the features at 17 x 17, which helps in training."""

    def __init__(self, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.conv0, self.conv1 = BasicConv2d(in_channels, 128, 1), BasicConv2d(128, 768, 5)
        self.fc = nn.Linear(768, num_classes)

    def forward(self, x: Tensor) -> Any:
        return self.fc(self.conv1(self.conv0(nn.functional.avg_pool2d(x, 5, 3))).mean((2, 3)))


class Inceptions(nn.Module):
    """Layers that run in order, among which stand auxiliary classifiers for training."""

    _layers: list[str]
    _auxiliary: tuple[str, ...]
    _outputs: Any

    def _finish(
        self, aux_logits: bool, transform_input: bool, width: int, classes: int, dropout: float
    ) -> None:
        self.aux_logits, self.transform_input = aux_logits, transform_input
        self.avgpool, self.dropout = nn.AdaptiveAvgPool2d(1), nn.Dropout(dropout)
        self._layers = [name for name, _ in self.named_children()]
        self.fc = nn.Linear(width, classes)

    def _drop_auxiliary(self) -> None:
        self.aux_logits = False
        for name in self._auxiliary:
            setattr(self, name, None)

    def forward(self, x: Tensor) -> Any:
        if self.transform_input:  # from ImageNet's normalisation to [-1, 1]
            mean, std = x.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
            x = 2 * (x * std + mean) - 1
        extra = []
        for name in self._layers:
            if name not in self._auxiliary:
                x = getattr(self, name)(x)
            elif self.training and self.aux_logits:
                extra.append(getattr(self, name)(x))
        scores = self.fc(x.flatten(1))
        return self._outputs(scores, *reversed(extra)) if extra else scores


class Inception3(Inceptions):
    """It takes images of 299 x 299. `fc` and `AuxLogits.fc` give the scores."""

    _auxiliary, _outputs = ("AuxLogits",), InceptionOutputs

    def __init__(
        self,
        num_classes: int = 1000,
        aux_logits: bool = True,
        transform_input: bool = False,
        *,
        init_weights: bool | None = None,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.Conv2d_1a_3x3, self.Conv2d_2a_3x3 = BasicConv2d(3, 32, 3, 2), BasicConv2d(32, 32, 3)
        self.Conv2d_2b_3x3, self.maxpool1 = BasicConv2d(32, 64, 3, 1, 1), nn.MaxPool2d(3, 2)
        self.Conv2d_3b_1x1, self.Conv2d_4a_3x3 = BasicConv2d(64, 80, 1), BasicConv2d(80, 192, 3)
        self.maxpool2, self.Mixed_5b = nn.MaxPool2d(3, 2), InceptionA(192, 32)
        self.Mixed_5c, self.Mixed_5d = InceptionA(256, 64), InceptionA(288, 64)
        self.Mixed_6a = InceptionB(288)
        for letter, width in zip("bcde", (128, 160, 160, 192), strict=True):
            self.add_module(f"Mixed_6{letter}", InceptionC(768, width))
        self.AuxLogits = InceptionAux(768, num_classes) if aux_logits else None
        self.Mixed_7a = InceptionD(768)
        self.Mixed_7b, self.Mixed_7c = InceptionE(1280), InceptionE(2048)
        self._finish(aux_logits, transform_input, 2048, num_classes, dropout)
        if init_weights is not False:
            initialize(self, normal(0.1), normal(0.1))
            if self.AuxLogits is not None:
                initialize(self.AuxLogits.fc, linear=normal(0.001))


def with_weights(
    kind: Any, keeps_auxiliary: bool, weights: Any, progress: bool, **options: Any
) -> Any:
    """The published files hold the auxiliary classifiers, and expect inputs in [-1, 1]."""
    if weights is None:
        return kind(**options)
    model = kind(**{"transform_input": True, **options, "aux_logits": True, "init_weights": False})
    loaded(model, weights, progress)
    if not options.get("aux_logits", keeps_auxiliary):
        model._drop_auxiliary()
    return model


inception_v3, Inception_V3_Weights = published(
    "Inception_V3", partial(with_weights, Inception3, True), loads=True
)
