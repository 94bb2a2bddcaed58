"""PyTorch's `_foreach_` functions, with which programs write optimizers of their own.

An operand is a list with an item for each tensor, or one number or tensor for them all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from novatorch import _C
from novatorch._core._tensor import Tensor

Tensors = Sequence[Tensor]


def _is_list(operand: Any) -> bool:
    return isinstance(operand, list | tuple)


def _each(method: str, tensors: Tensors, operands: dict[str, Any], keyword: str) -> list[Tensor]:
    """One op for each tensor. The operand called `keyword` is passed by name."""
    columns = [value if _is_list(value) else [value] * len(tensors) for value in operands.values()]
    if any(len(column) != len(tensors) for column in columns):
        raise RuntimeError(f"_foreach_{method}: the lists must be equally long")
    results = []
    for tensor, *values in zip(tensors, *columns, strict=True):
        named = {keyword: values.pop()} if keyword in operands else {}
        results.append(getattr(tensor, method)(*values, **named))
    return results


def _fuses(tensors: Tensors, operands: dict[str, Any]) -> bool:
    """Whether foreach_update does the same: it records nothing, and does not broadcast."""
    if not tensors or _C.is_grad_enabled() or not all(x.is_floating_point() for x in tensors):
        return False
    if _C._dual_levels():
        return False
    shapes = [x.shape for x in tensors]
    return all(
        [getattr(item, "shape", None) for item in value] == shapes
        if _is_list(value)
        else isinstance(value, int | float)
        for value in operands.values()
    )


def _pair(
    method: str, formula: str, names: str = "", keyword: str = ""
) -> tuple[Callable[..., tuple[Tensor, ...]], Callable[..., Tensors]]:
    """The function and its in-place form. `formula` is over `x`, `names` and `keyword`."""
    parameters = [*names.split(), *keyword.split()]

    def bind(values: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        given = {**dict(zip(parameters, values, strict=False)), **keywords}
        if len(given) != len(values) + len(keywords) or {*given, keyword} != {*parameters, keyword}:
            raise TypeError(f"_foreach_{method} takes a list of tensors and {parameters}")
        return {name: given[name] for name in parameters if name in given}

    def function(tensors: Tensors, *values: Any, **keywords: Any) -> tuple[Tensor, ...]:
        return tuple(_each(method, tensors, bind(values, keywords), keyword))

    def in_place(tensors: Tensors, *values: Any, **keywords: Any) -> Tensors:
        operands = bind(values, keywords)
        if not (formula and _fuses(tensors, operands)):
            _each(f"{method}_", tensors, operands, keyword)
            return tensors
        operands = {name: operands.get(name, 1) for name in parameters}
        shared = {name: value for name, value in operands.items() if not _is_list(value)}
        lists = {
            "x": tensors,
            **{name: operands[name] for name in parameters if name not in shared},
        }
        all_names = " ".join([*shared, *lists])
        _C.foreach_update(f"x = {formula}", all_names, [*shared.values()], [*lists.values()])
        return tensors

    function.__doc__ = f"{formula or method} for each tensor x of a list."
    in_place.__doc__ = f"x = {formula or method} for each tensor x of a list, in few launches."
    return function, in_place


_foreach_add, _foreach_add_ = _pair("add", "x + alpha * other", "other", "alpha")
_foreach_sub, _foreach_sub_ = _pair("sub", "x - alpha * other", "other", "alpha")
_foreach_mul, _foreach_mul_ = _pair("mul", "x * other", "other")
_foreach_div, _foreach_div_ = _pair("div", "x / other", "other")
_foreach_pow, _foreach_pow_ = _pair("pow", "pow(x, exponent)", "exponent")
_foreach_maximum, _foreach_maximum_ = _pair("clamp_min", "maximum(x, other)", "other")
_foreach_minimum, _foreach_minimum_ = _pair("clamp_max", "minimum(x, other)", "other")
_foreach_clamp_min, _foreach_clamp_min_ = _foreach_maximum, _foreach_maximum_
_foreach_clamp_max, _foreach_clamp_max_ = _foreach_minimum, _foreach_minimum_
_foreach_lerp, _foreach_lerp_ = _pair("lerp", "lerp(x, end, weight)", "end weight")
_foreach_addcmul, _foreach_addcmul_ = _pair("addcmul", "x + value * a * b", "a b", "value")
_foreach_addcdiv, _foreach_addcdiv_ = _pair("addcdiv", "x + value * a / b", "a b", "value")
_foreach_lgamma, _foreach_lgamma_ = _pair("lgamma", "")  # which no formula can say
_foreach_zero_ = _pair("zero", "0")[1]


def _foreach_copy_(tensors: Tensors, sources: Tensors, non_blocking: bool = False) -> Tensors:
    """Copies each source into its tensor."""
    _each("copy_", tensors, {"source": sources, "non_blocking": non_blocking}, "non_blocking")
    return tensors


def _foreach_clone(tensors: Tensors) -> tuple[Tensor, ...]:
    """A copy of each tensor of a list."""
    return tuple(x.clone() for x in tensors)


def _foreach_max(tensors: Tensors) -> tuple[Tensor, ...]:
    """The greatest value of each tensor of a list."""
    return tuple(x.amax() for x in tensors)


def _foreach_norm(tensors: Tensors, ord: float = 2, dtype: Any = None) -> tuple[Tensor, ...]:
    """The norm of each tensor of a list."""
    return tuple(x.to(dtype or x.dtype).norm(ord) for x in tensors)


_UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac log log10 log1p log2
neg reciprocal round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc"""
for _name in _UNARY.split():
    globals()[f"_foreach_{_name}"], globals()[f"_foreach_{_name}_"] = _pair(_name, f"{_name}(x)")

__all__ = [name for name in globals() if name.startswith("_foreach_")]
