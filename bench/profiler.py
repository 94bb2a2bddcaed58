"""Measures the profiler on a GPU: its cost on GPT-2 124M, and its times for three large kernels.

    python bench/profiler.py [cost] [kernels]

Run `kernels` under Nsight Compute too, to compare:

    NOVATORCH_NVTX=1 ncu --nvtx --clock-control none --metrics gpu__time_duration.sum python ...
"""

import sys
import time

import novatorch
from novatorch import GPT, GPTConfig, Profiler

STEPS = 6


def cost() -> None:
    """Training steps with the profiler off and on, in turn."""
    with novatorch.device("cuda"):
        model = GPT(GPTConfig(50304, 1024, d_model=768, num_heads=12, num_layers=12))
        tokens = novatorch.randint(50304, (32, 1024))
    optimizer, profiler = novatorch.optim.AdamW(model.parameters()), Profiler.instance()

    def milliseconds_a_step() -> float:
        novatorch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(STEPS):
            optimizer.zero_grad()
            with novatorch.autocast("cuda", novatorch.bfloat16):
                loss = model.compute_loss(model(tokens), tokens)
            loss.backward()
            optimizer.step()
        novatorch.cuda.synchronize()
        return (time.perf_counter() - start) / STEPS * 1e3

    milliseconds_a_step()
    for _ in range(2):
        off = milliseconds_a_step()
        profiler.enable()
        on = milliseconds_a_step()
        profiler.disable()
        print(f"a step takes {off:.2f} ms, and {on:.2f} ms with the profiler: {on / off - 1:+.1%}")
    profiler.print_report()


def kernels() -> None:
    """The first round compiles, and is not measured."""
    x, profiler = (
        novatorch.ones(4096, 4096, dtype=novatorch.bfloat16, device="cuda"),
        Profiler.instance(),
    )
    long = novatorch.ones(16 * 4096, 4096, dtype=novatorch.bfloat16, device="cuda")
    for _ in range(2):
        profiler.reset()
        profiler.enable()
        for _ in range(2):
            _ = long + long, long.softmax(-1), x @ x
        profiler.disable()
        novatorch.cuda.synchronize()
    profiler.print_report()


if __name__ == "__main__":
    parts = {"cost": cost, "kernels": kernels}
    if not novatorch.cuda.is_available() or not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    print(novatorch.cuda.get_device_name())
    for part in sys.argv[1:] or parts:
        parts[part]()
