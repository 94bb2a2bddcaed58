"""The DataLoader."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic

import novatorch

from ._collate import default_collate, default_convert
from ._worker_info import get_worker_info
from .dataset import Dataset, Item_co, IterableDataset
from .sampler import BatchSampler, RandomSampler, SequentialSampler, checked_count, count_batches

if TYPE_CHECKING:
    from ._pool import Pool
    from ._upload import Uploader

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]

_DEFAULT_DEPTH = 2


def _refuse(condition: object, reason: str) -> None:
    if condition:
        raise ValueError(f"DataLoader: {reason}")


def _checked_context(context: Any) -> Any:
    if isinstance(context, str):
        import multiprocessing

        methods = multiprocessing.get_all_start_methods()
        _refuse(context not in methods, f"got the start method {context!r}; pass one of {methods}")
    elif context is not None and not hasattr(context, "Process"):
        raise TypeError(f"DataLoader: got multiprocessing_context={context!r}; pass a start method")
    return context


class DataLoader(Generic[Item_co]):
    """Batches of a data set. The arguments are PyTorch's, and two more:

    `device_str` delivers every tensor on that device. For a GPU, batches go through pinned memory
    and are copied on a side stream.

    `num_prefetch` is how many batches are made ready ahead of the loop: by default 2 with
    `device_str`, and none without.
    """

    # The samplers are built from these, so a later assignment would be ignored in silence.
    _FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last")

    def __init__(
        self,
        dataset: Dataset[Item_co],
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: novatorch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        device_str: str | novatorch.device | None = None,
        num_prefetch: int | None = None,
    ) -> None:
        self.dataset: Any = dataset
        self.generator = generator
        self.drop_last = drop_last
        self._choose_samplers(batch_size, shuffle, sampler, batch_sampler)
        batched = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if batched else default_convert)

        self.num_workers = checked_count("DataLoader", "num_workers", num_workers, least=0)
        _refuse(timeout < 0, f"got timeout={timeout}; pass seconds, or 0 to wait for ever")
        _refuse(timeout and not num_workers, "a timeout needs num_workers > 0")
        _refuse(
            not num_workers
            and (persistent_workers or multiprocessing_context or prefetch_factor is not None),
            "persistent_workers, prefetch_factor and multiprocessing_context need num_workers > 0",
        )
        if prefetch_factor is not None:
            checked_count("DataLoader", "prefetch_factor", prefetch_factor)
        self.prefetch_factor = (prefetch_factor or _DEFAULT_DEPTH) if num_workers else None
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = _checked_context(multiprocessing_context)
        self.persistent_workers = persistent_workers
        self.in_order = in_order  # False allows any order, and so the usual one
        self._idle_pools: list[Pool] = []

        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device  # pinned memory serves every GPU
        self.device_str = None if device_str is None else str(novatorch.device(device_str))
        if num_prefetch is None:
            num_prefetch = 0 if device_str is None else _DEFAULT_DEPTH
        self.num_prefetch = checked_count("DataLoader", "num_prefetch", num_prefetch, least=0)
        self._uploader: Uploader | None = None
        self._built = True

    def _choose_samplers(
        self, batch_size: int | None, shuffle: bool | None, sampler: Any, batch_sampler: Any
    ) -> None:
        if batch_size is not None:
            batch_size = checked_count("DataLoader", "batch_size", batch_size)
        _refuse(batch_size is None and self.drop_last, "drop_last needs a batch_size")
        _refuse(shuffle and sampler is not None, "pass shuffle or a sampler, not both")
        ordered = shuffle or sampler is not None
        if isinstance(self.dataset, IterableDataset):
            _refuse(
                ordered or batch_sampler is not None,
                "an IterableDataset sets its own order; pass no shuffle, sampler or batch_sampler",
            )
        elif batch_sampler is not None:
            _refuse(
                ordered or batch_size != 1 or self.drop_last,
                "with a batch_sampler, pass no batch_size, shuffle, sampler or drop_last",
            )
            batch_size, sampler = None, SequentialSampler(self.dataset)
        else:
            if shuffle:
                sampler = RandomSampler(self.dataset, generator=self.generator)
            elif sampler is None:
                sampler = SequentialSampler(self.dataset)
            if batch_size is not None:
                batch_sampler = BatchSampler(sampler, batch_size, self.drop_last)
        self.batch_size = batch_size
        self.sampler = sampler
        self.batch_sampler = batch_sampler

    def __setattr__(self, name: str, value: Any) -> None:
        _refuse(
            name in self._FIXED and "_built" in vars(self),
            f"{name} cannot be changed; make a new DataLoader",
        )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_pools": [], "_uploader": None}

    def __iter__(self) -> Iterator[Any]:
        return self._get_iterator()

    def _get_iterator(self) -> Iterator[Any]:
        """Subclasses that override `__iter__` call it, by PyTorch's name."""
        from ._epoch import Epoch  # kept out of `import novatorch`

        return Epoch(self)

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)  # type: ignore[arg-type]
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def _target_device(self) -> novatorch.device | None:
        """With its index, since another thread has another current GPU."""
        if self.device_str == "cuda":
            return novatorch.device("cuda", novatorch.cuda.current_device())
        return None if self.device_str is None else novatorch.device(self.device_str)

    def _uploader_for(self, device: novatorch.device) -> Uploader:
        """One for all epochs, since cached memory belongs to the stream that allocated it."""
        from ._upload import Uploader

        if self._uploader is None or self._uploader.device != device:
            self._uploader = Uploader(device)
        return self._uploader
