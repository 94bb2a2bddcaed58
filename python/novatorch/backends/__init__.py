"""Settings that steer kernels, under PyTorch's names."""

import sys
import types

from novatorch.backends import cuda, cudnn, mps
from novatorch.backends._switches import Precision

__all__ = ["cuda", "cudnn", "mps"]

fp32_precision: str


class _Settings(types.ModuleType):
    fp32_precision = Precision("all")


sys.modules[__name__].__class__ = _Settings
