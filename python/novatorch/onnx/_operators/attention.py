"""Attention, in the nodes that runtimes recognise and fuse again, and rotary positions."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.onnx._numbers import plain
from novatorch.onnx._operators.building import composites, translates


@translates("scaled_dot_product_attention")
def _attention(
    y: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Any = None,
    enable_gqa: bool = False,
    decompose: bool = False,
    softcap: float = 0,
) -> Any:
    query, key, value = (x.to(y.dtype) for x in (query, key, value))
    if (
        enable_gqa
        and query.ndim > 2
        and (sharing := plain(query.shape[-3]) // plain(key.shape[-3])) > 1
    ):
        key, value = (x.repeat_interleave(sharing, -3) for x in (key, value))
    # Scaling the query keeps float16 scores in range.
    scores = (query * (plain(query.shape[-1]) ** -0.5 if scale is None else scale)) @ key.mT
    scores = (scores / softcap).tanh() * softcap if softcap else scores
    mask = attn_mask
    if mask is not None and mask.dtype == novatorch.bool:
        mask = novatorch.where(mask, 0.0, -math.inf)
    if is_causal:
        later = scores.new_full((query.shape[-2], key.shape[-2]), -math.inf).triu(1)
        mask = later if mask is None else mask + later
    weights = (scores if mask is None else scores + mask.to(y.dtype)).softmax(-1)
    if attn_mask is not None:
        weights = weights.masked_fill(weights.isnan(), 0)
    return _C.dropout(weights, dropout_p, dropout_p > 0) @ value


def _rotated(
    x: Tensor, rotary: tuple[float, ...], offset: int = 0, interleaved: bool = False
) -> Tensor:
    """`rotary` has the first fields of the C library's nt_rotary."""
    if any(rotary[5:]):
        raise NotImplementedError("YaRN's rotary positions")
    base, factor, low, high, original_length = (*rotary, 0, 0, 0, 0)[:5]
    depth = plain(x.shape[-1])
    rates = 1 / base ** (
        novatorch.arange(0, depth, 2, device=x.device, dtype=novatorch.float32) / depth
    )
    if factor and original_length:
        rates = (rates / factor).lerp(
            rates, ((rates * original_length / math.tau - low) / (high - low)).clamp(0, 1)
        )
    elif factor:
        rates = rates / factor
    angles = novatorch.arange(offset, offset + x.shape[-2], device=x.device)[:, None] * rates
    pairs = -1 if interleaved else -2
    first, second = x.unflatten(-1, (depth // 2, 2) if interleaved else (2, depth // 2)).unbind(
        pairs
    )
    turned = (
        first * angles.cos() - second * angles.sin(),
        first * angles.sin() + second * angles.cos(),
    )
    return novatorch.stack(turned, pairs).flatten(-2).to(x.dtype)


def _attend_by_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    rotary: Any,
    mask: Any,
    dropout: float,
    causal: bool,
    window: int = 0,
    scale: float = 0,
    softcap: float = 0,
) -> Tensor:
    depth = plain(query.shape[2]) // heads
    q, k, v = (
        x.unflatten(2, (plain(x.shape[2]) // depth, depth)).transpose(1, 2)
        for x in (query, key, value)
    )
    if rotary is not None:
        q, k = _rotated(q, rotary), _rotated(k, rotary)
    if window:
        near = q.new_ones(q.shape[2], k.shape[2], dtype=novatorch.bool).triu(1 - window)
        mask = (
            near
            if mask is None
            else mask.masked_fill(~near, False if mask.dtype == novatorch.bool else -math.inf)
        )
    mixed = _attention(
        v, q, k, v, mask, dropout, causal, scale or None, enable_gqa=True, softcap=softcap
    )
    return mixed.transpose(1, 2).flatten(2)


def _multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    heads: int,
    rotary: Any = None,
    mask: Any = None,
    dropout: float = 0.0,
    causal: bool = False,
    decompose: bool = False,
) -> Tensor:
    return _attend_by_head(query, key, value, heads, rotary, mask, dropout, causal)


def _unpacked(qkv: Tensor, heads: int, kv_heads: int) -> Any:
    depth = plain(qkv.shape[2]) // (heads + 2 * kv_heads)
    return qkv.split([heads * depth, kv_heads * depth, kv_heads * depth], 2)


def _self_attention(qkv: Tensor, heads: int, kv_heads: int, *args: Any, **kwargs: Any) -> Tensor:
    query, key, value = _unpacked(qkv, heads, kv_heads)
    return _multi_head(query, key, value, heads, *args, **kwargs)


def _decoder_attention(
    qkv: Tensor,
    heads: int,
    kv_heads: int,
    rotary: Any,
    window: int,
    scale: float,
    softcap: float,
    engine: Any,
    mask: Any,
    dropout: float,
    causal: bool,
    decompose: bool,
) -> Tensor:
    if engine is not None:
        raise NotImplementedError("an engine's KV cache")
    query, key, value = _unpacked(qkv, heads, kv_heads)
    return _attend_by_head(
        query, key, value, heads, rotary, mask, dropout, causal, window, scale, softcap
    )


def _mixture_of_experts(
    input: Tensor, router: Tensor, up: Tensor, down: Tensor, chosen: int, normalize: bool
) -> Tensor:
    rows = input.flatten(0, -2)
    shares, experts = _C.linear(rows, router).float().softmax(-1).topk(chosen)
    shares = (shares / shares.sum(-1, True) if normalize else shares).to(rows.dtype)
    mixed = novatorch.zeros_like(rows)
    for expert, (first, second) in enumerate(zip(up, down, strict=True)):
        taken, slots = novatorch.where(experts == expert)
        results = _C.linear(_C.swiglu(_C.linear(rows[taken], first)), second)
        mixed = mixed.index_add(0, taken, results * shares[taken, slots, None])
    return mixed.view(input.shape)


composites(
    {
        "multi_head_attention": _multi_head,
        "self_attention": _self_attention,
        "decoder_attention": _decoder_attention,
        "mixture_of_experts": _mixture_of_experts,
        "rope": lambda input, base=10000.0, offset=0, interleaved=False: _rotated(
            input, (base,), offset, interleaved
        ),
    }
)
