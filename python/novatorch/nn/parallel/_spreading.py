"""Takes modules and nested tensors to several GPUs and back. Gradients flow through all of it."""

from __future__ import annotations

import types
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import Tensor
from novatorch._core._nested import map_nested, map_tensors, tensors_in
from novatorch.nn.modules.module import Module


def gpu_index(device: Any) -> int:
    index = novatorch.device(device).index
    return novatorch.cuda.current_device() if index is None else index


def moved(value: Any, gpu: int | None) -> Any:
    """The tensors in any nesting of tuples, lists and dicts, on that GPU."""
    return value if gpu is None else map_tensors(lambda x: x.cuda(gpu), value)


def scatter(inputs: Any, target_gpus: Sequence[Any], dim: int = 0) -> list[Any]:
    """For each GPU, the inputs with its chunk of every tensor. A small batch uses fewer GPUs."""
    gpus = [gpu_index(gpu) for gpu in target_gpus]
    batches = [leaf for leaf in tensors_in(inputs) if leaf.ndim]
    chunks = {id(batch): batch.unsafe_chunk(len(gpus), dim) for batch in batches}
    counts = {len(parts) for parts in chunks.values()} or {len(gpus)}
    if len(counts) > 1:
        raise ValueError(
            f"scatter: got tensors {[list(batch.shape) for batch in batches]}, which do not split "
            f"into equally many parts along dim {dim}; make what is no batch a buffer of the module"
        )

    def part(position: int) -> Any:
        return map_tensors(lambda x: chunks[id(x)][position] if x.ndim else x, inputs)

    return [moved(part(position), gpus[position]) for position in range(counts.pop())]


def gather(outputs: Sequence[Any], target_device: Any, dim: int = 0) -> Any:
    """Joins the GPUs' results along `dim`. Single numbers, such as losses, become a vector."""
    target = "cpu" if target_device == -1 else target_device

    def join(*leaves: Any) -> Any:
        if not isinstance(leaves[0], Tensor):
            if isinstance(leaves[0], int | float | str | None) and len(set(leaves)) == 1:
                return leaves[0]
            raise TypeError(
                f"gather: cannot join the GPUs' results of type {type(leaves[0]).__name__}; "
                "return tensors, in any tuples, lists and dicts"
            )
        parts = [leaf.to(novatorch.device(target)) for leaf in leaves]
        return novatorch.cat(parts, dim) if parts[0].ndim else novatorch.stack(parts)

    return map_nested(join, *outputs)


def _replica(network: Module, gpu: int) -> Module:
    """What the network shares, such as a tied weight, its replica shares too."""
    copies: dict[int, Any] = {id(None): None}
    for module in network.modules():
        copies[id(module)] = object.__new__(type(module))
    for tensor in *network.parameters(), *network.buffers():
        copies[id(tensor)] = tensor.cuda(gpu)
    for module in network.modules():
        copy, state = copies[id(module)], vars(module).copy()
        for name, value in state.items():
            if name in ("_parameters", "_buffers", "_modules"):
                state[name] = {key: copies[id(member)] for key, member in value.items()}
            elif isinstance(value, types.MethodType) and id(value.__self__) in copies:
                state[name] = types.MethodType(value.__func__, copies[id(value.__self__)])
        vars(copy).update(state)
        if module._compiled_call_impl:
            copy.compile()
    replica: Module = copies[id(network)]
    return replica


def replicate(network: Module, devices: Sequence[Any]) -> list[Module]:
    """The network on each GPU, for one call. Only on its own GPU do buffers' updates last."""
    return [_replica(network, gpu_index(device)) for device in devices]


def parallel_apply(
    modules: Sequence[Module],
    inputs: Sequence[Any],
    kwargs_tup: Sequence[dict[str, Any]] | None = None,
    devices: Sequence[Any] | None = None,
) -> list[Any]:
    """Calls each module with its GPU current. One thread launches all, and the GPUs overlap."""
    results = []
    for position, (module, given) in enumerate(zip(modules, inputs, strict=True)):
        arguments = given if isinstance(given, tuple | list) else (given,)
        on_gpus = (x.device for x in tensors_in(given) if x.is_cuda)
        with novatorch.cuda.device(devices[position] if devices else next(on_gpus, -1)):
            results.append(module(*arguments, **(kwargs_tup[position] if kwargs_tup else {})))
    return results
