"""Generators and seeding."""

from __future__ import annotations

import contextlib
import operator
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, Self

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor

__all__ = [
    "Generator",
    "default_generator",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

_DEFAULT_SEED = 67280421310721  # what a new Generator reports in PyTorch


def _as_int64(seed: int) -> int:
    """The signed number with the same 64 bits."""
    seed = operator.index(seed)
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"manual_seed: got {seed}; pass a seed that fits in 64 bits")
    return seed - 2**64 if seed >= 2**63 else seed


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(7), "little")


class Generator:
    """A stream of random numbers of its own. It works with tensors on any device.

    One for the CPU gives PyTorch's numbers there, which the default generators do not.
    """

    __module__ = "novatorch"

    def __init__(self, device: _types.Device = "cpu") -> None:
        self.device = _types.device(device)
        self._handle = _C._generator_new(_DEFAULT_SEED)
        self._is_default = False
        self.manual_seed(_DEFAULT_SEED)

    @classmethod
    def _default(cls, device: _types.Device) -> Self:
        generator = cls.__new__(cls)
        generator.device = _types.device(device)
        generator._handle = _C._default_generator(device)
        generator._is_default = True
        return generator

    def manual_seed(self, seed: int) -> Self:
        """Starts the stream afresh from `seed`."""
        twister = self.device.type == "cpu" and not self._is_default
        _C._generator_seed(self, _as_int64(int(seed)), twister)
        return self

    def seed(self) -> int:
        """Starts the stream from an unpredictable seed, and returns that."""
        return self.manual_seed(_fresh_seed()).initial_seed()

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return int.from_bytes(_C._generator_save(self)[:8], "little")

    def get_state(self) -> Tensor:
        """The position in the stream, as a uint8 tensor for `set_state`."""
        state = _C.tensor(memoryview(_C._generator_save(self)).cast("q").tolist(), device="cpu")
        return state.view(_types.DTYPES["uint8"])

    def set_state(self, new_state: Tensor) -> Self:
        """Goes back to a position that `get_state` gave, here or in PyTorch."""
        if new_state.dtype._name != "uint8" or new_state.ndim != 1:
            raise RuntimeError(
                f"set_state: got {new_state.dtype} {list(new_state.shape)}; pass a state from "
                "get_state"
            )
        state = bytes(_C._to_bytes(new_state))
        _C._generator_load(self, state)
        # A state from PyTorch lacks our part of the position, which loading has made up.
        if self._is_default and _C._generator_save(self) != state:
            warnings.warn(
                "set_state: this is the state of PyTorch's generator. Uniform and normal draws "
                "continue from it, but dropout and sampling are a new stream, seeded from it",
                stacklevel=2,
            )
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self.device,), self.get_state()

    def __setstate__(self, state: Tensor | tuple[int, int | None, Tensor]) -> None:
        self.set_state(state[-1] if isinstance(state, tuple) else state)  # PyTorch's is a tuple


default_generator = Generator._default("cpu")


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator of every device."""
    _C._manual_seed(_as_int64(int(seed)))
    return default_generator


def seed() -> int:
    """Seeds every device unpredictably, and returns the seed."""
    return manual_seed(_fresh_seed()).initial_seed()


def initial_seed() -> int:
    """The seed of the CPU's default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the CPU's default generator."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Restores the CPU's default generator."""
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(
    devices: Iterable[_types.Device] | None = None, enabled: bool = True, device_type: str = "cuda"
) -> Iterator[None]:
    """Undoes what the block draws on the CPU and on `devices`, by default every GPU."""
    if devices is None:
        devices = range(_C._cuda_device_count() if enabled and device_type == "cuda" else 0)
    generators = [default_generator, *map(Generator._default, devices)] if enabled else []
    states = [_C._generator_save(generator) for generator in generators]
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            _C._generator_load(generator, state)
