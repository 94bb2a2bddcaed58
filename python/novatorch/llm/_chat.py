"""Chat templates, which turn messages into the text that a model was trained on."""

from __future__ import annotations

import functools
import json
import time
from typing import Any

import jinja2
from jinja2 import TemplateError
from jinja2.ext import Extension
from jinja2.sandbox import ImmutableSandboxedEnvironment

__all__ = ["TemplateError", "render"]

if tuple(map(int, jinja2.__version__.split(".")[:3])) < (3, 1, 6):
    raise ImportError(f"a template could leave the sandbox of Jinja {jinja2.__version__}")


class _Generation(Extension):
    """{% generation %} marks the assistant's words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Any) -> Any:
        line = next(parser.stream).lineno
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


def _refuse(message: str) -> None:
    raise ValueError(f"the chat template refuses these messages: {message}")


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@functools.lru_cache(16)
def _compiled(template: str) -> Any:
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    jinja.globals.update(raise_exception=_refuse, strftime_now=time.strftime)
    jinja.filters["tojson"] = _to_json
    return jinja.from_string(template)


def render(template: str, variables: dict[str, Any]) -> str:
    """The template comes with a checkpoint, so it runs in a sandbox."""
    return str(_compiled(template).render(variables))
