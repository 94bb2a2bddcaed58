"""Settings of convolutions on a GPU, under the name of the library that PyTorch uses for them."""

import sys
import types

from novatorch import _C
from novatorch.backends._switches import Precision, Switch

allow_tf32: bool
benchmark: bool
deterministic: bool
enabled: bool


class _Convolutions:
    fp32_precision = Precision("conv_tf32")


conv = _Convolutions()


class _Settings(types.ModuleType):
    allow_tf32 = Switch("conv_tf32")
    benchmark = Switch("conv_benchmark")
    deterministic = Switch("deterministic")
    enabled = Switch("cudnn")


def is_available() -> bool:
    """Whether there is a GPU and a cuDNN for it. Convolutions work without."""
    return version() is not None


def version() -> int | None:
    """As in 91900 for cuDNN 9.19, or None if there is none to use."""
    return _C.cudnn_version() or None


sys.modules[__name__].__class__ = _Settings
