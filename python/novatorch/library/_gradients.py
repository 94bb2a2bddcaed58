"""Runs a custom op as an `autograd.Function`, whose arguments may include lists of tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from novatorch import Tensor
from novatorch.autograd import Function
from novatorch.utils._pytree import tree_flatten


def _is_whole(value: Any) -> bool:
    """False for a list that holds tensors, since autograd must see each of those."""
    return not (isinstance(value, list | tuple) and not all(map(_holds_no_tensor, value)))


def _holds_no_tensor(value: Any) -> bool:
    return not isinstance(value, Tensor) and _is_whole(value)


def apply_with_gradient(
    name: str,
    kernel: Callable[..., Any],
    backward: Callable[..., Any],
    setup_context: Callable[..., Any] | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """`kernel(*args, **kwargs)`, whose gradients come from `backward`."""
    flat = [tree_flatten(value, _is_whole) for value in args]
    counts = [len(leaves) for leaves, _ in flat]
    needs = tuple(
        spec.unflatten(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves)
        for leaves, spec in flat
    )
    call = _Call(name, backward, counts, needs)

    def forward(ctx: Any) -> tuple[Any, ...]:
        output = kernel(*args, **kwargs)
        if setup_context:
            extra = {"keyword_only_inputs": kwargs} if kwargs else {}
            call.with_context(ctx, setup_context, inputs=args, output=output, **extra)
        results, call.result_spec = tree_flatten(output)
        return tuple(results)

    results = _CustomOp.apply(call, forward, *(leaf for leaves, _ in flat for leaf in leaves))
    return call.result_spec.unflatten(results)


class _Call:
    """What the backward pass needs to know of one call. It holds no tensor."""

    result_spec: Any

    def __init__(
        self, name: str, backward: Callable[..., Any], counts: list[int], needs: tuple[Any, ...]
    ) -> None:
        self.name, self.backward, self.counts, self.needs = name, backward, counts, needs

    def with_context(self, ctx: Any, function: Callable[..., Any], *args: Any, **named: Any) -> Any:
        """The user's function sees `needs_input_grad` in the shape of the op's arguments."""
        flat_needs, ctx.needs_input_grad = ctx.needs_input_grad, self.needs
        try:
            return function(ctx, *args, **named)
        finally:
            ctx.needs_input_grad = flat_needs

    def gradients(self, ctx: Any, incoming: tuple[Any, ...]) -> list[Any]:
        shaped = self.result_spec.unflatten(incoming)
        result = self.with_context(
            ctx, self.backward, *(shaped if isinstance(shaped, tuple) else [shaped])
        )
        given = list(result) if isinstance(result, tuple) else [result]
        left_out = self.needs[len(given) :]  # arguments that took their defaults need no entry
        if len(given) > len(self.counts) or any(left_out):
            raise RuntimeError(
                f"the backward of {self.name} returned {len(given)} gradients "
                f"for {len(self.counts)} arguments"
            )
        flat: list[Any] = []
        for gradient, count in zip(given + [None] * len(left_out), self.counts, strict=True):
            flat += gradient if isinstance(gradient, list | tuple) else [gradient] * count
        return flat


class _CustomOp(Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, run: Callable[[Any], Any], *tensors: Any) -> Any:
        ctx._call = call
        return run(ctx)

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> Any:
        return None, None, *ctx._call.gradients(ctx, incoming)
