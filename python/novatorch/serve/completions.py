"""From the body of a request to a job, and from its pieces to the choices of the reply."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Callable
from functools import cache
from typing import Any

from novatorch.llm.request import Sampling, Score
from novatorch.serve import grammar, tools
from novatorch.serve.protocol import ApiError, Body, ChatBody, CompletionBody, Message, Tool
from novatorch.serve.worker import Job, Piece, Worker

Json = dict[str, Any]
LOWEST_LOGPROB = -9999.0  # as at OpenAI, since JSON has no infinity
# On average. A longer text is refused unread, since a tokenizer takes time and much memory.
MAX_TOKEN_CHARACTERS = 32
_OUR_VARIABLES = {"self", "messages", "tools"}


class Completion:
    """One exchange. A subclass reads its body, and gives a choice its form."""

    kind, chunk_kind, id_prefix = "", "", ""

    def __init__(self, worker: Worker, body: Body) -> None:
        self.worker, self.model, self.body = worker, worker.model, body
        self.copies = body.n or 1
        self._token_text: Callable[[int], str] = cache(self.model.tokenizer.token_text)
        self._id, self._created = self.id_prefix + uuid.uuid4().hex, int(time.time())
        self._latest: dict[int, Piece] = {}
        self.job: Job

    def _too_long(self, what: str, param: str) -> ApiError:
        message = f"The maximum context length is {self.worker.max_length} tokens, and {what}."
        return ApiError(400, message, param, "context_length_exceeded")

    def _encode(self, text: str, add_special_tokens: bool, param: str) -> list[int]:
        if len(text) > MAX_TOKEN_CHARACTERS * self.worker.max_length:
            raise self._too_long(f"the prompt has {len(text)} characters", param)
        return self.model.tokenizer.encode(text, add_special_tokens)

    def _make_job(
        self,
        prompts: list[list[int]],
        param: str,
        most: int | None,
        end_tokens: list[int],
        rules: list[str],
        **scoring: Any,
    ) -> None:
        """Without `most`, the reply may fill the context."""
        longest = max(map(len, prompts))
        if longest + (1 if most is None else most) > self.worker.max_length:
            asked = "" if most is None else f" and {most} more were asked for"
            raise self._too_long(f"the prompt has {longest}{asked}", param)
        sampling: Sampling = self.body.sampling(self.model.sampling, end_tokens).updated(
            max_new_tokens=self.worker.max_length - longest if most is None else most, **scoring
        )
        if rules and self.body.ignore_eos:
            raise ApiError(400, "Constrained output must be able to end.", "ignore_eos")
        constraint = grammar.constraint_for(self.model, rules, end_tokens) if rules else None
        rows = [prompt for prompt in prompts for _ in range(self.copies)]
        self.job = Job(rows, sampling, bool(self.body.stream), constraint)

    def _choices(self, piece: Piece, is_first: bool) -> list[Json]:
        raise NotImplementedError

    def take(self, piece: Piece) -> list[Json]:
        """In a stream, the choice of each chunk that the piece makes; else the whole choice."""
        is_first = piece.choice not in self._latest
        self._latest[piece.choice] = piece
        return [{"index": piece.choice} | choice for choice in self._choices(piece, is_first)]

    def usage(self) -> Json:
        firsts = range(0, len(self.job.prompts), self.copies)
        read = sum(len(self.job.prompts[i]) for i in firsts)
        written = sum(piece.token_count for piece in self._latest.values())
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {
                "cached_tokens": sum(self._latest[i].cached_tokens for i in firsts)
            },
        }

    def reply(self, choices: list[Json], **more: Any) -> Json:
        kind = self.chunk_kind if self.body.stream else self.kind
        head = {"id": self._id, "object": kind, "created": self._created, "model": self.worker.name}
        return head | {"choices": choices} | more


class TextCompletion(Completion):
    kind = chunk_kind = "text_completion"
    id_prefix = "cmpl-"
    body: CompletionBody

    def __init__(self, worker: Worker, body: CompletionBody) -> None:
        super().__init__(worker, body)
        self._given: list[Any] = body.prompts()
        self._offsets: dict[int, int] = {}
        prompts = [self._read(prompt) for prompt in self._given]
        rule = grammar.rule_for(body.response_format)
        self._make_job(
            prompts,
            "prompt",
            16 if body.max_tokens is None else body.max_tokens,
            self.model.stop_tokens + (self.model.tokenizer.end() if rule else []),
            [rule] if rule else [],
            logprobs=body.logprobs,
            prompt_logprobs=bool(body.echo) and body.logprobs is not None,
        )

    def _read(self, prompt: str | list[int]) -> list[int]:
        if isinstance(prompt, str):
            prompt = self._encode(prompt, True, "prompt") or self.model.tokenizer.start()
        if not prompt or max(prompt) >= self.model.config.vocab_size:
            most = self.model.config.vocab_size - 1
            raise ApiError(
                400, f"A prompt needs at least one token, each from 0 to {most}.", "prompt"
            )
        return prompt

    def _likeliest(self, score: Score) -> dict[str, float]:
        """Several tokens may have one text, which then stands for the likeliest."""
        found: dict[str, float] = {}
        for token, logprob in (score.alternatives | {score.token: score.logprob}).items():
            found.setdefault(self._token_text(token), max(logprob, LOWEST_LOGPROB))
        return found

    def _logprobs(self, choice: int, unscored: list[int], scores: list[Score]) -> Json:
        texts = [self._token_text(token) for token in (*unscored, *(s.token for s in scores))]
        offsets = []
        for text in texts:
            offsets.append(self._offsets.get(choice, 0))
            self._offsets[choice] = offsets[-1] + len(text)
        nothing = [None] * len(unscored)
        return {
            "tokens": texts,
            "token_logprobs": [*nothing, *(max(s.logprob, LOWEST_LOGPROB) for s in scores)],
            "top_logprobs": [*nothing, *map(self._likeliest, scores)],
            "text_offset": offsets,
        }

    def _choices(self, piece: Piece, is_first: bool) -> list[Json]:
        text, scores, unscored, logprobs = piece.text, piece.scores, [], None
        if is_first and self.body.echo:
            given = self._given[piece.choice // self.copies]
            text = (given if isinstance(given, str) else self.model.tokenizer.decode(given)) + text
            scores, unscored = piece.prompt_scores + scores, self.job.prompts[piece.choice][:1]
        if self.body.logprobs is not None:
            logprobs = self._logprobs(piece.choice, unscored, scores)
        choice = {"text": text, "logprobs": logprobs, "finish_reason": piece.finish_reason}
        return [choice] if any(choice.values()) else []


def _for_template(message: Message) -> Json:
    """Templates take the text in one piece, and the arguments of a call as an object."""
    found: Json = message.model_dump(exclude_none=True)
    parts = message.content or ""
    found["content"] = parts if isinstance(parts, str) else "\n".join(part.text for part in parts)
    found["role"] = "system" if message.role == "developer" else message.role
    if not message.tool_calls:
        found.pop("tool_calls", None)
    for call in found.get("tool_calls", ()):
        try:
            call["function"]["arguments"] = json.loads(call["function"]["arguments"] or "{}")
        except (ValueError, RecursionError):
            raise ApiError(400, "The arguments of a tool call are not JSON.", "messages") from None
    return found


class ChatCompletion(Completion):
    kind, chunk_kind, id_prefix = "chat.completion", "chat.completion.chunk", "chatcmpl-"
    body: ChatBody

    def __init__(self, worker: Worker, body: ChatBody) -> None:
        super().__init__(worker, body)
        if body.top_logprobs and not body.logprobs:
            raise ApiError(400, "top_logprobs needs logprobs to be true.", "top_logprobs")
        offered = [] if body.tool_choice == "none" else [tool.function for tool in body.tools or ()]
        if isinstance(body.tool_choice, Tool):
            offered = [one for one in offered if one.name == body.tool_choice.function.name]
        must_call = body.tool_choice not in (None, "none", "auto")
        if must_call and not offered:
            raise ApiError(400, "tool_choice asks for a tool that is not in tools.", "tool_choice")
        rules = [] if must_call else [*filter(None, [grammar.rule_for(body.response_format)])]
        if must_call or rules:
            rules += map(tools.rule_for_call, offered)
        self._names = {function.name for function in offered}
        self._readers: dict[int, tools.CallReader] = {}
        self._make_job(
            [self._encode(self._render(), False, "messages")],
            "messages",
            body.max_tokens if body.max_completion_tokens is None else body.max_completion_tokens,
            self.model.stop_tokens + self.model.tokenizer.end(),
            rules,
            logprobs=(body.top_logprobs or 0) if body.logprobs else None,
        )

    def _render(self) -> str:
        variables = self.body.chat_template_kwargs or {}
        if _OUR_VARIABLES & variables.keys():
            raise ApiError(400, "messages and tools have their own fields.", "chat_template_kwargs")
        messages = [_for_template(message) for message in self.body.messages]
        listed = [tool.model_dump(exclude_none=True) for tool in self.body.tools or ()]
        listed = [tool for tool in listed if tool["function"]["name"] in self._names]
        render = self.model.tokenizer.apply_chat_template
        try:
            text = render(messages, tools=listed or None, **variables)
            if not listed or text != render(messages, **variables):
                return text
            messages[0]["content"] = f"{tools.instructions(listed)}\n\n{messages[0]['content']}"
            return render(messages, **variables)
        except (TypeError, LookupError, AttributeError) as error:
            raise ApiError(
                400, f"The chat template cannot use these messages: {error}", "messages"
            ) from None

    def _entry(self, token: int, logprob: float) -> Json:
        text = self._token_text(token)
        whole = None if "\ufffd" in text else list(text.encode())  # or it is part of a character
        return {"token": text, "logprob": max(logprob, LOWEST_LOGPROB), "bytes": whole}

    def _logprobs(self, scores: list[Score]) -> Json | None:
        entries = [
            self._entry(score.token, score.logprob)
            | {"top_logprobs": [self._entry(*other) for other in score.alternatives.items()]}
            for score in scores
        ]
        return {"content": entries} if self.body.logprobs else None

    def _choices(self, piece: Piece, is_first: bool) -> list[Json]:
        if is_first:
            self._readers[piece.choice] = tools.CallReader(self._names)
        text, reason = self._readers[piece.choice].add(piece.text), piece.finish_reason
        rest, calls = self._readers[piece.choice].finish() if reason else ("", [])
        if self.body.parallel_tool_calls is False:
            calls = calls[:1]
        if calls and reason == "stop":
            reason = "tool_calls"
        text, logprobs = text + rest, self._logprobs(piece.scores)
        if not self.body.stream:
            message: Json = {"role": "assistant", "content": text}
            if calls:
                message |= {"content": text.strip() or None, "tool_calls": calls}
            return [{"message": message, "logprobs": logprobs, "finish_reason": reason}]
        chunks: list[Json] = [{"delta": {"role": "assistant", "content": ""}}] if is_first else []
        if text or piece.scores:
            chunks.append({"delta": {"content": text}, "logprobs": logprobs})
        chunks += [{"delta": {"tool_calls": [{"index": i} | call]}} for i, call in enumerate(calls)]
        if reason:
            chunks.append({"delta": {}, "finish_reason": reason})
        return [{"logprobs": None, "finish_reason": None} | chunk for chunk in chunks]
