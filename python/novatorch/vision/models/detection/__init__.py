"""Models that find objects in images, and perhaps their masks or key points."""

# mypy: implicit-reexport
# ruff: noqa: F401
import typing as _typing

from novatorch._compat.paths import also_import_as as _also_import_as

from .._api import published_in as _published_in
from . import faster_rcnn, ssdlite, transform
from .faster_rcnn import FasterRCNN
from .fcos import FCOS
from .keypoint_rcnn import KeypointRCNN
from .mask_rcnn import MaskRCNN
from .retinanet import RetinaNet
from .ssd import SSD

globals().update(_published_in(__name__))
_also_import_as(faster_rcnn, __name__, "generalized_rcnn")
_also_import_as(transform, __name__, "image_list")

if _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any: ...
