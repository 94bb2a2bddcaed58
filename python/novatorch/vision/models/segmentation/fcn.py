"""Fully convolutional networks (Long et al., 2015)."""

from __future__ import annotations

from functools import partial
from typing import Any

from novatorch import nn

from ...ops import Conv2dNormActivation
from .._api import Builder, loaded, published, require
from ..resnet import resnet50, resnet101
from ._utils import _SimpleSegmentationModel, dilated_backbone


class FCN(_SimpleSegmentationModel):
    """A `backbone`, a `classifier` and perhaps an `aux_classifier`."""


class FCNHead(nn.Sequential):
    """Two convolutions. The last, item 4, has `channels` outputs."""

    def __init__(self, in_channels: int, channels: int) -> None:
        hidden = Conv2dNormActivation(in_channels, in_channels // 4)
        super().__init__(*hidden, nn.Dropout(0.1), nn.Conv2d(in_channels // 4, channels, 1))


def assemble(
    kind: Any, head: Any, backbone: Builder, weights: Any, progress: bool, **options: Any
) -> Any:
    """The options are `num_classes`, `aux_loss` and `weights_backbone`."""
    if weights is not None:
        require(options, "aux_loss", True)
    classes, aux = options.pop("num_classes", None) or 21, options.pop("aux_loss", None)
    names = ("out", "aux") if aux else ("out",)
    body, width, aux_width = dilated_backbone(backbone, names, weights, progress, options)
    model = kind(
        body, head(width, classes), FCNHead(aux_width, classes) if aux else None, **options
    )
    return loaded(model, weights, progress)


_fcn = partial(assemble, FCN, FCNHead)
fcn_resnet50, FCN_ResNet50_Weights = published("FCN_ResNet50", partial(_fcn, resnet50), loads=True)
fcn_resnet101, FCN_ResNet101_Weights = published(
    "FCN_ResNet101", partial(_fcn, resnet101), loads=True
)
