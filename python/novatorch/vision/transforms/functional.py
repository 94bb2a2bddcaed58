"""The transforms as functions. An image is Pillow's, or a tensor [..., channels, height, width]."""

# mypy: implicit-reexport
# ruff: noqa: F403
from ._colour import *
from ._conversion import *
from ._filters import *
from ._framing import *
from ._resizing import *
from ._warp import *
