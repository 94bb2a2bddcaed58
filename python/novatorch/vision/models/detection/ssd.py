"""The single shot detector (Liu et al., 2016)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import novatorch
from novatorch import Tensor, nn

from .._api import published
from .._utils import initialize
from ..vgg import vgg16
from . import _utils
from ._dense import DenseDetector, Outputs
from .anchor_utils import DefaultBoxGenerator
from .backbone_utils import Recipe, freeze
from .rpn import Tensors
from .transform import GeneralizedRCNNTransform

Counts = Sequence[int]  # one for each level


class SSDScoringHead(nn.Module):
    """Each level has its own module, which gives `num_columns` values for each anchor."""

    def __init__(self, module_list: nn.ModuleList, num_columns: int) -> None:
        super().__init__()
        self.module_list, self.num_columns = module_list, num_columns

    def forward(self, x: Tensors) -> Tensor:
        maps = [module(level) for module, level in zip(self.module_list, x, strict=True)]
        return _utils.by_anchor(maps, self.num_columns)


class SSDClassificationHead(SSDScoringHead):
    """Gives each anchor a logit for each class, the background included."""

    def __init__(self, in_channels: Counts, num_anchors: Counts, num_classes: int) -> None:
        pairs = zip(in_channels, num_anchors, strict=True)
        convs = (nn.Conv2d(width, anchors * num_classes, 3, padding=1) for width, anchors in pairs)
        super().__init__(nn.ModuleList(convs), num_classes)
        initialize(self, nn.init.xavier_uniform_)


class SSDRegressionHead(SSDClassificationHead):
    """Gives each anchor a code for its box."""

    def __init__(self, in_channels: Counts, num_anchors: Counts) -> None:
        super().__init__(in_channels, num_anchors, 4)


class SSDHead(nn.Module):
    """A `classification_head` and a `regression_head`."""

    _kind: Any = SSDClassificationHead

    def __init__(
        self, in_channels: Counts, num_anchors: Counts, num_classes: int, *rest: Any, **more: Any
    ) -> None:
        super().__init__()
        self.classification_head = self._kind(in_channels, num_anchors, num_classes, *rest, **more)
        self.regression_head = self._kind(in_channels, num_anchors, 4, *rest, **more)

    def forward(self, x: Tensors) -> Outputs:
        return {
            "bbox_regression": self.regression_head(x),
            "cls_logits": self.classification_head(x),
        }


class SSD(DenseDetector):
    """Images are resized to `size`, a width and a height. Class 0 is the background."""

    def __init__(
        self,
        backbone: nn.Module,
        anchor_generator: DefaultBoxGenerator,
        size: Sequence[int],
        num_classes: int,
        image_mean: Sequence[float] | None = None,
        image_std: Sequence[float] | None = None,
        head: nn.Module | None = None,
        score_thresh: float = 0.01,
        nms_thresh: float = 0.45,
        detections_per_img: int = 200,
        iou_thresh: float = 0.5,
        topk_candidates: int = 400,
        positive_fraction: float = 0.25,
        **kwargs: Any,
    ) -> None:
        super().__init__(score_thresh, nms_thresh, detections_per_img, topk_candidates)
        self.backbone, self.anchor_generator = backbone, anchor_generator
        if head is None:
            widths = getattr(backbone, "out_channels", None) or _utils.retrieve_out_channels(
                backbone, size
            )
            head = SSDHead(widths, anchor_generator.num_anchors_per_location(), num_classes)
        self.head, self.box_coder = head, _utils.BoxCoder((10.0, 10.0, 5.0, 5.0))
        self.proposal_matcher = _utils.SSDMatcher(iou_thresh)
        self.neg_to_pos_ratio = (1 - positive_fraction) / positive_fraction
        settings = min(size), max(size), image_mean, image_std
        self.transform = GeneralizedRCNNTransform(*settings, 1, size, **kwargs)

    def compute_loss(
        self, targets: Any, head_outputs: Outputs, anchors: Tensors, matched_idxs: Tensors
    ) -> dict[str, Tensor]:
        """Of the background, only each image's worst anchors count: so many for each object."""
        pairs = list(zip(targets, matched_idxs, strict=True))
        labels = novatorch.stack([_utils.matched_labels(t["labels"], rows) for t, rows in pairs])
        truth = novatorch.cat([_utils.matched(target["boxes"], rows) for target, rows in pairs])
        objects = (novatorch.cat(matched_idxs) >= 0).nonzero()[:, 0]
        wanted = self.box_coder.encode_single(truth[objects], novatorch.cat(anchors)[objects])
        codes = _utils.widened(head_outputs["bbox_regression"].flatten(0, 1)[objects])
        distance = nn.functional.smooth_l1_loss(codes, wanted, reduction="sum")

        logits, positive = head_outputs["cls_logits"].flatten(0, 1), labels > 0
        losses = nn.functional.cross_entropy(logits, labels.flatten(), reduction="none")
        losses = losses.view(labels.shape)
        ranks = losses.detach().where(~positive, -math.inf).argsort(1, descending=True).argsort(1)
        counted = positive | (ranks < self.neg_to_pos_ratio * positive.sum(1, keepdim=True))
        totals = {"bbox_regression": distance, "classification": losses.where(counted, 0).sum()}
        return {name: total / max(len(objects), 1) for name, total in totals.items()}

    def _losses(self, targets: Any, outputs: Outputs, anchors: Any, matches: Any) -> Any:
        return self.compute_loss(targets, outputs, anchors, matches)

    def _candidates(self, outputs: Outputs, counts: list[int]) -> tuple[Tensor, Tensor, Tensor]:
        """The best of each class, on whatever level."""
        scores = outputs["cls_logits"].softmax(1)[:, 1:].t()
        best, places = scores.topk(min(self.topk_candidates, scores.shape[1]))
        labels = novatorch.arange(1, len(scores) + 1, device=scores.device)
        return best.flatten(), places.flatten(), labels[:, None].expand_as(places).flatten()


