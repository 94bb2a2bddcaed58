"""One pass over a DataLoader: chooses the stages that its batches go through, and ends them."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import novatorch

from ._collate import default_collate
from ._fetch import Recipe
from ._in_memory import InMemory, in_memory_form
from ._prefetch import Prefetcher
from ._upload import gather_to_gpu, move, pin
from .dataset import IterableDataset
from .sampler import OnePass, draw_seed, index_groups, started

if TYPE_CHECKING:
    from .dataloader import DataLoader


class _Pipeline:
    """Builds the chain of iterators, and collects what must be undone in `cleanup`."""

    def __init__(self, loader: DataLoader[Any], cleanup: contextlib.ExitStack) -> None:
        self._loader = loader
        self._cleanup = cleanup
        self._stop = threading.Event()
        self._seed = draw_seed(loader.generator)
        streams = isinstance(loader.dataset, IterableDataset)
        batched = (loader.batch_size if streams else loader.batch_sampler) is not None
        self._recipe = Recipe(
            loader.dataset, loader.collate_fn, batched, loader.batch_size or 1, loader.drop_last
        )
        self._form = self._in_memory_form()
        self._tasks: Iterator[Any] = itertools.repeat(None)
        if not streams and not self._form:
            self._tasks = OnePass(loader.batch_sampler if batched else loader.sampler)
            if loader.num_prefetch:  # the thread's draws would race with the training loop's
                self._tasks = started(self._tasks)

    def batches(self) -> Iterator[Any]:
        loader, form = self._loader, self._form
        device = loader._target_device()
        uploader = loader._uploader_for(device) if device and device.type == "cuda" else None
        if form and uploader and loader.num_prefetch:
            return gather_to_gpu(form, loader.batch_sampler, uploader, self._ahead)
        pinned = bool(uploader) or (loader.pin_memory and novatorch.cuda.is_available())
        if form:
            groups = index_groups(loader.batch_sampler)
            batches: Iterator[Any] = map(form.batch, (indices for indices, _ in groups))
        else:
            batches = self._assembled(pinned)
        if uploader:
            return map(uploader.claim, self._ahead(map(uploader.start, batches)))
        if device:
            batches = map(functools.partial(move, device), batches)
        if pinned:
            batches = map(pin, batches)
        return batches if form else self._ahead(batches)

    def _in_memory_form(self) -> InMemory | None:
        """A gather beats workers too, but it must not skip a function that the user passed."""
        loader = self._loader
        if not self._recipe.batched or loader.collate_fn is not default_collate:
            return None
        if isinstance(loader.dataset, IterableDataset) or (
            loader.num_workers and loader.worker_init_fn
        ):
            return None
        return in_memory_form(loader.dataset)

    def _assembled(self, pinned: bool) -> Iterator[Any]:
        loader = self._loader
        if not loader.num_workers:
            return map(self._recipe.begin_epoch(), self._tasks)
        from ._pool import Pool, PooledBatches  # multiprocessing is slow to import

        idle = loader._idle_pools
        pool = idle.pop() if idle else Pool(loader, self._recipe, self._seed)
        if loader.persistent_workers:
            self._cleanup.callback(lambda: idle.append(pool) if pool.workers else None)
        else:
            self._cleanup.callback(pool.close)
        return PooledBatches(pool, self._tasks, loader, pinned, self._stop)

    def _ahead(self, batches: Iterator[Any]) -> Iterator[Any]:
        if not self._loader.num_prefetch:
            return batches
        prefetcher = Prefetcher(batches, self._loader.num_prefetch, self._seed, self._stop)
        self._cleanup.callback(prefetcher.close)
        return prefetcher


class Epoch:
    """The iterator of a DataLoader. Its threads and workers end when it is used up or dropped."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader = loader
        with contextlib.ExitStack() as cleanup:
            self._batches = _Pipeline(loader, cleanup).batches()
            self._close = weakref.finalize(self, cleanup.pop_all().close)

    def __iter__(self) -> Epoch:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._batches)
        except StopIteration:
            self._batches = iter(())
            self._close()
            raise

    def __len__(self) -> int:
        return len(self._loader)
