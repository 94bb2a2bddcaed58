"""Recurrent layers, over whole sequences or one step at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.nn import functional as F
from novatorch.nn import init
from novatorch.nn.functional._dropout import check_probability
from novatorch.nn.modules.module import Module
from novatorch.nn.modules.utils import new_parameter
from novatorch.nn.utils.rnn import PackedSequence

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_WEIGHT_NAMES = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"Unknown nonlinearity '{nonlinearity}'. Select from 'tanh' or 'relu'.")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrent(Module):
    """What layers and cells share. The state is a list here: [h], or an LSTM's [h, c]."""

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0
    ) -> None:
        super().__init__()
        if hidden_size < 1 or not 0 <= proj_size < hidden_size:
            raise ValueError("hidden_size must be positive, and proj_size smaller than it")
        if proj_size and mode != "LSTM":
            raise ValueError("proj_size argument is only supported for LSTM, not RNN or GRU")
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.bias, self.proj_size = bias, proj_size

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A cell that PyTorch pickled has no mode, and a layer has a second list of its weights."""
        state = {name: value for name, value in state.items() if name != "_flat_weights"}
        if "mode" not in state:
            gates = len(state["_parameters"]["weight_hh"]) // state["hidden_size"]
            plain = _plain_mode(state.get("nonlinearity", "tanh"))
            state["mode"] = {3: "GRU", 4: "LSTM"}.get(gates, plain)
        super().__setstate__({"proj_size": 0} | state)

    @property
    def _state_widths(self) -> list[int]:
        return [self.proj_size or self.hidden_size] + [self.hidden_size] * (self.mode == "LSTM")

    def _add_weights(self, suffix: str, input_size: int, device: Any, dtype: Any) -> None:
        gates = _GATES[self.mode] * self.hidden_size
        shapes: dict[str, Sequence[int]] = {
            "weight_ih": (gates, input_size),
            "weight_hh": (gates, self._state_widths[0]),
        }
        if self.bias:
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)}
        if self.proj_size:
            shapes["weight_hr"] = self.proj_size, self.hidden_size
        for name, shape in shapes.items():
            self.register_parameter(
                name + suffix, new_parameter(*shape, device=device, dtype=dtype)
            )

    def _weights(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix, None) for name in _WEIGHT_NAMES]

    def reset_parameters(self) -> None:
        bound = 1 / math.sqrt(self.hidden_size)
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _initial_state(self, hx: Any, like: Tensor, *leading: int) -> list[Tensor]:
        shapes = [(*leading, width) for width in self._state_widths]
        if hx is None:
            return [like.new_zeros(shape) for shape in shapes]
        state = [hx] if isinstance(hx, Tensor) else list(hx)
        if (given := [tuple(part.shape) for part in state]) != shapes:
            raise RuntimeError(f"Expected hidden size {', '.join(map(str, shapes))}, got {given}")
        return state

    def _as_given(self, state: Sequence[Tensor]) -> Any:
        return tuple(state) if self.mode == "LSTM" else state[0]

    def _changed_settings(self, **defaults: object) -> str:
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        sizes = f"{self.input_size}, {self.hidden_size}"
        return f"{sizes}, {self._settings_repr(*changed)}" if changed else sizes


class RNNBase(_Recurrent):
    """Recurrent layers over [length, batch, input_size], one sequence, or a PackedSequence.

    A call returns the last layer's outputs, and the last state of each layer and direction.
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias, proj_size)
        check_probability(dropout)
        if num_layers < 1:
            raise ValueError("num_layers must be greater than zero")
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = float(dropout), bidirectional
        for layer in range(num_layers):
            width = self._state_widths[0] * (1 + bidirectional) if layer else input_size
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, width, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        suffixes = [suffix for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        return [[w for w in self._weights(suffix) if w is not None] for suffix in suffixes]

    def flatten_parameters(self) -> None:
        """A speed hint for cuDNN, which these layers have no use for."""

    def _run(
        self, x: Tensor, batch_sizes: list[int], state: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """All layers, over steps that lie one after the other in the rows of x."""
        first_states = zip(*(part.unbind() for part in state), strict=True)
        last_states = []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for reverse, suffix in enumerate(self._suffixes(layer)):
                output, *last = _C.recurrent(
                    self.mode,
                    x,
                    batch_sizes,
                    next(first_states),
                    bool(reverse),
                    *self._weights(suffix),
                )
                outputs.append(output)
                last_states.append(last)
            x = novatorch.cat(outputs, 1) if self.bidirectional else outputs[0]
        return x, [novatorch.stack(parts) for parts in zip(*last_states, strict=True)]

    def _run_packed(
        self, packed: PackedSequence, hx: Any, depth: int
    ) -> tuple[PackedSequence, Any]:
        batch_sizes = packed.batch_sizes.tolist()
        state = self._initial_state(hx, packed.data, depth, batch_sizes[0])
        if packed.sorted_indices is not None:
            state = [part.index_select(1, packed.sorted_indices) for part in state]
        output, state = self._run(packed.data, batch_sizes, state)
        if packed.unsorted_indices is not None:
            state = [part.index_select(1, packed.unsorted_indices) for part in state]
        return packed._replace(data=output), self._as_given(state)

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        depth = self.num_layers * (1 + self.bidirectional)
        if isinstance(input, PackedSequence):
            return self._run_packed(input, hx, depth)
        if input.ndim == 2:
            state = [part.unsqueeze(1) for part in self._initial_state(hx, input, depth)]
            output, state = self._run(input, [1] * len(input), state)
            return output, self._as_given([part.squeeze(1) for part in state])
        if input.ndim != 3:
            raise ValueError(
                f"{self._get_name()}: Expected input to be 2D or 3D, got {input.ndim}D instead"
            )
        steps = input.transpose(0, 1) if self.batch_first else input
        length, batch, _ = steps.shape
        output, state = self._run(
            steps.flatten(0, 1), [batch] * length, self._initial_state(hx, input, depth, batch)
        )
        output = output.unflatten(0, (length, batch))
        return output.transpose(0, 1) if self.batch_first else output, self._as_given(state)

    def extra_repr(self) -> str:
        return self._changed_settings(
            proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )


class RNN(RNNBase):
    """Elman's layers, with "tanh" or "relu". The other arguments are those of RNNBase."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            _plain_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs
        )
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent layers. The arguments are those of RNNBase."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory, whose state is (h, c). The arguments are those of RNNBase."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class RNNCellBase(_Recurrent):
    """One step, on [batch, input_size] or one input. A call returns the next state."""

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_weights("", input_size, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        if input.ndim not in (1, 2):
            raise ValueError(
                f"{self._get_name()}: Expected input to be 1D or 2D, got {input.ndim}D instead"
            )
        state = self._initial_state(hx, input, *input.shape[:-1])
        if input.ndim == 1:
            return self._as_given(
                [part[0] for part in self._step(input[None], [part[None] for part in state])]
            )
        return self._as_given(self._step(input, state))

    def _step(self, x: Tensor, state: list[Tensor]) -> Sequence[Tensor]:
        return _C.recurrent(self.mode, x, [len(x)], state, False, *self._weights(""))[1:]

    def extra_repr(self) -> str:
        return self._changed_settings(bias=True)


class RNNCell(RNNCellBase):
    """One step of an RNN."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity


class GRUCell(RNNCellBase):
    """One step of a GRU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)


class LSTMCell(RNNCellBase):
    """One step of an LSTM, whose state is (h, c)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)
