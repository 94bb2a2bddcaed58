"""The vision transformer (Dosovitskiy et al., 2021)."""

from __future__ import annotations

from functools import partial
from typing import Any

import novatorch
from novatorch import Tensor, nn

from ..ops.misc import MLP, Layer, ReadsOlderKeys
from ._api import loaded, published, require
from ._utils import initialize, named, normal

_NORM = partial(nn.LayerNorm, eps=1e-6)


class MLPBlock(ReadsOlderKeys, MLP):
    """Two linear layers around a GELU."""

    _older_key = r"linear_([12])", lambda match: "0" if match[1] == "1" else "3"

    def __init__(self, in_dim: int, mlp_dim: int, dropout: float) -> None:
        MLP.__init__(self, in_dim, [mlp_dim, in_dim], activation_layer=nn.GELU, dropout=dropout)
        initialize(self, linear=nn.init.xavier_uniform_)


class EncoderBlock(nn.Module):
    """Self-attention and an MLP, each after a norm and beside a shortcut."""

    def __init__(
        self,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.num_heads, self.ln_1 = num_heads, norm_layer(hidden_dim)
        self.self_attention = nn.MultiheadAttention(
            hidden_dim, num_heads, attention_dropout, batch_first=True
        )
        self.dropout, self.ln_2 = nn.Dropout(dropout), norm_layer(hidden_dim)
        self.mlp = MLPBlock(hidden_dim, mlp_dim, dropout)

    def forward(self, x: Tensor) -> Any:
        y = self.ln_1(x)
        x = x + self.dropout(self.self_attention(y, y, y, need_weights=False)[0])
        return x + self.mlp(self.ln_2(x))


class Encoder(nn.Module):
    """Adds learned positions to [batch, seq_length, hidden_dim], and applies the blocks."""

    def __init__(
        self,
        seq_length: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.pos_embedding = nn.Parameter(0.02 * novatorch.randn(1, seq_length, hidden_dim))
        self.dropout = nn.Dropout(dropout)
        sizes = num_heads, hidden_dim, mlp_dim, dropout, attention_dropout, norm_layer
        self.layers = named(
            **{f"encoder_layer_{i}": EncoderBlock(*sizes) for i in range(num_layers)}
        )
        self.ln = norm_layer(hidden_dim)

    def forward(self, x: Tensor) -> Any:
        return self.ln(self.layers(self.dropout(x + self.pos_embedding)))


class VisionTransformer(nn.Module):
    """Encodes a class token and the patches of a square image. `heads.head` gives the scores."""

    def __init__(
        self,
        image_size: int,
        patch_size: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        num_classes: int = 1000,
        representation_size: int | None = None,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        if image_size % patch_size:
            raise ValueError(f"patches of {patch_size} do not divide an image of {image_size}")
        self.image_size, self.patch_size, self.num_classes = image_size, patch_size, num_classes
        self.hidden_dim, self.mlp_dim = hidden_dim, mlp_dim
        self.seq_length = (image_size // patch_size) ** 2 + 1
        self.conv_proj = nn.Conv2d(3, hidden_dim, patch_size, patch_size)
        self.class_token = nn.Parameter(novatorch.zeros(1, 1, hidden_dim))
        sizes = num_layers, num_heads, hidden_dim, mlp_dim, dropout, attention_dropout
        self.encoder = Encoder(self.seq_length, *sizes, norm_layer)
        self.heads = named()
        if representation_size is not None:
            self.heads = named(pre_logits=nn.Linear(hidden_dim, representation_size), act=nn.Tanh())
            initialize(self.heads, linear=normal(hidden_dim**-0.5))
        self.heads.head = nn.Linear(representation_size or hidden_dim, num_classes)
        initialize(self.conv_proj, normal((3 * patch_size**2) ** -0.5))
        initialize(self.heads.head, linear=nn.init.zeros_)

    def _process_input(self, x: Tensor) -> Any:
        """The patches, as [batch, patches, hidden_dim]. Programs call it to take features."""
        side = self.image_size
        novatorch._assert(x.shape[2:] == (side, side), f"pass square images of {side} pixels")
        return self.conv_proj(x).flatten(2).transpose(1, 2)

    def forward(self, x: Tensor) -> Any:
        first = self.class_token.expand(x.shape[0], -1, -1)
        tokens = novatorch.cat([first, self._process_input(x)], 1)
        return self.heads(self.encoder(tokens)[:, 0])


def _vit(sizes: tuple[int, int, int, int], weights: Any, progress: bool, **options: Any) -> Any:
    """The sizes are the patch's side, the layers, the heads and the width."""
    if weights is not None:
        require(options, "image_size", weights.meta["min_size"][0])
    model = VisionTransformer(options.pop("image_size", 224), *sizes, 4 * sizes[3], **options)
    return loaded(model, weights, progress)


vit_b_16, ViT_B_16_Weights = published("ViT_B_16", partial(_vit, (16, 12, 12, 768)), loads=True)
vit_b_32, ViT_B_32_Weights = published("ViT_B_32", partial(_vit, (32, 12, 12, 768)), loads=True)
vit_l_16, ViT_L_16_Weights = published("ViT_L_16", partial(_vit, (16, 24, 16, 1024)), loads=True)
vit_l_32, ViT_L_32_Weights = published("ViT_L_32", partial(_vit, (32, 24, 16, 1024)), loads=True)
vit_h_14, ViT_H_14_Weights = published("ViT_H_14", partial(_vit, (14, 32, 16, 1280)), loads=True)
