"""What is asked of the engine, and what comes back."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import novatorch
from novatorch.llm.tokenizer import TextStream, Tokenizer

MAX_ALTERNATIVES = 20
_SCORE = struct.Struct(f"if{MAX_ALTERNATIVES}i{MAX_ALTERNATIVES}f")  # nt_token_score
_UNFINISHED, _STOP, _LENGTH, _NAN, _MEMORY = range(5)  # nt_finish


@dataclass(frozen=True)
class Sampling:
    """How a prompt is continued. Penalties and biases apply first, then the rest in this order."""

    max_new_tokens: int = 100
    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0
    min_p: float = 0.0  # of the likeliest token's probability
    repetition_penalty: float = 1.0  # for the tokens of the prompt too
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    seed: int | Sequence[int] | None = None  # one, or one for each prompt
    stop: str | Sequence[str] = ()  # the text ends before the first of these
    stop_tokens: Sequence[int] | None = None  # the model's, if None
    logprobs: int | None = None  # scores each new token, with so many alternatives
    prompt_logprobs: bool = False  # scores the prompt's tokens too

    def updated(self, **settings: Any) -> Sampling:
        """A copy with those of the settings that are not None."""
        return replace(self, **{name: x for name, x in settings.items() if x is not None})


class Score(NamedTuple):
    """Log-probabilities are the model's own, before temperature, penalties and filters."""

    token: int
    logprob: float
    alternatives: dict[int, float]  # the likeliest tokens, best first


class Constraint(Protocol):
    """Decides which tokens may come next, for one request."""

    def allowed(self) -> bytes:
        """Bit t % 8 of byte t // 8 allows token t. The length is whole words of four bytes."""

    def accept(self, token: int) -> None:
        """Takes the token that was drawn."""


class Request:
    """One prompt in an engine. It grows with each step that reports it.

    `tokens` are the new ones, and end with the stop token if there was one. `scores` has a Score
    for each of them, and `prompt_scores` for the prompt from its second token on, if they were
    asked for. `finish_reason` is None, "stop", "length", "cancelled", or "error" with `error` set.
    """

    def __init__(
        self, prompt: Sequence[int], sampling: Sampling, tokenizer: Tokenizer, streams: bool
    ) -> None:
        self.prompt, self.sampling = list(prompt), sampling
        self.tokens: list[int] = []
        self.scores: list[Score] = []
        self.prompt_scores: list[Score] = []
        self.cached_tokens = 0  # of the prompt, which the cache already had
        self.finish_reason: str | None = None
        self.error: Exception | None = None
        self._id = -1
        self._constraint: Constraint | None = None
        self._stops = [sampling.stop] if isinstance(sampling.stop, str) else list(sampling.stop)
        if not all(self._stops):
            raise ValueError("generate: a stop string is empty")
        self._streams = streams or bool(self._stops)
        self._decoder = TextStream(tokenizer, self.prompt)
        self._text, self._decoded, self._has_stop_token = "", 0, False
        self._is_text_whole = False

    @property
    def tokens_before_stop(self) -> list[int]:
        """The new tokens, without the stop token."""
        return self.tokens[: len(self.tokens) - self._has_stop_token]

    def _decode(self) -> None:
        if self._is_text_whole:
            return
        end = len(self.tokens) - self._has_stop_token
        self._text += self._decoder.extend(self.tokens[self._decoded : end])
        self._decoded = end
        if self.finish_reason:
            self._text += self._decoder.finish()
            self._is_text_whole = True

    @property
    def text(self) -> str:
        """The new text so far. It never shrinks: what may become a stop string is held back."""
        self._decode()
        if self.finish_reason or not self._stops:
            return self._text
        held = max(overlap(self._text, stop) for stop in self._stops)
        return self._text[: len(self._text) - held]

    def _cut_at_stop_string(self) -> None:
        known = len(self._text)
        self._decode()
        places = (self._text.find(stop, max(known - len(stop) + 1, 0)) for stop in self._stops)
        if (first := min((place for place in places if place >= 0), default=None)) is not None:
            self._text, self._is_text_whole, self.finish_reason = self._text[:first], True, "stop"

    def _take_scores(self, packed: bytes) -> None:
        count = self.sampling.logprobs or 0
        of_prompt = len(self.prompt) - 1 if self.sampling.prompt_logprobs else 0
        for token, logprob, *rest in _SCORE.iter_unpack(packed):
            pairs = zip(rest[:count], rest[MAX_ALTERNATIVES:], strict=False)
            score = Score(token, logprob, {other: value for other, value in pairs if other >= 0})
            (self.prompt_scores if len(self.prompt_scores) < of_prompt else self.scores).append(
                score
            )

    def _fail(self, error: Exception) -> None:
        self.finish_reason, self.error = "error", error

    def _take(self, tokens: Sequence[int], scores: bytes, cached: int, finish: int) -> None:
        self.tokens += tokens
        self.cached_tokens = cached
        if scores:
            self._take_scores(scores)
        if finish in (_STOP, _LENGTH):
            self._has_stop_token = finish == _STOP
            self.finish_reason = "stop" if finish == _STOP else "length"
        elif finish == _NAN:
            self._fail(
                RuntimeError(
                    "sample: the logits hold NaN or infinity, or all are minus infinity; "
                    "check the weights, or use a wider dtype"
                )
            )
        elif finish == _MEMORY:
            self._fail(novatorch.OutOfMemoryError("generate: there is too little free memory"))
        if self._stops and not self.error:
            self._cut_at_stop_string()


def overlap(text: str, stop: str) -> int:
    """The length of the longest end of the text with which `stop` starts."""
    start = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) - start if start >= 0 else 0
