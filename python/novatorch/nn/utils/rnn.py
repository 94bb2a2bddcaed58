"""Batches of sequences that differ in length: padded, or packed with no padding."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partialmethod
from typing import Any, NamedTuple, Self

import novatorch
from novatorch import Tensor
from novatorch._core._types import DTYPES


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """The rows of `data` are step after step; step t has the `batch_sizes[t]` longest sequences."""

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if unsorted_indices is None and sorted_indices is not None:
            unsorted_indices = sorted_indices.argsort()
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move or cast the data, as `Tensor.to` does. The batch sizes stay on the CPU."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        order = None if self.sorted_indices is None else self.sorted_indices.to(data.device)
        return type(self)(data, self.batch_sizes, order)

    cuda, cpu = partialmethod(to, "cuda"), partialmethod(to, "cpu")
    double, float = partialmethod(to, DTYPES["float64"]), partialmethod(to, DTYPES["float32"])
    half, long = partialmethod(to, DTYPES["float16"]), partialmethod(to, DTYPES["int64"])
    int, short = partialmethod(to, DTYPES["int32"]), partialmethod(to, DTYPES["int16"])
    char, byte = partialmethod(to, DTYPES["int8"]), partialmethod(to, DTYPES["uint8"])

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a GPU."""
        return self.data.is_cuda


def _filled_places(batch_sizes: Tensor, device: Any) -> Tensor:
    """The rows of a padded [length * batch, ...] that are not padding. Found on the CPU."""
    filled = novatorch.arange(int(batch_sizes[0]), device="cpu") < batch_sizes[:, None]
    return filled.flatten().nonzero().flatten().to(device)


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Drop the padding of [length, batch, ...]. With `enforce_sorted`, longer ones come first."""
    steps = input.transpose(0, 1) if batch_first else input
    counts = novatorch.as_tensor(lengths, dtype=novatorch.int64, device="cpu")
    if counts.shape != steps.shape[1:2] or counts.min() < 1 or counts.max() > len(steps):
        raise RuntimeError(
            f"pack_padded_sequence: pass {steps.shape[1]} lengths from 1 to {len(steps)}, not "
            f"{counts.tolist()}"
        )
    order = None
    if not enforce_sorted:
        counts, order = counts.sort(descending=True)
        order = order.to(input.device)
        steps = steps.index_select(1, order)
    elif (counts[1:] > counts[:-1]).any():
        raise RuntimeError(
            "pack_padded_sequence: the lengths must be sorted in decreasing order; "
            "or pass enforce_sorted=False"
        )
    batch_sizes = (novatorch.arange(int(counts[0]), device="cpu")[:, None] < counts).sum(1)
    data = steps.flatten(0, 1).index_select(0, _filled_places(batch_sizes, input.device))
    return PackedSequence(data, batch_sizes, order)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The inverse of `pack_padded_sequence`: the padded batch and its lengths."""
    data, batch_sizes, _, order = sequence
    length, batch = len(batch_sizes) if total_length is None else total_length, int(batch_sizes[0])
    if length < len(batch_sizes):
        raise ValueError(f"total_length is {length}, but a sequence has {len(batch_sizes)} steps")
    padded = data.new_full((length * batch, *data.shape[1:]), padding_value)
    padded = padded.index_copy_(0, _filled_places(batch_sizes, data.device), data).unflatten(
        0, (length, batch)
    )
    lengths = (novatorch.arange(batch, device="cpu")[:, None] < batch_sizes).sum(1)
    if order is not None:
        padded, lengths = padded.index_select(1, order), lengths[order.cpu()]
    return padded.transpose(0, 1).contiguous() if batch_first else padded, lengths


def pad_sequence(
    sequences: Iterable[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences of [length, ...], each padded to the longest."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"padding_side is {padding_side!r}; choose 'left' or 'right'")
    if not isinstance(sequences, Iterable):
        raise RuntimeError(f"pad_sequence: got {type(sequences).__name__}; pass a list of tensors")
    sequences = list(sequences)
    if not sequences:
        raise RuntimeError("pad_sequence: received an empty list of sequences")
    longest = max(map(len, sequences))
    padding = sequences[0].new_full((longest, *sequences[0].shape[1:]), padding_value)
    step = 1 if padding_side == "right" else -1
    rows = [novatorch.cat([x, padding[len(x) :]][::step]) for x in sequences]
    return novatorch.stack(rows, 0 if batch_first else 1)


def unpad_sequence(
    padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False
) -> list[Tensor]:
    """The inverse of `pad_sequence`."""
    dim = 0 if batch_first else 1
    rows = padded_sequences.unsafe_split(1, dim)
    return [row.squeeze(dim)[: int(length)] for row, length in zip(rows, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    return pack_padded_sequence(
        pad_sequence(sequences), [len(x) for x in sequences], False, enforce_sorted
    )


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The inverse of `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
