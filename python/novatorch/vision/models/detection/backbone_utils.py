"""Classifiers made into backbones, and the detectors that are built on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from novatorch import Tensor, nn

from ...ops import FeaturePyramidNetwork, FrozenBatchNorm2d
from ...ops.feature_pyramid_network import LastLevelMaxPool
from ...ops.misc import Layer
from .._api import backbone_weights, get_model, loaded
from .._utils import IntermediateLayerGetter
from ..mobilenetv3 import stage_starts
from ..resnet import resnet50
from ._utils import overwrite_eps


class BackboneWithFPN(nn.Module):
    """A feature pyramid, `fpn`, over the outputs of some layers of a model, `body`."""

    def __init__(
        self,
        backbone: nn.Module,
        return_layers: Mapping[str, str],
        in_channels_list: Sequence[int],
        out_channels: int,
        extra_blocks: nn.Module | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        extra = LastLevelMaxPool() if extra_blocks is None else extra_blocks
        self.body = IntermediateLayerGetter(backbone, return_layers)
        self.fpn = FeaturePyramidNetwork(in_channels_list, out_channels, extra, norm_layer)
        self.out_channels = out_channels

    def forward(self, x: Tensor) -> Any:
        return self.fpn(self.body(x))


def freeze(layers: Sequence[nn.Module], starts: Sequence[int], trainable: int | None) -> None:
    """Only the last so many stages, which begin at `starts`, go on learning. None is all."""
    if trainable is not None and not 0 <= trainable <= len(starts):
        raise ValueError(f"got {trainable} trainable layers; pass 0 to {len(starts)}")
    for layer in layers[: 0 if trainable is None else [*starts, len(layers)][-1 - trainable]]:
        layer.requires_grad_(False)


def _pyramid(
    body: nn.Module, stages: Mapping[int, tuple[str, int]], wanted: Sequence[int], *rest: Any
) -> Any:
    """`stages` has the name and the channels of each layer that may be wanted."""
    if not set(wanted) <= set(stages):
        raise ValueError(f"got returned_layers={wanted}; pass some of {[*stages]}")
    names = {stages[stage][0]: str(number) for number, stage in enumerate(wanted)}
    return BackboneWithFPN(body, names, [stages[stage][1] for stage in wanted], 256, *rest)


def _resnet_fpn_extractor(
    backbone: Any,
    trainable_layers: int | None,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: nn.Module | None = None,
    norm_layer: Layer | None = None,
) -> Any:
    stages = {i: (f"layer{i}", backbone.inplanes >> 4 - i) for i in range(1, 5)}
    layers = [
        backbone.conv1,
        backbone.bn1,
        *(getattr(backbone, name) for name, _ in stages.values()),
    ]
    freeze(layers, (0, 2, 3, 4, 5), trainable_layers)
    return _pyramid(backbone, stages, returned_layers or [*stages], extra_blocks, norm_layer)


def _mobilenet_extractor(
    backbone: Any,
    fpn: bool,
    trainable_layers: int | None,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: nn.Module | None = None,
) -> Any:
    features, starts = backbone.features, stage_starts(backbone.features)
    freeze(list(features), starts, trainable_layers)
    if not fpn:
        narrowed: Any = nn.Sequential(features, nn.Conv2d(features[-1].out_channels, 256, 1))
        narrowed.out_channels = 256
        return narrowed
    stages = {i: (str(start), features[start].out_channels) for i, start in enumerate(starts)}
    return _pyramid(features, stages, returned_layers or [*stages][-2:], extra_blocks)


def resnet_fpn_backbone(
    backbone_name: str,
    pretrained: bool = False,
    norm_layer: Layer = FrozenBatchNorm2d,
    trainable_layers: int = 3,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: nn.Module | None = None,
    *,
    weights: Any = None,
) -> Any:
    """The ResNet of this name under a pyramid of 256 channels. Its last stages, of 5, learn."""
    body = get_model(backbone_name, pretrained=pretrained, weights=weights, norm_layer=norm_layer)
    return _resnet_fpn_extractor(body, trainable_layers, returned_layers, extra_blocks)


def mobilenet_backbone(
    backbone_name: str,
    pretrained: bool = False,
    fpn: bool = True,
    norm_layer: Layer = FrozenBatchNorm2d,
    trainable_layers: int = 2,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: nn.Module | None = None,
    *,
    weights: Any = None,
) -> Any:
    """The same for a MobileNet, which has 6 stages. Without `fpn` it gives one map."""
    body = get_model(backbone_name, pretrained=pretrained, weights=weights, norm_layer=norm_layer)
    return _mobilenet_extractor(body, fpn, trainable_layers, returned_layers, extra_blocks)


class Recipe:
    """The options that all published detectors take. What it leaves in `options` is the model's.

    A backbone with no weights learns in all its stages, and its batch norms are not frozen.
    """

    def __init__(
        self,
        weights: Any,
        progress: bool,
        options: dict[str, Any],
        default_backbone: str | None = "IMAGENET1K_V1",
        default_trainable: int = 3,
    ) -> None:
        self.weights, self.progress, self.options = weights, progress, options
        chosen = backbone_weights(options, weights, default_backbone)
        self.loading = {"weights": chosen, "progress": progress}
        is_trained = bool(weights or chosen)
        self.trainable = options.pop("trainable_backbone_layers", None)
        if self.trainable is None and is_trained:
            self.trainable = default_trainable
        self.norm = FrozenBatchNorm2d if is_trained else nn.BatchNorm2d

    def resnet(self, freezes_norms: bool = True, **pyramid: Any) -> Any:
        body = resnet50(norm_layer=self.norm if freezes_norms else None, **self.loading)
        return _resnet_fpn_extractor(body, self.trainable, **pyramid)

    def classes(self, default: int = 91) -> int:
        return self.options.get("num_classes") or default

    def finish(
        self, kind: Any, backbone: nn.Module, eps: float | None = None, **defaults: Any
    ) -> Any:
        """`eps` is what the frozen batch norms had when the weights COCO_V1 were trained."""
        options = {
            **defaults,
            **self.options,
            "num_classes": self.classes(defaults.get("num_classes", 91)),
        }
        model = loaded(kind(backbone, **options), self.weights, self.progress)
        if eps is not None and self.weights is not None and self.weights.name == "COCO_V1":
            overwrite_eps(model, eps)
        return model
