"""The decoder, as a tree of ordinary modules. src/nn/decoder.c has the same for C programs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch._core._decoder_layers import (
    DecoderAttention,
    MixtureOfExperts,
    OffsetRMSNorm,
    norm_of,
)

__all__ = ["GPT", "DecoderBlock", "GPTConfig"]

_SIZES = "vocab_size", "max_seq_len", "d_model", "num_heads", "num_layers"
LAYER_LISTS = "sliding_layers", "unrotated_layers", "dense_layers"
MAX_VARIED_LAYERS = 256
CHOICES = {
    "norm": ("layer", "rms", "offset_rms"),
    "positions": ("learned", "rotary"),
    "feed_forward": ("gelu", "swiglu", "geglu"),
    "checkpoint_names": ("llama", "phi3", "mixtral"),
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
    # None, (factor,) to slow all rotations, Llama 3's (factor, low_freq_factor, high_freq_factor,
    # original_max_position_embeddings), or YaRN's (factor, beta_slow, beta_fast,
    # original_max_position_embeddings, attention_factor, truncate).
    rope_scaling: Sequence[float] | None = None
    qkv_bias: bool = False  # that one projection has a bias even if `bias` is off, as in Qwen2
    head_dim: int | None = None  # d_model / num_heads
    rope_fraction: float | None = None  # of a head that turns
    # LongRoPE's (original_max_position_embeddings, attention_factor, short_factor, long_factor).
    long_rope: Sequence[Any] | None = None
    attention_scale: float | None = None  # 1 / sqrt(head_dim)
    attention_softcap: float | None = None
    logit_softcap: float | None = None
    embedding_scale: float | None = None
    qk_norm: bool = False  # each head of the queries and the keys has a norm
    post_norms: bool = False  # each branch has a norm before it is added, too
    sliding_window: int | None = None
    sliding_layers: Sequence[int] | None = None  # those that have the window
    sliding_rope_base: float | None = None  # they turn by this, with no scaling
    unrotated_layers: Sequence[int] | None = None
    num_experts: int | None = None
    experts_per_token: int | None = None
    d_expert: int | None = None  # d_ff
    normalize_routing: bool = False  # the weights of a token's experts add up to one
    dense_layers: Sequence[int] | None = None  # those without experts
    checkpoint_names: str = "llama"  # whose names `save_pretrained` gives the tensors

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
        for name in LAYER_LISTS:
            most = min(self.num_layers, MAX_VARIED_LAYERS)
            if not all(0 <= layer < most for layer in getattr(self, name) or ()):
                raise ValueError(f"GPTConfig: {name} must hold numbers from 0 to {most - 1}")
        if bool(self.sliding_window) and self.sliding_layers is None:
            raise ValueError("GPTConfig: name the layers with the window in sliding_layers")
        if self.long_rope and self.rope_scaling:
            raise ValueError("GPTConfig: pass long_rope or rope_scaling, not both")
        if self.qk_norm and self.norm == "layer":
            raise ValueError("GPTConfig: qk_norm needs RMS norms")
        if self.num_experts and not (
            0 < (self.experts_per_token or 0) <= self.num_experts
            and self.feed_forward == "swiglu"
            and not self.post_norms
        ):
            raise ValueError(
                "GPTConfig: experts need feed_forward='swiglu', no post_norms, and an "
                "experts_per_token from 1 to num_experts"
            )


class DecoderBlock(nn.Module):
    """Causal attention and a feed-forward network, each behind a norm and added to its input."""

    def __init__(self, config: GPTConfig, layer: int = 0) -> None:
        super().__init__()
        self.attention_norm = norm_of(config, config.d_model)
        self.attention = DecoderAttention(config, layer)
        self.dropout = nn.Dropout(config.dropout)
        self.feed_forward_norm = norm_of(config, config.d_model)
        activation = "gelu_tanh" if config.feed_forward == "gelu" else config.feed_forward
        self.feed_forward = (
            MixtureOfExperts(config)
            if config.num_experts and layer not in (config.dense_layers or ())
            else nn.FeedForward(
                config.d_model, config.d_ff, config.dropout, activation, bias=config.bias
            )
        )
        if config.post_norms:
            self.attention_post_norm = norm_of(config, config.d_model)
            self.feed_forward_post_norm = norm_of(config, config.d_model)

    def _after(self, name: str, branch: Tensor) -> Any:
        norm = self._modules.get(name)
        return branch if norm is None else norm(branch)

    def forward(self, x: Tensor) -> Any:
        mixed = self.dropout(self.attention(self.attention_norm(x), causal=True))
        x = x + self._after("attention_post_norm", mixed)
        transformed = self.feed_forward(self.feed_forward_norm(x))
        return x + self._after("feed_forward_post_norm", transformed)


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
        self.blocks = nn.ModuleList(DecoderBlock(config, i) for i in range(config.num_layers))
        self.final_norm = norm_of(config, config.d_model)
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
        for module in self.modules():
            if isinstance(module, OffsetRMSNorm):
                module.reset_parameters()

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
        return self._states_at(_C.as_ids(tokens))

    def _states_at(self, tokens: Tensor, positions: Tensor | None = None) -> Any:
        x = self.token_embedding(tokens)
        if self.config.embedding_scale:
            x = x * self.config.embedding_scale
        if self.position_embedding is not None:
            if positions is None:
                positions = novatorch.arange(tokens.shape[1], device=x.device)
            x = x + self.position_embedding(positions)
        x = self.dropout(x)
        for block in self.blocks:
            x = block(x)
        return self.final_norm(x)

    def _logits_of(self, states: Tensor) -> Any:
        logits, cap = self.head(states), self.config.logit_softcap
        return cap * novatorch.tanh(logits / cap) if cap else logits

    def forward(self, tokens: Tensor) -> Any:
        return self._logits_of(self.hidden_states(tokens))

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
        from novatorch.llm.engine import continue_tensor
        from novatorch.llm.request import Sampling

        sampling = Sampling(max_new_tokens, temperature, top_k or 0, top_p or 1.0)
        return continue_tensor(self, tokens, sampling, generator)
