"""10,000 steps of training take no more memory than the first 1,000."""

import ctypes
import gc
import itertools
import sys

import numpy as np
import pytest

import novatorch
from novatorch import GPTConfig, cuda, nn
from novatorch._core import _run_log
from novatorch.cli.train.corpus import Corpus
from novatorch.cli.train.recipe import Recipe
from novatorch.cli.train.trainer import Trainer
from novatorch.data import DataLoader, RandomDataset

STRETCHES = 1000, 3000, 3000, 3000


class Heap(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = [("counts", ctypes.c_size_t * 10)]


class Block(ctypes.Structure):
    """The _HEAPINFO of Microsoft's C library."""

    _fields_ = [("start", ctypes.c_void_p), ("size", ctypes.c_size_t), ("is_used", ctypes.c_int)]


def heap_bytes():
    if sys.platform == "win32":
        block, total, has_more = Block(), 0, -2
        while ctypes.cdll.msvcrt._heapwalk(ctypes.byref(block)) == has_more:
            total += block.size * block.is_used
        return total
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None) or pytest.skip("needs glibc 2.33")
    mallinfo.restype = Heap
    mapped, in_arenas = (mallinfo().counts[place] for place in (4, 7))
    return mapped + in_arenas


def memory_in_use(device):
    gc.collect()
    on_gpu = cuda.memory_allocated() + cuda.memory_reserved() if device == "cuda" else 0
    return heap_bytes(), sys.getallocatedblocks(), on_gpu


def compiled_gpt(device):
    corpus = Corpus("to be or not to be " * 50, novatorch.device(device))
    model = GPTConfig(len(corpus.characters), 8, 16, 2, 1, dropout=0.1)
    return Trainer(Recipe(model, 2, 1e-3, sum(STRETCHES), 1, 1), corpus, novatorch.bfloat16).step


def eager_cnn(device):
    layers = nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 10)
    model = nn.Sequential(*layers).to(device)
    optimizer = novatorch.optim.SGD(model.parameters(), 0.01, 0.9)
    loader = DataLoader(RandomDataset(40, (1, 4, 4)), 4, True, pin_memory=device == "cuda")
    batches = itertools.chain.from_iterable(itertools.repeat(loader))

    def step():
        images, labels = (part.to(device, non_blocking=True) for part in next(batches))
        optimizer.zero_grad()
        (loss := nn.functional.cross_entropy(model(images), labels)).backward()
        optimizer.step()
        return loss

    return step


@pytest.mark.parametrize("make", [compiled_gpt, eager_cnn])
def test_memory_does_not_grow(make, device):
    step, readings = make(device), []
    for count in STRETCHES:
        with _run_log.run_named("long"):
            for _ in range(count):
                novatorch.log(loss=step())
        readings.append(memory_in_use(device))
    host_bytes, objects, gpu_bytes = np.diff(readings, axis=0).T
    print(f"grew by {host_bytes} host bytes, {objects} Python objects, {gpu_bytes} GPU bytes")
    # A leak shows in every stretch, by at least malloc's 32 bytes a step. A single stretch may grow
    # without one: a library is loaded once, and the log's queue of events has a high-water mark.
    assert host_bytes.min() < 16 * 3000 and objects.sum() < 500 and np.median(gpu_bytes) == 0
