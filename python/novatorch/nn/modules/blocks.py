"""novatorch's own transformer parts, of which GPT is built. All are batch first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from novatorch import _C, Tensor
from novatorch.backends.cuda import fused_attention_allowed
from novatorch.nn import functional as F
from novatorch.nn.modules.linear import Linear
from novatorch.nn.modules.module import Module

__all__ = ["FeedForward", "MultiHeadAttention", "RoPE", "SinusoidalPE"]


def _geglu(x: Tensor) -> Tensor:
    gate, up = x.chunk(2, -1)
    return F.gelu(gate, approximate="tanh") * up


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "geglu": _geglu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
    "swiglu": _C.swiglu,
}


class MultiHeadAttention(Module):
    """Attention on [batch, length, embed_dim], called as `mha(x, causal=True)`.

    It attends to x itself, or to `key` and `value` if given. True in a bool mask means attend.
    Fewer `num_kv_heads` share each key among several heads; a `rope_base` turns RoPE on.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        use_flash: bool = True,
        *,
        bias: bool = True,
        num_kv_heads: int | None = None,
        head_dim: int | None = None,
        qkv_bias: bool = False,
        rope_base: float | None = None,
        rope_scaling: Sequence[float] = (),
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.num_kv_heads = num_kv_heads or num_heads
        if (
            num_heads < 1
            or (embed_dim % num_heads and not head_dim)
            or num_heads % self.num_kv_heads
        ):
            raise ValueError(
                f"got embed_dim {embed_dim}, num_heads {num_heads} and num_kv_heads "
                f"{self.num_kv_heads}; each must be a multiple of the next"
            )
        self.dropout, self.use_flash = dropout, use_flash
        self.rotary = (rope_base, *rope_scaling) if rope_base else None
        depth = head_dim or embed_dim // num_heads
        self._widths = num_heads * depth, self.num_kv_heads * depth, self.num_kv_heads * depth
        self.qkv = Linear(embed_dim, sum(self._widths), bias or qkv_bias, device, dtype)
        self.out = Linear(self._widths[0], embed_dim, bias, device, dtype)

    def forward(
        self,
        x: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        mask: Tensor | None = None,
        causal: bool = False,
    ) -> Any:
        dropout = self.dropout if self.training else 0.0
        settings = (
            self.rotary,
            mask,
            dropout,
            causal,
            not (self.use_flash and fused_attention_allowed()),
        )
        if key is None and value is None:
            return self.out(
                _C.self_attention(self.qkv(x), self.num_heads, self.num_kv_heads, *settings)
            )
        key = x if key is None else key
        q, k, v = self._project(x, key, key if value is None else value)
        return self.out(_C.multi_head_attention(q, k, v, self.num_heads, *settings))

    def _project(self, *inputs: Tensor) -> list[Tensor]:
        weights, bias = self.qkv.weight.split(self._widths), self.qkv.bias
        biases = [None] * 3 if bias is None else bias.split(self._widths)
        return [F.linear(*operands) for operands in zip(inputs, weights, biases, strict=True)]

    def extra_repr(self) -> str:
        return self._settings_repr("num_heads", "num_kv_heads", "dropout")


class FeedForward(Module):
    """down(activation(up(x))), four times as wide inside unless `d_ff` says otherwise.

    The activation is "gelu", "gelu_tanh", "relu", "silu", or one of the gated "swiglu" and "geglu".
    Dropout acts on the result.
    """

    def __init__(
        self,
        d_model: int,
        d_ff: int | None = None,
        dropout: float = 0.0,
        activation: str = "gelu",
        *,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if activation not in _ACTIVATIONS:
            raise ValueError(f"activation is {activation!r}; choose from {', '.join(_ACTIVATIONS)}")
        self.dropout, self.activation = dropout, activation
        d_ff = d_ff or 4 * d_model
        self.up = Linear(
            d_model, 2 * d_ff if activation.endswith("glu") else d_ff, bias, device, dtype
        )
        self.down = Linear(d_ff, d_model, bias, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        hidden = _ACTIVATIONS[self.activation](self.up(x))
        return F.dropout(self.down(hidden), self.dropout, self.training)

    def extra_repr(self) -> str:
        return self._settings_repr("activation", "dropout")


class SinusoidalPE(Module):
    """Adds fixed sines and cosines of the position to [..., length, d_model]."""

    def __init__(self, d_model: int, max_len: int = 5000, dropout: float = 0.0) -> None:
        super().__init__()
        self.dropout = dropout
        self.register_buffer("table", _C.sinusoidal_positions(max_len, d_model), persistent=False)

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:
        end = offset + x.shape[-2]
        if end > len(self.table):
            raise ValueError(f"SinusoidalPE: got {end} positions, and max_len is {len(self.table)}")
        return F.dropout(x + self.table[offset:end].to(x), self.dropout, self.training)


class RoPE(Module):
    """Rotary positions for queries or keys of [..., length, dim], from position `offset` on.

    Feature i turns with feature i + dim / 2, or with its neighbour if `interleaved`. The angles
    are made afresh in float32, so casting the module loses no precision and no length is too long.
    """

    def __init__(self, dim: int, *, base: float = 10000.0, interleaved: bool = False) -> None:
        super().__init__()
        self.dim, self.base, self.interleaved = dim, base, interleaved

    def forward(self, x: Tensor, offset: int = 0) -> Tensor:
        if x.shape[-1] != self.dim:
            raise ValueError(f"RoPE: got {x.shape[-1]} features, and dim is {self.dim}")
        return _C.rope(x, self.base, offset, self.interleaved)

    def extra_repr(self) -> str:
        return self._settings_repr("dim", "base", "interleaved")
