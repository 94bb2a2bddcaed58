"""The recorded graph: its nodes, hooks on them, and hooks on the tensors that they save."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from novatorch import _C
from novatorch._core._tensor import Tensor

Gradients = tuple[Tensor | None, ...]


class _HookHandle:
    """Removes a node's hook, by `remove` or at the end of a `with` block."""

    def __init__(self, handle: object) -> None:
        self._handle = handle

    def remove(self) -> None:
        _C._remove_hook(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class _Notes(dict[Any, Any]):
    def keep(self, gradients: Gradients) -> None:
        """As a hook, it makes a step hold its notes."""


_notes: weakref.WeakValueDictionary[int, _Notes] = weakref.WeakValueDictionary()
_SAVED_SLOTS = {"_saved_self": 0, "_saved_other": 1, "_saved_mat2": 1, "_saved_result": -1}


class Node:
    """A step of the recorded graph. Its class is named for the op, such as AddBackward0.

    That of a Function also has the attributes of its context. That of an op shows the operands that
    it saved as `_saved_self`, `_saved_other` and `_saved_result`.
    """

    def __init__(self, handle: object, op: object = None, address: int = 0) -> None:
        """`op` is another step than `handle` if that only reshapes its result."""
        self._handle, self._op, self._address = handle, op or handle, address

    def name(self) -> str:
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, the node that made it, or None, and which of its outputs that is."""
        inputs = _C._node_inputs(self._op)
        return tuple((node_of(node) or _accumulator_of(leaf), at) for node, leaf, at in inputs)

    @property
    def saved_tensors(self) -> Gradients:
        return _C._node_saved(self._op)

    @property
    def metadata(self) -> dict[Any, Any]:
        """For notes of your own, which last as long as the step."""
        if context := _C._node_context(self._handle):
            notes: dict[Any, Any] = context.metadata
            return notes
        if (found := _notes.get(self._address)) is None:
            found = _notes[self._address] = _Notes()
            self.register_prehook(found.keep)
        return found

    def register_prehook(self, fn: Callable[[Gradients], Any]) -> Any:
        """Calls `fn(grad_outputs)` before this node runs. It may return others."""
        return _HookHandle(self._register(lambda _, outputs: fn(outputs), True))

    def register_hook(self, fn: Callable[[Gradients, Gradients], Any]) -> Any:
        """Calls `fn(grad_inputs, grad_outputs)` after it. It may return other `grad_inputs`."""
        return _HookHandle(self._register(fn, False))

    def _register(self, hook: Callable[[Gradients, Gradients], Any], runs_before: bool) -> object:
        return _C._register_node_hook(self if runs_before else self._op, hook, runs_before)

    def __getattr__(self, name: str) -> Any:
        context = vars(self).get("_handle") and _C._node_context(self._handle)
        if not context and name in _SAVED_SLOTS and vars(self).get("_op"):
            saved, inputs = self.saved_tensors, len(_C._node_inputs(self._op))
            slot = inputs if name == "_saved_result" else _SAVED_SLOTS[name]
            if saved and (slot < inputs or name == "_saved_result"):
                return saved[slot]
        if not context or name.startswith("__"):
            raise AttributeError(f"'{self.name()}' object has no attribute '{name}'")
        return getattr(context, name)

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


class AccumulateGrad(Node):
    """Where the graph ends: it adds to the `grad` of the leaf `variable`."""

    next_functions = ()

    def __init__(self, variable: Tensor) -> None:
        super().__init__(None)
        self.variable = variable

    @functools.cached_property
    def metadata(self) -> dict[Any, Any]:
        return {}

    def _register(self, hook: Callable[[Gradients, Gradients], Any], runs_before: bool) -> object:
        return _C._register_node_hook(self.variable, hook, runs_before)


# One object for each node or leaf, by its address, for as long as the program holds it.
_nodes: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()


@functools.cache
def _class_named(name: str) -> type[Node]:
    if "Backward" not in name:
        name = "".join(word.capitalize() for word in name.split("_")) + "Backward0"
    return type(name, (Node,), {})


def node_of(description: tuple[int, object, str] | None) -> Node | None:
    if description is None:
        return None
    address, handle, name = description
    op = handle
    while name == "reshape_result" and (source := _C._node_inputs(op)[0][0]):
        _, op, name = source
    return _nodes.setdefault(address, _class_named(name)(handle, op, address))


def _accumulator_of(leaf: Tensor | None) -> Node | None:
    return None if leaf is None else _nodes.setdefault(id(leaf), AccumulateGrad(leaf))


class GradientEdge(NamedTuple):
    """Where a tensor's gradient arrives."""

    node: Node | None
    output_nr: int


def standing_for(edge: GradientEdge) -> Tensor:
    """A tensor whose gradient arrives at the edge."""
    if isinstance(edge.node, AccumulateGrad):
        return edge.node.variable
    return _C._node_output(edge.node, edge.output_nr)


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    if not tensor.requires_grad:
        raise RuntimeError("get_gradient_edge: the tensor does not require grad")
    return GradientEdge(tensor.grad_fn or _accumulator_of(tensor), tensor.output_nr)


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Tells autograd of a write that no op made, such as one through NumPy."""
    for x in [tensor] if isinstance(tensor, Tensor) else tensor:
        _C._count_write(x)


class _MultiHandle(contextlib.ExitStack):
    remove = contextlib.ExitStack.close


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], object], *, mode: str = "all"
) -> _MultiHandle:
    """Calls `fn` once in each backward pass: with the first gradient of "any" of the tensors, or
    with a list of "all". If the pass gives some of them none, that happens at its end."""
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: got {mode!r}; pass 'all' or 'any'")
    count = len(tensors)
    # Only the pass holds the callback with its gradients, so one that fails leaves nothing here.
    running: weakref.WeakSet[Any] = weakref.WeakSet()

    class _Collected(dict[int, Tensor]):
        __hash__ = object.__hash__  # type: ignore[assignment]

        def report(self) -> None:
            fn([self.get(position) for position in range(count)])

        def finish(self) -> None:
            if mode == "all" and len(self) < count:
                self.report()

    def note(position: int, gradient: Tensor) -> None:
        collected = next(iter(running), None)
        if collected is None:
            running.add(collected := _Collected())
            _C._after_backward(collected.finish)
            if mode == "any":
                fn(gradient)
        if mode == "all":
            collected[position] = gradient
            if len(collected) == count:
                collected.report()

    handle = _MultiHandle()
    for position, x in enumerate(tensors):
        handle.enter_context(x.register_hook(functools.partial(note, position)))
    return handle


class _Thread(threading.local):
    hooks_in_use = 0
    why_no_hooks: str | None = None


_thread = _Thread()


@contextlib.contextmanager
def disable_saved_tensors_hooks(error_message: str) -> Iterator[None]:
    """Makes `saved_tensors_hooks` around the block or inside it an error with this message."""
    if _thread.hooks_in_use:
        raise RuntimeError(error_message)
    outer, _thread.why_no_hooks = _thread.why_no_hooks, error_message
    try:
        yield
    finally:
        _thread.why_no_hooks = outer


class saved_tensors_hooks:
    """Inside the block, what ops save goes through `pack_hook`, and back through `unpack_hook`."""

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        self._packer = lambda tensor: functools.partial(unpack_hook, pack_hook(tensor))
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        if _thread.why_no_hooks is not None:
            raise RuntimeError(_thread.why_no_hooks)
        _thread.hooks_in_use += 1
        self._outer.append(_C._swap_packer(self._packer))

    def __exit__(self, *exception: object) -> None:
        _thread.hooks_in_use -= 1
        _C._swap_packer(self._outer.pop())


def to_host(x: Tensor, pin_memory: bool) -> Tensor:
    """The host does not wait for a copy to pinned memory."""
    if not (pin_memory and x.is_cuda):
        return x.cpu()
    return _C.empty_like(x, device="cpu", pin_memory=True).copy_(x.detach(), non_blocking=True)


def from_host(x: Tensor, device: Any) -> Tensor:
    """A copy from the host is not recorded. If a compiled graph did not run first, all that its
    backward pass needs would come back before any of it is used."""
    if x.device != device:
        _C._synchronize("cpu")  # which runs the recorded ops, and waits for nothing
    return x.to(device, non_blocking=x.is_pinned())


class save_on_cpu(saved_tensors_hooks):
    """Keeps what ops save in host memory until the backward pass needs it."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(
            lambda x: (to_host(x, pin_memory and device_type == "cuda"), x.device),
            lambda packed: from_host(*packed),
        )


def allow_mutation_on_saved_tensors() -> saved_tensors_hooks:
    """Inside the block ops save copies, so that their operands may be changed in place."""
    return saved_tensors_hooks(lambda tensor: tensor.clone(), lambda copy: copy)
