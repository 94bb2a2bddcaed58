"""Wrappers that spread a batch over devices or ranks."""

from novatorch.nn.parallel._data_parallel import DataParallel, data_parallel
from novatorch.nn.parallel._spreading import gather, parallel_apply, replicate, scatter
from novatorch.nn.parallel.distributed import DistributedDataParallel

__all__ = [
    "DataParallel",
    "DistributedDataParallel",
    "data_parallel",
    "gather",
    "parallel_apply",
    "replicate",
    "scatter",
]
