"""A deep-learning framework with a C core, on which PyTorch programs run as they are."""

# Whatever this file imports is public.
# mypy: implicit-reexport
# ruff: noqa: E402, F401, F403

import math as _math
import os as _os
import sys as _sys
import typing as _typing

# `log` also logs numbers. A type checker takes the first import of a name, and Python the last.
if _typing.TYPE_CHECKING:
    from novatorch._core._run_log import log

from novatorch import _C
from novatorch._C import *  # type: ignore[no-redef]
from novatorch._C import OutOfMemoryError, OutOfRangeError, Size, _grouped_mm, _int_mm, _scaled_mm
from novatorch._core import _foreach, _functions, _lazy, _out, _overrides
from novatorch._core._compile_error import NvrtcError, NvrtcErrorCode
from novatorch._core._expressions import JITCompiler
from novatorch._core._foreach import *
from novatorch._core._functions import *
from novatorch._core._printing import *
from novatorch._core._run_log import log
from novatorch._core._settings import *
from novatorch._core._sparse import *
from novatorch._core._tensor import *
from novatorch._core._typed_tensors import type_named as _type_named
from novatorch._core._types import *
from novatorch._core._types import DTYPES as _DTYPES
from novatorch.amp import GradScaler
from novatorch.amp.autocast_mode import *
from novatorch.autograd.grad_mode import *
from novatorch.cuda import is_available as cuda_available
from novatorch.cuda._warmup import get_warmup_error, is_warmup_done, warmup
from novatorch.cuda.compatibility import (
    check_driver_compatibility,
    get_driver_requirements,
    get_fallback_archs,
    get_recommended_arch,
)
from novatorch.random import *

__version__ = _C.VERSION
e, inf, nan, pi, newaxis = _math.e, _math.inf, _math.nan, _math.pi, None

bool = _DTYPES["bool"]
uint8 = _DTYPES["uint8"]
uint16 = _DTYPES["uint16"]
uint32 = _DTYPES["uint32"]
uint64 = _DTYPES["uint64"]
int8 = _DTYPES["int8"]
int16 = short = _DTYPES["int16"]
int32 = int = _DTYPES["int32"]
int64 = long = _DTYPES["int64"]
float8_e4m3fn = _DTYPES["float8_e4m3fn"]
float8_e5m2 = _DTYPES["float8_e5m2"]
float16 = half = _DTYPES["float16"]
bfloat16 = _DTYPES["bfloat16"]
float32 = float = _DTYPES["float32"]
float64 = double = _DTYPES["float64"]
complex64 = cfloat = _DTYPES["complex64"]
complex128 = cdouble = _DTYPES["complex128"]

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
from novatorch import (
    accelerator,
    amp,
    autograd,
    backends,
    cpu,
    cuda,
    random,
    testing,
    types,
    version,
)

# isort: split
from novatorch import (
    compiler,
    distributed,
    func,
    functional,
    jit,
    nn,
    optim,
    safetensors,
    utils,
)
from novatorch._compat import missing as _missing
from novatorch.compiler import compile
from novatorch.contexts import Context, context_session, create_context, current_context
from novatorch.func import vmap
from novatorch.jit import fork, wait

# The short API: layers, losses and optimizers stand at the top level too.
from novatorch.nn import Parameter
from novatorch.nn.functional import (
    adaptive_avg_pool1d,
    avg_pool1d,
    celu,
    celu_,
    channel_shuffle,
    conv_tbc,
    hardshrink,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    pairwise_distance,
    pdist,
    pixel_shuffle,
    pixel_unshuffle,
    prelu,
    rrelu,
    rrelu_,
    selu,
    selu_,
    threshold,
    threshold_,
)
from novatorch.nn.modules import *
from novatorch.optim import *
from novatorch.utils.dlpack import from_dlpack, to_dlpack

# These load on first use, to keep the import short.
if _typing.TYPE_CHECKING:
    from novatorch import (
        data,
        distributions,
        fft,
        hub,
        linalg,
        llm,
        multiprocessing,
        profiler,
        quant,
        quasirandom,
        serialization,
        signal,
        special,
        vision,
    )
    from novatorch._core.rare import *
    from novatorch.futures import Future
    from novatorch.gpt import GPT, DecoderBlock, GPTConfig
    from novatorch.profiler import Profiler
    from novatorch.serialization import load, save
    from novatorch.storage import TypedStorage, UntypedStorage, asarray, is_storage

_out.accept_out([_functions.tensordot])

# Functions on tensors that are written in Python go to `__torch_function__`, as bindings do.
_overrides.make_overridable(globals(), ["log", *_functions.__all__])
_overrides.make_overridable(globals(), _foreach.__all__)
_overrides.make_overridable(vars(nn.init), ["constant_", "kaiming_uniform_", "normal_", "uniform_"])

__getattr__, __dir__ = _lazy.load_name, _lazy.all_names
_missing.answer_for_missing_names()
