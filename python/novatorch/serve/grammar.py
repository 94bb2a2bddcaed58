"""Output that follows a grammar, through llguidance."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

from novatorch.llm import LanguageModel
from novatorch.llm.request import Constraint
from novatorch.serve.protocol import ApiError, ResponseFormat

# With free white space, a model can go on writing nothing but that.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def json_rule(schema: dict[str, Any]) -> str:
    """In llguidance's Lark syntax."""
    return f"%json {json.dumps(schema | {'x-guidance': _LAYOUT})}"


def rule_for(wanted: ResponseFormat | None) -> str | None:
    if wanted is None or wanted.type == "text":
        return None
    if wanted.type == "json_object":
        return json_rule({"type": "object"})
    if wanted.json_schema is None:
        raise ApiError(400, "This response_format needs a json_schema.", "response_format")
    return json_rule(wanted.json_schema.definition)


@functools.cache
def _vocabulary(model: LanguageModel, end_tokens: tuple[int, ...]) -> Any:
    import llguidance

    engine = getattr(model.tokenizer, "_engine", None)
    if engine is None or not end_tokens:
        raise ValueError("the model needs a tokenizer.json and a token that ends a text")
    size = max(model.config.vocab_size, engine.get_vocab_size())
    return llguidance.LLTokenizer(engine.to_str(), size, list(end_tokens))


class _Matcher:
    def __init__(self, start: Any, vocabulary: int) -> None:
        self._matcher, self._bytes = start.deep_copy(), (vocabulary + 31) // 32 * 4

    def allowed(self) -> bytes:
        bits: bytes = self._matcher.compute_bitmask()
        if self._matcher.is_error():
            raise ValueError(f"The grammar cannot be followed: {self._matcher.get_error()}")
        return bits[: self._bytes]

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)


def constraint_for(
    model: LanguageModel, rules: list[str], end_tokens: list[int]
) -> Callable[[], Constraint]:
    """The output is any one of the rules, and then an end token."""
    import llguidance

    names = [f"choice_{i}" for i in range(len(rules))]
    lines = [f"start: {' | '.join(names)}", *map("{}: {}".format, names, rules)]
    size = model.config.vocab_size
    try:
        vocabulary = _vocabulary(model, tuple(sorted({t for t in end_tokens if 0 <= t < size})))
    except ValueError as error:
        raise ApiError(400, f"This model's output cannot be constrained: {error}") from None
    grammar = llguidance.LLMatcher.grammar_from_lark("\n".join(lines))
    start = llguidance.LLMatcher(vocabulary, grammar, log_level=0)
    if start.is_error():
        raise ApiError(400, f"The schema cannot be used: {start.get_error()[:1000]}")
    return functools.partial(_Matcher, start, size)
