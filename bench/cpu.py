"""Compare novatorch with PyTorch on the CPU: training speed, losses and the time of the import.

    python bench/cpu.py [gpt] [cnn] [import] [--threads N] [--seconds S]

Each framework runs in a process of its own, from the same weights and on the same batch. A speed is
that of the median step. The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

FRAMEWORKS = "novatorch", "torch"
SPEED_TARGETS = {"gpt": 0.8, "cnn": 0.7}
IMPORT_TARGET = 0.2
COMPARED_STEPS = 5
LOSS_TOLERANCE = 1e-3


def make_problem(name: str) -> tuple[Any, list[Any]]:
    """The model and its batch, with values that do not depend on the framework."""
    import numpy
    from workloads import GPT, digits_cnn, torch

    random = numpy.random.default_rng(0)
    model: torch.nn.Module
    if name == "gpt":
        model = GPT(vocab=65, context=128, width=128, heads=4, layers=4)
        batch = list(random.integers(65, size=(2, 16, 128)))
    else:
        model = digits_cnn()
        batch = [random.standard_normal((64, 1, 28, 28), "float32"), random.integers(10, size=64)]
    with torch.no_grad():
        for key, parameter in model.named_parameters():
            is_gain = parameter.ndim == 1 and key.endswith("weight")
            values = 0.02 * random.standard_normal(tuple(parameter.shape), "float32") + is_gain
            parameter.copy_(torch.from_numpy(values))
    return model, [torch.from_numpy(array) for array in batch]


def train(name: str, threads: int | None, seconds: float) -> dict[str, Any]:
    from workloads import torch

    if threads:
        torch.set_num_threads(threads)
    model, batch = make_problem(name)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    # One thread's own time is not disturbed by other work on the machine.
    clock = time.thread_time if threads == 1 else time.perf_counter
    losses: list[float] = []
    times: list[float] = []
    while len(times) < COMPARED_STEPS or sum(times[1:]) < seconds:
        start = clock()
        optimizer.zero_grad()
        loss = model(*batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
        times.append(clock() - start)
    step = statistics.median(times[1:])
    return {"step": step, "losses": losses[:COMPARED_STEPS], "threads": torch.get_num_threads()}


def run_python(framework: str, *arguments: str) -> Any:
    environment = os.environ | {"FRAMEWORK": framework}
    return json.loads(subprocess.check_output([sys.executable, *arguments], env=environment))


def compare_training(name: str, options: argparse.Namespace) -> bool:
    arguments = [name, "--measure", f"--seconds={options.seconds}", f"--threads={options.threads}"]
    ours, theirs = (run_python(framework, __file__, *arguments) for framework in FRAMEWORKS)
    speed = theirs["step"] / ours["step"]
    gap = max(abs(a - b) for a, b in zip(ours["losses"], theirs["losses"], strict=True))
    print(
        f"{name}: {1e3 * ours['step']:.1f} ms a step on {ours['threads']} threads, PyTorch "
        f"{1e3 * theirs['step']:.1f} ms on {theirs['threads']}: {speed:.2f}x "
        f"(target {SPEED_TARGETS[name]}x); {COMPARED_STEPS} losses differ by at most {gap:.1e}",
        flush=True,
    )
    return bool(speed >= SPEED_TARGETS[name] and gap <= LOSS_TOLERANCE)


def compare_import() -> bool:
    program = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    ours, theirs = (
        min(run_python(framework, "-c", program.format(framework)) for _ in range(3))
        for framework in FRAMEWORKS
    )
    print(
        f"import: {1e3 * ours:.0f} ms, PyTorch {1e3 * theirs:.0f} ms: "
        f"{ours / theirs:.3f} of its time (target {IMPORT_TARGET})"
    )
    return bool(ours <= IMPORT_TARGET * theirs)


def main() -> None:
    everything = [*SPEED_TARGETS, "import"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("work", nargs="*", default=everything, help=", ".join(everything))
    parser.add_argument("--threads", type=int, default=0, help="by default, each framework's own")
    parser.add_argument("--seconds", type=float, default=5, help="of training, for each figure")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not set(options.work) <= set(everything):
        parser.error(f"choose among {', '.join(everything)}")
    if options.measure:
        print(json.dumps(train(options.work[0], options.threads, options.seconds)))
        return
    met = [
        compare_import() if name == "import" else compare_training(name, options)
        for name in options.work
    ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
