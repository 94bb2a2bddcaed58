"""Data sets that are a few tensors, from which a batch is taken by one gather."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import novatorch
from novatorch import Tensor


class InMemory(NamedTuple):
    """A batch is `finish([column[indices] for column in columns])`.

    `finish` treats each item alone and runs on any device, so that images can travel as bytes.
    `rows`, if given, translates the data set's indices into the columns'.
    """

    columns: Sequence[Tensor]
    finish: Callable[[list[Tensor]], list[Tensor]] = list
    rows: Tensor | None = None

    def locate(self, indices: Any) -> Tensor:
        """The rows of the columns that hold these items."""
        index = novatorch.as_tensor(indices, dtype=novatorch.int64, device="cpu")
        return index if self.rows is None else self.rows[index]

    def batch(self, indices: Any) -> list[Tensor]:
        """What collating the items would give."""
        rows = self.locate(indices)
        return self.finish([column[rows] for column in self.columns])

    def gather_pinned(self, indices: Any) -> list[Tensor]:
        """The items' unfinished columns, in pinned memory unless they are on a GPU."""
        rows = self.locate(indices)
        return [_pinned_rows(column, rows) for column in self.columns]

    def item_bytes(self) -> int:
        """The size of one unfinished item."""
        return sum(column.shape[1:].numel() * column.element_size() for column in self.columns)


def _pinned_rows(column: Tensor, rows: Tensor) -> Tensor:
    """NumPy can gather straight into pinned memory, which saves a pass over the bytes."""
    places, count = rows.numpy(), len(column)
    in_range = places.size and -count <= places.min() and places.max() < count
    if not (in_range and column.is_cpu and column.numel() and column.is_contiguous()):
        return column[rows]
    shape = len(places), *column.shape[1:]
    picked = novatorch.empty(shape, dtype=column.dtype, device="cpu", pin_memory=True)
    source, target = (
        x.view(-1).view(novatorch.uint8).view(len(x), -1).numpy() for x in (column, picked)
    )
    source.take(places, 0, target, "wrap")  # with "raise" it would go through a buffer
    return picked


def in_memory_form(dataset: object) -> InMemory | None:
    """Ask the data set's `_in_memory` method, unless a subclass has changed what an item is."""
    for kind in type(dataset).__mro__:
        members = vars(kind)
        if "_in_memory" in members:
            form: InMemory | None = members["_in_memory"](dataset)
            return form if form and all(map(_can_gather, form.columns)) else None
        if "__getitem__" in members or "__getitems__" in members:
            break
    return None


def _can_gather(column: object) -> bool:
    return type(column) is Tensor and not column.requires_grad
