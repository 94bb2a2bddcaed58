"""Measures run-time compilation on a GPU: a fused formula, a launch, and the start of a process.

python bench/runtime.py [formula] [launch] [start]
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import novatorch
from novatorch.cuda import kernel_cache

FORMULA = "relu(x * 2 + 1) * sigmoid(x)"  # five ops
VALUES = 2**28
FIRST_STEP = """
import os, sys, time
import novatorch, novatorch.cli

def step_and_stop(optimizer, *arguments, step=novatorch.optim.AdamW.step):
    step(optimizer, *arguments)
    novatorch.cuda.synchronize()
    print(time.time(), novatorch.cuda.kernel_cache.stats().misses, flush=True)
    os._exit(0)

novatorch.optim.AdamW.step = step_and_stop
novatorch.cli.main(["train", "--out", sys.argv[1]])
"""


def seconds_per_call(work: Callable[[], object], repeats: int) -> float:
    """The best of three timings, after a call that may compile."""
    work()
    timings = []
    for _ in range(3):
        novatorch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        novatorch.cuda.synchronize()
        timings.append((time.perf_counter() - start) / repeats)
    return min(timings)


def formula() -> None:
    """The formula reads and writes as many bytes as a copy does."""
    jit = novatorch.JITCompiler.instance()
    for dtype in (novatorch.float32, novatorch.bfloat16):
        x = novatorch.randn(VALUES, dtype=dtype, device="cuda")
        y = novatorch.empty_like(x)
        copy = seconds_per_call(partial(y.copy_, x), 20)
        execute = partial(jit.execute, FORMULA, {"x": x})
        execute()[0].item()
        misses = kernel_cache.stats().misses
        fused = seconds_per_call(execute, 20)
        gigabytes = 2 * VALUES * x.element_size() / 1e9
        print(
            f"{FORMULA}, {dtype}: {gigabytes / fused:.0f} GB/s, {copy / fused:.0%} of a copy "
            f"({gigabytes / copy:.0f} GB/s); {kernel_cache.stats().misses - misses} more compiles"
        )


def launch() -> None:
    """What the host spends on work too small to matter."""
    x = novatorch.ones(16, device="cuda")
    kernel = novatorch.cuda.Kernel('extern "C" __global__ void idle(const float *x) {}', "idle")
    works: dict[str, Callable[[], object]] = {
        "x + x": lambda: x + x,
        "a formula": partial(novatorch.JITCompiler.instance().execute, FORMULA, {"x": x}),
        "an empty custom kernel": lambda: kernel(x, grid=1, block=32),
    }
    for name, work in works.items():
        print(f"{name}: {seconds_per_call(work, 5000) * 1e6:.2f} us")


def start() -> None:
    """From the start of a process of `novatorch train` to the end of its first step on the GPU."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("empty cache", "filled cache"):
            began = time.time()
            output = subprocess.check_output(
                [sys.executable, "-c", FIRST_STEP, f"{folder}/{name}"],
                env=os.environ | {"NOVATORCH_CACHE_DIR": folder},
                text=True,
            )
            ended, misses = output.split()[-2:]
            print(f"first step, {name}: {float(ended) - began:.2f} s, {misses} compiles")


if __name__ == "__main__":
    parts = {"formula": formula, "launch": launch, "start": start}
    if not novatorch.cuda.is_available() or not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    print(novatorch.cuda.get_device_name())
    for part in sys.argv[1:] or parts:
        parts[part]()
