"""Chooses what a function of `v2.functional` does by the class of its input."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from PIL import Image

from novatorch import Tensor

from ... import tv_tensors
from ...tv_tensors import TVTensor

Kernel = Callable[..., Any]
IMAGES = Image.Image, Tensor, tv_tensors.Image, tv_tensors.Video
ANNOTATIONS = tv_tensors.Mask, tv_tensors.BoundingBoxes, tv_tensors.KeyPoints
EVERYTHING = *IMAGES, *ANNOTATIONS
TENSORS = tuple(kind for kind in EVERYTHING if issubclass(kind, Tensor))
_kernels: dict[Kernel, dict[type, Kernel]] = {}


def is_pure_tensor(inpt: Any) -> bool:
    """Whether it is a tensor, and not one of `tv_tensors`."""
    return isinstance(inpt, Tensor) and not isinstance(inpt, TVTensor)


def kernel_for(functional: Kernel, kind: type) -> Kernel | None:
    """What serves this class or its nearest base. A TVTensor is never taken for a plain tensor."""
    kernels = _kernels[functional]
    for base in kind.__mro__:
        if base in kernels or base is TVTensor:
            return kernels.get(base)
    return None


def _keeping_the_class(function: Kernel) -> Kernel:
    def kernel(inpt: Any, *args: Any, **kwargs: Any) -> Any:
        def rewrapped(result: Tensor) -> Tensor:
            return result if type(result) is type(inpt) else tv_tensors.wrap(result, like=inpt)

        is_pixels = isinstance(inpt, tv_tensors.Image | tv_tensors.Video)
        result = function(inpt.as_subclass(Tensor) if is_pixels else inpt, *args, **kwargs)
        return tuple(map(rewrapped, result)) if isinstance(result, tuple) else rewrapped(result)

    return kernel


def dispatching(function: Kernel, kinds: tuple[type, ...] = IMAGES, **fixed: Any) -> Kernel:
    """`function`, with the `fixed` keywords, for inputs of these classes, which results keep."""

    @functools.wraps(function)
    def functional(inpt: Any, *args: Any, **kwargs: Any) -> Any:
        kernel = kernel_for(functional, type(inpt))
        if kernel is None:
            wanted = ", ".join(dict.fromkeys(kind.__name__ for kind in _kernels[functional]))
            raise TypeError(f"{function.__name__}: got {type(inpt)}; pass one of {wanted}")
        return kernel(inpt, *args, **kwargs)

    functional.__module__ = f"{__package__}.functional"  # where pickle looks for it
    plain = functools.partial(function, **fixed)
    _kernels[functional] = {
        kind: _keeping_the_class(plain) if issubclass(kind, TVTensor) else plain for kind in kinds
    }
    return functional


def register_kernel(functional: Kernel | str, tv_tensor_cls: type) -> Callable[[Kernel], Kernel]:
    """A decorator that says what a function, or the one of this name, does to your own TVTensor."""
    from . import functional as functions

    found = getattr(functions, functional, None) if isinstance(functional, str) else functional
    if found not in _kernels or not issubclass(tv_tensor_cls, TVTensor):
        raise ValueError(
            f"register_kernel: got {functional!r} and {tv_tensor_cls}; "
            "pass a function of v2.functional and a subclass of TVTensor"
        )
    if tv_tensor_cls in EVERYTHING or tv_tensor_cls in _kernels[found]:
        raise ValueError(f"register_kernel: {tv_tensor_cls} is built in, or has a kernel already")

    def register(kernel: Kernel) -> Kernel:
        return _kernels[found].setdefault(tv_tensor_cls, kernel)

    return register
