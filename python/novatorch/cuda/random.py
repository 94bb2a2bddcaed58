"""The default generators of the GPUs. Seeding them succeeds where there is none."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from novatorch import _C
from novatorch._core import _types
from novatorch._core._tensor import Tensor
from novatorch.cuda import devices
from novatorch.random import Generator


def _generator(device: _types.Device = "cuda") -> Generator:
    return Generator._default(devices.gpu(device))


class _DefaultGenerators(Sequence[Generator]):
    """One for each GPU. Unlike a tuple, it starts the driver only when it is used."""

    def __len__(self) -> int:
        return _C._cuda_device_count()

    def __getitem__(self, index: Any) -> Any:
        return tuple(map(_generator, range(len(self))))[index]


default_generators = _DefaultGenerators()


def manual_seed(seed: int) -> None:
    """Seeds the current GPU."""
    if _C._cuda_device_count():
        _generator().manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """Seeds every GPU."""
    for index in range(_C._cuda_device_count()):
        _generator(index).manual_seed(seed)


def seed() -> None:
    """Seeds the current GPU unpredictably."""
    manual_seed(Generator().seed())


def seed_all() -> None:
    """Seeds every GPU with one unpredictable seed."""
    manual_seed_all(Generator().seed())


def initial_seed() -> int:
    """The seed of the current GPU."""
    return _generator().initial_seed()


def get_rng_state(device: _types.Device = "cuda") -> Tensor:
    """The state of a GPU's generator."""
    return _generator(device).get_state()


def set_rng_state(new_state: Tensor, device: _types.Device = "cuda") -> None:
    """Restores a GPU's generator."""
    _generator(device).set_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """The state of every GPU's generator."""
    return [get_rng_state(index) for index in range(_C._cuda_device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restores every GPU's generator."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
