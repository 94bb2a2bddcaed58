"""PyTorch's name for the one experimental feature of DTensor that is here."""

from novatorch.distributed.tensor._ops import implicit_replication

__all__ = ["implicit_replication"]
