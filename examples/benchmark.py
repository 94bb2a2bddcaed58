"""Times matmuls and attention beside PyTorch and the vendors' libraries.

    python examples/benchmark.py --quick
    python examples/benchmark.py --sizes 4096 32768x2304x768 --dtypes bfloat16 tf32

Prints Markdown tables. Each result is checked against float64 before it is timed, and a wrong one
makes the exit status 1.
"""

import argparse
import contextlib
import importlib
import importlib.util
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

import novatorch
from novatorch.cuda import matmul

# The greatest error allowed, as a share of the result's size: some roundings of each format.
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "tf32": 2e-3, "float16": 2e-3, "bfloat16": 1e-2}
LIBRARIES = {"cublaslt": "cuBLASLt", "cutlass": "CUTLASS"}
CHECKED_ROWS = 16
WRONG, ABSENT = "WRONG", "-"

Size = tuple[int, ...]


@dataclass(frozen=True)
class Contender:
    title: str
    framework: Any
    kernel: str | None = None  # of novatorch on a GPU


@dataclass(frozen=True)
class Task:
    """`work(framework, *tensors)`, and the float64 truth for some rows of each of its matrices."""

    inputs: list[np.ndarray]
    work: Callable[..., Any]
    expected_rows: Callable[..., np.ndarray]
    flops: float


def exact_in_every_dtype(*shape: int) -> np.ndarray:
    """Normal values, which draw the power that real data does, with the digits of bfloat16."""
    values = np.random.default_rng(math.prod(shape)).standard_normal(shape, dtype=np.float32)
    values[np.abs(values) < 1e-3] = 0  # too small for float16 to hold in full
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)


def product_task(m: int, n: int, k: int) -> Task:
    a, b = exact_in_every_dtype(m, k), exact_in_every_dtype(n + 1, k)[1:]
    return Task(
        [a, b],
        lambda framework, x, weight: framework.nn.functional.linear(x, weight),
        lambda rows: a[rows].astype(np.float64) @ b.T,
        2 * m * n * k,
    )


def attention_task(batch: int, heads: int, length: int, depth: int) -> Task:
    q, k, v = exact_in_every_dtype(3, batch, heads, length, depth)

    def expected_rows(rows: slice) -> np.ndarray:
        scores = q[..., rows, :].astype(np.float64) @ k.swapaxes(-1, -2) / math.sqrt(depth)
        weights = np.exp(scores) * (np.arange(length) <= np.arange(length)[rows, None])
        return np.asarray(weights @ v / weights.sum(-1, keepdims=True))

    def work(framework: Any, *inputs: Any) -> Any:
        return framework.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)

    return Task([q, k, v], work, expected_rows, 2 * batch * heads * length * length * depth)


