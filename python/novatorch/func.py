"""Transforms of functions, with the names of torch.func. They can be nested in any order."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch._core import _vmap
from novatorch.autograd import _jacobians
from novatorch.nn.modules.batchnorm import _BatchNorm
from novatorch.nn.modules.registry import table_of
from novatorch.utils._pytree import tree_flatten, tree_map, tree_map_only

__all__ = [
    "debug_unwrap",
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "replace_all_batch_norm_modules_",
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
    parts = [dicts] if isinstance(dicts, Mapping) else dicts
    given = {name: value for part in parts for name, value in part.items()}
    if len(given) != sum(map(len, parts)):
        repeated = [name for name in given if sum(name in part for part in parts) > 1]
        raise ValueError(f"functional_call: {repeated} appeared in multiple dictionaries")
    if wrong := [name for name, x in given.items() if not isinstance(x, Tensor | None)]:
        raise TypeError(f"functional_call: the values of {wrong} are not tensors")
    own: dict[str, Tensor] = {}
    if tie_weights or strict:
        own.update(module.named_parameters(remove_duplicate=False))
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

    if not models or any(type(model) is not type(models[0]) for model in models):
        raise RuntimeError("stack_module_state: pass one or more modules of the same class")
    if any(model.training != models[0].training for model in models):
        raise RuntimeError("stack_module_state: the modules must all be training, or none")

    def stacked(*parts: Tensor) -> Tensor:
        if any(x.requires_grad != parts[0].requires_grad for x in parts):
            raise RuntimeError("stack_module_state: like tensors need the same .requires_grad")
        return novatorch.stack(parts).detach().requires_grad_(parts[0].requires_grad)

    parameters = tree_map(stacked, *(dict(model.named_parameters()) for model in models))
    return parameters, tree_map(stacked, *(dict(model.named_buffers()) for model in models))


def replace_all_batch_norm_modules_(root: nn.Module) -> nn.Module:
    """Makes each batch norm use the statistics of its batch and keep none, as `vmap` needs."""
    for module in root.modules():
        if isinstance(module, _BatchNorm) and module.track_running_stats:
            module.running_mean = module.running_var = module.num_batches_tracked = None
            module.track_running_stats = False
    return root


def debug_unwrap(tensor: Tensor, *, recurse: bool = True) -> Tensor:
    """A mapped tensor's values, with a leading dimension for each level, or for the newest."""
    level = _C._newest_level(tensor)
    if not level[0]:
        return tensor
    return _C._all_samples(tensor) if recurse else _C._vmap_out(tensor, *level, 0)


def functionalize(func: Function, *, remove: str = "mutations") -> Function:
    """`func` itself. It has the same results and effects, and no transform here traces it."""
    if remove not in ("mutations", "mutations_and_views"):
        raise RuntimeError(
            f"functionalize: got {remove!r}; pass 'mutations' or 'mutations_and_views'"
        )
    return func


