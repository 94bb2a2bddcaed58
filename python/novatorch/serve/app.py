"""The routes, who may use them, and how much."""

from __future__ import annotations

import asyncio
import contextlib
import json
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

import novatorch
from novatorch.dashboard.guard import is_from_another_site, names_loopback
from novatorch.serve.completions import ChatCompletion, Completion, Json, TextCompletion
from novatorch.serve.protocol import ApiError, ChatBody, CompletionBody
from novatorch.serve.worker import Piece, Worker

MAX_BODY_BYTES = 8 << 20
MAX_HELD_BYTES = 256 << 20  # of the bodies of all unanswered requests
BODY_SECONDS = 60
SMALL_BODY_BYTES = 4096  # such a body is quicker to read than to hand to a thread


def _json(value: Any, status: int = 200) -> Response:
    headers = {"retry-after": "1"} if status in (429, 503) else None
    return Response(json.dumps(value), status, headers, "application/json")


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ValidationError):
        # Of the errors for each type that a field may have, the deepest says most.
        first = max(error.errors(include_input=False), key=lambda one: len(one["loc"]))
        path = ".".join(str(part)[:100] for part in first["loc"] if "[" not in str(part))
        return ApiError(
            400, f"{path or 'The body'}: {first['msg']}", path.partition(".")[0] or None
        )
    if isinstance(error, HTTPException):
        return ApiError(error.status_code, error.detail)
    if isinstance(error, novatorch.OutOfMemoryError):
        return ApiError(503, "The model has too little free memory for this request.")
    return ApiError(400 if isinstance(error, ValueError) else 500, str(error))


def _error_response(error: Exception) -> Response:
    found = _as_api_error(error)
    return _json(found.body, found.status)


async def _handle(request: Request, error: Exception) -> Response:
    return _error_response(error)


def _too_busy() -> ApiError:
    return ApiError(429, "The queue is full; try again later.", code="rate_limit_exceeded")


class _Gate:
    """Refuses other sites, those without the key, and bodies past the limits."""

    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app, self._key = app, key
        self._held_bytes = 0

    def _check(self, headers: Headers) -> None:
        if is_from_another_site(headers) or (self._key is None and not names_loopback(headers)):
            raise ApiError(403, "This request comes from another site, or does not name localhost.")
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        if self._key is not None and not (
            scheme.lower() == "bearer"
            and secrets.compare_digest(offered.encode(), self._key.encode())
        ):
            raise ApiError(401, "The API key is missing or wrong.", code="invalid_api_key")

    def _check_size(self, size: int, more: int) -> None:
        if size > MAX_BODY_BYTES:
            raise ApiError(413, f"A body may have at most {MAX_BODY_BYTES} bytes.")
        if self._held_bytes + more > MAX_HELD_BYTES:
            raise _too_busy()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers, size = Headers(scope=scope), 0
        try:
            self._check(headers)
            declared = int(headers.get("content-length", 0))
            self._check_size(declared, declared)
        except ApiError as error:
            return await _error_response(error)(scope, receive, send)

        async def receive_within_limits() -> Any:
            nonlocal size
            message = await receive()
            if more := len(message.get("body", b"")):
                self._check_size(size + more, more)
                size += more
                self._held_bytes += more
            return message

        try:
            await self._app(scope, receive_within_limits, send)
        finally:
            self._held_bytes -= size


