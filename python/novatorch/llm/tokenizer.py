"""Between text and token ids."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

Messages = Sequence[Mapping[str, Any]]
_TOKEN_OPTIONS = "single_word", "lstrip", "rstrip", "normalized", "special"
_CUT_CHARACTER = "\ufffd"
_LONG_TEXT = 20_000


@contextmanager
def needing(package: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f'this needs {package}: pip install "novatorch[llm]"') from error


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

    def token_text(self, token: int) -> str:
        """The text of one token in the middle of others. A special token has its name."""
        return self.decode([token])

    def apply_chat_template(
        self, messages: Messages, add_generation_prompt: bool = True, **variables: Any
    ) -> str:
        """Messages, each with a "role" and a "content", as the model was trained to see them.

        The template also gets `variables`, such as `tools` and `documents`.
        """
        raise ValueError("this checkpoint has no chat template; give it plain text")

    def start(self) -> list[int]:
        """What stands for an empty prompt. Without one, an empty prompt is an error."""
        return []

    def end(self) -> list[int]:
        """The token that ends a text, if there is one."""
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


def _text_of(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


class PretrainedTokenizer(Tokenizer):
    """A checkpoint's own, run by the `tokenizers` library."""

    def __init__(
        self, definition: str, settings: dict[str, Any], templates: dict[str, str]
    ) -> None:
        self._definition, self._templates = definition, templates
        self.chat_template: str | None = templates.get("default")
        extra = settings.get("extra_special_tokens") or {}
        named = {name: token for name, token in settings.items() if name.endswith("_token")}
        named |= extra if isinstance(extra, dict) else {}
        self.special_tokens = {
            name: _text_of(token)
            for name, token in named.items()
            if token and isinstance(token, str | dict)
        }
        listed = extra if isinstance(extra, list) else settings.get("additional_special_tokens")
        self._listed_tokens = [_text_of(token) for token in listed or ()]
        added = settings.get("added_tokens_decoder") or {}
        self._added_tokens = [
            {"content": added[number]["content"]}
            | {name: added[number][name] for name in _TOKEN_OPTIONS if name in added[number]}
            for number in sorted(added, key=int)
        ]

    @cached_property
    def _engine(self) -> Any:
        """Made at first use, so that a program that has token ids needs no library."""
        with needing("tokenizers"):
            from tokenizers import AddedToken
            from tokenizers import Tokenizer as Engine
        with blaming("the checkpoint's tokenizer.json", Exception):  # it raises no other class
            engine = Engine.from_str(self._definition)
        with blaming("the checkpoint's tokenizer_config.json", TypeError):
            known = {token.content for token in engine.get_added_tokens_decoder().values()}
            added = [t for t in self._added_tokens if len(t) > 1 or t["content"] not in known]
            engine.add_tokens([AddedToken(**token) for token in added])
        known |= {token["content"] for token in added}
        special = [*self.special_tokens.values(), *self._listed_tokens]
        engine.add_special_tokens([token for token in special if token not in known])
        engine.no_truncation()
        engine.no_padding()
        return engine

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        if len(text) > _LONG_TEXT:  # only this call lets other threads run meanwhile
            return list(
                self._engine.encode_batch([text], add_special_tokens=add_special_tokens)[0].ids
            )
        return list(self._engine.encode(text, add_special_tokens=add_special_tokens).ids)

    def token_text(self, token: int) -> str:
        once = self._engine.decode([token], skip_special_tokens=False)
        twice = self._engine.decode([token, token], skip_special_tokens=False)
        return str(twice[len(once) :])  # a first token may lose its leading space

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._engine.decode(list(ids)))

    def start(self) -> list[int]:
        return self.encode(self.special_tokens.get("bos_token", "<|endoftext|>"), False)

    def end(self) -> list[int]:
        token = self.special_tokens.get("eos_token")
        return [] if token is None else [self._engine.token_to_id(token)]

    def apply_chat_template(
        self, messages: Messages, add_generation_prompt: bool = True, **variables: Any
    ) -> str:
        for_tools = self._templates.get("tool_use") if variables.get("tools") else None
        if (template := for_tools or self.chat_template) is None:
            return super().apply_chat_template(messages)
        with needing("jinja2 3.1.6 or later"):
            from novatorch.llm import _chat
        given = {"messages": messages, "add_generation_prompt": add_generation_prompt}
        defaults = {"tools": None, "documents": None, **self.special_tokens}
        with blaming("the checkpoint's chat template", _chat.TemplateError):
            return _chat.render(template, defaults | given | variables)


def _read_text(path: Path) -> str:
    with blaming(path, UnicodeError):
        return path.read_text("utf-8-sig")


def _read_templates(folder: Path, stored: Any) -> dict[str, str]:
    """By name. Files of their own take the place of those in the settings."""
    paths = {path.stem: path for path in folder.glob("additional_chat_templates/*.jinja")}
    if (default := folder / "chat_template.jinja").is_file():
        paths["default"] = default
    if paths:
        return {name: _read_text(path) for name, path in paths.items()}
    if isinstance(stored, list):
        return {item["name"]: item["template"] for item in stored}
    return stored if isinstance(stored, dict) else {"default": stored}


def read_tokenizer(folder: Path) -> Tokenizer:
    """The tokenizer of a checkpoint of `transformers`."""
    if not (folder / "tokenizer.json").is_file():
        return Tokenizer()
    settings = read_json(folder / "tokenizer_config.json")
    older = read_json(folder / "special_tokens_map.json")
    if "added_tokens_decoder" in settings:
        settings = older | settings
    else:  # as in `transformers`, the files of its older releases then count for more
        added = read_json(folder / "added_tokens.json").items()
        settings |= older | {"added_tokens_decoder": {i: {"content": text} for text, i in added}}
    definition = _read_text(folder / "tokenizer.json")
    templates = read_json(folder / "chat_template.json") | settings
    with blaming(folder / "tokenizer_config.json", KeyError, TypeError, ValueError):
        return PretrainedTokenizer(
            definition, settings, _read_templates(folder, templates.get("chat_template"))
        )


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

    def extend(self, tokens: Sequence[int]) -> str:
        """The text that these tokens complete. Whole characters are decoded in one call."""
        if len(tokens) > 1:
            held, self._held = self._held, [*self._held, *tokens]
            if (text := self._held_text()) and _CUT_CHARACTER not in text:
                self._before, self._held = self._held, []
                return text
            self._held = held
        return "".join(map(self.add, tokens))

    def finish(self) -> str:
        """What is left, without a character that the end has cut."""
        return self._held_text().rstrip(_CUT_CHARACTER) if self._held else ""
