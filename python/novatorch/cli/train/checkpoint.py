"""The file from which a run goes on. docs/training.md has its format.

Every later release must read it: a change needs a new FORMAT, and a reader for the old one.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import novatorch
from novatorch import GPTConfig, Tensor, safetensors
from novatorch.cli import CommandError
from novatorch.cli.train.recipe import Recipe
from novatorch.cli.train.trainer import Trainer

FORMAT = 1
_FORMAT_KEY, _STATE_KEY = "novatorch_train_format", "novatorch_train_state"
_MOMENTS = "exp_avg", "exp_avg_sq"


@dataclass(frozen=True)
class Settings:
    """What the user chose for a run. A field that is added later needs a default."""

    text: str | None  # an absolute path, or None for Python's help
    encoding: str | None
    text_sha256: str
    device: str  # "cpu" or "cuda"
    dtype: str
    seed: int
    deterministic: bool
    float8: bool = False


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    settings: Settings
    recipe: Recipe
    step: int
    random: list[list[int]]  # for each rank, the seed and offset of its device's generator
    loss_scaler: dict[str, Any]


def random_state(device: novatorch.device) -> list[int]:
    """It decides the batches too, so it is also the position in the data."""
    state: list[int] = _generator(device).get_state().view(novatorch.int64).tolist()
    return state


def _generator(device: novatorch.device) -> novatorch.Generator:
    return novatorch.Generator._default(device)


def tensors_of(trainer: Trainer) -> dict[str, Tensor]:
    tensors = {f"model.{name}": value for name, value in trainer.model.state_dict().items()}
    for name, parameter in trainer.model.named_parameters():
        state = trainer.optimizer.state.get(parameter, {})
        tensors |= {f"optimizer.{name}.{key}": value for key, value in state.items()}
    return tensors


def save(path: Path, trainer: Trainer, settings: Settings, random: list[list[int]]) -> None:
    state = {
        "settings": asdict(settings),
        "recipe": asdict(trainer.recipe),
        "step": trainer.steps_done,
        "random": random,
        "loss_scaler": trainer.scaler.state_dict(),
    }
    metadata = {_FORMAT_KEY: str(FORMAT), _STATE_KEY: json.dumps(state)}
    safetensors.save_file(tensors_of(trainer), path, metadata)


def _damaged(path: Path, error: Exception) -> CommandError:
    reason = f"it lacks {error}" if isinstance(error, KeyError) else error
    return CommandError(f"cannot resume from {path}: {reason}")


def _parse(path: Path, state: dict[str, Any]) -> Checkpoint:
    recipe = Recipe(**state["recipe"])
    recipe = replace(recipe, model=GPTConfig(**state["recipe"]["model"]))
    settings, step = Settings(**state["settings"]), state["step"]
    counts = recipe.batch, recipe.steps, recipe.reports, recipe.validation_windows, step + 1
    if not all(isinstance(count, int) and count > 0 for count in counts) or step > recipe.steps:
        raise ValueError("its steps or its batch make no sense")
    return Checkpoint(path, settings, recipe, step, state["random"], state["loss_scaler"])


def read(path: Path) -> Checkpoint:
    """All but the tensors."""
    try:
        with safetensors.safe_open(path) as file:
            metadata = file.metadata() or {}
        if (found := int(metadata[_FORMAT_KEY])) > FORMAT:
            raise ValueError(
                f"it has format {found}, and this novatorch reads up to {FORMAT}; upgrade novatorch"
            )
        return _parse(path, json.loads(metadata[_STATE_KEY]))
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise _damaged(path, error) from None


def _restore_tensors(trainer: Trainer, tensors: dict[str, Tensor]) -> None:
    model = trainer.model
    model.load_state_dict({name: tensors[f"model.{name}"] for name in model.state_dict()})
    for name, parameter in model.named_parameters():
        if f"optimizer.{name}.step" not in tensors:  # it has had no update yet
            continue
        state = trainer.optimizer.state[parameter]
        state["step"] = tensors[f"optimizer.{name}.step"]
        for key in _MOMENTS:
            state[key] = novatorch.empty_like(parameter).copy_(tensors[f"optimizer.{name}.{key}"])


def restore(saved: Checkpoint, trainer: Trainer, rank: int) -> None:
    """Make a new trainer what the saved one was. A rank that is new keeps its fresh seed."""
    try:
        _restore_tensors(trainer, safetensors.load_file(saved.path))
        if saved.loss_scaler:
            trainer.scaler.load_state_dict(saved.loss_scaler)
        if rank < len(saved.random):
            state = novatorch.tensor(saved.random[rank], dtype=novatorch.int64, device="cpu")
            _generator(trainer.device).set_state(state.view(novatorch.uint8))
    except novatorch.OutOfMemoryError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise _damaged(saved.path, error) from None
    trainer.steps_done = saved.step
    trainer.schedule.step(saved.step)
