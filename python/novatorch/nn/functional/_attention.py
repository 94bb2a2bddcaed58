"""Attention, alone and with the projections of PyTorch's MultiheadAttention."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.backends.cuda import fused_attention_allowed
from novatorch.nn.functional._dropout import dropout

__all__ = ["multi_head_attention_forward", "scaled_dot_product_attention"]


class ShapeMismatch(AssertionError, RuntimeError):
    """PyTorch raises one or the other, depending on the size that is wrong."""


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """softmax(query @ key.mT * scale + mask) @ value, on [..., heads, length, depth].

    True in a bool mask means attend. A query that may see no key gives zeros.
    """
    return _C.scaled_dot_product_attention(
        query,
        key,
        value,
        attn_mask,
        dropout_p,
        is_causal,
        scale,
        enable_gqa,
        decompose=not fused_attention_allowed(),
    )


def causal_mask(queries: int, keys: int, device: Any = None, dtype: Any = None) -> Tensor:
    """-inf above the diagonal and 0 elsewhere."""
    return novatorch.full((queries, keys), -math.inf, device=device, dtype=dtype).triu(1)


def _additive(mask: Tensor, dtype: novatorch.dtype) -> Tensor:
    if mask.is_floating_point():
        return mask.to(dtype)
    if mask.dtype != novatorch.bool:
        raise TypeError(f"attention masks are bool or float, not {mask.dtype}")
    return novatorch.zeros_like(mask, dtype=dtype).masked_fill_(mask, -math.inf)


def _merge_masks(
    attn_mask: Tensor | None, key_padding_mask: Tensor | None, q: Tensor, keys: int, heads: int
) -> Tensor | None:
    """One mask to add to scores of [batch, heads, queries, keys]."""
    batch, queries, _ = q.shape
    mask = None
    if attn_mask is not None:
        shapes = (queries, keys), (batch * heads, queries, keys)
        if attn_mask.shape not in shapes:
            raise ShapeMismatch(
                f"attn_mask is {tuple(attn_mask.shape)}, but should be {shapes[0]} or {shapes[1]}"
            )
        mask = _additive(attn_mask, q.dtype)
        mask = mask.unflatten(0, (batch, heads)) if mask.ndim == 3 else mask
    if key_padding_mask is None:
        return mask
    if key_padding_mask.shape != (batch, keys):
        raise ShapeMismatch(
            f"key_padding_mask is {tuple(key_padding_mask.shape)}, but should be {(batch, keys)}"
        )
    padding = _additive(key_padding_mask, q.dtype)[:, None, None]
    return padding if mask is None else mask + padding


def _append_key(x: Tensor, row: Tensor) -> Tensor:
    return novatorch.cat([x, row.to(x.dtype).expand(len(x), 1, -1)], 1)


def _attend_with_weights(
    q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Tensor | None, dropout_p: float
) -> tuple[Tensor, Tensor]:
    q, k, v = (x.unflatten(2, (heads, x.shape[2] // heads)).transpose(1, 2) for x in (q, k, v))
    scores = (q / math.sqrt(q.shape[-1])) @ k.transpose(-1, -2)
    weights = dropout((scores if mask is None else scores + mask).softmax(-1), dropout_p)
    return (weights @ v).transpose(1, 2).flatten(2), weights


def _project(
    inputs: tuple[Tensor, ...],
    packed: Tensor | None,
    separate: tuple[Tensor | None, ...],
    bias: Tensor | None,
) -> list[Tensor]:
    query, key, value = inputs
    if packed is not None and query is key is value:
        return list(_C.linear(query, packed, bias).chunk(3, -1))
    weights = packed.chunk(3) if packed is not None else [w for w in separate if w is not None]
    biases = [None] * 3 if bias is None else bias.chunk(3)
    return [_C.linear(*operands) for operands in zip(inputs, weights, biases, strict=True)]


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    *,
    batch_first: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What MultiheadAttention computes, from its weights. In these masks True means block.

    `static_k` and `static_v`, [batch * heads, keys, depth], replace the projected keys and values.
    """
    if not 2 <= query.ndim == key.ndim == value.ndim <= 3 or query.shape[-1] != embed_dim_to_check:
        raise ShapeMismatch(
            f"the query is {tuple(query.shape)}, the key {tuple(key.shape)} and the value "
            f"{tuple(value.shape)}; pass sequences or batches, with {embed_dim_to_check} features"
        )
    packed = None if use_separate_proj_weight else in_proj_weight
    q, k, v = _project(
        (query, key, value), packed, (q_proj_weight, k_proj_weight, v_proj_weight), in_proj_bias
    )
    is_batched = query.ndim == 3
    if not is_batched:
        q, k, v = q[None], k[None], v[None]
        key_padding_mask = None if key_padding_mask is None else key_padding_mask[None]
    elif not batch_first:
        q, k, v = q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1)
    k, v = (
        x if given is None else given.unflatten(0, (-1, num_heads)).transpose(1, 2).flatten(2)
        for x, given in ((k, static_k), (v, static_v))
    )

    # `is_causal` promises that attn_mask is the causal one, which the fused kernel need not read.
    extra = [] if bias_k is None or bias_v is None else [(bias_k, bias_v)]
    extra += [(k.new_zeros(1, 1, k.shape[2]),) * 2] if add_zero_attn else []
    fused_causal = is_causal and key_padding_mask is None and not need_weights and not extra
    if is_causal and not fused_causal and attn_mask is None:
        attn_mask = causal_mask(q.shape[1], k.shape[1], q.device)
    mask = (
        None
        if fused_causal
        else _merge_masks(attn_mask, key_padding_mask, q, k.shape[1], num_heads)
    )
    for extra_key, extra_value in extra:
        k, v = _append_key(k, extra_key), _append_key(v, extra_value)
        mask = (
            None if mask is None else novatorch.cat([mask, novatorch.zeros_like(mask[..., :1])], -1)
        )

    dropout_p, weights = dropout_p if training else 0.0, None
    if need_weights:
        mixed, weights = _attend_with_weights(q, k, v, num_heads, mask, dropout_p)
        weights = weights.mean(1) if average_attn_weights else weights
    else:
        mixed = _C.multi_head_attention(
            q, k, v, num_heads, None, mask, dropout_p, fused_causal, not fused_attention_allowed()
        )
    if not is_batched:
        mixed, weights = mixed[0], None if weights is None else weights[0]
    elif not batch_first:
        mixed = mixed.transpose(0, 1)
    return _C.linear(mixed, out_proj_weight, out_proj_bias), weights
