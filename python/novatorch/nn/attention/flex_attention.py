"""Attention whose mask and scores are functions of the position.

Such a function is written for one position, and is mapped over all of them.
"""

from __future__ import annotations

import copy
import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import novatorch
from novatorch import Tensor
from novatorch._core._types import Device
from novatorch.nn import functional

_mask_mod_signature = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
_score_mod_signature = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]

_DEFAULT_SPARSE_BLOCK_SIZE = 128


class AuxRequest(NamedTuple):
    """Which further results `flex_attention` is to give."""

    lse: bool = False
    max_scores: bool = False


class AuxOutput(NamedTuple):
    """For each query, the logsumexp and the largest of its scores, where asked for."""

    lse: Tensor | None = None
    max_scores: Tensor | None = None


def _evaluate(
    mod: Callable[..., Any], sizes: Sequence[int], device: Any, *scores: Tensor
) -> Tensor:
    """The function at every position. It is expanded along each index that it does not use."""

    def mapped(*values: Tensor) -> Tensor:
        return novatorch.as_tensor(mod(*values), device=device)

    for dim in reversed(range(4)):
        in_dims = *[0] * len(scores), *(0 if d == dim else None for d in range(4))
        mapped = novatorch.vmap(mapped, in_dims)
    return mapped(*scores, *(novatorch.arange(size, device=device) for size in sizes))


def _is_score_mod(mod: Callable[..., Any]) -> bool:
    parameters = inspect.signature(mod).parameters.values()
    return sum(parameter.default is parameter.empty for parameter in parameters) == 5


def create_mask(
    mod_fn: _mask_mod_signature | _score_mod_signature,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Device | None = None,
) -> Tensor:
    """Where attention is allowed, as [B, H, Q_LEN, KV_LEN]. A score_mod forbids with -inf."""
    sizes = (1 if B is None else B, 1 if H is None else H, Q_LEN, KV_LEN)
    device = novatorch._C._best_device() if device is None else device
    if not _is_score_mod(mod_fn):
        return _evaluate(mod_fn, sizes, device)
    zeros = novatorch.zeros(sizes, device=device)
    return _evaluate(mod_fn, sizes, device, zeros) != -math.inf


class BlockMask:
    """A `mask_mod`, and the sizes that it is for. `create_block_mask` makes one."""

    def __init__(self, mask_mod: _mask_mod_signature, mask: Tensor, size: tuple[int, int]) -> None:
        self.mask_mod = mask_mod
        self.shape = tuple(mask.shape)
        self.seq_lengths = self.shape[2:]
        self.BLOCK_SIZE = size
        rows, columns = size
        padded = functional.pad(mask, (0, -self.shape[3] % columns, 0, -self.shape[2] % rows))
        self._blocks = padded.unflatten(3, (-1, columns)).any(4).unflatten(2, (-1, rows)).any(3)

    def __repr__(self) -> str:
        return f"BlockMask(shape={self.shape}, sparsity={self.sparsity():.2f}%)"

    def numel(self) -> int:
        """The number of positions."""
        return math.prod(self.shape)

    def to_dense(self) -> Tensor:
        """1 for each block that allows a position, and 0 for the others."""
        return self._blocks.int()

    def sparsity(self) -> float:
        """The share of positions in blocks that allow none, in percent."""
        return 100 * (1 - int(self._blocks.sum()) * math.prod(self.BLOCK_SIZE) / self.numel())

    def to(self, device: Device) -> BlockMask:
        """The mask on that device. Tensors that its `mask_mod` reads stay where they are."""
        moved = copy.copy(self)
        moved._blocks = self._blocks.to(device)
        return moved

    def _allowed(self, sizes: Sequence[int], device: Any) -> Tensor:
        """Computed anew, since the tensors that the function reads may have changed."""
        if tuple(sizes[2:]) != self.seq_lengths:
            raise ValueError(
                f"flex_attention: the block_mask is for lengths {self.seq_lengths}, but query and "
                f"key have {tuple(sizes[2:])}; create one for those"
            )
        return _evaluate(self.mask_mod, sizes, device).bool()


