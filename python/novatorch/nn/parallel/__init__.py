"""Wrappers that spread a batch over devices or ranks."""

from novatorch.nn.parallel._wrappers import DataParallel, DistributedDataParallel, data_parallel

__all__ = ["DataParallel", "DistributedDataParallel", "data_parallel"]
