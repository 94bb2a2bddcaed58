"""Selective activation checkpointing: the second run takes some ops' results from the first."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import novatorch
from novatorch import _C, Tensor
from novatorch.autograd.graph import from_host, to_host

Operands = tuple[Tensor | None, ...]


class CheckpointPolicy(enum.Enum):
    """What becomes of an op's results. A preference is followed as a demand is."""

    MUST_SAVE, PREFER_SAVE, MUST_RECOMPUTE, PREFER_RECOMPUTE = range(4)
    MUST_CPU_OFFLOAD, PREFER_CPU_OFFLOAD = range(4, 6)


class SelectiveCheckpointContext(NamedTuple):
    """The first argument of a policy, which is only asked during the first run."""

    is_recompute: bool = False


_ATTENTIONS = [
    f"_scaled_dot_product_{kind}"
    for kind in (
        "flash_attention",
        "efficient_attention",
        "cudnn_attention",
        "flash_attention_for_cpu",
    )
]


def _as_aten_calls(name: str, inputs: Operands) -> Iterator[tuple[str, Operands]]:
    """Policies are written for PyTorch's ops, which has several where we have one."""
    given = tuple(x for x in inputs if x is not None)
    if name == "matmul":
        a, b, *bias = given
        yield "bmm" if a.ndim == 3 else "addmm" if bias else "mm", (*bias, a, b)
    elif name == "scaled_dot_product_attention":
        yield from ((each, given[:3]) for each in _ATTENTIONS)
    else:
        yield name, given


class _Run:
    """Counts the ops of each kind, which both runs meet in the same order."""

    def __init__(
        self, visit: Callable[[Any, str, Operands, Operands], Any], runs_before: bool
    ) -> None:
        self._visit, self._runs_before = visit, runs_before
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        counts: Counter[Any] = Counter()

        def hook(name: str, inputs: Operands, results: Operands) -> Any:
            kind = name, *(x is not None and (x.shape, x.dtype) for x in results)
            counts[kind] += 1
            return self._visit((kind, counts[kind]), name, inputs, results)

        self._outer.append(_C._swap_result_hook(hook, self._runs_before))

    def __exit__(self, *exception: object) -> None:
        _C._swap_result_hook(*self._outer.pop())


class _Selection:
    def __init__(self, policy: Callable[..., Any], allows_mutation: bool) -> None:
        self._policy, self._allows_mutation = policy, allows_mutation
        self._kept: dict[Any, list[tuple[Tensor, int] | None]] = {}

    def _choice(self, name: str, inputs: Operands) -> str:
        for op, arguments in _as_aten_calls(name, inputs):
            overload = getattr(novatorch.ops.aten, op).default
            choice = self._policy(SelectiveCheckpointContext(), overload, *arguments)
            word = choice.name if isinstance(choice, CheckpointPolicy) else "SAVE" * choice
            if word.endswith(("SAVE", "OFFLOAD")):
                return word
        return ""

    def keep(self, key: Any, name: str, inputs: Operands, results: Operands) -> None:
        choice = self._choice(name, inputs)
        if choice.endswith("OFFLOAD"):
            results = tuple(x if x is None else to_host(x, True) for x in results)
        if choice:
            self._kept[key] = [x if x is None else (x, x._version) for x in results]

    def reuse(self, key: Any, name: str, inputs: Operands, results: Operands) -> Any:
        """Each is used once. A backward pass that comes again computes it."""
        kept = self._kept.pop(key, None)
        if kept is None:
            return None
        if not self._allows_mutation and any(x._version != was for x, was in filter(None, kept)):
            raise RuntimeError(
                f"checkpoint: a result of {name} that was kept has been mutated in place"
            )
        device = next(x.device for x in results if x is not None)
        return [each and from_host(each[0], device) for each in kept]


def create_selective_checkpoint_contexts(
    policy_fn_or_list: Callable[..., Any] | Iterable[Any], allow_cache_entry_mutation: bool = False
) -> tuple[Any, Any]:
    """A result for `checkpoint`'s `context_fn`, with which some ops do not run a second time.

    Pass a list of those, such as `[ops.aten.mm.default]`, or a function `(context, op, *args)` that
    returns a CheckpointPolicy. Pointwise ops always run again, since they are cheap.
    """
    policy: Any = policy_fn_or_list
    if not callable(policy):
        listed = set(policy)

        def policy(context: Any, op: Any, *arguments: Any) -> bool:
            return op in listed or op.overloadpacket in listed

    selection = _Selection(policy, allow_cache_entry_mutation)
    return _Run(selection.keep, False), _Run(selection.reuse, True)
