"""The generation loop, for requests that come and go. The work is done by src/llm/engine.c."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import novatorch
from novatorch import _C, Tensor, nn
from novatorch._core._decoder_layers import stepping
from novatorch.gpt import GPT
from novatorch.llm import _binding
from novatorch.llm.request import Constraint, Request, Sampling
from novatorch.llm.tokenizer import Tokenizer

Rows = Sequence[Sequence[int]]
MAX_REQUESTS = 512  # that run at once in one call of `generate`


class EngineStats(NamedTuple):
    running: int
    waiting: int
    max_length: int  # of a text
    cache_tokens: int
    used_cache_tokens: int
    # These count from the engine's start.
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    preemptions: int


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    if training:
        model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


class Engine:
    """Continues any number of prompts together, on a paged KV cache and the model's live weights.

    At most `max_requests` run at once, and a step reads at most `max_step_tokens`. A text has at
    most `max_length` tokens, and the cache holds at most `cache_tokens`. By default they follow
    from the device, the model and the free memory. One thread may use it at a time.

    It follows writes to the parameters at once. Whenever it has no requests it also follows hooks,
    replaced layers and a move to another device, unless `follows_layers` is off to save that check.
    """

    def __init__(
        self,
        model: GPT,
        max_requests: int | None = None,
        max_step_tokens: int | None = None,
        max_length: int | None = None,
        cache_tokens: int | None = None,
        *,
        follows_layers: bool = True,
    ) -> None:
        self.model, self._follows_layers = model, follows_layers
        self._sizes = [
            size or 0 for size in (max_requests, max_step_tokens, max_length, cache_tokens)
        ]
        self._requests: dict[int, Request] = {}
        self._outline: Any = None
        self._follow_model()

    def _follow_model(self) -> None:
        model = self.model
        named = _binding.state_of(model)
        state = list(named.values())
        like = next(x for x in state if x.is_floating_point())
        in_c = _binding.runs_in_c(model)
        uses_cache = in_c or _binding.can_cache(model)
        outline = in_c, uses_cache, like.dtype, like.device, [*map(id, state)] if in_c else None
        if outline == self._outline:
            return
        self._handle = self._outline = None  # the old cache must not count against the new one
        if in_c:
            self._handle = _C.engine_new(_binding.bind(model.config, named), *self._sizes)
        else:
            config = _binding.config_to_c(model.config)
            self._handle = _C.engine_new_custom(
                config, like.dtype, like.device, uses_cache, *self._sizes
            )
        self._outline, self._in_c, self._uses_cache = outline, in_c, uses_cache
        self._state = state if in_c else None  # so that no other tensor gets one of their ids

    def submit(
        self,
        prompts: Rows,
        sampling: Sampling | None = None,
        *,
        stream: bool = False,
        constraint: Callable[[], Constraint] | None = None,
        generator: novatorch.Generator | None = None,
        slides: bool = False,
    ) -> list[Request]:
        """Queue a request for each prompt of token ids, or after an error none.

        With `stream`, steps report each token, and otherwise only the end. `constraint` makes one
        for each request. `generator` serves where there is no seed. A request that `slides` goes
        on past the context, and sees the last tokens that fit.
        """
        if self._follows_layers and not self._requests:
            self._follow_model()
        s: Sampling = sampling or getattr(self.model, "sampling", None) or Sampling()
        if not s.repetition_penalty > 0:
            raise ValueError(f"generate: repetition_penalty is {s.repetition_penalty}; 1 is none")
        tokenizer = getattr(self.model, "tokenizer", None) or Tokenizer()
        requests = [Request(prompt, s, tokenizer, stream) for prompt in prompts]
        for request in requests:
            request._constraint = constraint() if constraint else None
        groups: list[tuple[list[Request], Any]] = [(requests, s.seed)] if requests else []
        if isinstance(s.seed, Sequence):
            if len(s.seed) != len(requests):
                raise ValueError(f"generate: got {len(s.seed)} seeds for {len(requests)} prompts")
            groups = [([request], seed) for request, seed in zip(requests, s.seed, strict=True)]
        try:
            for group, seed in groups:
                seeded = generator if seed is None else novatorch.Generator().manual_seed(seed)
                self._queue(group, s, seeded, slides)
        except BaseException:
            for request in requests:
                self.cancel(request)
            raise
        return requests

    def _queue(self, group: list[Request], s: Sampling, generator: Any, slides: bool) -> None:
        stop_tokens = (
            getattr(self.model, "stop_tokens", ()) if s.stop_tokens is None else s.stop_tokens
        )
        first = _C.engine_submit(
            self._handle,
            list(itertools.chain.from_iterable(request.prompt for request in group)),
            [len(request.prompt) for request in group],
            s.max_new_tokens,
            list(stop_tokens),
            s.temperature,
            s.top_k,
            s.top_p,
            s.min_p,
            generator,
            s.repetition_penalty,
            s.presence_penalty,
            s.frequency_penalty,
            list(s.logit_bias),
            list(s.logit_bias.values()),
            s.logprobs,
            s.prompt_logprobs,
            group[0]._streams,
            group[0]._constraint is not None,
            slides,
        )
        for number, request in enumerate(group, first):
            request._id, self._requests[number] = number, request
        for request in group:
            if request._constraint:
                _C.engine_allow(self._handle, request._id, request._constraint.allowed())

    def _drop(self, request: Request) -> None:
        if self._requests.get(request._id) is request:
            del self._requests[request._id]
            _C.engine_cancel(self._handle, request._id)

    def cancel(self, request: Request) -> None:
        """End a request and free its pages. One that has ended is left alone."""
        self._drop(request)
        request.finish_reason = request.finish_reason or "cancelled"

    def _run_modules(self, tokens: Tensor, positions: Tensor, wanted: Tensor) -> Tensor | None:
        model = self.model
        layers = {block.attention for block in model.blocks} if self._uses_cache else set()
        outer = stepping.set((self._handle, layers))
        try:
            with _evaluating(model):
                if self._uses_cache:
                    states = model._states_at(tokens[None], positions)
                else:
                    states = model.hidden_states(tokens[None])
                return model._logits_of(states[0].index_select(0, wanted))
        except novatorch.OutOfMemoryError:
            return None
        finally:
            stepping.reset(outer)

    def step(self) -> list[Request]:
        """Run one step, and return the requests that have news. One that fails harms no other."""
        news = []
        for number, tokens, scores, cached, finish in _C.engine_step(
            self._handle, None if self._in_c else self._run_modules
        ):
            request = self._requests[number]
            try:
                request._take(tokens, scores, cached, finish)
                if request._constraint and not request.finish_reason:
                    request._constraint.accept(tokens[-1])
                    _C.engine_allow(self._handle, number, request._constraint.allowed())
            except Exception as error:  # of its tokenizer or its constraint
                request._fail(error)
            if request.finish_reason:
                self._drop(request)
            news.append(request)
        return news

    def __len__(self) -> int:
        """The number of requests that have not ended."""
        return len(self._requests)

    def stats(self) -> EngineStats:
        """Its queue, its cache and its totals."""
        return EngineStats(*_C.engine_stats(self._handle))

    def run(self) -> Iterator[Request]:
        """Step until no request is left, and yield each that has news. Its error is raised."""
        while self._requests:
            for request in self.step():
                if request.error:
                    raise request.error
                yield request


def engine_for(model: GPT, prompts: Rows, max_new_tokens: int) -> Engine:
    """One that is no larger than these prompts need."""
    longest = max(map(len, prompts), default=0) + max(max_new_tokens, 1)
    count = max(min(len(prompts), MAX_REQUESTS), 1)
    longest = min(longest, model.config.max_seq_len)
    return Engine(model, count, max_length=longest, follows_layers=False)


def continue_tensor(
    model: GPT, tokens: Any, sampling: Sampling, generator: novatorch.Generator | None = None
) -> Tensor:
    """`GPT.generate`."""
    prompt = _C.as_ids(novatorch.as_tensor(tokens, device=next(model.parameters()).device))
    if prompt.ndim not in (1, 2):
        raise ValueError(
            f"generate: got tokens {list(prompt.shape)}; pass [batch, length] or [length]"
        )
    rows = (prompt[None] if prompt.ndim == 1 else prompt).tolist()
    engine = engine_for(model, rows, sampling.max_new_tokens)
    requests = engine.submit(
        rows, sampling.updated(stop_tokens=()), generator=generator, slides=True
    )
    list(engine.run())
    new = prompt.new_tensor([request.tokens for request in requests])
    return novatorch.cat([prompt, new.reshape(*prompt.shape[:-1], sampling.max_new_tokens)], -1)
