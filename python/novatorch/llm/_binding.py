"""Between a GPT's tree of modules and the C decoder over the same tensors."""

from __future__ import annotations

from array import array
from typing import Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch._core._decoder_layers import DecoderAttention, MixtureOfExperts, rotary_of
from novatorch.gpt import CHOICES, GPT, LAYER_LISTS, DecoderBlock, GPTConfig
from novatorch.nn.modules import global_hooks
from novatorch.quant import QuantizedLinear

_PLAIN = int | float | str | tuple | list | None
# Generation has no dropout, both decoders read the length from the configuration, and the tie is
# checked by itself.
_FREE_SETTINGS = "training", "p", "dropout", "max_seq_len", "tie_embeddings"


def config_from_c(fields: dict[str, Any]) -> GPTConfig:
    base, *scaling, fraction, packed = fields.pop("rotary")
    values: dict[str, Any] = {
        name: value or None if getattr(GPTConfig, name) is None else value
        for name, value in fields.items()
    }
    values |= {name: choices[fields[name]] for name, choices in CHOICES.items()}
    values |= {name: [i for i, x in enumerate(fields[name]) if x] or None for name in LAYER_LISTS}
    if values["sliding_layers"] is None:
        values["sliding_window"] = None
    values["rope_fraction"] = fraction or None
    if factors := [factor for factor in array("f", packed) if factor]:
        pairs = len(factors) // 2
        values["long_rope"] = [*scaling[3:5], factors[:pairs], factors[pairs:]]
        return GPTConfig(**values, rope_base=base)
    scaling = scaling if scaling[4] else scaling[:4]  # only YaRN has the last two
    return GPTConfig(**values, rope_base=base, rope_scaling=scaling if any(scaling) else None)


def config_to_c(config: GPTConfig) -> dict[str, Any]:
    values = {name: value for name, value in vars(config).items() if value is not None}
    values |= {name: choices.index(getattr(config, name)) for name, choices in CHOICES.items()}
    for name in LAYER_LISTS:
        values[name] = bytes(i in values.get(name, ()) for i in range(config.num_layers))
    return values | {
        "d_ff": config.d_ff or 4 * config.d_model,
        "num_kv_heads": config.num_kv_heads or config.num_heads,
        "rotary": rotary_of(config),
    }


def skeleton(kind: type[GPT], config: GPTConfig) -> Any:
    """A model whose parameters have no memory yet."""
    with novatorch.device("meta"):
        return kind(config)


def _kind(module: nn.Module) -> tuple[type, list[str]]:
    present = [name for name, parameter in module._parameters.items() if parameter is not None]
    if type(module) is QuantizedLinear:
        return nn.Linear, ["weight", *present]
    return type(module), present


def _settings(owner: object) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(owner).items()
        if isinstance(value, _PLAIN) and not name.startswith("_") and name not in _FREE_SETTINGS
    }


def _owners(model: GPT) -> dict[str, object]:
    return dict(model.named_modules()) | {"": model.config}


def _structure(model: GPT) -> list[tuple[Any, ...]]:
    return [
        (name, *_kind(module), "forward" in vars(module)) for name, module in model.named_modules()
    ]


class Outline:
    """What must stay as it was built, for the C decoder to compute what the tree does."""

    def __init__(self, model: GPT) -> None:
        self._structure = _structure(model)
        self._settings = {name: _settings(owner) for name, owner in _owners(model).items()}

    def fits(self, model: GPT) -> bool:
        head, table = (m._parameters.get("weight") for m in (model.head, model.token_embedding))
        if (head is table) != model.config.tie_embeddings or _structure(model) != self._structure:
            return False
        owners = _owners(model)
        return all(
            getattr(owners[path], name, None) == value
            for path, settings in self._settings.items()
            for name, value in settings.items()
        )


def _has_hooks(model: nn.Module) -> bool:
    if global_hooks._global_forward_hooks or global_hooks._global_forward_pre_hooks:
        return True
    return any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def runs_in_c(model: GPT) -> bool:
    """Whether the C decoder computes what the model's modules do."""
    outline: Outline | None = getattr(model, "_as_built", None)
    return outline is not None and outline.fits(model) and not _has_hooks(model)


def _is_unchanged(module: object, *kinds: type) -> bool:
    return type(module) in kinds and "forward" not in vars(module)


def can_cache(model: GPT) -> bool:
    """Whether tokens meet only in our attention. Any linear layer or norm may be another's."""
    config = model.config
    kv_width = (config.num_kv_heads or config.num_heads) * (
        config.head_dim or config.d_model // config.num_heads
    )
    return (
        getattr(model.hidden_states, "__func__", None) is GPT.hidden_states
        and len({parameter.device for parameter in model.parameters()}) == 1
        and len(model.blocks) <= config.num_layers
        and all(
            _is_unchanged(block, DecoderBlock)
            and _is_unchanged(block.attention, DecoderAttention)
            and _is_unchanged(block.feed_forward, nn.FeedForward, MixtureOfExperts)
            and block.attention._widths[1] == kv_width
            for block in model.blocks
        )
    )


def state_of(model: GPT) -> dict[str, Tensor]:
    return {
        f"{path}.{name}" if path else name: tensor
        for path, module in model.named_modules(remove_duplicate=False)
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None
    }


def bind(config: GPTConfig, state: dict[str, Tensor]) -> object:
    """The C decoder. It shares the parameters, so it sees their training."""
    return _C.decoder_over(config_to_c(config), list(state), list(state.values()))
