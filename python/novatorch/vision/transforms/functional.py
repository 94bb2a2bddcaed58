"""The transforms as functions. An image is Pillow's, or a tensor [..., channels, height, width]."""

# mypy: implicit-reexport
# ruff: noqa: F403
from ._basic import *
from ._colour import *
from ._warp import *
