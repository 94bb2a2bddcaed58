"""Between a GPT's tree of modules and the C decoder over the same tensors."""

from __future__ import annotations

from typing import Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch.gpt import CHOICES, GPT, GPTConfig
from novatorch.nn.modules import global_hooks
from novatorch.quant import QuantizedLinear

# The fields in the groups and the order that python/ext/bindings/llm.c reads.
_SIZES = "vocab_size", "max_seq_len", "d_model", "num_heads", "num_layers", "d_ff", "num_kv_heads"
_REALS = "dropout", "norm_eps"
_FLAGS = "bias", "qkv_bias", "tie_embeddings", "use_flash_attn"
_PLAIN = int | float | str | tuple | list | None
# Generation has no dropout, both decoders read the length from the configuration, and the tie is
# checked by itself.
_FREE_SETTINGS = "training", "p", "dropout", "max_seq_len", "tie_embeddings"


def config_from_c(fields: tuple[Any, ...]) -> GPTConfig:
    sizes, reals, kinds, flags, (base, *scaling) = fields
    values: dict[str, Any] = dict(
        zip((*_SIZES, *_REALS, *_FLAGS), (*sizes, *reals, *map(bool, flags)), strict=True)
    )
    values |= {name: CHOICES[name][kind] for name, kind in zip(CHOICES, kinds, strict=True)}
    return GPTConfig(**values, rope_base=base, rope_scaling=scaling if any(scaling) else None)


def _config_to_c(config: GPTConfig) -> tuple[Any, ...]:
    values = vars(config) | {
        "d_ff": config.d_ff or 4 * config.d_model,
        "num_kv_heads": config.num_kv_heads or config.num_heads,
    }
    sizes, reals, flags = ([values[name] for name in names] for names in (_SIZES, _REALS, _FLAGS))
    kinds = [choices.index(values[name]) for name, choices in CHOICES.items()]
    return (
        sizes,
        reals,
        kinds,
        flags,
        (config.rope_base, *(config.rope_scaling or ()), 0, 0, 0, 0)[:5],
    )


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


def has_hooks(model: nn.Module) -> bool:
    if global_hooks._global_forward_hooks or global_hooks._global_forward_pre_hooks:
        return True
    return any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def bind(model: GPT) -> object:
    """The C decoder. It shares the parameters, so it sees their training."""
    state: dict[str, Tensor] = dict(model.named_parameters(remove_duplicate=False))
    state |= model.named_buffers(remove_duplicate=False)
    return _C.decoder_over(_config_to_c(model.config), list(state), list(state.values()))
