"""Tool calls in a model's text.

Models write a call as a JSON object with a name and arguments. Qwen and SmolLM3 put each between
<tool_call> tags. Llama 3 and Mistral reply with nothing but such objects, or a list of them.
"""

from __future__ import annotations

import json
import re
import uuid
from typing import Any

from novatorch.llm.request import overlap
from novatorch.serve.grammar import json_rule
from novatorch.serve.protocol import Function

OPENING = "<tool_call>"
_BETWEEN_CALLS = re.compile(r"(?:</?tool_call>|[\s;,])*")


def instructions(tools: list[dict[str, Any]]) -> str:
    """For a model whose chat template has no place for tools."""
    listed = "\n".join(json.dumps(tool["function"]) for tool in tools)
    form = f'{OPENING}{{"name": NAME, "arguments": {{...}}}}</tool_call>'
    return f"You can call these functions:\n{listed}\nTo call one, write {form}"


def rule_for_call(function: Function) -> str:
    opening = json.dumps(f'{{"name": {json.dumps(function.name)}, "arguments": ')
    nothing = {"type": "object", "properties": {}, "additionalProperties": False}
    return f'{opening} {json_rule({"type": "object"} | (function.parameters or nothing))} "}}"'


def _calls_in(text: str, names: set[str]) -> list[dict[str, Any]]:
    """Empty unless the text is nothing but calls of these functions."""
    found: list[Any] = []
    end = 0
    while (match := _BETWEEN_CALLS.match(text, end)) and match.end() < len(text):
        try:
            value, end = json.JSONDecoder().raw_decode(text, match.end())
        except (ValueError, RecursionError):
            return []
        found += value if isinstance(value, list) else [value]
    calls = []
    for value in found:
        if not isinstance(value, dict) or str(value.get("name")) not in names:
            return []
        arguments = value.get("arguments", value.get("parameters", {}))
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        function = {"name": value["name"], "arguments": arguments}
        # Mistral's templates demand nine letters or digits.
        calls.append({"id": uuid.uuid4().hex[:9], "type": "function", "function": function})
    return calls


class CallReader:
    """Lets text through, and holds back what may be calls until the reply has ended."""

    def __init__(self, names: set[str]) -> None:
        self._names, self._held = names, ""
        self._has_content = False

    def add(self, text: str) -> str:
        if not self._names:
            return text
        self._held += text
        if not self._has_content and self._held.lstrip()[:1] in ("", "{", "["):
            return ""
        start = self._held.find(OPENING)
        if start < 0:
            start = len(self._held) - overlap(self._held, OPENING)
        content, self._held = self._held[:start], self._held[start:]
        self._has_content |= bool(content.strip())
        return content

    def finish(self) -> tuple[str, list[dict[str, Any]]]:
        """The rest of the text, and the calls."""
        calls = _calls_in(self._held, self._names)
        return "" if calls else self._held, calls