def create_block_mask(
    mask_mod: _mask_mod_signature,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Device | None = None,
    BLOCK_SIZE: int | tuple[int, int] = _DEFAULT_SPARSE_BLOCK_SIZE,
    _compile: bool = False,
) -> BlockMask:
    """The mask of `mask_mod(batch, head, query, key)`. B and H are None if it does not use them."""
    if _is_score_mod(mask_mod):
        raise ValueError("create_block_mask: got a function of five arguments; pass a mask_mod")
    size = (BLOCK_SIZE, BLOCK_SIZE) if isinstance(BLOCK_SIZE, int) else BLOCK_SIZE
    return BlockMask(mask_mod, create_mask(mask_mod, B, H, Q_LEN, KV_LEN, device).bool(), size)


def noop_mask(batch: Tensor, head: Tensor, token_q: Tensor, token_kv: Tensor) -> Tensor:
    """The mask_mod that allows every position."""
    return batch.new_ones((), dtype=novatorch.bool)


def _joined(
    join: Callable[[Any, Any], Any], start: bool, mods: Sequence[_mask_mod_signature]
) -> _mask_mod_signature:
    def mask_mod(b: Tensor, h: Tensor, q_idx: Tensor, kv_idx: Tensor) -> Tensor:
        masks = (mod(b, h, q_idx, kv_idx) for mod in mods)
        return functools.reduce(join, masks, b.new_full((), start, dtype=novatorch.bool))

    return mask_mod


def and_masks(*mask_mods: _mask_mod_signature) -> _mask_mod_signature:
    """The mask_mod that allows what all of these allow."""
    return _joined(operator.and_, True, mask_mods)


def or_masks(*mask_mods: _mask_mod_signature) -> _mask_mod_signature:
    """The mask_mod that allows what any of these allows."""
    return _joined(operator.or_, False, mask_mods)


def _check_operands(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    shapes = [tuple(x.shape) for x in (query, key, value)]
    if any(len(shape) != 4 for shape in shapes):
        raise ValueError(f"flex_attention: got {shapes}; pass [batch, heads, length, depth]")
    heads, shared = query.size(1), key.size(1)
    if heads != shared and (not enable_gqa or heads % shared):
        raise ValueError(
            f"flex_attention: query has {heads} heads and key {shared}; pass as many of each, or "
            "a whole multiple with enable_gqa=True"
        )


def _attend(scores: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The output, the logsumexp and the largest score. A query with no key gets zeros and -inf."""
    largest = scores.detach().amax(-1, keepdim=True)
    has_none = largest == -math.inf
    weights = (scores - largest.masked_fill(has_none, 0)).exp()
    total = weights.sum(-1, keepdim=True).masked_fill(has_none, 1)
    output = (weights / total).to(value.dtype) @ value
    return output, (total.log() + largest).squeeze(-1), largest.squeeze(-1)


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: _score_mod_signature | None = None,
    block_mask: BlockMask | None = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: AuxRequest | None = None,
) -> Any:
    """Attention in which `score_mod(score, batch, head, query, key)` changes each score.

    With a mask alone it runs in the fused kernels. A `score_mod`, `return_lse` or `return_aux`
    keeps all scores in memory. `kernel_options` is a hint about speed, and is ignored.
    """
    _check_operands(query, key, value, enable_gqa)
    if return_lse and return_aux is not None:
        raise ValueError("flex_attention: got return_lse and return_aux; pass only return_aux")
    sizes, device = (*query.shape[:3], key.size(2)), query.device
    allowed = None if block_mask is None else block_mask._allowed(sizes, device)
    if score_mod is None and not return_lse and return_aux is None:
        return functional.scaled_dot_product_attention(
            query, key, value, allowed, scale=scale, enable_gqa=enable_gqa
        )

    key, value = (x.repeat_interleave(query.size(1) // key.size(1), 1) for x in (key, value))
    wide = novatorch.promote_types(query.dtype, novatorch.float32)
    with novatorch.autocast(device.type, enabled=False):
        scores = query.to(wide) @ key.to(wide).mT
        scores = scores * (query.size(3) ** -0.5 if scale is None else scale)
        if score_mod is not None:
            scores = _evaluate(score_mod, sizes, device, scores).to(wide)
    if allowed is not None:
        scores = scores.masked_fill(~allowed, -math.inf)
    output, lse, largest = _attend(scores, value)
    if return_aux is None:
        return (output, lse) if return_lse else output
    return output, AuxOutput(
        lse if return_aux.lse else None, largest if return_aux.max_scores else None
    )
