"""Continue a prompt with a language model.

MODEL is a name on the Hugging Face hub, such as HuggingFaceTB/SmolLM2-135M-Instruct, a folder with
a checkpoint of `transformers`, or a folder from `novatorch train`.
"""

from __future__ import annotations

import argparse
from typing import Any

import novatorch
from novatorch.cli import CommandError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("prompt", metavar="PROMPT", nargs="?", help="with --chat, leave it out for a conversation")
    add("--chat", action="store_true", help="answer the prompt, through the chat template")
    add("--max-new-tokens", type=int, default=200, metavar="N", help="(default: 200)")
    add("--temperature", type=float, help="0 is greedy (default: the checkpoint's, or 0.8)")
    add("--top-k", type=int, metavar="K", help="draw only among the K likeliest tokens")
    add("--top-p", type=float, metavar="P", help="or among the fewest that add up to P")
    add("--seed", type=int, help="to repeat a sample")
    add_loading_arguments(parser)


def add_loading_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if one is usable)")
    add("--dtype", choices=["bfloat16", "float16", "float32"])
    add("--quantize", metavar="FORMAT", help="pack the weights as int8, fp8, fp6 or int4")


def _write(model: Any, prompt: Any, arguments: argparse.Namespace) -> str:
    settings = {
        name: getattr(arguments, name)
        for name in ("max_new_tokens", "temperature", "top_k", "top_p", "seed")
    }
    pieces, text = model.stream(prompt, **settings), ""
    print(prompt if isinstance(prompt, str) else "", end="")
    for piece in pieces:
        print(piece, end="", flush=True)
        text += piece
    print()
    return text


def _converse(model: Any, arguments: argparse.Namespace) -> None:
    messages = []
    while True:
        try:
            messages.append({"role": "user", "content": input("> ")})
        except EOFError:
            return
        messages.append({"role": "assistant", "content": _write(model, messages, arguments)})


def run(arguments: argparse.Namespace) -> None:
    try:
        dtype = arguments.dtype and getattr(novatorch, arguments.dtype)
        model = novatorch.llm.load(arguments.model, arguments.device, dtype, arguments.quantize)
        if arguments.temperature is None and model.sampling.temperature == 1:
            arguments.temperature = 0.8
        if not arguments.chat:
            _write(model, arguments.prompt or "", arguments)
        elif arguments.prompt is None:
            _converse(model, arguments)
        else:
            _write(model, [{"role": "user", "content": arguments.prompt}], arguments)
    except (OSError, ValueError, RuntimeError, ImportError) as error:
        raise CommandError(str(error)) from None
