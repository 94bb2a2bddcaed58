"""The layers of GPT that novatorch.nn lacks."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch.backends.cuda import fused_attention_allowed
from novatorch.nn import functional as F

if TYPE_CHECKING:
    from novatorch.gpt import GPTConfig

MAX_ROTARY_PAIRS = 128

# While an engine runs a model's modules: its handle, and the attention layers that use its cache.
stepping: ContextVar[tuple[object, set[nn.Module]] | None] = ContextVar("engine", default=None)


class OffsetRMSNorm(nn.RMSNorm):
    """Multiplies by one plus its weight, which starts at zero."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        wide = novatorch.promote_types(x.dtype, novatorch.float32)
        weight = 1 + self.weight.to(wide)
        return F.rms_norm(x.to(wide), self.normalized_shape, weight, self.eps).to(x.dtype)


def norm_of(config: GPTConfig, width: int) -> nn.Module:
    if config.norm == "layer":
        return nn.LayerNorm(width, config.norm_eps, bias=config.bias)
    return (nn.RMSNorm if config.norm == "rms" else OffsetRMSNorm)(width, config.norm_eps)


def rotary_of(config: GPTConfig) -> tuple[Any, ...]:
    """As python/ext/bindings/rotary.h reads it."""
    scaling, factors = tuple(config.rope_scaling or ()), array("f")
    if not config.rope_fraction and not config.long_rope:
        return config.rope_base, *scaling
    lists: Sequence[Sequence[float]] = (), ()
    if config.long_rope:
        length, magnitude, *lists = config.long_rope
        scaling = 0, 0, 0, length, magnitude
    for one in lists:
        factors.extend([*one, *[0] * (MAX_ROTARY_PAIRS - len(one))])
    scaling += (0, 0, 0, 0, 0, True)[len(scaling) :]
    return config.rope_base, *scaling, config.rope_fraction or 0, factors.tobytes()


class DecoderAttention(nn.MultiHeadAttention):
    """The self-attention of one layer of a GPT. In generation it uses the engine's KV cache."""

    def __init__(self, config: GPTConfig, layer: int) -> None:
        slides = layer in (config.sliding_layers or ())
        rotates = config.positions == "rotary" and layer not in (config.unrotated_layers or ())
        own_base = config.sliding_rope_base if slides else None
        super().__init__(
            config.d_model,
            config.num_heads,
            config.dropout,
            config.use_flash_attn,
            bias=config.bias,
            num_kv_heads=config.num_kv_heads,
            head_dim=config.head_dim,
            qkv_bias=config.qkv_bias,
        )
        if rotates:
            self.rotary = (own_base,) if own_base else rotary_of(config)
        self.window = config.sliding_window if slides else None
        self.scale, self.softcap = config.attention_scale, config.attention_softcap
        depth = self._widths[0] // self.num_heads
        self.query_norm = norm_of(config, depth) if config.qk_norm else None
        self.key_norm = norm_of(config, depth) if config.qk_norm else None

    def forward(
        self,
        x: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
    ) -> Any:
        if key is not None or value is not None:
            if self.window or self.scale or self.softcap or self.query_norm is not None:
                raise ValueError("this layer's design is for self-attention; pass no key or value")
            return super().forward(x, key, value, mask, causal)
        qkv = self.qkv(x)
        if self.query_norm is not None and self.key_norm is not None:
            counts = self.num_heads, self.num_kv_heads, self.num_kv_heads
            q, k, v = qkv.unflatten(-1, (sum(counts), -1)).split(counts, -2)
            q, k = self.query_norm(q).to(v.dtype), self.key_norm(k).to(v.dtype)
            qkv = novatorch.cat([q, k, v], -2).flatten(-2)
        engine, layers = stepping.get() or (None, ())
        mixed = _C.decoder_attention(
            qkv,
            self.num_heads,
            self.num_kv_heads,
            self.rotary,
            self.window or 0,
            self.scale or 0,
            self.softcap or 0,
            engine if self in layers else None,
            mask,
            self.dropout if self.training else 0.0,
            causal,
            not (self.use_flash and fused_attention_allowed()),
        )
        return self.out(mixed)


class MixtureOfExperts(nn.Module):
    """SwiGLU networks, of which a router chooses a few for each token."""

    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        count, width = config.num_experts or 1, config.d_model
        hidden = config.d_expert or config.d_ff or 4 * width
        self.experts_per_token = config.experts_per_token or 1
        self.normalize = config.normalize_routing
        self.dropout = config.dropout
        self.router = nn.Parameter(novatorch.empty(count, width))
        self.experts_up = nn.Parameter(novatorch.empty(count, 2 * hidden, width))
        self.experts_down = nn.Parameter(novatorch.empty(count, width, hidden))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            nn.init.normal_(parameter, std=parameter.shape[-1] ** -0.5)

    def forward(self, x: Tensor) -> Tensor:
        weights = self.router, self.experts_up, self.experts_down
        mixed = _C.mixture_of_experts(x, *weights, self.experts_per_token, self.normalize)
        return F.dropout(mixed, self.dropout, self.training)

    def extra_repr(self) -> str:
        return f"{self.experts_per_token} of {len(self.router)} experts"
