"""Residual networks (He et al., 2015), with torchvision's names for their parts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from novatorch import Tensor, nn

from ._api import published

Norm = Callable[[int], nn.Module]


def conv3x3(
    in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    """It keeps the size, but for its stride, and has no bias."""
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    """It has no bias."""
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    """Convolutions, each with a norm, beside a shortcut. It has planes * expansion outputs."""

    expansion: ClassVar[int]
    _stages: ClassVar[Sequence[tuple[str, str]]] = ("conv1", "bn1"), ("conv2", "bn2")

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        convolutions = self._convolutions(inplanes, planes, stride, groups, base_width, dilation)
        for (conv_name, norm_name), conv in zip(self._stages, convolutions, strict=True):
            self.add_module(conv_name, conv)
            self.add_module(norm_name, (norm_layer or nn.BatchNorm2d)(conv.out_channels))
        self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    def _convolutions(
        self, inputs: int, planes: int, stride: int, groups: int, base_width: int, dilation: int
    ) -> list[nn.Conv2d]:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Any:
        y = x
        for number, (conv, norm) in enumerate(self._stages):
            y = getattr(self, norm)(getattr(self, conv)(self.relu(y) if number else y))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3 x 3 convolutions."""

    expansion = 1

    def _convolutions(
        self, inputs: int, planes: int, stride: int, groups: int, base_width: int, dilation: int
    ) -> list[nn.Conv2d]:
        if (groups, base_width, dilation) != (1, 64, 1):
            raise ValueError("BasicBlock takes no groups, base_width or dilation; use Bottleneck")
        return [conv3x3(inputs, planes, stride), conv3x3(planes, planes)]


class Bottleneck(_Block):
    """A narrow 3 x 3 convolution, which has the stride, between two of 1 x 1."""

    expansion, _stages = 4, (*_Block._stages, ("conv3", "bn3"))

    def _convolutions(
        self, inputs: int, planes: int, stride: int, groups: int, base_width: int, dilation: int
    ) -> list[nn.Conv2d]:
        width = planes * base_width // 64 * groups
        middle = conv3x3(width, width, stride, groups, dilation)
        return [conv1x1(inputs, width), middle, conv1x1(width, planes * self.expansion)]


class ResNet(nn.Module):
    """A stem, four stages of `layers` blocks each, and a linear classifier `fc`."""

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm | None = None,
    ) -> None:
        super().__init__()
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = self._norm_layer(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        dilated = [False, *(replace_stride_with_dilation or [False] * 3)]
        for stage, (blocks, dilate) in enumerate(zip(layers, dilated, strict=True)):
            layer = self._make_layer(block, 64 << stage, blocks, 2 if stage else 1, dilate)
            self.add_module(f"layer{stage + 1}", layer)
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(self.inplanes, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, _Block):
                nn.init.zeros_(getattr(module, module._stages[-1][1]).weight)

    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        """Subclasses in real programs call it."""
        inputs, self.inplanes = self.inplanes, planes * block.expansion
        first_dilation, shortcut = self.dilation, None
        if dilate:
            self.dilation, stride = self.dilation * stride, 1
        if stride != 1 or inputs != self.inplanes:
            shortcut = nn.Sequential(
                conv1x1(inputs, self.inplanes, stride), self._norm_layer(self.inplanes)
            )
        make = partial(
            block, groups=self.groups, base_width=self.base_width, norm_layer=self._norm_layer
        )
        first = make(inputs, planes, stride, shortcut, dilation=first_dilation)
        return nn.Sequential(
            first, *(make(self.inplanes, planes, dilation=self.dilation) for _ in range(1, blocks))
        )

    def forward(self, x: Tensor) -> Any:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))


_fifty = partial(ResNet, Bottleneck, (3, 4, 6, 3))
_hundred = partial(ResNet, Bottleneck, (3, 4, 23, 3))
resnet18, ResNet18_Weights = published("ResNet18", partial(ResNet, BasicBlock, (2, 2, 2, 2)))
resnet34, ResNet34_Weights = published("ResNet34", partial(ResNet, BasicBlock, (3, 4, 6, 3)))
resnet50, ResNet50_Weights = published("ResNet50", _fifty)
resnet101, ResNet101_Weights = published("ResNet101", _hundred)
resnet152, ResNet152_Weights = published("ResNet152", partial(ResNet, Bottleneck, (3, 8, 36, 3)))
resnext50_32x4d, ResNeXt50_32X4D_Weights = published(
    "ResNeXt50_32X4D", partial(_fifty, groups=32, width_per_group=4)
)
resnext101_32x8d, ResNeXt101_32X8D_Weights = published(
    "ResNeXt101_32X8D", partial(_hundred, groups=32, width_per_group=8)
)
resnext101_64x4d, ResNeXt101_64X4D_Weights = published(
    "ResNeXt101_64X4D", partial(_hundred, groups=64, width_per_group=4)
)
wide_resnet50_2, Wide_ResNet50_2_Weights = published(
    "Wide_ResNet50_2", partial(_fifty, width_per_group=128)
)
wide_resnet101_2, Wide_ResNet101_2_Weights = published(
    "Wide_ResNet101_2", partial(_hundred, width_per_group=128)
)
