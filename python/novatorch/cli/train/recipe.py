"""How large a model to train, and for how long, on this text and this device."""

from __future__ import annotations

from dataclasses import dataclass, replace

import novatorch
from novatorch import _C, GPTConfig
from novatorch.cli.train.corpus import Corpus

MIN_STEPS = 100
EPOCHS = 40  # with dropout, the validation loss of the GPU's model is at its lowest about here
MEMORY_SHARE = 0.8
BYTES_PER_PARAMETER = 18  # value, gradient and two moments in float32, and a 16-bit cast
# Float32 values that a training step keeps for each token, by the model's width and vocabulary.
KEPT_PER_LAYER_AND_WIDTH, KEPT_PER_CHARACTER = 20, 3


@dataclass(frozen=True)
class Recipe:
    model: GPTConfig
    batch: int
    lr: float
    steps: int
    reports: int  # how often it validates
    validation_windows: int


# The GPU's model is nanoGPT's for Tiny Shakespeare. The CPU's takes about a minute on two cores.
_ON_GPU = Recipe(GPTConfig(1, 256, 384, 6, 6, dropout=0.2, bias=False), 64, 1e-3, 5000, 20, 512)
_ON_CPU = Recipe(GPTConfig(1, 64, 128, 4, 3, bias=False), 16, 3e-3, 1500, 10, 256)


def usual_recipe(device_type: str) -> Recipe:
    return _ON_CPU if device_type == "cpu" else _ON_GPU


def describe_model(model: GPTConfig) -> str:
    return (
        f"{model.num_layers} layers, {model.num_heads} heads, width {model.d_model}, "
        f"context {model.max_seq_len}"
    )


def _parameters(model: GPTConfig) -> int:
    return model.d_model * (12 * model.d_model * model.num_layers + model.vocab_size)


def batch_that_fits(model: GPTConfig, wanted: int, free_bytes: int) -> int:
    """The largest of `wanted`, its half and so on whose step should fit in the free memory."""
    kept = (
        KEPT_PER_LAYER_AND_WIDTH * model.num_layers * model.d_model
        + KEPT_PER_CHARACTER * model.vocab_size
    )
    room = MEMORY_SHARE * free_bytes - BYTES_PER_PARAMETER * _parameters(model)
    while wanted > 1 and wanted * model.max_seq_len * 4 * kept > room:
        wanted //= 2
    return wanted


def choose_recipe(corpus: Corpus, device: novatorch.device, steps: int | None) -> Recipe:
    """The device's default, fitted to the text and to the free memory."""
    base = usual_recipe(device.type)
    context = min(base.model.max_seq_len, len(corpus.validation) - 1)
    model = replace(base.model, vocab_size=len(corpus.characters), max_seq_len=context)
    free_bytes, _ = _C._memory_info(device)
    batch = batch_that_fits(model, base.batch, free_bytes)
    if steps is None:
        # Thousands of characters, as in Chinese, make a step dearer; the time stays the same.
        affordable = (
            base.steps * base.batch * _parameters(base.model) // (batch * _parameters(model))
        )
        steps = max(MIN_STEPS, min(affordable, EPOCHS * len(corpus.training) // (batch * context)))
    return replace(base, model=model, batch=batch, steps=steps)
