"""When each unit gathers, frees and reduces. It follows from the order of the modules' calls, so
ranks that call the same modules begin the same collectives."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Iterator
from typing import Any

import novatorch
from novatorch import _C, Tensor, nn
from novatorch._core._nested import map_nested
from novatorch.distributed.fsdp._unit import Unit


def _map_tensors(function: Any, tree: Any) -> Any:
    """It also looks into dataclasses, and returns the very tree if no tensor was replaced."""
    is_changed = False

    def convert(leaf: Any) -> Any:
        nonlocal is_changed
        result = function(leaf) if isinstance(leaf, Tensor) else leaf
        if dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            fields = {f.name: getattr(leaf, f.name) for f in dataclasses.fields(leaf) if f.init}
            mapped = _map_tensors(function, fields)
            result = leaf if mapped is fields else dataclasses.replace(leaf, **mapped)
        is_changed |= result is not leaf
        return result

    mapped = map_nested(convert, tree)
    return mapped if is_changed else tree


def _cast(dtype: novatorch.dtype, x: Tensor) -> Tensor:
    return x.to(dtype) if x.is_floating_point() else x


@dataclasses.dataclass(eq=False)
class _Call:
    """A unit's part in one forward pass. A unit of several modules has one call for them all."""

    unit: Unit
    began: int  # on the schedule's clock
    modules_to_run: set[nn.Module]
    earlier: Unit | None = None  # the unit that ended before it, which the backward pass needs next
    has_backward: bool = False


class _Backward:
    """One backward pass. Only autograd holds it, so it dies with a pass that fails."""

    def __init__(self) -> None:
        self.entered: set[_Call] = set()
        self.open: list[_Call] = []
        self.reductions: list[Iterator[None]] = []

    def enter(self, call: _Call, ended: int) -> None:
        """Autograd runs the newest node first, so calls that began after `ended` are done."""
        if call in self.entered:
            return
        self.entered.add(call)
        unit = schedule.touch(call.unit)
        unit.backward_calls += 1
        for done in [each for each in reversed(self.open) if each.began > ended]:
            self._leave(done)
        self.open.append(call)
        unit.unshard()
        wanted = unit.backward_prefetch
        for other in filter(None, [call.earlier] if wanted is None else wanted):
            schedule.touch(other).prefetch()

    def _leave(self, call: _Call) -> None:
        self.open.remove(call)
        call.unit.backward_calls -= 1
        if not call.unit.backward_calls:
            self._reduce(call.unit)

    def _advance(self) -> None:
        self.reductions = [each for each in self.reductions if next(each, each) is not each]

    def _reduce(self, unit: Unit) -> None:
        """Earlier reductions move on a stage first, which bounds the memory that they hold."""
        if unit.reshard_after_backward:
            unit.reshard()
        self._advance()
        self.reductions += [each for each in unit.reductions() if next(each, each) is not each]

    def finish(self) -> None:
        while self.open:
            self._leave(self.open[-1])
        for unit in schedule.touched:
            if unit.has_fresh_gradients():  # it was used outside of its modules
                self._reduce(unit)
        while self.reductions:
            self._advance()
        schedule.end_backward()


class _Schedule:
    """There is one in a process, as there is one order of collectives."""

    def __init__(self) -> None:
        self._clock = itertools.count()
        self._running: list[nn.Module] = []
        self._calls: dict[Unit, _Call] = {}
        self._last_begun: Unit | None = None
        self._last_ended: Unit | None = None
        self._prefetched: list[Unit] = []
        self._backward: weakref.ref[_Backward] | None = None
        self.touched: dict[Unit, None] = {}  # by the backward pass

    # ---- The forward pass ----

    def before_forward(self, unit: Unit, module: nn.Module, inputs: Any) -> Any:
        if self._backward and self._backward() is None:
            self._abandon_backward()
        is_root = not self._running
        self._running.append(module)
        if unit not in self._calls:
            self._calls[unit] = _Call(unit, next(self._clock), set(unit.modules))
            self._begin(unit)
        if is_root and unit.device.type == "cuda":
            inputs = _map_tensors(lambda x: x.to(unit.device), inputs)
        precision = unit.precision
        if precision.param_dtype and precision.cast_forward_inputs:
            inputs = _map_tensors(functools.partial(_cast, precision.param_dtype), inputs)
        return inputs

    def _begin(self, unit: Unit) -> None:
        if self._backward:  # activation checkpointing runs it again
            self.touch(unit).unshard()
            return
        unit.drop_if_outdated()
        unit.unshard(keeps_share=novatorch.is_grad_enabled())
        if self._last_begun:
            self._last_begun.follower = unit
        self._last_begun, follower, unit.follower = unit, unit.follower, None
        wanted = unit.forward_prefetch
        for other in filter(None, [follower] if wanted is None else wanted):
            self._prefetched.append(other)
            other.prefetch()

    def after_forward(self, unit: Unit, module: nn.Module, result: Any) -> Any:
        if not self._running or self._running[-1] is not module:  # another hook raised first
            return result
        self._running.pop()
        if unit.precision.output_dtype:
            result = _map_tensors(functools.partial(_cast, unit.precision.output_dtype), result)
        call = self._calls.get(unit) or _Call(unit, next(self._clock), set())
        if novatorch.is_grad_enabled():
            _map_tensors(functools.partial(self._watch, call, next(self._clock)), result)
        call.modules_to_run.discard(module)
        if not call.modules_to_run and self._running:
            self._end(call, is_root=False)
        elif not self._running:
            for unfinished in reversed(list(self._calls.values())):
                self._end(unfinished, is_root=unfinished is call)
            self._last_begun = self._last_ended = None
            while self._prefetched:
                self._prefetched.pop().drop_prefetch()
        return result

    def _watch(self, call: _Call, ended: int, output: Tensor) -> Tensor:
        def hook(gradient: Tensor) -> None:
            self._running_backward().enter(call, ended)

        # An in-place op on a view replaces its node, but not that of its base.
        for x in output, output._base:
            if x is not None and x.requires_grad and not x.is_leaf:
                x.register_hook(hook)
                call.has_backward = True
        return output

    def _end(self, call: _Call, is_root: bool) -> None:
        unit = call.unit
        self._calls.pop(unit, None)
        if call.has_backward and not self._backward:
            call.earlier, self._last_ended = self._last_ended, unit
        # The root's parameters are the first that the backward pass needs.
        setting = unit.reshard_after_forward
        if (not is_root if setting is None else setting) and not unit.backward_calls:
            unit.reshard(keeps_share=call.has_backward)

    # ---- The backward pass ----

    def touch(self, unit: Unit) -> Unit:
        self.touched[unit] = None
        return unit

    def note_gradient(self, unit: Unit) -> None:
        """Even if no result of its modules was seen, the unit is reduced when the pass ends."""
        self._running_backward()
        self.touch(unit)

    def _running_backward(self) -> _Backward:
        backward = self._backward() if self._backward else None
        if backward is None:
            self._abandon_backward()
            backward = _Backward()
            self._backward = weakref.ref(backward)
            _C._after_backward(backward.finish)
        return backward

    def end_backward(self) -> None:
        touched, self.touched, self._backward = self.touched, {}, None
        for unit in touched:
            unit.backward_calls = 0
            if unit.reshard_after_backward:
                unit.reshard()
            else:
                unit.drop_prefetch()

    def _abandon_backward(self) -> None:
        """`zero_grad` cannot reach the gradients that a failed pass left on whole parameters."""
        for unit in self.touched:
            unit.forget_gradients()
        self.end_backward()


schedule = _Schedule()