class _Reply(Response):
    """Runs a completion's job for as long as its client stays."""

    def __init__(self, completion: Completion, max_queue: int) -> None:
        super().__init__()
        self._completion, self._max_queue = completion, max_queue
        self._unfinished, self._has_started = len(completion.job.prompts), False

    async def _next_pieces(self) -> list[Piece]:
        news = self._completion.job.news
        pieces = []
        for item in [await news.get(), *(news.get_nowait() for _ in range(news.qsize()))]:
            if isinstance(item, Exception):
                raise item
            pieces.append(item)
            self._unfinished -= item.finish_reason is not None
        return pieces

    async def _whole(self) -> Response:
        completion, pieces = self._completion, []
        while self._unfinished:
            pieces += await self._next_pieces()

        def write() -> Response:
            choices = [choice for piece in sorted(pieces) for choice in completion.take(piece)]
            return _json(completion.reply(choices, usage=completion.usage()))

        return (
            write() if completion.job.sampling.logprobs is None else await asyncio.to_thread(write)
        )

    async def _send_events(self, send: Send, values: list[Json], is_last: bool = False) -> None:
        """The status waits for the first event, so that an early error can have its own."""
        if not self._has_started:
            headers = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-cache")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            self._has_started = True
        events = [*map(json.dumps, values), *(["[DONE]"] if is_last else [])]
        body = "".join(f"data: {event}\n\n" for event in events).encode()
        await send({"type": "http.response.body", "body": body, "more_body": not is_last})

    async def _stream(self, send: Send) -> None:
        completion, options = self._completion, self._completion.body.stream_options
        counts = {"usage": None} if options and options.include_usage else {}
        while self._unfinished:
            choices = [one for piece in await self._next_pieces() for one in completion.take(piece)]
            await self._send_events(send, [completion.reply([one], **counts) for one in choices])
        last = [completion.reply([], usage=completion.usage())] if counts else []
        await self._send_events(send, last, is_last=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        worker, job = self._completion.worker, self._completion.job
        if worker.held + len(job.prompts) > self._max_queue:
            return await _error_response(_too_busy())(scope, receive, send)

        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            job.news.put_nowait(ClientDisconnect())

        watching = asyncio.create_task(watch())
        worker.submit(job)
        try:
            await (
                self._stream(send) if job.streams else (await self._whole())(scope, receive, send)
            )
        except ClientDisconnect:
            pass
        except Exception as error:
            with contextlib.suppress(OSError):  # the client has left too
                if self._has_started:
                    await self._send_events(send, [_as_api_error(error).body], is_last=True)
                else:
                    await _error_response(error)(scope, receive, send)
        finally:
            watching.cancel()
            worker.cancel(job)


async def _read_body(request: Request) -> bytes:
    try:
        async with asyncio.timeout(BODY_SECONDS):
            return b"".join([chunk async for chunk in request.stream()])
    except (TimeoutError, ClientDisconnect):
        raise ApiError(408, f"The body did not arrive within {BODY_SECONDS} s.") from None


def make_app(workers: Mapping[str, Worker], key: str | None, max_queue: int) -> ASGIApp:
    """With a key, every request must bring it. Each model holds at most `max_queue` choices."""
    app = FastAPI(openapi_url=None)
    for kind in ApiError, ValueError, HTTPException, Exception:
        app.add_exception_handler(kind, _handle)

    def worker_named(name: str) -> Worker:
        if name not in workers:
            message = f"There is no model {name[:200]!r}; choose from {list(workers)}."
            raise ApiError(404, message, "model", "model_not_found")
        return workers[name]

    def describe(worker: Worker) -> Json:
        facts = {"id": worker.name, "object": "model", "created": worker.created}
        return facts | {"owned_by": "novatorch", "max_model_len": worker.max_length}

    async def complete(request: Request, form: Any, kind: Callable[..., Completion]) -> Response:
        raw = await _read_body(request)
        is_small = len(raw) <= SMALL_BODY_BYTES
        body = (
            form.model_validate_json(raw)
            if is_small
            else await asyncio.to_thread(form.model_validate_json, raw)
        )
        worker, choices = worker_named(body.model), len(body.prompts()) * (body.n or 1)
        if choices > max_queue:
            raise ApiError(400, f"A request may ask for at most {max_queue} choices.", "n")
        if worker.held + choices > max_queue:
            raise _too_busy()
        if is_small and kind is TextCompletion and body.response_format is None:
            return _Reply(kind(worker, body), max_queue)
        return _Reply(await asyncio.to_thread(kind, worker, body), max_queue)

    async def complete_text(request: Request) -> Response:
        return await complete(request, CompletionBody, TextCompletion)

    async def complete_chat(request: Request) -> Response:
        return await complete(request, ChatBody, ChatCompletion)

    # Plain routes, since these read their own bodies, and each request must be cheap.
    app.add_route("/v1/completions", complete_text, ["POST"])
    app.add_route("/v1/chat/completions", complete_chat, ["POST"])

    @app.get("/v1/models")
    async def list_models() -> Response:
        return _json({"object": "list", "data": [describe(one) for one in workers.values()]})

    @app.get("/v1/models/{name:path}")
    async def describe_model(name: str) -> Response:
        return _json(describe(worker_named(name)))

    return _Gate(app, key)
