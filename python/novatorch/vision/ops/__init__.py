"""Operators, losses and layers for detection and segmentation."""

# mypy: implicit-reexport
# ruff: noqa: F401
from novatorch._compat.paths import also_import_as as _also_import_as

from . import _dropping, boxes, poolers
from ._dropping import DropBlock2d, StochasticDepth, drop_block2d, stochastic_depth
from .boxes import (
    batched_nms,
    box_area,
    box_convert,
    box_iou,
    clip_boxes_to_image,
    complete_box_iou,
    complete_box_iou_loss,
    distance_box_iou,
    distance_box_iou_loss,
    generalized_box_iou,
    generalized_box_iou_loss,
    masks_to_boxes,
    nms,
    remove_small_boxes,
    sigmoid_focal_loss,
)
from .deform_conv import DeformConv2d, deform_conv2d
from .feature_pyramid_network import FeaturePyramidNetwork
from .misc import (
    MLP,
    Conv2dNormActivation,
    Conv3dNormActivation,
    FrozenBatchNorm2d,
    Permute,
    SqueezeExcitation,
)
from .poolers import MultiScaleRoIAlign, RoIAlign, RoIPool, roi_align, roi_pool

_also_import_as(poolers, __name__, "roi_align", "roi_pool")
_also_import_as(_dropping, __name__, "stochastic_depth", "drop_block")
_also_import_as(boxes, __name__, "focal_loss")
