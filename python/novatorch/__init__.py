"""A deep-learning framework with a C core, on which PyTorch programs run as they are."""

import importlib as _importlib
import os as _os
import sys as _sys
import typing as _typing
from math import e, inf, nan, pi

from novatorch import _C
from novatorch._C import *
from novatorch._C import OutOfMemoryError, Size
from novatorch._compile_error import NvrtcError, NvrtcErrorCode
from novatorch._expressions import JITCompiler
from novatorch._functions import _assert, broadcast_shapes, from_file, tensordot
from novatorch._printing import set_printoptions
from novatorch._settings import (
    are_deterministic_algorithms_enabled,
    get_float32_matmul_precision,
    is_deterministic_algorithms_warn_only_enabled,
    set_float32_matmul_precision,
    use_deterministic_algorithms,
)
from novatorch._tensor import Tensor, is_tensor
from novatorch._typed_tensors import type_named as _type_named
from novatorch._types import DTYPES as _DTYPES
from novatorch._types import (
    DType,
    channels_last,
    contiguous_format,
    device,
    dtype,
    finfo,
    iinfo,
    layout,
    memory_format,
    preserve_format,
    strided,
)
from novatorch.amp.autocast_mode import (
    autocast,
    get_autocast_dtype,
    get_autocast_gpu_dtype,
    is_autocast_enabled,
)
from novatorch.autograd.grad_mode import (
    enable_grad,
    inference_mode,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from novatorch.cuda import is_available as cuda_available
from novatorch.cuda._warmup import get_warmup_error, is_warmup_done, warmup
from novatorch.cuda.compatibility import (
    check_driver_compatibility,
    get_driver_requirements,
    get_fallback_archs,
    get_recommended_arch,
)
from novatorch.random import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

__version__ = _C.VERSION
newaxis = None

bool = _DTYPES["bool"]
uint8 = _DTYPES["uint8"]
uint16 = _DTYPES["uint16"]
uint32 = _DTYPES["uint32"]
int8 = _DTYPES["int8"]
int16 = short = _DTYPES["int16"]
int32 = int = _DTYPES["int32"]
int64 = long = _DTYPES["int64"]
float16 = half = _DTYPES["float16"]
bfloat16 = _DTYPES["bfloat16"]
float32 = float = _DTYPES["float32"]
float64 = double = _DTYPES["float64"]
complex64 = cfloat = _DTYPES["complex64"]

BoolTensor = _type_named("torch.BoolTensor")
ByteTensor = _type_named("torch.ByteTensor")
CharTensor = _type_named("torch.CharTensor")
ShortTensor = _type_named("torch.ShortTensor")
IntTensor = _type_named("torch.IntTensor")
LongTensor = _type_named("torch.LongTensor")
HalfTensor = _type_named("torch.HalfTensor")
BFloat16Tensor = _type_named("torch.BFloat16Tensor")
FloatTensor = _type_named("torch.FloatTensor")
DoubleTensor = _type_named("torch.DoubleTensor")

# NVIDIA's libraries and OpenBLAS come as wheels.
for _folder in _sys.path:
    if _folder.endswith("-packages") or (_folder and _os.path.isdir(f"{_folder}/nvidia")):
        _C._add_package_folder(_folder)

# The namespaces come last, since they build on the names above.
from novatorch import accelerator, amp, autograd, backends, cuda, random

# isort: split
from novatorch import functional, nn, optim, safetensors, utils
from novatorch.gpt import GPT, DecoderBlock, GPTConfig

# The short API: layers, losses and optimizers stand at the top level too.
from novatorch.nn import Parameter
from novatorch.nn.modules import *
from novatorch.optim import *

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # These load on first use, since they import NumPy and Pillow.
        if name in ("data", "vision"):
            return _importlib.import_module(f"novatorch.{name}")
        raise AttributeError(f"module 'novatorch' has no attribute {name!r}")
