"""Finding a checkpoint, and making a model of it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import novatorch
from novatorch import _C, GPTConfig, Tensor, safetensors
from novatorch.contexts import chosen_device
from novatorch.llm import _binding
from novatorch.llm.model import COMPANION_FILES, LanguageModel
from novatorch.llm.tokenizer import CharacterTokenizer, needing, read_json, read_tokenizer

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_WEIGHT_FILES = "model.safetensors", "model-*.safetensors", "model.safetensors.index.json"


def _find_folder(name: str | os.PathLike[str]) -> Path:
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists() or not isinstance(name, str) or not _HUB_NAME.fullmatch(name):
        raise FileNotFoundError(f"{name} is not a folder; pass the one that holds config.json")
    with needing("huggingface_hub"):
        from huggingface_hub import snapshot_download
    try:
        return Path(snapshot_download(name, allow_patterns=[*COMPANION_FILES, *_WEIGHT_FILES]))
    except Exception as error:  # its classes differ between releases and kinds of failure
        raise OSError(f"{name} is no folder here, and the hub did not give it: {error}") from error


def _assemble(config: GPTConfig, state: dict[str, Tensor]) -> LanguageModel:
    model: LanguageModel = _binding.skeleton(LanguageModel, config)
    model.load_state_dict(state, assign=True)
    if config.tie_embeddings:
        model.head.weight = model.token_embedding.weight
    return model.eval()


def _load_training_run(
    folder: Path, settings: dict[str, Any], device: Any, dtype: Any
) -> LanguageModel:
    model = _assemble(
        GPTConfig(**settings), safetensors.load_file(folder / "model.safetensors", device)
    )
    model.tokenizer = CharacterTokenizer(read_json(folder / "vocab.json"))
    model.from_training_run = True
    return model.to(dtype=dtype)


def _load_pretrained(folder: Path, device: Any, dtype: Any) -> LanguageModel:
    fields, names, tensors = _C.llm_load(os.fsencode(folder), dtype, device)
    state = {name: tensor.detach() for name, tensor in zip(names, tensors, strict=True)}
    model = _assemble(_binding.config_from_c(fields), state)
    model.tokenizer = read_tokenizer(folder)
    settings = read_json(folder / "config.json") | read_json(folder / "generation_config.json")
    stops = settings.get("eos_token_id")
    model.stop_tokens = [stops] if isinstance(stops, int) else list(stops or ())
    return model


def load(
    name_or_folder: str | os.PathLike[str],
    device: Any = None,
    dtype: novatorch.dtype | None = None,
    quantize: str | None = None,
) -> LanguageModel:
    """A model by its name on the hub, or from a folder of `transformers` or `novatorch train`.

    It goes to the current context's device, or else to a GPU if there is one. Its dtype is the
    checkpoint's on a GPU, and float32 on the CPU. It starts in evaluation mode.
    """
    if quantize is not None:
        raise NotImplementedError(f"load: got quantize={quantize!r}; weights cannot be quantised")
    folder = _find_folder(name_or_folder)
    if not (folder / "config.json").is_file():
        raise FileNotFoundError(f"{folder} has no config.json, so it is no checkpoint")
    device = chosen_device(device)
    settings = read_json(folder / "config.json")
    if "model_type" not in settings and "d_model" in settings:
        model = _load_training_run(folder, settings, device, dtype)
    else:
        model = _load_pretrained(folder, device, dtype)
    model.companions = {
        name: (folder / name).read_bytes() for name in COMPANION_FILES if (folder / name).is_file()
    }
    return model
