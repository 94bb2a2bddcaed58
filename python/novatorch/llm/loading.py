"""Finding a checkpoint, and making a model of it."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import novatorch
from novatorch import _C, GPTConfig, Tensor, quant, safetensors
from novatorch.contexts import chosen_device
from novatorch.llm import _binding
from novatorch.llm.model import COMPANION_FILES, WEIGHT_FILES, LanguageModel, files_matching
from novatorch.llm.request import Sampling
from novatorch.llm.tokenizer import CharacterTokenizer, blaming, needing, read_json, read_tokenizer

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SAMPLING = "max_new_tokens", "temperature", "top_k", "top_p", "min_p", "repetition_penalty"


def find_folder(name: str | os.PathLike[str]) -> Path:
    """The folder of that name, or else that into which the hub's model is downloaded."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists() or not isinstance(name, str) or not _HUB_NAME.fullmatch(name):
        raise FileNotFoundError(f"{name} is not a folder; pass the one that holds config.json")
    with needing("huggingface_hub"):
        from huggingface_hub import snapshot_download
    try:
        return Path(snapshot_download(name, allow_patterns=COMPANION_FILES + WEIGHT_FILES))
    except Exception as error:  # its classes differ between releases and kinds of failure
        raise OSError(f"{name} is no folder here, and the hub did not give it: {error}") from error


def _fill(model: LanguageModel, state: dict[str, Tensor]) -> LanguageModel:
    quant.load_state_dict(model, state, assign=True)
    if model.config.tie_embeddings:
        model.head.weight = model.token_embedding.weight
    return model.eval()


def _load_training_run(
    folder: Path, settings: dict[str, Any], device: Any, dtype: Any
) -> LanguageModel:
    with blaming(folder / "config.json", TypeError, ValueError):
        model: LanguageModel = _binding.skeleton(LanguageModel, GPTConfig(**settings))
    vocabulary = read_json(folder / "vocab.json")
    with blaming(folder / "vocab.json", ValueError):
        model.tokenizer = CharacterTokenizer(vocabulary)
        if len(vocabulary) != model.config.vocab_size:
            raise ValueError(f"the model has {model.config.vocab_size} characters, not these")
    _fill(model, safetensors.load_file(folder / "model.safetensors", device))
    model.from_training_run = True
    return model.to(dtype=dtype)


def _read_stop_tokens(folder: Path) -> list[int]:
    for path in folder / "generation_config.json", folder / "config.json":
        if (stops := read_json(path).get("eos_token_id")) is None:
            continue
        tokens = stops if isinstance(stops, list) else [stops]
        if not all(type(token) is int and abs(token) < 1 << 62 for token in tokens):
            raise ValueError(f"{path}: eos_token_id must be a token's id, or a list of them")
        return tokens
    return []


def _read_sampling(path: Path) -> Sampling:
    settings = read_json(path)
    found = {name: settings[name] for name in _SAMPLING if settings.get(name) is not None}
    for name, value in found.items():
        kinds = (int,) if name in ("max_new_tokens", "top_k") else (int, float)
        if type(value) not in kinds or not 0 <= value < 1 << 62:
            raise ValueError(f"{path}: {name} cannot be {value!r}")
    if settings.get("do_sample") is False:
        found["temperature"] = 0.0
    return Sampling(**found)


def _load_pretrained(folder: Path, device: Any, dtype: Any, quantize: str | None) -> LanguageModel:
    fields, names, tensors = _C.llm_load(os.fsencode(folder), dtype, device, quantize or "")
    state = {name: tensor.detach() for name, tensor in zip(names, tensors, strict=True)}
    model = _fill(_binding.skeleton(LanguageModel, _binding.config_from_c(fields)), state)
    model.tokenizer = read_tokenizer(folder)
    model.stop_tokens = _read_stop_tokens(folder)
    model.sampling = _read_sampling(folder / "generation_config.json")
    return model


def load(
    name_or_folder: str | os.PathLike[str],
    device: Any = None,
    dtype: novatorch.dtype | None = None,
    quantize: str | None = None,
) -> LanguageModel:
    """A model by its name on the hub, or from a folder of `transformers` or `novatorch train`.

    It goes to the current context's device, or else to a GPU if there is one. Its dtype is the
    checkpoint's on a GPU, and float32 on the CPU. It starts in evaluation mode. `quantize` packs
    the weights of its linear layers: "int8", "fp6", "int4" or another format of `quant.pack`.
    """
    if quantize is not None:
        quant.pack(novatorch.empty(1, device="meta"), quantize)  # refuses it before any download
    folder = find_folder(name_or_folder)
    if not (folder / "config.json").is_file():
        raise FileNotFoundError(f"{folder} has no config.json, so it is no checkpoint")
    device = chosen_device(device)
    settings = read_json(folder / "config.json")
    if "model_type" not in settings and "d_model" in settings:
        model = _load_training_run(folder, settings, device, dtype)
        if quantize:
            quant.quantize(model, quantize)
    else:
        model = _load_pretrained(folder, device, dtype, quantize)
    model.companions = {
        name: (folder / name).read_bytes() for name in files_matching(folder, COMPANION_FILES)
    }
    return model
