"""Image classifiers that take torchvision's weights. `list_models` names them."""

# mypy: implicit-reexport
# ruff: noqa: F401
import typing as _typing

from . import _api, detection, mobilenet, segmentation
from ._api import (
    Weights,
    WeightsEnum,
    get_model,
    get_model_builder,
    get_model_weights,
    get_weight,
    list_models,
)
from .alexnet import AlexNet
from .convnext import ConvNeXt
from .densenet import DenseNet
from .efficientnet import EfficientNet
from .googlenet import GoogLeNet, GoogLeNetOutputs
from .inception import Inception3, InceptionOutputs
from .mobilenetv2 import MobileNetV2
from .mobilenetv3 import MobileNetV3
from .regnet import RegNet
from .resnet import ResNet
from .shufflenetv2 import ShuffleNetV2
from .squeezenet import SqueezeNet
from .swin_transformer import SwinTransformer
from .vgg import VGG
from .vision_transformer import VisionTransformer

globals().update(_api.published_in(__name__))

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any: ...
