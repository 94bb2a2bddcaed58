"""Compiled against eager speed on a GPU, where no plan can be reused or no backward pass comes.

python bench/unsteady.py
"""

import statistics
import time
from collections.abc import Iterable
from typing import Any

from workloads import GPT

import novatorch

BATCH, CONTEXT, VOCABULARY = 64, 256, 65
ROUNDS, CALLS = 6, 40


def seconds_for(model: Any, batches: Iterable[Any], backward: bool) -> float:
    novatorch.cuda.synchronize()
    start = time.perf_counter()
    for ids in batches:
        with novatorch.autocast("cuda", dtype=novatorch.bfloat16):
            loss = model(ids, ids)
        if backward:
            model.zero_grad()
            loss.backward()
        else:
            loss.item()
    novatorch.cuda.synchronize()
    return time.perf_counter() - start


def race(title: str, lengths: list[int], batch: int, backward: bool) -> None:
    """Each round has its own lengths, which the eager model meets first. The first compiles."""
    eager = GPT(VOCABULARY, CONTEXT, 384, 6, 6).cuda()
    compiled, ratios, reserved = novatorch.compile(eager), [], []
    for turn in range(ROUNDS):
        shapes = [(batch, length) for length in lengths[turn::ROUNDS]]
        batches = [novatorch.randint(VOCABULARY, shape, device="cuda") for shape in shapes]
        seconds_for(eager, batches, backward)  # the first meeting chooses each product's kernel
        seconds = [seconds_for(model, batches, backward) for model in (eager, compiled)]
        ratios.append(seconds[0] / seconds[1])
        reserved.append(f"{novatorch.cuda.memory_reserved() / 2**30:.2f}")
    print(f"{title}: {statistics.median(ratios[1:]):.2f}x eager, the median of", end=" ")
    print(*(f"{ratio:.2f}" for ratio in ratios[1:]), "- GiB by round:", *reserved)
    novatorch.empty_cache()


if __name__ == "__main__":
    falling = list(range(CONTEXT, CONTEXT - ROUNDS * CALLS, -1))
    for size in BATCH, 4:
        race(f"batch {size}, a new length on every call", falling, size, backward=True)
        race(f"batch {size}, gradients on and no backward", [CONTEXT] * len(falling), size, False)
