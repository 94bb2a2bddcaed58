"""Transforms of functions, with the names of torch.func. They are loops over autograd."""

from __future__ import annotations

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch._core._slices import Draws, Writes
from novatorch.autograd import _tangents
from novatorch.nn.modules.registry import table_of
from novatorch.utils._pytree import (
    _broadcast_to_and_flatten,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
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
        by_tensor: dict[Tensor, Tensor] = {}
        for name in given.keys() & own.keys():
            if by_tensor.setdefault(own[name], given[name]) is not given[name]:
                raise ValueError(
                    f"functional_call: got several values for the tied '{name}'; "
                    "pass tie_weights=False"
                )
        given = {name: by_tensor[x] for name, x in own.items() if x in by_tensor} | given
    if strict and (odd := given.keys() ^ own.keys()):
        raise RuntimeError(f"functional_call: these keys are missing or unexpected: {sorted(odd)}")

    def swap_back(table: dict[str, Any], name: str, original: Any, path: str) -> None:
        """What the module assigned meanwhile, say to a buffer, goes into the caller's dict."""
        if isinstance(dicts, dict) and path in dicts:
            dicts[path] = table.get(name, dicts[path])
        table[name] = original

    with contextlib.ExitStack() as restore:
        for path, value in given.items():
            prefix, _, name = path.rpartition(".")
            owner = module.get_submodule(prefix)
            table = vars(owner).get(table_of(owner, name) or "", vars(owner))
            if name in table:
                restore.callback(swap_back, table, name, table[name], path)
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
    if isinstance(tree, tuple) and isinstance(dims, list):
        dims = tuple(dims)
    if isinstance(tree, Tensor) and isinstance(dims, tuple) and len(dims) == 1:
        dims = dims[0]
    flat = _broadcast_to_and_flatten(dims, tree_structure(tree))
    if flat is None:
        raise ValueError(f"vmap: the dims {dims} do not have the structure of the values")
    return flat


def _common_to(parts: Sequence[Any]) -> Any:
    """The result that all slices must agree on, since its `out_dims` is None."""
    first = parts[0]
    if isinstance(first, Tensor) and not all(x is first or x.equal(first) for x in parts):
        raise ValueError("vmap: a result differs between the slices, but its out_dims is None")
    return first


# For a result of `vmap`, its function and `in_dims`.
_nesting: weakref.WeakKeyDictionary[Function, tuple[Function, tuple[Any, ...]]] = (
    weakref.WeakKeyDictionary()
)


def _over_indices(func: Function, args: tuple[Any, ...]) -> Tensor | None:
    """The result in one call, if these are nested vmaps over vectors of indices and it can be."""
    levels = []
    while isinstance(func, types.FunctionType) and func in _nesting:
        func, in_dims = _nesting[func]
        levels.append(in_dims)
    are_indices = all(
        type(x) is Tensor and x.ndim == 1 and x.dtype == novatorch.int64 for x in args
    )
    if len(levels) < 2 or not are_indices:
        return None
    from novatorch._core._index_map import map_at_once

    with Draws("error"), contextlib.suppress(RuntimeError):  # the loop handles random ops
        return map_at_once(func, args, levels)
    return None


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """A function that calls `func` on each slice along `in_dims`, and stacks the results.

    A random op in it is an error, unless the slices are to draw the "same" or "different" numbers.
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"vmap: got {randomness!r}; pass 'error', 'same' or 'different'")

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if not kwargs and (result := _over_indices(mapped, args)) is not None:
            return result
        leaves, form = tree_flatten(args)
        pairs = enumerate(zip(leaves, _dims_of(args, in_dims), strict=True))
        slices = {place: x.unbind(dim) for place, (x, dim) in pairs if dim is not None}
        sizes = sorted({len(parts) for parts in slices.values()})
        if len(sizes) != 1 or sizes == [0]:
            raise ValueError(f"vmap: got mapped dimensions of sizes {sizes}; pass one size above 0")
        results, draws = [], Draws(randomness)
        writes = Writes(leaves[place] for place in slices)
        for index in range(sizes[0]):
            picked = [
                slices[place][index] if place in slices else x for place, x in enumerate(leaves)
            ]
            with draws, writes:
                results.append(func(*tree_unflatten(picked, form), **kwargs))
        columns = zip(*map(tree_leaves, results), strict=True)
        stacked = (
            _common_to(parts) if dim is None else novatorch.stack(parts, dim)
            for parts, dim in zip(columns, _dims_of(results[0], out_dims), strict=True)
        )
        return tree_unflatten(stacked, tree_flatten(results[0])[1])

    if isinstance(in_dims, tuple) and out_dims == 0:
        _nesting[mapped] = func, in_dims
    return mapped


class _Recording:
    """One call of a function, recorded with respect to `primals`.

    What the transforms return keeps a history only if it depends on some tensor that requires grad
    outside them. Otherwise a training loop would hold on to all its earlier steps.
    """

    def __init__(self, func: Function, primals: Any, has_aux: bool) -> None:
        with novatorch.enable_grad():
            variables = tree_map(_tangents.variable_for, primals)
            returned = func(*variables)
        if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
            raise RuntimeError("with has_aux=True, the function must return (result, aux)")
        result, *aux = returned if has_aux else [returned]
        self.inputs, self.input_form = tree_flatten(variables)
        self.outputs, self.output_form = tree_flatten(result)
        self._own_leaves = [x for x in self.inputs if x.is_leaf]
        self._is_tracked = _C._reaches_other_leaves(self.outputs, self._own_leaves)
        self.result, *self.aux = tree_map_only(Tensor, self._shown, [result, *aux])

    def _shown(self, y: Tensor) -> Tensor:
        keeps = novatorch.is_grad_enabled() and _C._reaches_other_leaves([y], self._own_leaves)
        return y if keeps else y.detach()

    def keeps_graph(self, vectors: Sequence[Tensor] = ()) -> bool:
        is_tracked = self._is_tracked or any(vector.requires_grad for vector in vectors)
        return is_tracked and novatorch.is_grad_enabled()

    def pull_back(
        self, cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        """The gradients of the primals. The graph is always retained, until this object goes."""
        vectors = self.output_form.flatten_up_to(cotangents)
        keeps = self.keeps_graph(vectors) if create_graph is None else create_graph
        gradients = _tangents.pull_back(self.outputs, self.inputs, vectors, keeps)
        return self.input_form.unflatten(gradients)


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result, a function from its gradient to those of `primals`, and any aux."""
    recording = _Recording(func, primals, has_aux)
    return recording.result, recording.pull_back, *recording.aux


def _record_for_tangents(func: Function, primals: Any, has_aux: bool) -> _Recording:
    def with_tangents(*variables: Any) -> Any:
        with _tangents.forward_mode(tree_leaves(variables)):
            return func(*variables)

    return _Recording(with_tangents, primals, has_aux)


def _push_forward_of(recording: _Recording) -> Function:
    product = _tangents.linearized(recording.outputs, recording.inputs)

    def push_forward(*tangents: Any) -> Any:
        vectors = recording.input_form.flatten_up_to(tangents)
        if [v.shape for v in vectors] != [x.shape for x in recording.inputs]:
            raise RuntimeError("jvp: each tangent must have the shape of its primal")
        return recording.output_form.unflatten(product(vectors, recording.keeps_graph(vectors)))

    return push_forward


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """The result, and a function from tangents of `primals` to the result's."""
    recording = _record_for_tangents(func, primals, False)
    return recording.result, _push_forward_of(recording)


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """The result, the product of its Jacobian with `tangents`, and any aux."""
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise RuntimeError("jvp: pass the primals and the tangents as tuples")
    recording = _record_for_tangents(func, primals, has_aux)
    if strict and not all(_C._reaches_any([y], recording.inputs) for y in recording.outputs):
        raise RuntimeError("jvp: an output is independent of the inputs, and strict is True")
    return recording.result, _push_forward_of(recording)(*tangents), *recording.aux


def _at(
    func: Function, argnums: Positions, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Function, tuple[Any]]:
    """`func` as a function of the arguments at `argnums`, which count as one tree, and those."""
    positions = [argnums] if isinstance(argnums, int) else argnums

    def of_chosen(chosen: Any) -> Any:
        arguments = list(args)
        for position, value in zip(
            positions, [chosen] if isinstance(argnums, int) else chosen, strict=True
        ):
            arguments[position] = value
        return func(*arguments, **kwargs)

    chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in argnums)
    return of_chosen, (chosen,)


