"""Wrappers that spread a batch over devices or ranks."""

from novatorch._compat.paths import also_import_as as _also_import_as
from novatorch.nn.parallel import _data_parallel, _spreading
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

_also_import_as(_data_parallel, __name__, "data_parallel")
_also_import_as(_spreading, __name__, "parallel_apply", "replicate", "scatter_gather")