def each_output(x: Tensor, blocks: Iterable[nn.Module]) -> dict[str, Tensor]:
    """Applies the blocks in turn, and numbers their outputs."""
    return {str(number): (x := block(x)) for number, block in enumerate(blocks)}


def _with_relus(*convs: nn.Module) -> list[nn.Module]:
    for conv in convs:
        initialize(conv, nn.init.xavier_uniform_)
    return [layer for conv in convs for layer in (conv, nn.ReLU(inplace=True))]


class SSDFeatureExtractorVGG(nn.Module):
    """VGG's `features`, and convolutions that make five coarser maps, or six if `highres`."""

    def __init__(self, backbone: nn.Sequential, highres: bool) -> None:
        super().__init__()
        layers = list(backbone)
        pools = [i for i, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]
        layers[pools[2]] = nn.MaxPool2d(2, ceil_mode=True)
        self.scale_weight = nn.Parameter(novatorch.full((512,), 20.0))
        self.features = nn.Sequential(*layers[: pools[3]])
        wide = _with_relus(nn.Conv2d(512, 1024, 3, padding=6, dilation=6), nn.Conv2d(1024, 1024, 1))
        first = nn.Sequential(*layers[pools[3] : -1], nn.Sequential(nn.MaxPool2d(3, 1, 1), *wide))
        self.extra, self.out_channels = nn.ModuleList([first]), [512, 1024]
        # The width, kernel, stride and padding of each further map.
        steps = (512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 1, 0), (256, 3, 1, 0), (256, 4, 1, 0)
        for width, kernel, stride, padding in steps[: 5 if highres else 4]:
            narrowing = nn.Conv2d(self.out_channels[-1], width // 2, 1)
            filtering = nn.Conv2d(width // 2, width, kernel, stride, padding)
            self.extra.append(nn.Sequential(*_with_relus(narrowing, filtering)))
            self.out_channels.append(width)

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        maps = each_output(x, [self.features, *self.extra])
        maps["0"] = self.scale_weight[:, None, None] * nn.functional.normalize(maps["0"])
        return maps


def _on_vgg(weights: Any, progress: bool, **options: Any) -> Any:
    recipe = Recipe(weights, progress, options, "IMAGENET1K_FEATURES", default_trainable=4)
    features = vgg16(**recipe.loading).features
    pools = [i for i, layer in enumerate(features) if isinstance(layer, nn.MaxPool2d)]
    freeze(list(features), [0, *pools[:-1]], recipe.trainable)
    scales, steps = [0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05], [8, 16, 32, 64, 100, 300]
    ratios = [[2], [2, 3], [2, 3], [2, 3], [2], [2]]
    return recipe.finish(
        SSD,
        SSDFeatureExtractorVGG(features, highres=False),
        anchor_generator=DefaultBoxGenerator(ratios, scales=scales, steps=steps),
        size=(300, 300),
        image_mean=[0.48235, 0.45882, 0.40784],
        image_std=[1 / 255] * 3,
    )


ssd300_vgg16, SSD300_VGG16_Weights = published("SSD300_VGG16", _on_vgg, loads=True)
