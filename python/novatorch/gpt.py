"""The decoder, as a tree of ordinary modules. src/nn/decoder.c builds the same for C programs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import novatorch
from novatorch import _C, Tensor, nn

__all__ = ["GPT", "DecoderBlock", "GPTConfig"]

_SIZES = "vocab_size", "max_seq_len", "d_model", "num_heads", "num_layers"
CHOICES = {
    "norm": ("layer", "rms"),
    "positions": ("learned", "rotary"),
    "feed_forward": ("gelu", "swiglu"),
}


@dataclass
class GPTConfig:
    """The sizes and design of a GPT. The defaults are GPT-2's smallest, with 124M parameters.

    Llama's design is norm="rms", positions="rotary", feed_forward="swiglu" and bias=False.
    """

    vocab_size: int = 50257
    max_seq_len: int = 1024
    d_model: int = 768
    num_heads: int = 12
    num_layers: int = 12
    d_ff: int | None = None  # four times d_model
    dropout: float = 0.0
    use_flash_attn: bool = True
    num_kv_heads: int | None = None  # as many as num_heads
    norm: str = "layer"
    positions: str = "learned"
    feed_forward: str = "gelu"
    bias: bool = True
    tie_embeddings: bool = True
    norm_eps: float = 1e-5
    rope_base: float = 10000.0
    # None, (factor,) to slow all rotations, or Llama 3's (factor, low_freq_factor,
    # high_freq_factor, original_max_position_embeddings).
    rope_scaling: Sequence[float] | None = None
    qkv_bias: bool = False  # that one projection has a bias even if `bias` is off, as in Qwen2

    def check(self) -> None:
        """Raise ValueError for a size or a choice that no model can have."""
        for name in _SIZES:
            if getattr(self, name) < 1:
                raise ValueError(f"GPTConfig: {name} is {getattr(self, name)}; it must be positive")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(
                    f"GPTConfig: {name} is {getattr(self, name)!r}; choose from {choices}"
                )


def _norm(config: GPTConfig) -> nn.Module:
    if config.norm == "rms":
        return nn.RMSNorm(config.d_model, config.norm_eps)
    return nn.LayerNorm(config.d_model, config.norm_eps, bias=config.bias)


class DecoderBlock(nn.Module):
    """Causal attention and a feed-forward network, each behind a norm and added to its input."""

    def __init__(self, config: GPTConfig) -> None:
        super().__init__()
        rope_base = config.rope_base if config.positions == "rotary" else None
        activation = "swiglu" if config.feed_forward == "swiglu" else "gelu_tanh"
        self.attention_norm = _norm(config)
        self.attention = nn.MultiHeadAttention(
            config.d_model,
            config.num_heads,
            config.dropout,
            config.use_flash_attn,
            bias=config.bias,
            num_kv_heads=config.num_kv_heads,
            qkv_bias=config.qkv_bias,
            rope_base=rope_base,
            rope_scaling=config.rope_scaling or (),
        )
        self.dropout = nn.Dropout(config.dropout)
        self.feed_forward_norm = _norm(config)
        self.feed_forward = nn.FeedForward(
            config.d_model, config.d_ff, config.dropout, activation, bias=config.bias
        )

    def forward(self, x: Tensor) -> Any:
        x = x + self.dropout(self.attention(self.attention_norm(x), causal=True))
        return x + self.feed_forward(self.feed_forward_norm(x))


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with novatorch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


class GPT(nn.Module):
    """Predicts the next token: `model(tokens)` turns [batch, length] into logits for each place.

    Tokens may be stored as floats, if they are whole numbers.
    """

    def __init__(self, config: GPTConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or GPTConfig()
        config.check()
        self.token_embedding = nn.Embedding(config.vocab_size, config.d_model)
        is_learned = config.positions == "learned"
        self.position_embedding = (
            nn.Embedding(config.max_seq_len, config.d_model) if is_learned else None
        )
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(DecoderBlock(config) for _ in range(config.num_layers))
        self.final_norm = _norm(config)
        self.head = nn.Linear(
            config.d_model,
            config.vocab_size,
            bias=False,
            device="meta" if config.tie_embeddings else None,
        )
        if config.tie_embeddings:
            self.head.weight = self.token_embedding.weight
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """GPT-2's first values, with smaller ones where a layer adds to the residual stream."""
        for name, parameter in self.named_parameters():
            _C.decoder_init_(parameter, name, self.config.num_layers)

    def num_params(self) -> int:
        """The number of trained values, counting the tied embedding once."""
        return self.num_parameters()

    def hidden_states(self, tokens: Tensor) -> Any:
        """What the head sees: [batch, length, d_model]."""
        if tokens.ndim != 2 or not 0 < tokens.shape[1] <= self.config.max_seq_len:
            raise ValueError(
                f"GPT: got tokens {list(tokens.shape)}; pass them as [batch, length], with a "
                f"length from 1 to max_seq_len, {self.config.max_seq_len}"
            )
        x = self.token_embedding(_C.as_ids(tokens))
        if self.position_embedding is not None:
            x = x + self.position_embedding(novatorch.arange(tokens.shape[1], device=x.device))
        x = self.dropout(x)
        for block in self.blocks:
            x = block(x)
        return self.final_norm(x)

    def forward(self, tokens: Tensor) -> Any:
        return self.head(self.hidden_states(tokens))

    def compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The mean cross-entropy. `targets` has the next token of each place, or -100 to skip."""
        return _C.token_loss(logits, targets)

    def generate(
        self,
        tokens: Tensor | Sequence[Any],
        max_new_tokens: int = 100,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        generator: novatorch.Generator | None = None,
    ) -> Tensor:
        """The prompt, [batch, length] or [length], with `max_new_tokens` more drawn after it.

        Temperature 0 takes the likeliest. Each new token sees the last `max_seq_len` before it.
        """
        prompt = _C.as_ids(novatorch.as_tensor(tokens, device=self.token_embedding.weight.device))
        sequences = prompt[None] if prompt.ndim == 1 else prompt
        with _evaluating(self):
            for _ in range(max_new_tokens):
                states = self.hidden_states(sequences[:, -self.config.max_seq_len :])
                drawn = _C.sample(
                    self.head(states[:, -1]), temperature, top_k or 0, top_p or 0, generator
                )
                sequences = novatorch.cat([sequences, drawn], 1)
        return sequences[0] if prompt.ndim == 1 else sequences
