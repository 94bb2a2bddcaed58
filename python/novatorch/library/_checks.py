"""What `opcheck` tests of a custom op, on one set of arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch._core._nested import map_tensors, tensors_in
from novatorch._ops import OpOverload
from novatorch.library._schema import Schema


def _copy(x: Tensor) -> Tensor:
    return x.detach().clone()


def _schema(op: OpOverload, schema: Schema, bound: dict[str, Any]) -> None:
    given = map_tensors(_copy, bound)
    results = tensors_in(op(**given))
    for each in schema.arguments:
        after = tensors_in(given[each.name])
        if not each.is_write:
            message = f"it mutates '{each.name}', and its schema does not say so"
            before = tensors_in(bound[each.name])
            novatorch.testing.assert_close(
                after, before, rtol=0, atol=0, equal_nan=True, msg=message
            )
        is_aliased = {*map(_C._storage_id, after)} & {*map(_C._storage_id, results)}
        if is_aliased and "(" not in each.type:
            raise AssertionError(f"a result is a view of '{each.name}', against its schema")


def _fake(op: OpOverload, schema: Schema, bound: dict[str, Any]) -> None:
    real, fake = (
        [(y.shape, y.dtype) for y in tensors_in(op(**map_tensors(convert, bound)))]
        for convert in (_copy, lambda x: x.detach().to("meta"))
    )
    if real != fake:
        raise AssertionError(f"its kernel gives {real}, but its fake kernel {fake}")


def _gradients(function: Callable[..., Any], bound: dict[str, Any]) -> Any:
    given = map_tensors(lambda x: _copy(x).requires_grad_(x.requires_grad), bound)
    results = tensors_in(function(**given))
    if totals := [y.sum().abs() for y in results if y.requires_grad]:
        novatorch.autograd.backward(totals)
    return results, [x if x.grad is None else x.grad for x in tensors_in(given)]


def _autograd(op: OpOverload, schema: Schema, bound: dict[str, Any]) -> None:
    _gradients(op, bound)


def _compiled(op: OpOverload, schema: Schema, bound: dict[str, Any]) -> None:
    novatorch.testing.assert_close(_gradients(novatorch.compile(op), bound), _gradients(op, bound))


CHECKS = {
    "test_schema": _schema,
    "test_autograd_registration": _autograd,
    "test_faketensor": _fake,
    "test_aot_dispatch_dynamic": _compiled,
}
