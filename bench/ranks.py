"""Time DistributedDataParallel on GPT-2 124M, and show its reductions beside the backward pass.

    python bench/ranks.py                           the wrapper's cost with one rank
    novatorch run --nproc 2 bench/ranks.py          the same with two, and a trace

Rank 0 prints the median step with and without the wrapper. With several ranks it also reads a
profiler trace of one step, and says when each reduction began relative to the backward pass.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import novatorch
from novatorch import distributed, nn, profiler

os.environ["FRAMEWORK"] = "novatorch"
from workloads import GPT

VOCABULARY, CONTEXT = 50304, 1024


def seconds_of(step: Callable[[], None]) -> float:
    distributed.barrier()
    novatorch.cuda.synchronize()
    start = time.perf_counter()
    step()
    novatorch.cuda.synchronize()
    return time.perf_counter() - start


def describe_trace(path: Path) -> str:
    """Of the GPU's kernels, and not of the host's calls, which run far ahead."""
    kernels = [e for e in json.loads(path.read_text())["traceEvents"] if e.get("cat") == "kernel"]
    reductions = [e for e in kernels if e["name"] == "all_reduce"]
    backward = [e for e in kernels if e["name"].endswith("backward")]
    first, last = min(e["ts"] for e in backward), max(e["ts"] + e["dur"] for e in backward)
    spans = ", ".join(f"{(e['ts'] - first) / 1e3:.1f}+{e['dur'] / 1e3:.1f}" for e in reductions)
    overlap = sum(max(min(e["ts"] + e["dur"], last) - e["ts"], 0) for e in reductions)
    return (
        f"reductions ran beside {overlap / 1e3:.1f} ms of a backward pass of "
        f"{(last - first) / 1e3:.1f} ms; start+length of all {len(reductions)}, in ms: {spans}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=32, help="sequences for each rank")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--trace", type=Path, help="keep the trace here, for Perfetto")
    options = parser.parse_args()
    novatorch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    distributed.init_process_group("nccl")
    model = GPT(VOCABULARY, CONTEXT, 768, 12, 12).cuda()
    model = novatorch.compile(model, disable=not options.compile)
    wrapped = nn.parallel.DistributedDataParallel(model)
    optimizer = novatorch.optim.AdamW(model.parameters())
    ids = novatorch.randint(VOCABULARY, (options.batch, CONTEXT), device="cuda")

    def step(forward: Any) -> None:
        optimizer.zero_grad()
        with novatorch.autocast("cuda", dtype=novatorch.bfloat16):
            loss = forward(ids, ids)
        loss.backward()
        optimizer.step()

    pairs = [
        (seconds_of(lambda: step(model)), seconds_of(lambda: step(wrapped)))
        for _ in range(1 + options.steps)
    ]
    plain, parallel = map(statistics.median, zip(*pairs[1:], strict=True))
    lines = [
        f"{distributed.get_world_size()} ranks, batch {options.batch}: "
        f"{1e3 * plain:.2f} ms a step, {1e3 * parallel:.2f} ms with the wrapper "
        f"({parallel / plain - 1:+.1%})"
    ]
    if distributed.get_world_size() > 1:
        distributed.barrier()
        with profiler.profile() as session:
            step(wrapped)
        with tempfile.TemporaryDirectory() as folder:
            kept = distributed.get_rank() == 0 and options.trace
            path = kept or Path(folder, "trace.json")
            session.export_chrome_trace(path)
            lines.append(describe_trace(path))
    if distributed.get_rank() == 0:
        print(*lines, sep="\n")


if __name__ == "__main__":
    main()