class _Rewritten(novatorch.autograd.Function):
    """Gives x the derivatives of `alias`, through which its memory was changed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, alias: Tensor) -> Tensor:
        ctx.mark_dirty(x)
        return x

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return None, gradient


def _count_samples(leaves: list[Any], dims: list[int | None]) -> int:
    sizes = set()
    for x, dim in zip(leaves, dims, strict=True):
        if dim is not None and not (isinstance(x, Tensor) and -x.ndim <= dim < x.ndim):
            given = f"a tensor {list(x.shape)}" if isinstance(x, Tensor) else type(x).__name__
            raise ValueError(f"vmap: got in_dim {dim} for {given}; pass None, or a dimension of it")
        if dim is not None:
            sizes.add(x.shape[dim])
    if len(sizes) != 1:
        raise ValueError(f"vmap: got mapped dimensions of sizes {sorted(sizes)}; pass one size")
    return sizes.pop()


def _exposed(mapping: _vmap.Mapping, y: Any, dim: int | None) -> Any:
    if dim is not None and not isinstance(y, Tensor):
        raise ValueError(
            f"vmap: the function returned a {type(y).__name__}; set its out_dims to None"
        )
    if dim is None and isinstance(y, Tensor) and mapping.maps(y):
        raise ValueError("vmap: a result differs between the samples, but its out_dims is None")
    return y if dim is None else mapping.expose(y, dim)


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """A function that does what `func` does to each slice along `in_dims`, and stacks the results.

    `func` runs once, or once for each `chunk_size` slices, and each of its ops takes all of them. A
    random op in it is an error, unless the slices are to draw the "same" or "different" numbers.
    """
    if randomness not in ("error", "same", "different"):
        raise RuntimeError(f"vmap: got {randomness!r}; pass 'error', 'same' or 'different'")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: got chunk_size {chunk_size}; pass None, or 1 or more")

    def at_once(call: Function, leaves: list[Any], dims: list[Any], size: int) -> Any:
        with _vmap.Mapping(size, randomness) as mapping:
            inside = [
                x if d is None else mapping.hide(x, d) for x, d in zip(leaves, dims, strict=True)
            ]
            mapped = [
                (i, inside[i].grad_fn, inside[i]._version)
                for i, d in enumerate(dims)
                if d is not None
            ]
            result = call(inside)
            for i, node, version in mapped:
                if inside[i]._version != version and (
                    inside[i].grad_fn is not node or _C._has_tangent([inside[i]])
                ):
                    _Rewritten.apply(leaves[i], mapping.expose(inside[i], dims[i]))
            outputs, form = tree_flatten(result)
            return form.unflatten(
                map(functools.partial(_exposed, mapping), outputs, _vmap.dims_of(result, out_dims))
            )

    @functools.wraps(func, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        def call(values: list[Any]) -> Any:
            return func(*form.unflatten(values), **kwargs)

        (leaves, form), dims = tree_flatten(args), _vmap.dims_of(args, in_dims)
        size = _count_samples(leaves, dims)
        if chunk_size is None or size <= chunk_size:
            return at_once(call, leaves, dims, size)
        chunks = []
        for start in range(0, size, chunk_size):
            count = min(chunk_size, size - start)
            pairs = zip(leaves, dims, strict=True)
            parts = [x if dim is None else x.narrow(dim, start, count) for x, dim in pairs]
            with novatorch.random.fork_rng(enabled=randomness == "same" and start + count < size):
                chunks.append(at_once(call, parts, dims, count))
        columns = zip(*(tree_flatten(chunk)[0] for chunk in chunks), strict=True)
        return tree_flatten(chunks[0])[1].unflatten(
            column[0] if dim is None else novatorch.cat(column, dim)
            for column, dim in zip(columns, _vmap.dims_of(chunks[0], out_dims), strict=True)
        )

    return mapped


@contextlib.contextmanager
def _recording_tangents(always: bool) -> Iterator[None]:
    """Gives tangents a history in the block, even where gradients are off."""
    outer = _C._set_tangent_recording(1)
    if not always:
        _C._set_tangent_recording(outer)
    try:
        yield
    finally:
        _C._set_tangent_recording(outer)


def _split_aux(returned: Any, has_aux: bool) -> list[Any]:
    if has_aux and not (isinstance(returned, tuple) and len(returned) == 2):
        raise RuntimeError("with has_aux=True, the function must return (result, aux)")
    return list(returned) if has_aux else [returned]


def _tensors_in(tree: Any, what: str) -> tuple[list[Tensor], Any]:
    leaves, form = tree_flatten(tree)
    if not leaves or not all(isinstance(x, Tensor) for x in leaves):
        kinds = sorted({type(x).__name__ for x in leaves})
        raise RuntimeError(f"the {what} of a differentiated function must be tensors; got {kinds}")
    return leaves, form


class _Recording:
    """One call of a function, recorded with respect to `primals`.

    What the transforms return keeps a history only if it depends on some tensor that requires grad
    outside them. Otherwise a training loop would hold on to all its earlier steps.
    """

    def __init__(self, func: Function, primals: Any, has_aux: bool) -> None:
        given, self.input_form = _tensors_in(primals, "chosen arguments")
        with novatorch.enable_grad(), _jacobians.own_leaves() as self._own_leaves:
            self.inputs = list(map(_jacobians.variable_for, given))
            result, *aux = _split_aux(func(*self.input_form.unflatten(self.inputs)), has_aux)
        self.outputs, self.output_form = _tensors_in(result, "results")
        self._is_tracked = _C._reaches_other_leaves(self.outputs, self._own_leaves)
        self.result, *self.aux = tree_map_only(Tensor, self._shown, [result, *aux])

    def _shown(self, y: Tensor) -> Tensor:
        keeps = novatorch.is_grad_enabled() and _C._reaches_other_leaves([y], self._own_leaves)
        return y if keeps else _C._without_history(y)

    def keeps_graph(self, vectors: Sequence[Tensor] = ()) -> bool:
        is_tracked = self._is_tracked or any(vector.requires_grad for vector in vectors)
        return is_tracked and novatorch.is_grad_enabled()

    def pull_back(
        self, cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        """The gradients of the primals. The graph is always retained, until this object goes."""
        vectors, form = tree_flatten(cotangents)
        if form != self.output_form:
            raise RuntimeError("vjp: the cotangents must have the structure of the result")
        keeps = self.keeps_graph(vectors) if create_graph is None else create_graph
        with _recording_tangents(novatorch.is_grad_enabled()):
            gradients = _jacobians.pull_back(self.outputs, self.inputs, vectors, keeps)
        return self.input_form.unflatten(gradients)


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The result, a function from its gradient to those of `primals`, and any aux."""
    recording = _Recording(func, primals, has_aux)
    return recording.result, recording.pull_back, *recording.aux


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """The result, the product of its Jacobian with `tangents`, and any aux."""
    if not isinstance(primals, tuple) or not isinstance(tangents, tuple):
        raise RuntimeError("jvp: pass the primals and the tangents as tuples")
    inputs, input_form = _tensors_in(primals, "primals")
    vectors, vector_form = _tensors_in(tangents, "tangents")
    if vector_form != input_form:
        raise RuntimeError("jvp: the tangents must have the structure of the primals")
    returned: list[Any] = []

    def flat(*duals: Tensor) -> list[Tensor]:
        returned.extend(_split_aux(func(*input_form.unflatten(duals)), has_aux))
        return _tensors_in(returned[0], "results")[0]

    outputs, found = _jacobians.with_tangents(flat, inputs, vectors)
    if strict and any(tangent is None for tangent in found):
        raise RuntimeError("jvp: an output is independent of the inputs, and strict is True")
    products = tree_flatten(returned[0])[1].unflatten(_jacobians.zero_if_none(found, outputs))
    return returned[0], products, *returned[1:]


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """The result, and a function from tangents of `primals` to the result's. That does not call
    `func` again: it uses the recorded computation of one tangent."""
    inputs, input_form = _tensors_in(primals, "primals")
    probes = [_C.zeros_like(x, requires_grad=True) for x in inputs]
    with _recording_tangents(True):
        result, tangents = jvp(func, primals, input_form.unflatten(probes))
    outputs, output_form = tree_flatten(tangents)
    is_tracked = _C._reaches_other_leaves(outputs, probes)
    product = _jacobians.linearized(outputs, probes)

    def push_forward(*tangents: Any) -> Any:
        vectors, form = _tensors_in(tangents, "tangents")
        kinds = ([(x.shape, x.dtype, x.device) for x in side] for side in (vectors, inputs))
        if form != input_form or next(kinds) != next(kinds):
            raise RuntimeError("linearize: each tangent needs its primal's shape, dtype and device")
        keeps = is_tracked or any(vector.requires_grad for vector in vectors)
        return output_form.unflatten(product(vectors, keeps and novatorch.is_grad_enabled()))

    return result, push_forward


