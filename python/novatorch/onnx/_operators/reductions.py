"""Reductions, running totals, ranking, softmax and losses."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.onnx._operators.building import (
    axes_of,
    cast,
    code,
    composites,
    graph,
    op,
    ops,
    over_axes,
    traced,
    translates,
)


def _reduce(operator: str, y: Tensor, input: Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    dtype = novatorch.int32 if y.dtype == novatorch.bool else y.dtype
    x = cast(input, dtype)
    x = over_axes(operator, x, axes_of(input, dim), keepdims=keepdim) if input.ndim else x
    return x if dtype == y.dtype else op("Cast", x, to=code(y.dtype))


for _name, _operator in {
    "sum": "Sum",
    "mean": "Mean",
    "prod": "Prod",
    "amax": "Max",
    "amin": "Min",
    "logsumexp": "LogSumExp",
}.items():
    translates(_name)(
        lambda *args, _operator=_operator, **kwargs: _reduce(f"Reduce{_operator}", *args, **kwargs)
    )


def _position(
    operator: str, y: Tensor, input: Tensor, dim: Any = None, keepdim: bool = False
) -> Any:
    x = input.int() if input.dtype == novatorch.bool else input
    if dim is None or not x.ndim:
        return op("Reshape", op(operator, x.flatten(), keepdims=0), [1] * y.ndim)
    return op(operator, x, axis=dim, keepdims=keepdim)


def _extreme(
    name: str, y: Any, input: Tensor, dim: Any = None, keepdim: bool = False, other: Any = None
) -> Any:
    if isinstance(dim, Tensor) or other is not None:
        return getattr(input, f"{name}imum")(dim if other is None else other)
    values = getattr(input, f"a{name}")(dim, keepdim)
    return values if dim is None else (values, getattr(input, f"arg{name}")(dim, keepdim))


for _name in "max", "min":
    translates(_name)(lambda *args, _name=_name, **kwargs: _extreme(_name, *args, **kwargs))
    translates(f"arg{_name}")(
        lambda *args, _name=_name, **kwargs: _position(f"Arg{_name.title()}", *args, **kwargs)
    )


def _variance(
    input: Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: Any = None,
) -> Tensor:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    count = math.prod(input.shape[axis] for axis in axes_of(input, dim))
    squares = (input - input.mean(dim, True)).square().sum(dim, keepdim)
    return squares / (count - (int(unbiased) if correction is None else correction))


def _with_mean(
    spread: Tensor, input: Tensor, dim: Any = None, *_: Any, **__: Any
) -> tuple[Tensor, Tensor]:
    return spread, input.mean(None if isinstance(dim, bool) else dim).view(spread.shape)


@translates("norm")
def _norm(y: Tensor, input: Tensor, p: Any = None, dim: Any = None, keepdim: bool = False) -> Any:
    if p == "nuc":
        raise NotImplementedError("the nuclear norm")
    if p in (None, "fro", 2, 1):
        return _reduce(
            "ReduceL1" if p == 1 else "ReduceL2",
            y,
            input if input.ndim else input.abs(),
            dim,
            keepdim,
        )
    x = input.to(y.dtype).abs()
    if abs(p) == math.inf:
        return (x.amax if p > 0 else x.amin)(dim, keepdim)
    return (
        (x != 0).sum(dim, keepdim, dtype=y.dtype) if p == 0 else (x**p).sum(dim, keepdim) ** (1 / p)
    )


def _softmax(operator: str, y: Tensor, input: Tensor, dim: int, _: Any = None) -> Any:
    if (
        graph().opset >= 13 or dim % input.ndim == input.ndim - 1
    ):  # before, it spans the later axes too
        return op(operator, cast(input, y.dtype), axis=dim)
    x = input.to(y.dtype).transpose(dim, -1)
    return traced(op(operator, x, axis=-1), x, x).transpose(dim, -1)


translates("softmax")(lambda *args, **kwargs: _softmax("Softmax", *args, **kwargs))
translates("log_softmax")(lambda *args, **kwargs: _softmax("LogSoftmax", *args, **kwargs))
translates("cumsum")(lambda y, input, dim: op("CumSum", cast(input, y.dtype), dim))


@translates("cumprod")
def _cumprod(y: Tensor, input: Tensor, dim: int) -> Any:
    if graph().opset >= 26:
        return op("CumProd", cast(input, y.dtype), dim)
    x = input.to(y.dtype).movedim(dim, -1).unsqueeze(-2)
    earlier = x.new_ones(x.shape[-1], x.shape[-1], dtype=novatorch.bool).tril()
    return novatorch.where(earlier, x, 1).prod(-1).movedim(-1, dim)


@translates("topk")
def _topk(
    y: Any, input: Tensor, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    return ops(2, "TopK", input, [k], axis=dim, largest=largest)


def _diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Tensor:
    x = novatorch.cat([part for part in (prepend, input, append) if part is not None], dim).movedim(
        dim, 0
    )
    for _ in range(n):
        x = x[1:] ^ x[:-1] if x.dtype == novatorch.bool else x[1:] - x[:-1]
    return x.movedim(0, dim)


def _histc(input: Tensor, bins: int = 100, min: Any = 0, max: Any = 0) -> Tensor:
    if min == max:
        raise NotImplementedError("no min and max")
    x, low, high = input.flatten(), min, max
    places = ((x - low) * bins / (high - low)).long().clamp(0, bins - 1)
    return places.new_zeros(bins).scatter_add(0, places, ((x >= low) & (x <= high)).long())


def _bincount(input: Tensor, weights: Any = None, minlength: int = 0) -> Tensor:
    amounts = novatorch.ones_like(input, dtype=novatorch.int64) if weights is None else weights
    length: Any = _C.pad(input + 1, (0, 1), value=minlength).max()
    return amounts.new_zeros([length]).scatter_add(0, input.long(), amounts)


def _cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    a, b = (_C.normalize(x, 2, dim, eps) for x in novatorch.broadcast_tensors(x1, x2))
    return (a * b).sum(dim)


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    return _reduced(losses if weight is None else losses * weight, reduction)


@translates("nll_loss")
def _nll_loss(
    y: Tensor, input: Tensor, target: Tensor, weight: Any, ignore_index: int, reduction: str
) -> Any:
    if input.ndim == 1:
        return _C.nll_loss(input[None], target.reshape(1), weight, ignore_index, reduction).reshape(
            ()
        )
    result = op(
        "NegativeLogLikelihoodLoss",
        input,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=reduction,
    )
    return traced(result, y, *([target] if y.ndim else []))


def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    dim = int(input.ndim > 1)
    logs = input.log_softmax(dim)
    weighted = logs if weight is None else logs * weight[(..., *[None] * (input.ndim - 1 - dim))]
    if target.is_floating_point():
        target = target * (1 - label_smoothing) + label_smoothing / input.shape[dim]
        return _reduced(-(target * weighted).sum(dim), reduction)
    loss = _C.nll_loss(logs, target, weight, ignore_index, reduction)
    if not label_smoothing:
        return loss
    smooth = -weighted.mean(dim).masked_fill(target == ignore_index, 0)
    if reduction == "mean":
        smooth = smooth.sum() / _C.nll_loss(
            novatorch.full_like(logs, -1), target, weight, ignore_index, "sum"
        )
    return loss * (1 - label_smoothing) + _reduced(smooth, reduction) * label_smoothing


def _logistic_loss(
    input: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: str
) -> Tensor:
    positive = target if pos_weight is None else target * pos_weight
    return _weighted(
        -positive * _C.logsigmoid(input) - (1 - target) * _C.logsigmoid(-input), weight, reduction
    )


def _huber(error: Tensor, delta: float) -> Tensor:
    return novatorch.where(
        error.abs() < delta, error * error / 2, delta * (error.abs() - delta / 2)
    )


composites(
    {
        "any": lambda input, dim=None, keepdim=False: input.bool().sum(dim, keepdim) > 0,
        "all": lambda input, dim=None, keepdim=False: (~input.bool()).sum(dim, keepdim) == 0,
        "count_nonzero": lambda input, dim=None: input.bool().sum(dim),
        "nansum": lambda input, dim=None, keepdim=False: input.masked_fill(input.isnan(), 0).sum(
            dim, keepdim
        ),
        "nanmean": lambda input, dim=None, keepdim=False: (
            input.nansum(dim, keepdim) / (~input.isnan()).sum(dim, keepdim)
        ),
        "kl_div": lambda input, target, log_target, reduction: _reduced(
            target.exp() * (target - input)
            if log_target
            else target.xlogy(target) - target * input,
            reduction,
        ),
        "aminmax": lambda input, dim=None, keepdim=False: (
            input.amin(dim, keepdim),
            input.amax(dim, keepdim),
        ),
        "var": _variance,
        "std": lambda *args, **kwargs: _variance(*args, **kwargs).sqrt(),
        "var_mean": lambda *args, **kwargs: _with_mean(_variance(*args, **kwargs), *args, **kwargs),
        "std_mean": lambda *args, **kwargs: _with_mean(
            _variance(*args, **kwargs).sqrt(), *args, **kwargs
        ),
        "dist": lambda input, other, p=2: (input - other).norm(p),
        "cdist": lambda x1, x2, p=2.0, compute_mode=None: (
            x1.unsqueeze(-2) - x2.unsqueeze(-3)
        ).norm(p, -1),
        "normalize": lambda input, p=2.0, dim=1, eps=1e-12: (
            input / input.norm(p, dim, True).clamp(min=eps)
        ),
        "cosine_similarity": _cosine_similarity,
        "sort": lambda input, dim=-1, descending=False: input.topk(
            input.shape[dim], dim, descending
        ),
        "argsort": lambda input, dim=-1, descending=False: input.sort(dim, descending).indices,
        "diff": _diff,
        "histc": _histc,
        "bincount": _bincount,
        "trace": lambda input: input.diagonal().sum(),
        "reduce_loss": _reduced,
        "cross_entropy": _cross_entropy,
        "token_loss": lambda logits, targets: _C.cross_entropy(
            logits.flatten(0, -2), targets.flatten().long()
        ),
        "mse_loss": lambda input, target, reduction: _reduced((input - target).square(), reduction),
        "l1_loss": lambda input, target, reduction: _reduced((input - target).abs(), reduction),
        "huber_loss": lambda input, target, delta, reduction: _reduced(
            _huber(input - target, delta), reduction
        ),
        "smooth_l1_loss": lambda input, target, beta, reduction: _reduced(
            _huber(input - target, beta) / beta if beta else (input - target).abs(), reduction
        ),
        "binary_cross_entropy_with_logits": _logistic_loss,
        "binary_cross_entropy": lambda input, target, weight, reduction: _weighted(
            -target * input.log().clamp(min=-100) - (1 - target) * (-input).log1p().clamp(min=-100),
            weight,
            reduction,
        ),
    }
)