def seconds_a_call(work: Callable[[], Any], wait: Callable[[], None], budget: float) -> float:
    """The median of five batches, after batches that grow until one fills its share of the time."""

    def batch(calls: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        wait()
        return time.perf_counter() - start

    calls = 1
    while batch(calls) < budget / 8:
        calls *= 2
    return statistics.median(batch(calls) for _ in range(5)) / calls


def measure(contender: Contender, task: Task, dtype: str, options: argparse.Namespace) -> str:
    framework, on_gpu = contender.framework, options.device != "cpu"
    framework.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
    stored = getattr(framework, "float32" if dtype == "tf32" else dtype)
    tensors = [framework.from_numpy(x).to(options.device, stored) for x in task.inputs]

    def work() -> Any:
        return task.work(framework, *tensors)

    def wait() -> None:
        if on_gpu:
            framework.cuda.synchronize(options.device)

    with matmul.force_kernel(contender.kernel) if contender.kernel else contextlib.nullcontext():
        result = work()
        if contender.kernel in LIBRARIES and matmul.last_kernel() != contender.kernel:
            return ABSENT
        rows = slice(None, None, result.shape[-2] // CHECKED_ROWS | 1)
        want = task.expected_rows(rows)
        error = np.linalg.norm(result[..., rows, :].double().cpu().numpy() - want)
        if not error <= TOLERANCES[dtype] * np.linalg.norm(want):
            return WRONG
        seconds = seconds_a_call(work, wait, 0.05 if options.quick else 0.5)
    rate = task.flops / seconds / (1e12 if on_gpu else 1e9)
    return f"{rate:.3g}" if rate < 100 else f"{rate:.0f}"


def print_row(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def print_table(
    title: str,
    contenders: list[Contender],
    make_task: Callable[..., Task],
    cases: list[tuple[Size, list[str]]],
    options: argparse.Namespace,
) -> bool:
    """Whether every result was right."""
    print(f"\n## {title}, in {'GFLOP/s' if options.device == 'cpu' else 'TFLOP/s'}\n")
    print_row(["size", "dtype", *(contender.title for contender in contenders)])
    print_row(["---", "---", *["---:"] * len(contenders)])
    right = True
    for size, dtypes in cases:
        task = make_task(*size)
        for dtype in dtypes:
            cells = [measure(contender, task, dtype, options) for contender in contenders]
            print_row([" x ".join(map(str, size)), dtype, *cells])
            right &= WRONG not in cells
    return right


def parse_size(text: str) -> Size:
    parts = text.lower().split("x")
    if len(parts) not in (1, 3) or not all(part.isdecimal() and int(part) for part in parts):
        raise argparse.ArgumentTypeError(f"got {text!r}; pass N or MxNxK, such as 1024x768x64")
    return tuple(map(int, parts)) * (3 // len(parts))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", nargs="+", type=parse_size, help="matmuls alone: N or MxNxK")
    parser.add_argument("--dtypes", nargs="+", choices=TOLERANCES)
    parser.add_argument("--device", choices=("cpu", "cuda"), help="by default the GPU, if any")
    parser.add_argument("--quick", action="store_true", help="fewer sizes, timed more briefly")
    options = parser.parse_args()
    if options.device == "cuda" and not novatorch.cuda.is_available():
        parser.error("there is no usable GPU; pass --device cpu")
    options.device = options.device or ("cuda" if novatorch.cuda.is_available() else "cpu")
    if options.device == "cpu" and "tf32" in (options.dtypes or ()):
        parser.error("only a GPU has tf32")
    return options


def find_pytorch(device: str) -> list[Contender]:
    torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None
    if torch and (device == "cpu" or torch.cuda.is_available()):
        return [Contender("PyTorch", torch)]
    print(f"\nThere is no PyTorch for {device} here to compare with.")
    return []


def main() -> int:
    options = parse_options()
    heads: list[Size]
    if options.device == "cuda":
        print(f"# {novatorch.cuda.get_device_name()}")
        sides, dtypes = [2048, 1024, 4096, 8192], ["float32", "tf32", "float16", "bfloat16"]
        heads, attention_dtype = [(32, 12, 1024, 64), (2, 16, 8192, 128)], "bfloat16"
        ours = [Contender("novatorch's kernels", novatorch, "own")]
        ours += [Contender(title, novatorch, kernel) for kernel, title in LIBRARIES.items()]
    else:
        print(f"# CPU, {novatorch.get_num_threads()} threads")
        sides, dtypes = [256, 1024, 2048], ["float64", "float32"]
        heads, attention_dtype = [(4, 4, 256, 64), (1, 4, 2048, 128)], "float32"
        ours = [Contender("novatorch", novatorch)]
    pytorch = find_pytorch(options.device)
    count = 1 if options.quick else None
    sizes = options.sizes or [(side,) * 3 for side in sorted(sides[:count])]
    cases = [(size, options.dtypes or dtypes) for size in sizes]
    right = print_table("Matmuls, m x n x k", ours + pytorch, product_task, cases, options)
    if not options.sizes:
        title = "Causal attention, batch x heads x length x depth"
        cases = [(size, [attention_dtype]) for size in heads[:count]]
        right &= print_table(title, ours[:1] + pytorch, attention_task, cases, options)
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
