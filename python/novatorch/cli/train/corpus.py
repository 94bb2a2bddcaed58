"""A text as ids on the device, where batches are cut with no copy from the host."""

from __future__ import annotations

import numpy as np

import novatorch
from novatorch import Tensor

HELD_OUT = 0.1


class Corpus:
    """One id for each character. The last tenth is held out for validation."""

    def __init__(self, text: str, device: novatorch.device) -> None:
        self.characters = sorted(set(text))
        code_points = [ord(character) for character in self.characters]
        table = np.zeros(code_points[-1] + 1, np.int32)
        table[code_points] = np.arange(len(code_points))
        ids = table[np.frombuffer(text.encode("utf-32-le"), "<u4")]
        split = int(len(ids) * (1 - HELD_OUT))
        self.training, self.validation = (
            novatorch.from_numpy(part).to(device) for part in (ids[:split], ids[split:])
        )

    def decode(self, ids: Tensor) -> str:
        return "".join(self.characters[number] for number in ids.tolist())

    def random_windows(self, count: int, context: int) -> Tensor:
        """[count, context + 1] of the training text: inputs, and one place later their targets."""
        ids = self.training
        return _windows(
            ids, novatorch.randint(len(ids) - context, (count,), device=ids.device), context
        )

    def validation_windows(self, most: int, context: int) -> Tensor:
        """The same of the held-out text: all of it, or `most` windows spread evenly over it."""
        ids = self.validation
        count = min(most, (len(ids) - 1) // context)
        starts = novatorch.arange(count, device=ids.device) * ((len(ids) - 1) // count)
        return _windows(ids, starts, context)


def _windows(ids: Tensor, starts: Tensor, context: int) -> Tensor:
    return ids[starts[:, None] + novatorch.arange(context + 1, device=ids.device)].long()
