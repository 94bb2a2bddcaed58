"""What novatorch needs of the driver and the compiler, what it found, and what it compiles for."""

from __future__ import annotations

from typing import NamedTuple

from novatorch import _C
from novatorch._core import _types
from novatorch.cuda.devices import gpu

# The first Linux driver that runs every release of a major version of CUDA. That of CUDA 11 is the
# driver of 11.8, whose launch calls we need.
_FIRST_DRIVER = {11: 520, 12: 525, 13: 580}


class Installation(NamedTuple):
    """The members of nt_cuda_installation, which novatorch/cuda.h describes."""

    driver_version: int
    nvrtc_version: int
    oldest_version: int
    oldest_capability: int
    driver_problem: str | None
    nvrtc_problem: str | None
    nvrtc_path: str | None
    exported_kernels: str | None


def installation() -> Installation:
    """Opens the driver and NVRTC, and tells what it found."""
    return Installation(*_C._cuda_installed())


def version_pair(version: int) -> tuple[int, int]:
    """CUDA's 12040 as (12, 4)."""
    return version // 1000, version % 1000 // 10


class DriverRequirements(NamedTuple):
    """What the kernels need. Versions are (major, minor), or None for a part that is missing."""

    min_driver: int | None
    min_cuda_version: tuple[int, int]
    min_compute_capability: tuple[int, int]
    driver_cuda_version: tuple[int, int] | None
    nvrtc_version: tuple[int, int] | None


def get_driver_requirements() -> DriverRequirements:
    """The oldest driver that loads what the NVRTC at hand compiles, beside what is installed."""
    found = installation()
    needed = max(found.oldest_version, found.nvrtc_version // 1000 * 1000)
    return DriverRequirements(
        min_driver=_FIRST_DRIVER.get(needed // 1000),
        min_cuda_version=version_pair(needed),
        min_compute_capability=divmod(found.oldest_capability, 10),
        driver_cuda_version=version_pair(found.driver_version) if found.driver_version else None,
        nvrtc_version=version_pair(found.nvrtc_version) if found.nvrtc_version else None,
    )


def check_driver_compatibility(device: _types.Device | None = None) -> bool:
    """Whether the driver loads our kernels on that GPU. `novatorch doctor` says why not."""
    try:
        get_recommended_arch(device)
    except RuntimeError:
        return False
    return True


def get_recommended_arch(device: _types.Device | None = None) -> str:
    """What kernels are compiled for on that GPU: the best that NVRTC knows and the driver loads.

    "sm_86" is machine code, and "compute_86" is PTX, which the driver compiles further.
    """
    return _C._cuda_architecture(gpu(device))


def get_arch_list() -> list[str]:
    """What kernels are compiled for on the GPUs of this machine."""
    return sorted({get_recommended_arch(index) for index in range(_C._cuda_device_count())})


def get_gencode_flags() -> str:
    """The options with which nvcc compiles for get_arch_list()."""
    archs = get_arch_list()
    return " ".join(f"-gencode compute=compute_{x.partition('_')[2]},code={x}" for x in archs)


def get_fallback_archs(device: _types.Device | None = None) -> list[str]:
    """What would be tried in turn if the driver refused the recommended architecture."""
    return _C._cuda_fallback_architectures(gpu(device)).split()
