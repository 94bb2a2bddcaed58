"""A sampler that gives each process of a job its own part of a data set."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator, Sized

import novatorch

from .sampler import Sampler, checked_count, count_batches


def _from_job(argument: str, getter: str, variable: str) -> int:
    """Ask the process group if there is one, and otherwise the launcher's environment."""
    group = sys.modules.get("novatorch.distributed")
    if group and group.is_initialized():
        return int(getattr(group, getter)())
    if variable not in os.environ:
        raise ValueError(
            f"DistributedSampler: there is no process group and {variable} is not set; "
            f"pass {argument}"
        )
    return int(os.environ[variable])


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index. Call `set_epoch` before each epoch, for a new order.

    All ranks get equally many: some items are repeated or, with `drop_last`, left out.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        if num_replicas is None:
            num_replicas = _from_job("num_replicas", "get_world_size", "WORLD_SIZE")
        self.num_replicas = checked_count("DistributedSampler", "num_replicas", num_replicas)
        self.rank = _from_job("rank", "get_rank", "RANK") if rank is None else rank
        if not 0 <= self.rank < num_replicas:
            raise ValueError(
                f"DistributedSampler: got rank {self.rank}; pass one from 0 to {num_replicas - 1}"
            )
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.drop_last = drop_last
        self.epoch = 0
        self.num_samples = count_batches(len(dataset), num_replicas, drop_last)
        self.total_size = self.num_samples * num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        if self.shuffle:
            generator = novatorch.Generator().manual_seed(self.seed + self.epoch)
            order = novatorch.randperm(
                len(self.dataset), generator=generator, device="cpu"
            ).tolist()
        else:
            order = range(len(self.dataset))
        repeated = itertools.chain.from_iterable(itertools.repeat(order, self.num_replicas))
        return itertools.islice(repeated, self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