def grad_and_value(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar `func` for `argnums`, and what it returned."""

    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        recording = _Recording(*_at(func, argnums, args, kwargs), has_aux)
        value = recording.result
        if not isinstance(value, Tensor) or value.ndim:
            raise RuntimeError("grad: the function must return a 0-d tensor; for others use jacrev")
        (gradients,) = recording.pull_back(novatorch.ones_like(value))
        return gradients, (value, *recording.aux) if has_aux else value

    return differentiated


def grad(func: Function, argnums: Positions = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient of a scalar `func`, and any aux."""

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradients, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (gradients, value[1]) if has_aux else gradients

    return differentiated


def _jacobians(recording: _Recording, blocks_by_output: Any) -> Any:
    by_output = (recording.input_form.unflatten(blocks)[0] for blocks in blocks_by_output)
    jacobians = recording.output_form.unflatten(by_output)
    return (jacobians, *recording.aux) if recording.aux else jacobians


def jacrev(
    func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """A function that gives the Jacobian of `func`, by one backward pass for each value of it."""

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        recording = _Recording(*_at(func, argnums, args, kwargs), has_aux)
        inputs, keeps = recording.inputs, recording.keeps_graph()
        blocks = (_tangents.reverse_blocks(y, inputs, keeps) for y in recording.outputs)
        return _jacobians(recording, blocks)

    return differentiated


def jacfwd(
    func: Function, argnums: Positions = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """Like `jacrev`, by one pass for each value of the inputs. They share one call of `func`."""
    if randomness not in ("error", "same"):
        raise NotImplementedError("jacfwd: the function runs once; pass randomness='same'")

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        recording = _record_for_tangents(*_at(func, argnums, args, kwargs), has_aux)
        outputs, keeps = recording.outputs, recording.keeps_graph()
        blocks = (_tangents.forward_blocks(outputs, x, keeps) for x in recording.inputs)
        return _jacobians(recording, zip(*blocks, strict=True))

    return differentiated


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """A function that gives the second derivatives of `func`."""
    return jacrev(jacrev(func, argnums), argnums)
