"""Activation checkpointing: a function saves nothing, and runs again in the backward pass."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from novatorch import _C, cuda, random
from novatorch._core._nested import tensors_in
from novatorch._core._tensor import Tensor
from novatorch.amp.autocast_mode import current_autocast
from novatorch.autograd import enable_grad
from novatorch.autograd.graph import saved_tensors_hooks
from novatorch.backends.cuda import attention_settings
from novatorch.utils._selective import CheckpointPolicy as CheckpointPolicy
from novatorch.utils._selective import SelectiveCheckpointContext as SelectiveCheckpointContext
from novatorch.utils._selective import (
    create_selective_checkpoint_contexts as create_selective_checkpoint_contexts,
)

_early_stop = contextvars.ContextVar[bool]("early_stop")


class _AllRecomputed(Exception):
    """Ends a second run early."""


class CheckpointError(RuntimeError):
    """The second run of a checkpointed function did not repeat the first."""


def _with_packed_arguments(
    call: functools.partial[Any],
) -> tuple[Callable[[], Any], list[Tensor]]:
    """The same call, and the tensors that it holds. Its positional tensors count as saved, so
    hooks around `checkpoint`, such as those of `save_on_cpu`, get them and may let them go."""
    function, keywords, packer = call.func, call.keywords, _C._swap_packer(None)
    try:
        fetchers = {
            id(x): (packer(x.detach()), x.requires_grad)
            for x in {id(x): x for x in call.args if packer and type(x) is Tensor}.values()
        }
    finally:
        _C._swap_packer(packer)
    arguments = [(id(x), None if id(x) in fetchers else x) for x in call.args]

    def again() -> Any:
        fetched = {
            key: fetch().detach().requires_grad_(needed)
            for key, (fetch, needed) in fetchers.items()
        }
        return function(*(fetched.get(key, x) for key, x in arguments), **keywords)

    return again, tensors_in((arguments, keywords))


class _Recomputation:
    """Stands in for the tensors that one call saves, and makes them again when one is needed."""

    stops_early = debug = False

    def __init__(self, call: functools.partial[Any], keep_random: bool, context: Any) -> None:
        inputs = tensors_in((call.args, call.keywords))
        (self._call, held), self._context = _with_packed_arguments(call), context
        self._attention = attention_settings()
        self._versions = [(x, x._version) for x in held]
        self._autocasts = current_autocast("cpu"), current_autocast("cuda")
        devices = {"cpu", *(str(x.device) for x in inputs if x.is_cuda)} if keep_random else ()
        generators = map(random.Generator._default, devices)
        self._random_states = {generator: _C._generator_save(generator) for generator in generators}
        self._kinds: list[tuple[Any, ...]] = []
        self._tensors: dict[int, Tensor] = {}

    def pack(self, tensor: Tensor) -> int:
        self._kinds.append((tensor.shape, tensor.dtype))
        return len(self._kinds) - 1

    def unpack(self, position: int) -> Tensor:
        if position not in self._tensors:
            self._recompute()
        return self._tensors.pop(position)

    @contextlib.contextmanager
    def _modes_of_the_first_run(self) -> Iterator[None]:
        with random.fork_rng([g.device for g in self._random_states], bool(self._random_states)):
            for generator, state in self._random_states.items():
                _C._generator_load(generator, state)
            with enable_grad(), self._autocasts[0], self._autocasts[1], self._attention():
                yield

    def _recompute(self) -> None:
        if any(x._version != version for x, version in self._versions):
            raise CheckpointError("checkpoint: an input has been modified by an inplace operation")
        saved: list[tuple[Tensor, int]] = []

        def collect(tensor: Tensor) -> Tensor:
            saved.append((tensor, tensor._version))
            if self.stops_early and len(saved) == len(self._kinds):
                raise _AllRecomputed
            return tensor

        with (
            self._modes_of_the_first_run(),
            saved_tensors_hooks(collect, lambda tensor: tensor),
            self._context,
            contextlib.suppress(_AllRecomputed),
        ):
            self._call()
        kinds = [(x.shape, x.dtype) for x, _ in saved]
        if kinds != self._kinds:
            details = f"\nfirst: {self._kinds}\nsecond: {kinds}" if self.debug else ""
            raise CheckpointError(
                "checkpoint: the function saved other tensors the second time; it must do the same "
                f"work whenever it gets the same inputs{details}"
            )
        if any(x._version != version for x, version in saved):
            raise CheckpointError(
                "checkpoint: a tensor saved for backward has been modified by an inplace operation"
            )
        self._tensors = {position: x for position, (x, _) in enumerate(saved)}


def noop_context_fn() -> tuple[Any, Any]:
    """The default `context_fn`."""
    return contextlib.nullcontext(), contextlib.nullcontext()


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """Overrides `early_stop` for the calls of `checkpoint` inside the block."""
    token = _early_stop.set(enable)
    try:
        yield
    finally:
        _early_stop.reset(token)


def get_device_states(*args: Any) -> tuple[list[int], list[Tensor]]:
    """The GPU of each tensor that is on one, and the state of its generator."""
    devices = [x.get_device() for x in tensors_in(args) if x.is_cuda]
    return devices, [cuda.get_rng_state(device) for device in devices]


def set_device_states(
    devices: Iterable[int], states: Iterable[Tensor], *, device_type: str | None = None
) -> None:
    """Restores what `get_device_states` returned."""
    for device, state in zip(devices, states, strict=True):
        cuda.set_rng_state(state, f"{device_type or 'cuda'}:{device}")


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """function(*args, **kwargs), trading a second run for the memory of its intermediate values.

    `context_fn` gives a context for each run. The second ends as soon as it has made what the first
    saved, unless `early_stop` is off or `use_reentrant` on. With `debug`, the error for a second
    run that differs lists what both saved. Shapes are compared whatever `determinism_check` says,
    since gradient kernels rely on them.
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: got {determinism_check!r}; pass 'default' or 'none'")
    first, second = context_fn()
    call = functools.partial(function, *args, **kwargs)
    if not _C.is_grad_enabled():
        with first:
            return call()
    recomputation = _Recomputation(call, preserve_rng_state, second)
    recomputation.stops_early = _early_stop.get(early_stop) and not use_reentrant
    recomputation.debug = debug
    with saved_tensors_hooks(recomputation.pack, recomputation.unpack), first:
        return call()


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **options: Any,
) -> Any:
    """Runs the functions in turn, in `segments` stretches, all but the last checkpointed."""
    steps = list(functions)
    length = len(steps) // segments

    def run(start: int, end: int, value: Any) -> Any:
        for step in steps[start:end]:
            value = step(value)
        return value

    for segment in range(segments - 1):
        input = checkpoint(
            run,
            segment * length,
            (segment + 1) * length,
            input,
            use_reentrant=use_reentrant,
            **options,
        )
    return run((segments - 1) * length, len(steps), input)
