"""What a run uses of the machine: its device, its dtype and its fellow ranks."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import _C, distributed
from novatorch.cli import CommandError


def choose_device(name: str | None) -> novatorch.device:
    if name is None:
        name = "cuda" if novatorch.cuda.is_available() else "cpu"
    if name == "cuda" and _C._local_gpu() and novatorch.cuda.device_count() != 1:
        name = f"cuda:{_C._local_gpu()}"
    kind, colon, number = name.partition(":")
    if name == "cpu":
        return novatorch.device("cpu")
    if kind != "cuda" or (colon and not number.isdecimal()):
        raise CommandError(f"--device is {name!r}; pass cpu, cuda or cuda:N")
    found = novatorch.cuda.device_count()
    if found == 0:
        raise CommandError(
            f"cannot use {name}: "
            f"{_C._cuda_problem() or 'this machine has no NVIDIA GPU; pass --device cpu'}"
        )
    if int(number or 0) >= found:
        raise CommandError(f"there is no {name}; the last GPU is cuda:{found - 1}")
    return novatorch.device("cuda", int(number or 0))


def choose_dtype(name: str | None, device: novatorch.device) -> novatorch.dtype:
    if device.type == "cpu":
        return getattr(novatorch, name) if name else novatorch.float32
    has_bfloat16 = novatorch.cuda.get_device_capability(device) >= (8, 0)
    dtype: novatorch.dtype = getattr(novatorch, name or ("bfloat16" if has_bfloat16 else "float16"))
    return dtype


def describe(device: novatorch.device, dtype: novatorch.dtype) -> str:
    is_cpu = device.type == "cpu"
    what = (
        f"{novatorch.get_num_threads()} threads"
        if is_cpu
        else novatorch.cuda.get_device_name(device)
    )
    ranks = f", on {distributed.get_world_size()} ranks" if distributed.is_initialized() else ""
    return f"device: {device} ({what}), {dtype._name}{ranks}"


def join_ranks(device: novatorch.device) -> int:
    """This process's rank, which is 0 if no launcher started several."""
    if _C._world_size() == 1:
        return 0
    if device.type == "cuda":
        novatorch.cuda.set_device(device)
    try:
        distributed.init_process_group("nccl" if device.type == "cuda" else "mpi")
    except (RuntimeError, ValueError) as error:
        raise CommandError(str(error)) from None
    return distributed.get_rank()


def of_every_rank(value: Any) -> list[Any]:
    """What each rank passes here, in the order of the ranks."""
    if not distributed.is_initialized():
        return [value]
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values
