"""A GPT that reads and writes text."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from novatorch import _C, Tensor, safetensors
from novatorch.gpt import GPT, GPTConfig
from novatorch.llm import _binding
from novatorch.llm.engine import Engine, Rows, continue_tensor, engine_for
from novatorch.llm.request import Request, Sampling
from novatorch.llm.tokenizer import Messages, Tokenizer
from novatorch.quant import QuantizedLinear

# Patterns for all that a checkpoint holds besides its weights, and for those.
COMPANION_FILES = [
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "additional_chat_templates/*.jinja",
    "vocab.json",
    "merges.txt",
]
WEIGHT_FILES = ["model.safetensors", "model-*-of-*.safetensors", "model.safetensors.index.json"]

Prompt = str | Messages


def files_matching(folder: Path, patterns: Iterable[str]) -> list[str]:
    paths = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return [path.relative_to(folder).as_posix() for path in paths]


def _is_one_prompt(prompt: Any) -> bool:
    if isinstance(prompt, str):
        return True
    return isinstance(prompt, Sequence) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


def _pieces(engine: Engine) -> Iterator[str]:
    shown = 0
    for request in engine.run():
        if piece := request.text[shown:]:
            shown += len(piece)
            yield piece


class LanguageModel(GPT):
    """What `llm.load` returns: an ordinary module, with a tokenizer.

    Its methods of generation take the fields of `Sampling` as keywords. One that is left out, or
    None, is that of `self.sampling`, which comes from the checkpoint.
    """

    def __init__(self, config: GPTConfig) -> None:
        super().__init__(config)
        self.tokenizer = Tokenizer()
        self.stop_tokens: list[int] = []
        self.sampling = Sampling()
        self.companions: dict[str, bytes] = {}  # the checkpoint's files besides its weights
        self.from_training_run = False  # then it writes on past its short context
        self._as_built = _binding.Outline(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"sampling": Sampling()} | state)

    def _encode(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            return self.tokenizer.encode(prompt) or self.tokenizer.start()
        return self.tokenizer.encode(self.tokenizer.apply_chat_template(prompt), False)

    def _sampling(self, *first: Any, **settings: Any) -> Sampling:
        names = "max_new_tokens", "temperature", "top_k", "top_p", "seed"
        return self.sampling.updated(**dict(zip(names, first, strict=False)), **settings)

    def _start(
        self, prompts: Sequence[Any], sampling: Sampling, stream: bool = False
    ) -> tuple[Engine, list[Request]]:
        """Each prompt is text, messages or token ids."""
        rows = [self._encode(one) if _is_one_prompt(one) else one for one in prompts]
        engine = engine_for(self, rows, sampling.max_new_tokens)
        for row in rows:
            if not 0 < len(row) <= self.config.max_seq_len:
                raise ValueError(
                    f"generate: a prompt has {len(row)} tokens; "
                    f"the model's context takes from 1 to {self.config.max_seq_len}"
                )
        # A model that was tuned for chat may name the end of a turn only in its tokenizer.
        chats = [_is_one_prompt(one) and not isinstance(one, str) for one in prompts]
        requests: dict[int, Request] = {}
        for is_chat in sorted(set(chats)):
            places = [i for i, chat in enumerate(chats) if chat == is_chat]
            own = sampling
            if is_chat and sampling.stop_tokens is None:
                own = own.updated(stop_tokens=self.stop_tokens + self.tokenizer.end())
            if isinstance(sampling.seed, Sequence) and len(sampling.seed) == len(rows):
                own = own.updated(seed=[sampling.seed[i] for i in places])
            group = [rows[i] for i in places]
            made = engine.submit(group, own, stream=stream, slides=self.from_training_run)
            requests.update(zip(places, made, strict=True))
        return engine, [requests[i] for i in range(len(rows))]

    def complete(self, prompts: Sequence[Prompt | Sequence[int]], **settings: Any) -> list[Request]:
        """The finished request for each prompt, which is text, messages or token ids.

        It has the new text and tokens, the reason for their end, and any log-probabilities.
        """
        if _is_one_prompt(prompts):
            raise TypeError("complete: pass a list of prompts")
        engine, requests = self._start(prompts, self._sampling(**settings))
        list(engine.run())
        return requests

    def generate_ids(
        self,
        prompts: Rows,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | Sequence[int] | None = None,
        **settings: Any,
    ) -> list[list[int]]:
        """The new tokens for each prompt of token ids, without the stop token."""
        sampling = self._sampling(max_new_tokens, temperature, top_k, top_p, seed, **settings)
        return [request.tokens_before_stop for request in self.complete(prompts, **vars(sampling))]

    def generate(  # type: ignore[override]
        self,
        prompt: Prompt | Sequence[Prompt] | Tensor,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | Sequence[int] | None = None,
        **settings: Any,
    ) -> Any:
        """The new text for a prompt, or a list of them for a list of prompts.

        A prompt is text, or a list of {"role": ..., "content": ...} for the chat template.
        Temperature 0 is greedy. It ends at a stop token or string, at `max_new_tokens` or when the
        context is full. A tensor of ids is continued as by `GPT.generate`.
        """
        sampling = self._sampling(max_new_tokens, temperature, top_k, top_p, seed, **settings)
        if isinstance(prompt, Tensor):
            if sampling.stop or sampling.stop_tokens:
                raise ValueError("generate: the rows of a tensor cannot stop; use generate_ids")
            return continue_tensor(self, prompt, sampling)
        several: Any = [prompt] if _is_one_prompt(prompt) else prompt
        if not all(map(_is_one_prompt, several)):
            raise TypeError(
                "generate: a prompt is text or messages; for token ids use generate_ids"
            )
        texts = [request.text for request in self.complete(several, **vars(sampling))]
        return texts[0] if _is_one_prompt(prompt) else texts

    def stream(
        self,
        prompt: Prompt,
        max_new_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        **settings: Any,
    ) -> Iterator[str]:
        """`generate` for one prompt, in pieces as they come. No piece splits a character."""
        sampling = self._sampling(max_new_tokens, temperature, top_k, top_p, seed, **settings)
        return _pieces(self._start([prompt], sampling, stream=True)[0])

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a checkpoint like the one that was loaded. `transformers` reads one of its own.

        It replaces a checkpoint that the folder holds, with all that one's settings.
        """
        if not self._as_built.fits(self):
            raise ValueError(
                "save_pretrained: the model's layers were changed, or their settings; "
                "change them back, or save state_dict()"
            )
        if any(isinstance(module, QuantizedLinear) for module in self.modules()):
            raise ValueError(
                "save_pretrained: `transformers` has no form for these quantized layers; "
                "save state_dict(), and read it with quant.load_state_dict"
            )
        if not self.from_training_run and "config.json" not in self.companions:
            raise ValueError(
                "save_pretrained: this model was not loaded from a checkpoint; save state_dict()"
            )
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        files = dict(self.companions)
        if self.from_training_run:
            safetensors.save_file(self.state_dict(), folder / "model.safetensors")
        else:
            decoder = _binding.bind(self.config, _binding.state_of(self))
            _C.llm_save_weights(decoder, os.fsencode(folder / "model.safetensors"))
            dtype = str(self.token_embedding.weight.dtype).rpartition(".")[2]
            settings = json.loads(files["config.json"])
            if settings["model_type"] == "gemma3":  # only its decoder was loaded
                kind = {"model_type": "gemma3_text", "architectures": ["Gemma3ForCausalLM"]}
                settings = settings["text_config"] | kind | {"dtype": dtype}
            settings |= {key: dtype for key in ("dtype", "torch_dtype") if key in settings}
            settings["tie_word_embeddings"] = self.config.tie_embeddings
            files["config.json"] = json.dumps(settings, indent=2).encode()
        for name, contents in files.items():
            partial = folder / f"{name}.partial"
            partial.parent.mkdir(exist_ok=True)
            partial.write_bytes(contents)
            partial.replace(folder / name)
        # What an earlier checkpoint left would be read as part of this one.
        for name in files_matching(folder, COMPANION_FILES + WEIGHT_FILES):
            if name not in files and name != "model.safetensors":
                (folder / name).unlink()
