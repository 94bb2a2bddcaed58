"""Settings of convolutions on a GPU, under the name of the library that PyTorch uses for them."""

import contextlib
import sys
import types
from collections.abc import Iterator

from novatorch import _C
from novatorch.backends._switches import AllowTF32, Precision, Switch

allow_tf32: bool
benchmark: bool
deterministic: bool
enabled: bool
fp32_precision: str


class _Convolutions:
    fp32_precision = Precision("conv_tf32")


class _RecurrentLayers:
    fp32_precision = Precision("rnn")  # they are made of matmuls, and follow that setting


conv, rnn = _Convolutions(), _RecurrentLayers()


class _Settings(types.ModuleType):
    allow_tf32 = AllowTF32("conv_tf32")
    fp32_precision = Precision("cuda")
    benchmark = Switch("conv_benchmark")
    deterministic = Switch("deterministic")
    enabled = Switch("cudnn")


def is_available() -> bool:
    """Whether there is a GPU and a cuDNN for it. Convolutions work without."""
    return version() is not None


def version() -> int | None:
    """As in 91900 for cuDNN 9.19, or None if there is none to use."""
    return _C.cudnn_version() or None


@contextlib.contextmanager
def flags(
    enabled: bool = False,
    benchmark: bool = False,
    *,
    deterministic: bool = False,
    allow_tf32: bool = True,
) -> Iterator[None]:
    """Sets these four inside the block."""
    settings = sys.modules[__name__]
    names = "enabled", "benchmark", "deterministic", "allow_tf32"
    with contextlib.ExitStack() as restore:
        for name, value in zip(names, (enabled, benchmark, deterministic, allow_tf32), strict=True):
            restore.callback(setattr, settings, name, getattr(settings, name))
            setattr(settings, name, value)
        yield


sys.modules[__name__].__class__ = _Settings
