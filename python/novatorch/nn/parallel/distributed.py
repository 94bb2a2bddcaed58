"""The longer path by which programs import DistributedDataParallel."""

from novatorch.nn.parallel._wrappers import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
