"""Limiting gradients. All tensors go through a few launches, and nothing waits for the device."""

from __future__ import annotations

from collections.abc import Iterable

from novatorch import _C, Tensor
from novatorch.nn.modules.module import Module

Tensors = Tensor | Iterable[Tensor] | Module


def _as_list(tensors: Tensors) -> list[Tensor]:
    if isinstance(tensors, Module):
        return list(tensors.parameters())
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def get_total_norm(
    tensors: Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors as one vector."""
    norm = _C.total_norm(_as_list(tensors), float(norm_type))
    if error_if_nonfinite and not norm.isfinite():
        raise RuntimeError(
            f"the total norm of order {norm_type} is non-finite, so it cannot be clipped; "
            "pass error_if_nonfinite=False to go on regardless"
        )
    return norm


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Shrink gradients whose norm is `total_norm` so that it is at most `max_norm`."""
    _C.clip_to_norm_(_C.grads_of(_as_list(parameters)), max_norm, total_norm)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Shrink the gradients so that their joint norm is at most `max_norm`. Returns it as it was."""
    gradients = _C.grads_of(_as_list(parameters))
    norm = get_total_norm(gradients, norm_type, error_if_nonfinite)
    _C.clip_to_norm_(gradients, max_norm, norm)
    return norm


clip_grad_norm = clip_grad_norm_


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Keep each value of the gradients within [-clip_value, clip_value]."""
    gradients = [
        g.copy_(g.coalesce())._values() if g.is_sparse else g
        for g in _C.grads_of(_as_list(parameters))
    ]
    _C.foreach_update(
        "g = clamp(g, low, high)", "low high g", [-clip_value, clip_value], [gradients]
    )
