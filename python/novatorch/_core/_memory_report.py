"""What an out-of-memory error adds to the allocator's: who holds the memory, and the cures."""

from __future__ import annotations

import gc
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch._core._nested import tensors_in
from novatorch._core._overrides import DisableTorchFunction

_WEIGHTS, _GRADIENTS, _STATE = "weights", "gradients", "optimizer state"
_REST = "activations and other tensors"
_CURES = {
    _WEIGHTS: "use bfloat16, or quant.quantize with adapters, or fully_shard on several GPUs",
    _GRADIENTS: "train adapters, or use bfloat16 weights with AdamW(stochastic_rounding=True)",
    _STATE: "use AdamW(state_bits=8), or fully_shard, which can offload it",
    _REST: "use a smaller batch, utils.checkpoint with autograd.graph.save_on_cpu, or compile, "
    "which computes a loss in chunks if the logits are not kept",
}


def _held() -> Iterator[tuple[str, Tensor]]:
    for owner in gc.get_objects():
        if issubclass(type(owner), nn.Module):
            for table in "_parameters", "_buffers":
                for x in tensors_in(vars(owner).get(table)):
                    yield _WEIGHTS, x
                    if x.grad is not None:
                        yield _GRADIENTS, x.grad
        elif issubclass(type(owner), novatorch.optim.Optimizer):
            yield from ((_STATE, x) for x in tensors_in(vars(owner).get("state")))


def _size_text(count: int) -> str:
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"


def with_holders(message: str) -> str:
    """The message of a GPU or a context that is full, with a line for each kind of holder."""
    context = novatorch.current_context() if message.startswith("the context") else None
    gpu = re.search(r" on (cuda:\d+)", message)
    if not context and not gpu:
        return message
    device: Any = context.device if context else novatorch.device(gpu[1])  # type: ignore[index]
    with DisableTorchFunction():
        storages = {_C._storage_id(x): (kind, x) for kind, x in _held() if x.device == device}
    sizes: Counter[str] = Counter()
    for kind, x in storages.values():
        sizes[kind] += _C._storage_bytes(x)
    sizes[_REST] = _C._memory_stats(device)[0] - sizes.total()
    lines = [f"  {_size_text(n)} of {kind}: {_CURES[kind]}" for kind, n in (+sizes).most_common()]
    return "\n".join([f"{message}. Tensors on {device} now hold", *lines]) if lines else message
