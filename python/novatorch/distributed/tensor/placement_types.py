"""How a DTensor lies along one dimension of its mesh."""

from __future__ import annotations

from dataclasses import dataclass

__all__ = ["Partial", "Placement", "Replicate", "Shard"]


class Placement:
    """The base of the three kinds."""

    def is_partial(self) -> bool:
        return isinstance(self, Partial)

    def is_replicate(self) -> bool:
        return isinstance(self, Replicate)

    def is_shard(self, dim: int | None = None) -> bool:
        return isinstance(self, Shard) and dim in (None, self.dim)


@dataclass(frozen=True)
class Partial(Placement):
    """Each rank has a term of the values, which `reduce_op` has yet to combine."""

    reduce_op: str = "sum"


@dataclass(frozen=True)
class Replicate(Placement):
    """Each rank has all the values."""


@dataclass(frozen=True)
class Shard(Placement):
    """Each rank has one chunk along `dim`. The last chunks may be shorter, or empty."""

    dim: int

    @staticmethod
    def local_shard_size_and_offset(
        curr_local_size: int, num_chunks: int, rank: int
    ) -> tuple[int, int]:
        """The length and the start of a rank's chunk."""
        longest = -(-curr_local_size // num_chunks)
        start = min(rank * longest, curr_local_size)
        return min(longest, curr_local_size - start), start
