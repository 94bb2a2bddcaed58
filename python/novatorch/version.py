"""The versions that programs print or test."""

from novatorch import _C

__version__ = _C.VERSION
hip = None


def __getattr__(name: str) -> str | None:
    """`cuda` is NVRTC's version, such as "13.0", or None. It is lazy, since it opens the driver."""
    if name != "cuda":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    number = _C._cuda_installed()[1]
    return f"{number // 1000}.{number % 1000 // 10}" if number else None
