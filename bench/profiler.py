"""Measures the profiler on a GPU, on training steps of GPT-2 124M.

    python bench/profiler.py cost [--batch 32] [--compile]    what it adds to a step, on and off
    python bench/profiler.py nsight                           its times beside Nsight Compute's

`nsight` needs `ncu` on the path, and the NVTX library.
"""

from __future__ import annotations

import argparse
import collections
import csv
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path

import novatorch
from novatorch import Profiler
from novatorch.profiler import record_function

os.environ["FRAMEWORK"] = "novatorch"
from workloads import GPT

VOCABULARY, CONTEXT = 50304, 1024
WARM_UP_STEPS = 3
EXACT_CALLS = 10_000  # after which the profiler samples
RANGE = "measured"

Step = Callable[[], None]


def warm_training_step(batch: int, compiled: bool) -> Step:
    with novatorch.device("cuda"):
        model = GPT(VOCABULARY, CONTEXT, 768, 12, 12)
        ids = novatorch.randint(VOCABULARY, (batch, CONTEXT))
    forward = novatorch.compile(model, disable=not compiled)
    optimizer = novatorch.optim.AdamW(model.parameters())

    def step() -> None:
        optimizer.zero_grad()
        with novatorch.autocast("cuda", novatorch.bfloat16):
            loss = forward(ids, ids)
        loss.backward()
        optimizer.step()

    for _ in range(WARM_UP_STEPS):
        step()
    novatorch.cuda.synchronize()
    return step


def milliseconds_of(step: Step, steps: int = 2) -> float:
    start = time.perf_counter()
    for _ in range(steps):
        step()
    novatorch.cuda.synchronize()
    return (time.perf_counter() - start) / steps * 1e3


def nanoseconds_of_a_tiny_op() -> float:
    """On the CPU, where no launch hides what the dispatcher costs."""
    x = novatorch.ones(16, device="cpu")
    return min(timeit.repeat(x.neg, number=2000, repeat=50)) / 2000 * 1e9


def print_added_time(title: str, step: Step, pairs: int, afresh: bool) -> None:
    """Off and on take turns, since the card's clock drifts as it warms."""
    profiler, off, on = Profiler.instance(), [], []
    for _ in range(pairs):
        off.append(milliseconds_of(step))
        if afresh:
            profiler.reset()
        profiler.enable()
        on.append(milliseconds_of(step))
        profiler.disable()
    added = [slow / fast - 1 for fast, slow in zip(off, on, strict=True)]
    low, middle, high = statistics.quantiles(added, n=4)
    print(
        f"{title}, a step takes {statistics.median(on):.2f} ms for {statistics.median(off):.2f}: "
        f"{middle:+.1%} (quartiles {low:+.1%} and {high:+.1%}, {pairs} pairs)"
    )


def cost(step: Step, pairs: int) -> None:
    profiler, tiny_before = Profiler.instance(), nanoseconds_of_a_tiny_op()
    print_added_time("while every call is timed", step, pairs, afresh=True)
    profiler.enable()
    while sum(row.calls for row in profiler.kernels() if row.on_gpu) < EXACT_CALLS:
        step()
    profiler.disable()
    profiler.print_report()
    print_added_time("once calls are sampled", step, pairs, afresh=False)
    print(
        f"a tiny op takes {tiny_before:.0f} ns before the profiler was ever on, "
        f"and {nanoseconds_of_a_tiny_op():.0f} ns once it is off again"
    )
    profiler.print_report()


def seconds_by_nsight(arguments: list[str]) -> dict[str, float]:
    """The sums of the kernels in each op's NVTX range, over one step of another process."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "kernels.csv")
        ncu = ["ncu", "--nvtx", f"--nvtx-include={RANGE}/", "--csv", f"--log-file={log}"]
        ncu += ["--metrics=gpu__time_duration.sum", "--print-units=base"]
        ncu += ["--clock-control=none", "--cache-control=none"]
        command = [*ncu, sys.executable, __file__, "one-step", *arguments]
        failed = subprocess.run(command, env=os.environ | {"NOVATORCH_NVTX": "1"}).returncode
        text = log.read_text()
    seconds: dict[str, float] = collections.defaultdict(float)
    for row in csv.DictReader(line for line in text.splitlines() if line.startswith('"')):
        ranges = next(value for column, value in row.items() if "Push/Pop" in column)
        op = re.findall(r"<default domain>:([^:]*):", ranges)[-1]
        seconds[op] += 1e-9 * float(row["Metric Value"].replace(",", ""))
    if failed or not seconds:
        sys.exit(f"ncu measured nothing:\n{text}")
    return seconds


def nsight(step: Step, arguments: list[str]) -> None:
    """Nsight runs each kernel on a rested card, so the profiled steps come after a pause too."""
    theirs, profiler = seconds_by_nsight(arguments), Profiler.instance()
    steps, filler = 5, novatorch.empty(2**32, dtype=novatorch.uint8, device="cuda")
    for _ in range(steps):
        time.sleep(0.2)
        filler.fill_(1)  # lets the host get ahead of the GPU, as it is in the midst of training
        profiler.enable()
        milliseconds_of(step, 1)
        profiler.disable()
    print(f"{'kernel':40} {'calls':>5} {'mean us':>9} {'Nsight':>9} {'differs':>8}")
    for row in profiler.kernels():
        if row.on_gpu and row.timed_calls and row.name in theirs:
            calls = row.calls // steps
            ours, other = 1e6 * row.seconds / row.timed_calls, 1e6 * theirs[row.name] / calls
            print(f"{row.name:40} {calls:5} {ours:9.1f} {other:9.1f} {ours / other - 1:+8.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=["cost", "nsight", "one-step"])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--pairs", type=int, default=20, help="of timings, for `cost`")
    options = parser.parse_args()
    step = warm_training_step(options.batch, options.compile)
    if options.part == "one-step":
        with record_function(RANGE):
            milliseconds_of(step, 1)
        return
    mode = "compiled" if options.compile else "eager"
    print(f"{novatorch.cuda.get_device_name()}, batch {options.batch}, {mode}")
    if options.part == "cost":
        cost(step, options.pairs)
    else:
        nsight(step, [f"--batch={options.batch}", *(["--compile"] if options.compile else [])])


if __name__ == "__main__":
    main()
