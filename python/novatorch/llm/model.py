"""A GPT that reads and writes text."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import novatorch
from novatorch import _C, Tensor, safetensors
from novatorch.gpt import GPT, GPTConfig
from novatorch.llm import _binding
from novatorch.llm.tokenizer import Messages, TextStream, Tokenizer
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
NO_TOKEN = -1

Prompt = str | Messages
Rows = Sequence[Sequence[int]]


def files_matching(folder: Path, patterns: Iterable[str]) -> list[str]:
    paths = (path for pattern in patterns for path in folder.glob(pattern) if path.is_file())
    return [path.relative_to(folder).as_posix() for path in paths]


def _is_one_prompt(prompt: Any) -> bool:
    if isinstance(prompt, str):
        return True
    return isinstance(prompt, Sequence) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


class LanguageModel(GPT):
    """What `llm.load` returns: an ordinary module, with a tokenizer.

    Generation runs in C with a KV cache. If a submodule was replaced, has a hook or had a setting
    changed, it goes through the modules instead, and reads the whole text again for each token.
    """

    def __init__(self, config: GPTConfig) -> None:
        super().__init__(config)
        self.tokenizer = Tokenizer()
        self.stop_tokens: list[int] = []
        self.companions: dict[str, bytes] = {}  # the checkpoint's files besides its weights
        self.from_training_run = False  # then it writes on past its short context
        self._as_built = _binding.Outline(self)

    def _steps_in_c(
        self, prompts: Rows, count: int, stops: list[int], *sampling: Any
    ) -> Iterator[Sequence[int]]:
        tokens, lengths = [token for row in prompts for token in row], [len(row) for row in prompts]
        generation = _C.generation_new(
            _binding.bind(self), tokens, lengths, count, stops, *sampling
        )
        while drawn := _C.generation_next(generation):
            yield drawn

    def _steps_in_modules(
        self, prompts: Rows, count: int, stops: list[int], *sampling: Any
    ) -> Iterator[Sequence[int]]:
        context = self.config.max_seq_len
        texts = {row: list(prompt) for row, prompt in enumerate(prompts)}
        for _ in range(count):
            drawn = [NO_TOKEN] * len(prompts)
            for row, text in list(texts.items()):
                token = int(GPT.generate(self, text[-context:], 1, *sampling)[-1])
                text.append(token)
                drawn[row] = NO_TOKEN if token in stops else token
                if drawn[row] == NO_TOKEN or (len(text) > context and not self.from_training_run):
                    del texts[row]
            yield drawn

    def _steps(
        self,
        prompts: Rows,
        stops: list[int],
        count: int,
        temperature: float,
        top_k: int | None,
        top_p: float | None,
        seed: int | None,
    ) -> Iterator[Sequence[int]]:
        """For each step, a token or NO_TOKEN for each prompt."""
        context = self.config.max_seq_len
        if count < 0:
            raise ValueError(f"generate: max_new_tokens is {count}; it cannot be negative")
        for prompt in prompts:
            if not 0 < len(prompt) <= context:
                raise ValueError(
                    f"generate: a prompt has {len(prompt)} tokens; "
                    f"the model's context takes from 1 to {context}"
                )
        slides = self.from_training_run and any(len(prompt) + count > context for prompt in prompts)
        in_c = prompts and self._as_built.fits(self) and not _binding.has_hooks(self) and not slides
        generator = None if seed is None else novatorch.Generator().manual_seed(seed)
        steps = self._steps_in_c if in_c else self._steps_in_modules
        return steps(prompts, count, stops, temperature, top_k or 0, top_p or 0, generator)

    def _encode(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            return self.tokenizer.encode(prompt) or self.tokenizer.start()
        if not _is_one_prompt(prompt):
            raise TypeError(
                "generate: a prompt is text or messages; for token ids use generate_ids"
            )
        return self.tokenizer.encode(self.tokenizer.apply_chat_template(prompt), False)

    def _stops_for(self, prompt: Prompt) -> list[int]:
        """A model that was tuned for chat may name the end of a turn only in its tokenizer."""
        return self.stop_tokens + ([] if isinstance(prompt, str) else self.tokenizer.end())

    def _new_ids(self, prompts: Rows, stops: list[int], *settings: Any) -> list[list[int]]:
        results: list[list[int]] = [[] for _ in prompts]
        for drawn in self._steps(prompts, stops, *settings):
            for result, token in zip(results, drawn, strict=True):
                result += [] if token == NO_TOKEN else [token]
        return results

    def generate_ids(
        self,
        prompts: Rows,
        max_new_tokens: int = 100,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> list[list[int]]:
        """The new tokens for each prompt of token ids, without the stop token."""
        settings = max_new_tokens, temperature, top_k, top_p, seed
        return self._new_ids(prompts, self.stop_tokens, *settings)

    def generate(  # type: ignore[override]
        self,
        prompt: Prompt | Sequence[Prompt] | Tensor,
        max_new_tokens: int = 100,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Any:
        """The new text for a prompt, or a list of them for a list of prompts.

        A prompt is text, or a list of {"role": ..., "content": ...} for the chat template.
        Temperature 0 is greedy. It ends at a stop token, at `max_new_tokens` or when the context
        is full. A tensor of ids is continued as by `GPT.generate`.
        """
        if isinstance(prompt, Tensor):
            generator = None if seed is None else novatorch.Generator().manual_seed(seed)
            return super().generate(prompt, max_new_tokens, temperature, top_k, top_p, generator)
        several: Any = [prompt] if _is_one_prompt(prompt) else prompt
        prompts = [self._encode(one) for one in several]
        stops = [self._stops_for(one) for one in several]
        settings = max_new_tokens, temperature, top_k, top_p, seed
        results = self._new_ids(prompts, min(stops, key=len, default=[]), *settings)
        texts = ["".join(self._pieces(*row)) for row in zip(prompts, results, stops, strict=True)]
        return texts[0] if _is_one_prompt(prompt) else texts

    def _pieces(self, prompt: list[int], tokens: Iterable[int], stops: list[int]) -> Iterator[str]:
        text = TextStream(self.tokenizer, prompt)
        tokens = itertools.takewhile(lambda token: token not in stops, tokens)
        yield from filter(None, map(text.add, tokens))
        yield from filter(None, [text.finish()])

    def stream(
        self,
        prompt: Prompt,
        max_new_tokens: int = 100,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """`generate` for one prompt, in pieces as they come. No piece splits a character."""
        ids, stops = self._encode(prompt), self._stops_for(prompt)
        steps = self._steps([ids], stops, max_new_tokens, temperature, top_k, top_p, seed)
        return self._pieces(ids, (token for (token,) in steps if token != NO_TOKEN), stops)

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
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        files = dict(self.companions)
        if self.from_training_run:
            safetensors.save_file(self.state_dict(), folder / "model.safetensors")
        else:
            _C.llm_save_weights(_binding.bind(self), os.fsencode(folder / "model.safetensors"))
            dtype = str(self.token_embedding.weight.dtype).rpartition(".")[2]
            settings = json.loads(files["config.json"])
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
