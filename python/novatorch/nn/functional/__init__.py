"""Layers and losses as functions. One file for each family, which lists its own in `__all__`."""

# ruff: noqa: F401, F403
from novatorch._C import (
    bilinear,
    cosine_similarity,
    grouped_mm,
    layer_norm,
    linear,
    normalize,
    one_hot,
    rms_norm,
)
from novatorch._core._overrides import make_overridable as _make_overridable
from novatorch.nn.functional._activation import *
from novatorch.nn.functional._attention import *
from novatorch.nn.functional._conv import *
from novatorch.nn.functional._dropout import *
from novatorch.nn.functional._embedding import *
from novatorch.nn.functional._fold import *
from novatorch.nn.functional._fused import *
from novatorch.nn.functional._grid import *
from novatorch.nn.functional._likelihood import *
from novatorch.nn.functional._loss import *
from novatorch.nn.functional._margin_loss import *
from novatorch.nn.functional._pooling import *
from novatorch.nn.functional._response_norm import *
from novatorch.nn.functional._spatial import *

_make_overridable(globals())