def _at(
    func: Function, argnums: Positions, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Function, tuple[Any]]:
    """`func` as a function of the arguments at `argnums`, which count as one tree, and those."""
    positions = [argnums] if isinstance(argnums, int) else argnums
    if not isinstance(positions, Sequence) or not all(isinstance(i, int) for i in positions):
        raise RuntimeError(f"got argnums {argnums}; pass an int, or a tuple of them")
    if not all(-len(args) <= i < len(args) for i in positions) or not (
        0 < len({i % len(args) for i in positions}) == len(positions)
    ):
        raise RuntimeError(f"got argnums {argnums} for {len(args)} arguments; name each once")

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


def _as_trees(by_output: Any, input_form: Any, output_form: Any, aux: list[Any]) -> Any:
    jacobians = output_form.unflatten(input_form.unflatten(blocks)[0] for blocks in by_output)
    return (jacobians, *aux) if aux else jacobians


def _check_real(op: str, tensors: list[Tensor]) -> None:
    if any(x.is_complex() for x in tensors):
        raise RuntimeError(f"{op}: the inputs and the outputs must be real; use view_as_real")


def jacrev(
    func: Function, argnums: Positions = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """A function that gives the Jacobian of `func`, by a backward pass that is mapped over the
    values of its result, all at once or `chunk_size` at a time."""
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"jacrev: got chunk_size {chunk_size}; pass None, or 1 or more")

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        recording = _Recording(*_at(func, argnums, args, kwargs), has_aux)
        outputs, inputs, keeps = recording.outputs, recording.inputs, recording.keeps_graph()
        _check_real("jacrev", inputs + outputs)
        with _recording_tangents(novatorch.is_grad_enabled()):
            blocks = _jacobians.reverse_blocks(outputs, inputs, keeps, chunk_size)
        return _as_trees(blocks, recording.input_form, recording.output_form, recording.aux)

    return differentiated


def jacfwd(
    func: Function, argnums: Positions = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """Like `jacrev`, by forward mode, which is mapped over the values of the inputs."""

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        of_chosen, primals = _at(func, argnums, args, kwargs)
        inputs, input_form = _tensors_in(primals, "chosen arguments")
        returned: list[Any] = []

        def push_forward(units: list[Tensor]) -> list[Tensor]:
            result, products, *aux = jvp(
                of_chosen, primals, input_form.unflatten(units), has_aux=has_aux
            )
            outputs, output_form = tree_flatten(result)
            _check_real("jacfwd", inputs + outputs)
            level = _C._newest_level(units[0])  # an aux that was drawn differs along it
            returned[:] = (
                output_form,
                tree_map_only(Tensor, functools.partial(_first_sample, level), aux),
            )
            return tree_flatten(products)[0]

        blocks = _jacobians.forward_blocks(push_forward, inputs, None, randomness)
        return _as_trees(blocks, input_form, *returned)

    return differentiated


def _first_sample(level: _vmap.Level, x: Tensor) -> Tensor:
    return _C._vmap_out(x, *level, 0)[0] if _C._newest_level(x) == level else x


def hessian(func: Function, argnums: Positions = 0) -> Function:
    """A function that gives the second derivatives of `func`."""
    return jacfwd(jacrev(func, argnums), argnums)
