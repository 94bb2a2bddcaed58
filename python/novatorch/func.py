"""Transforms of functions, with the names of torch.func. They are loops over autograd."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import novatorch
from novatorch import Tensor, nn
from novatorch.nn.modules.registry import table_of
from novatorch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacrev",
    "stack_module_state",
    "vjp",
    "vmap",
]

Function = Callable[..., Any]
Positions = int | tuple[int, ...]


def functional_call(
    module: nn.Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls the module with these tensors, by dotted name, in place of its own."""
    dicts = parameter_and_buffer_dicts
    given = {
        k: v for part in ([dicts] if isinstance(dicts, Mapping) else dicts) for k, v in part.items()
    }
    own: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own.update(module.named_buffers(remove_duplicate=False))
    if tie_weights:
        by_tensor = {own[name]: value for name, value in given.items() if name in own}
        given = {name: by_tensor[x] for name, x in own.items() if x in by_tensor} | given
    if strict and (odd := given.keys() ^ own.keys()):
        raise RuntimeError(f"functional_call: these keys are missing or unexpected: {sorted(odd)}")
    with contextlib.ExitStack() as restore:
        for path, value in given.items():
            prefix, _, name = path.rpartition(".")
            owner = module.get_submodule(prefix)
            table = vars(owner).get(table_of(owner, name) or "", vars(owner))
            if name in table:
                restore.callback(table.__setitem__, name, table[name])
                table[name] = value
        return module(*(args if isinstance(args, tuple) else [args]), **(kwargs or {}))


def stack_module_state(models: Sequence[nn.Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, stacked along a new first dimension."""

    def stacked(*parts: Tensor) -> Tensor:
        return novatorch.stack(parts).detach().requires_grad_(parts[0].requires_grad)

    parameters = tree_map(stacked, *(dict(model.named_parameters()) for model in models))
    return parameters, tree_map(stacked, *(dict(model.named_buffers()) for model in models))


def _dims_of(tree: Any, dims: Any) -> list[int | None]:
    """For each leaf. A number or None in `dims` stands for the whole part of the tree there."""
    if dims is None or isinstance(dims, int):
        return [dims] * len(tree_leaves(tree))
    if not isinstance(tree, dict | tuple | list) or len(dims) != len(tree):
        raise ValueError(f"vmap: the dims {dims} do not have the structure of the values")
    keys = tree if isinstance(tree, dict) else range(len(tree))
    return [dim for key in keys for dim in _dims_of(tree[key], dims[key])]


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """A function that calls `func` on each slice along `in_dims`, and stacks the results."""
    if randomness not in ("error", "different"):
        raise NotImplementedError(
            "vmap: each slice draws its own numbers; pass randomness='different'"
        )

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, form = tree_flatten(args)
        pairs = enumerate(zip(leaves, _dims_of(args, in_dims), strict=True))
        slices = {place: x.unbind(dim) for place, (x, dim) in pairs if dim is not None}
        sizes = sorted({len(parts) for parts in slices.values()})
        if len(sizes) != 1 or sizes == [0]:
            raise ValueError(f"vmap: got mapped dimensions of sizes {sizes}; pass one size above 0")
        results = []
        for index in range(sizes[0]):
            picked = [
                slices[place][index] if place in slices else x for place, x in enumerate(leaves)
            ]
            results.append(func(*tree_unflatten(picked, form), **kwargs))
        columns = zip(*map(tree_leaves, results), strict=True)
        stacked = (
            parts[0] if dim is None else novatorch.stack(parts, dim)
            for parts, dim in zip(columns, _dims_of(results[0], out_dims), strict=True)
        )
        return tree_unflatten(stacked, tree_flatten(results[0])[1])

    return mapped


def _variable(x: Tensor) -> Tensor:
    """An alias with a gradient of its own, even if the function also reaches x some other way."""
    return x.view_as(x) if x.requires_grad else x.detach().requires_grad_()


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result, a function from its gradient to those of `primals`, and any aux."""
    with novatorch.enable_grad():
        variables = tree_map(_variable, primals)
        result, *aux = func(*variables) if has_aux else [func(*variables)]
    inputs, form = tree_flatten(variables)

    def pull_back(cotangents: Any) -> Any:
        pairs = zip(tree_leaves(result), tree_leaves(cotangents), strict=True)
        roots = [(y, weight) for y, weight in pairs if y.requires_grad]
        if not roots:
            return tree_map(novatorch.zeros_like, primals)
        outputs, weights = zip(*roots, strict=True)
        gradients = novatorch.autograd.grad(
            outputs, inputs, weights, True, novatorch.is_grad_enabled(), materialize_grads=True
        )
        return tree_unflatten(gradients, form)

    shown = (result, *aux)
    if not novatorch.is_grad_enabled():
        shown = tree_map(lambda y: y.detach() if isinstance(y, Tensor) else y, shown)
    return shown[0], pull_back, *shown[1:]


def _vjp_at(
    func: Function, argnums: Positions, has_aux: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """vjp for the arguments at `argnums`, which count as one tree."""
    positions = [argnums] if isinstance(argnums, int) else argnums

    def of_chosen(chosen: Any) -> Any:
        arguments = list(args)
        for position, value in zip(
            positions, [chosen] if isinstance(argnums, int) else chosen, strict=True
        ):
            arguments[position] = value
        return func(*arguments, **kwargs)

    chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in argnums)
    return vjp(of_chosen, chosen, has_aux=has_aux)


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar `func` for `argnums`, and what it returned."""

    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        value, pull_back, *aux = _vjp_at(func, argnums, has_aux, args, kwargs)
        if not isinstance(value, Tensor) or value.ndim:
            raise RuntimeError("grad: the function must return a 0-d tensor; for others use jacrev")
        return pull_back(novatorch.ones_like(value))[0], (value, *aux) if has_aux else value

    return differentiated


def grad(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar `func`, and any aux."""

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradients, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return differentiated


def jacrev(
    func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """A function that gives the Jacobian of `func`, by one backward pass for each value of it."""

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        result, pull_back, *aux = _vjp_at(func, argnums, has_aux, args, kwargs)
        outputs, form = tree_flatten(result)

        def of_output(place: int) -> Any:
            y, zeros = outputs[place], [novatorch.zeros_like(other) for other in outputs]
            basis = novatorch.eye(y.numel(), dtype=y.dtype, device=y.device).view(-1, *y.shape)
            rows_of = vmap(lambda unit: pull_back([*zeros[:place], unit, *zeros[place + 1 :]])[0])
            return tree_map(lambda x: x.view(y.shape + x.shape[1:]), rows_of(basis))

        jacobians = tree_unflatten(map(of_output, range(len(outputs))), form)
        return (jacobians, *aux) if has_aux else jacobians

    return differentiated


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """A function that gives the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
