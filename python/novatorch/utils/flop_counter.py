"""Counts the arithmetic of matmuls, convolutions and attention, for each module and in total."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from typing import Any, Self

from novatorch import _C, nn
from novatorch._core._nested import tensors_in
from novatorch._ops import namespace_named
from novatorch.autograd.graph import Node
from novatorch.nn.modules import global_hooks

__all__ = ["FlopCounterMode"]

_GLOBAL = "Global"
_ATEN_NAMES = {"matmul": "mm", "conv": "convolution", "attention": "scaled_dot_product_attention"}


def _in_units(count: float, total: float) -> str:
    power = min(max(len(str(int(total))) - 2, 0) // 3, 4)
    return f"{count / 1000**power:.3f}{['', 'K', 'M', 'B', 'T'][power]}"


class FlopCounterMode:
    """Counts this thread's ops inside its `with` block, on any device, the meta device included.

    An op of the backward pass counts for the modules whose forward pass it belongs to. With
    `display`, leaving the block prints the modules down to `depth`. All are found without `mods`.
    """

    def __init__(
        self,
        mods: Any = None,
        depth: int = 2,
        display: bool = True,
        custom_mapping: dict[Any, Any] | None = None,
    ) -> None:
        if custom_mapping:
            raise NotImplementedError("FlopCounterMode: custom_mapping is not supported")
        self.depth, self.display = depth, display
        self.flop_counts: dict[str, Counter[Any]] = defaultdict(Counter)

    def __enter__(self) -> Self:
        self.flop_counts.clear()
        self._names: dict[nn.Module, str] = {}
        self._scopes: list[tuple[str, ...]] = [(_GLOBAL,)]  # the modules that are running
        self._known_nodes: set[Node] = set()
        self._hooks = contextlib.ExitStack()
        for handle in (
            global_hooks.register_module_forward_pre_hook(self._enter_module),
            global_hooks.register_module_forward_hook(self._leave_module, always_call=True),
        ):
            self._hooks.enter_context(handle)
        self._outer = _C._swap_flop_counter(self._count)
        return self

    def __exit__(self, *exception: object) -> None:
        _C._swap_flop_counter(self._outer)
        self._hooks.close()
        self._known_nodes.clear()
        self._names.clear()
        if self.display:
            print(self.get_table())

    def _count(self, op: str, flops: float) -> None:
        key = getattr(namespace_named("aten"), _ATEN_NAMES.get(op, op))
        for name in self._scopes[-1]:
            self.flop_counts[name][key] += round(flops)
        if self._outer:
            self._outer(op, flops)

    def _enter_module(self, module: nn.Module, args: Any) -> None:
        if module not in self._names:
            named = module.named_modules(prefix=type(module).__name__)
            self._names = {inner: name for name, inner in named} | self._names
        self._claim_nodes(args)
        self._scopes.append(tuple(dict.fromkeys([*self._scopes[-1], self._names[module]])))

    def _leave_module(self, module: nn.Module, args: Any, result: Any) -> None:
        self._claim_nodes(result)
        self._scopes.pop()

    def _claim_nodes(self, values: Any) -> None:
        """The steps that made these values, and that no module has yet, are the running ones'."""
        scope = self._scopes[-1]

        def leave(*gradients: Any) -> None:
            self._scopes.pop()

        pending = [x.grad_fn for x in tensors_in(values)]
        while pending:
            node = pending.pop()
            if node is None or node in self._known_nodes or not node.next_functions:
                continue
            self._known_nodes.add(node)
            self._hooks.enter_context(node.register_prehook(lambda _: self._scopes.append(scope)))
            self._hooks.enter_context(node.register_hook(leave))
            pending += [earlier for earlier, _ in node.next_functions]

    def get_total_flops(self) -> int:
        return sum(self.flop_counts.get(_GLOBAL, {}).values())

    def get_flop_counts(self) -> dict[str, dict[Any, int]]:
        """By module and then by op. The name "Global" stands for everything."""
        return {name: dict(counts) for name, counts in self.flop_counts.items()}

    def get_table(self, depth: int | None = None) -> str:
        total, depth = self.get_total_flops(), depth or self.depth or 1 << 30
        entries = []
        for name in sorted(self.flop_counts, key=lambda name: (name != _GLOBAL, name)):
            level, counts = 0 if name == _GLOBAL else name.count(".") + 1, self.flop_counts[name]
            if level <= depth:
                entries.append((" " * level + name, counts.total()))
                entries += [(f"{' ' * level} - {op}", count) for op, count in counts.items()]
        width = max(len(label) for label, _ in [("Module", 0), *entries])
        lines = [
            f"{label:{width}}  {_in_units(count, total):>10}  {count / total:>7.2%}"
            for label, count in entries
        ]
        return "\n".join([f"{'Module':{width}}  {'FLOP':>10}  % Total", *lines])
