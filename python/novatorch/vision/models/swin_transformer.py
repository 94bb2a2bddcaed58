"""The Swin transformer and its second version (Liu et al., 2021 and 2022). Channels are last."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy

import novatorch
from novatorch import Tensor, nn

from ..ops import MLP, Permute, StochasticDepth
from ..ops.misc import Layer
from ._api import published
from ._utils import initialize, normal


def _patches(x: Tensor, rows: int, columns: int) -> Tensor:
    """[batch, down, across, rows, columns, channels], from an image that is padded to fit."""
    x = nn.functional.pad(x, [0, 0, 0, -x.shape[2] % columns, 0, -x.shape[1] % rows])
    return x.unflatten(2, (-1, columns)).unflatten(1, (-1, rows)).transpose(2, 3)


class PatchMerging(nn.Module):
    """Makes one pixel with twice the channels from each 2 x 2."""

    _norm_first = True

    def __init__(self, dim: int, norm_layer: Layer = nn.LayerNorm) -> None:
        super().__init__()
        self.dim, self.reduction = dim, nn.Linear(4 * dim, 2 * dim, bias=False)
        self.norm = norm_layer((4 if self._norm_first else 2) * dim)

    def forward(self, x: Tensor) -> Any:
        x = _patches(x, 2, 2).transpose(3, 4).flatten(3)
        return self.reduction(self.norm(x)) if self._norm_first else self.norm(self.reduction(x))


class PatchMergingV2(PatchMerging):
    """The same, with the norm last."""

    _norm_first = False


class ShiftedWindowAttention(nn.Module):
    """Attention within windows that are moved by `shift_size`, with a bias for each offset."""

    def __init__(
        self,
        dim: int,
        window_size: Sequence[int],
        shift_size: Sequence[int],
        num_heads: int,
        qkv_bias: bool = True,
        proj_bias: bool = True,
        attention_dropout: float = 0.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.window_size, self.shift_size, self.num_heads = window_size, shift_size, num_heads
        self.attention_dropout, self.dropout = attention_dropout, dropout
        self.qkv, self.proj = nn.Linear(dim, 3 * dim, qkv_bias), nn.Linear(dim, dim, proj_bias)
        spans = [2 * side - 1 for side in window_size]
        self._add_biases(spans)
        # In a table of all offsets, the place of a difference is the difference of the places.
        places = novatorch.arange(math.prod(spans)).view(spans)[: window_size[0], : window_size[1]]
        differences = places.reshape(-1, 1) - places.flatten() + math.prod(spans) // 2
        self.register_buffer("relative_position_index", differences.flatten())

    def _add_biases(self, spans: list[int]) -> None:
        table = 0.02 * novatorch.randn(math.prod(spans), self.num_heads)
        self.relative_position_bias_table = nn.Parameter(table)

    def _biases(self) -> Any:
        return self.relative_position_bias_table

    def _projected(self, x: Tensor) -> Any:
        """The queries, keys and values, and the scale of their products."""
        return *self.qkv(x).unflatten(-1, (3, self.num_heads, -1)).unbind(-3), None

    def forward(self, x: Tensor) -> Any:
        (rows, columns), (height, width), tokens = (
            self.window_size,
            x.shape[1:3],
            math.prod(self.window_size),
        )
        down, across = self.shift_size[0] * (rows < height), self.shift_size[1] * (columns < width)
        x = nn.functional.pad(x, [0, 0, 0, -width % columns, 0, -height % rows])
        windows = _patches(x.roll((-down, -across), (1, 2)), rows, columns)
        *projections, scale = self._projected(windows.flatten(3, 4).flatten(1, 2))
        q, k, v = (part.transpose(2, 3).flatten(1, 2) for part in projections)

        # What the shift has wrapped around must not attend to its new neighbours.
        y_wrapped, x_wrapped = (
            novatorch.arange(side, device=x.device) >= side - shift
            for side, shift in zip(x.shape[1:3], (down, across), strict=True)
        )
        regions = (2 * y_wrapped[:, None] + x_wrapped)[None, :, :, None]
        regions = _patches(regions, rows, columns).reshape(-1, 1, 1, tokens)
        bias = self._biases()[self.relative_position_index].t().unflatten(1, (tokens, tokens))
        bias = (bias - 100 * (regions != regions.mT)).flatten(0, 1).to(v.dtype)

        rate = self.attention_dropout if self.training else 0.0
        y = nn.functional.scaled_dot_product_attention(q, k, v, bias, rate, scale=scale)
        y = self.proj(y.unflatten(1, (-1, self.num_heads)).transpose(2, 3).flatten(3))
        y = nn.functional.dropout(y, self.dropout, self.training)
        y = y.reshape(windows.shape).transpose(2, 3).reshape(x.shape)
        return y.roll((down, across), (1, 2))[:, :height, :width]


class ShiftedWindowAttentionV2(ShiftedWindowAttention):
    """The scores are scaled cosines, and a small network makes the biases from the offsets."""

    def _add_biases(self, spans: list[int]) -> None:
        steps = novatorch.meshgrid([novatorch.linspace(-8, 8, n) for n in spans], indexing="ij")
        offsets = novatorch.stack(steps, -1)[None]
        self.register_buffer(
            "relative_coords_table", offsets.sign() * (offsets.abs() + 1).log2() / 3
        )
        self.logit_scale = nn.Parameter(novatorch.full((self.num_heads, 1, 1), math.log(10)))
        last = nn.Linear(512, self.num_heads, bias=False)
        self.cpb_mlp = nn.Sequential(nn.Linear(2, 512), nn.ReLU(inplace=True), last)

    def _biases(self) -> Any:
        return 16 * self.cpb_mlp(self.relative_coords_table).flatten(0, 2).sigmoid()

    def _projected(self, x: Tensor) -> Any:
        bias = self.qkv.bias
        if bias is not None:  # the keys have none
            bias = (bias.view(3, -1) * bias.new_tensor([[1], [0], [1]])).flatten()
        projected = nn.functional.linear(x, self.qkv.weight, bias)
        q, k, v = projected.unflatten(-1, (3, self.num_heads, -1)).unbind(-3)
        q = nn.functional.normalize(q, dim=-1) * self.logit_scale[:, 0].exp().clamp(max=100)
        return q.to(v.dtype), nn.functional.normalize(k, dim=-1).to(v.dtype), v, 1.0


class SwinTransformerBlock(nn.Module):
    """Attention and an MLP, each after a norm and beside a shortcut."""

    _attention: Any = ShiftedWindowAttention

    def __init__(
        self,
        dim: int,
        num_heads: int,
        window_size: Sequence[int],
        shift_size: Sequence[int],
        mlp_ratio: float = 4.0,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        stochastic_depth_prob: float = 0.0,
        norm_layer: Layer = nn.LayerNorm,
    ) -> None:
        super().__init__()
        self.norm1 = norm_layer(dim)
        rates = {"attention_dropout": attention_dropout, "dropout": dropout}
        self.attn = self._attention(dim, window_size, shift_size, num_heads, **rates)
        self.stochastic_depth = StochasticDepth(stochastic_depth_prob, "row")
        self.norm2 = norm_layer(dim)
        self.mlp = MLP(dim, [int(dim * mlp_ratio), dim], activation_layer=nn.GELU, dropout=dropout)

    def forward(self, x: Tensor) -> Any:
        x = x + self.stochastic_depth(self.attn(self.norm1(x)))
        return x + self.stochastic_depth(self.mlp(self.norm2(x)))


class SwinTransformerBlockV2(SwinTransformerBlock):
    """The norms come after the attention and the MLP."""

    _attention = ShiftedWindowAttentionV2

    def forward(self, x: Tensor) -> Any:
        x = x + self.stochastic_depth(self.norm1(self.attn(x)))
        return x + self.stochastic_depth(self.norm2(self.mlp(x)))


class SwinTransformer(nn.Module):
    """`features` has the patch embedding and then stages and mergings in turn. `head` scores."""

    def __init__(
        self,
        patch_size: Sequence[int],
        embed_dim: int,
        depths: Sequence[int],
        num_heads: Sequence[int],
        window_size: Sequence[int],
        mlp_ratio: float = 4.0,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        stochastic_depth_prob: float = 0.1,
        num_classes: int = 1000,
        norm_layer: Layer | None = None,
        block: Layer | None = None,
        downsample_layer: Layer = PatchMerging,
    ) -> None:
        super().__init__()
        block, norm, patch = (
            block or SwinTransformerBlock,
            norm_layer or nn.LayerNorm,
            tuple(patch_size),
        )
        rates = iter(numpy.linspace(0, stochastic_depth_prob, sum(depths)).tolist())
        stem = nn.Conv2d(3, embed_dim, patch, patch), Permute([0, 2, 3, 1]), norm(embed_dim)
        self.num_classes, self.features = num_classes, nn.Sequential(nn.Sequential(*stem))
        for stage, (depth, heads) in enumerate(zip(depths, num_heads, strict=True)):
            width, blocks = embed_dim << stage, nn.Sequential()
            for number in range(depth):
                shift = [side // 2 * (number % 2) for side in window_size]
                options = mlp_ratio, dropout, attention_dropout, next(rates), norm
                blocks.append(block(width, heads, window_size, shift, *options))
            self.features += [downsample_layer(width // 2, norm), blocks] if stage else [blocks]
        self.norm, self.permute = norm(width), Permute([0, 3, 1, 2])
        self.avgpool, self.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten(1)
        self.head = nn.Linear(width, num_classes)
        initialize(self, linear=normal(0.02))

    def forward(self, x: Tensor) -> Any:
        return self.head(self.flatten(self.avgpool(self.permute(self.norm(self.features(x))))))


def _swin(width: int, depth: int, rate: float, /, **options: Any) -> SwinTransformer:
    heads = [width // 32 << stage for stage in range(4)]
    options = {"window_size": [7, 7], "stochastic_depth_prob": rate, **options}
    return SwinTransformer([4, 4], width, [2, 2, depth, 2], heads, **options)


_swin_v2 = partial(
    _swin, window_size=[8, 8], block=SwinTransformerBlockV2, downsample_layer=PatchMergingV2
)

swin_t, Swin_T_Weights = published("Swin_T", partial(_swin, 96, 6, 0.2))
swin_s, Swin_S_Weights = published("Swin_S", partial(_swin, 96, 18, 0.3))
swin_b, Swin_B_Weights = published("Swin_B", partial(_swin, 128, 18, 0.5))
swin_v2_t, Swin_V2_T_Weights = published("Swin_V2_T", partial(_swin_v2, 96, 6, 0.2))
swin_v2_s, Swin_V2_S_Weights = published("Swin_V2_S", partial(_swin_v2, 96, 18, 0.3))
swin_v2_b, Swin_V2_B_Weights = published("Swin_V2_B", partial(_swin_v2, 128, 18, 0.5))
