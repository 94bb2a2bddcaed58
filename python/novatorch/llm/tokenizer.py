"""Between text and token ids."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

Messages = Sequence[Mapping[str, Any]]
_SPECIAL_TOKENS = "bos_token", "eos_token", "unk_token", "pad_token"
_CUT_CHARACTER = "\ufffd"


@contextmanager
def needing(package: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"this needs {package}: pip install 'novatorch[llm]'") from error


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file, or an empty one if there is no such file."""
    try:
        value = json.loads(path.read_bytes()) if path.exists() else {}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return value


@contextmanager
def blaming(source: object, *kinds: type[Exception]) -> Iterator[None]:
    """Turns such errors into a ValueError that names the file at fault."""
    try:
        yield
    except kinds as error:
        raise ValueError(f"{source} cannot be used: {error}") from None


class Tokenizer:
    """What a model needs of one. This one stands for a checkpoint that has none."""

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """The ids of a text, with whatever the model expects at its start."""
        raise ValueError("this checkpoint has no tokenizer.json; give generate_ids token ids")

    def decode(self, ids: Sequence[int]) -> str:
        """The text of ids, without special tokens."""
        raise ValueError("this checkpoint has no tokenizer.json")

    def apply_chat_template(self, messages: Messages, add_generation_prompt: bool = True) -> str:
        """Messages, each with a "role" and a "content", as the model was trained to see them."""
        raise ValueError("this checkpoint has no chat template; give it plain text")

    def start(self) -> list[int]:
        """What stands for an empty prompt. Without one, an empty prompt is an error."""
        return []


class CharacterTokenizer(Tokenizer):
    """That of `novatorch train`."""

    def __init__(self, vocabulary: dict[str, int]) -> None:
        if {*map(type, vocabulary.values())} != {int} or sorted(vocabulary.values()) != list(
            range(len(vocabulary))
        ):
            raise ValueError("it must number its characters from 0, with no gap")
        self.vocabulary = vocabulary
        self._characters = {number: character for character, number in vocabulary.items()}

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if unknown := sorted(set(text) - self.vocabulary.keys()):
            raise ValueError(
                f"the training text had no {unknown[0]!r}, so the model cannot read it"
            )
        return [self.vocabulary[character] for character in text]

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self._characters[number] for number in ids)

    def start(self) -> list[int]:
        return [self.vocabulary.get("\n", 0)]


def _refuse_in_template(message: str) -> None:
    raise ValueError(f"the chat template refuses these messages: {message}")


class PretrainedTokenizer(Tokenizer):
    """A checkpoint's own, run by the `tokenizers` library."""

    def __init__(self, definition: str, settings: dict[str, Any]) -> None:
        self._definition = definition
        template = settings.get("chat_template")
        named = (
            {item["name"]: item["template"] for item in template}
            if isinstance(template, list)
            else {"default": template}
        )
        self.chat_template: str | None = named.get("default")
        tokens = {name: settings[name] for name in _SPECIAL_TOKENS if settings.get(name)}
        self.special_tokens = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in tokens.items()
        }

    @cached_property
    def _engine(self) -> Any:
        """Made at first use, so that a program that has token ids needs no library."""
        with needing("tokenizers"):
            import tokenizers
        with blaming("the checkpoint's tokenizer.json", Exception):  # it raises no narrower class
            engine = tokenizers.Tokenizer.from_str(self._definition)
        engine.no_truncation()
        engine.no_padding()
        return engine

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self._engine.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._engine.decode(list(ids)))

    def start(self) -> list[int]:
        return self.encode(self.special_tokens.get("bos_token", "<|endoftext|>"), False)

    def apply_chat_template(self, messages: Messages, add_generation_prompt: bool = True) -> str:
        if self.chat_template is None:
            return super().apply_chat_template(messages)
        with needing("jinja2"):
            from jinja2 import TemplateError
            from jinja2.sandbox import ImmutableSandboxedEnvironment
        # The template comes with the checkpoint, so it must not be able to run code.
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.globals.update(raise_exception=_refuse_in_template, strftime_now=time.strftime)
        jinja.filters["tojson"] = lambda value, **options: json.dumps(
            value, **{"ensure_ascii": False, **options}
        )
        with blaming("the checkpoint's chat template", TemplateError):
            template = jinja.from_string(self.chat_template)
            settings = {"tools": None, "add_generation_prompt": add_generation_prompt}
            return str(template.render(messages=messages, **settings, **self.special_tokens))


def _read_text(path: Path) -> str:
    with blaming(path, UnicodeError):
        return path.read_text("utf-8-sig")


def read_tokenizer(folder: Path) -> Tokenizer:
    """The tokenizer of a checkpoint of `transformers`."""
    if not (folder / "tokenizer.json").is_file():
        return Tokenizer()
    settings = read_json(folder / "special_tokens_map.json") | read_json(
        folder / "tokenizer_config.json"
    )
    if (template := folder / "chat_template.jinja").is_file():
        settings["chat_template"] = _read_text(template)
    definition = _read_text(folder / "tokenizer.json")
    with blaming(folder / "tokenizer_config.json", KeyError, TypeError):
        return PretrainedTokenizer(definition, settings)


class TextStream:
    """Turns tokens into text as they come.

    A token may be part of a character, and its text may depend on what is before it, as a leading
    space does. So each is decoded after the last piece, and held back while a character is open.
    """

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        self._before = list(prompt)
        self._held: list[int] = []

    def _held_text(self) -> str:
        decode = self._tokenizer.decode
        return decode(self._before + self._held)[len(decode(self._before)) :]

    def add(self, token: int) -> str:
        """The text that this token completes, which may be none."""
        self._held.append(token)
        text = self._held_text()
        if not text or text.endswith(_CUT_CHARACTER):
            return ""
        self._before, self._held = self._held, []
        return text

    def finish(self) -> str:
        """What is left, without a character that the end has cut."""
        return self._held_text().rstrip(_CUT_CHARACTER)
