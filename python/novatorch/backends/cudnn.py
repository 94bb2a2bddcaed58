"""Settings of convolutions on a GPU, under the name of the library that PyTorch uses for them."""

import sys
import types

from novatorch.backends._switches import Precision, Switch

allow_tf32: bool
benchmark: bool
deterministic: bool
enabled = True  # a hint: convolutions do not depend on cuDNN


class _Convolutions:
    fp32_precision = Precision("conv_tf32")


conv = _Convolutions()


class _Settings(types.ModuleType):
    allow_tf32 = Switch("conv_tf32")
    benchmark = Switch("conv_benchmark")
    deterministic = Switch("deterministic")


def is_available() -> bool:
    """False: cuDNN is not used."""
    return False


def version() -> None:
    """None: cuDNN is not used."""


sys.modules[__name__].__class__ = _Settings
