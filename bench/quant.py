"""Time linear layers on packed weights against ours on unpacked ones.

    python bench/quant.py --batch 1 16 256

Calls go round enough copies of the weight that none stays in a cache. A time is the median of
seven batches of calls, by the wall clock. Activations are bfloat16 on a GPU and float32 on the CPU.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import novatorch
import novatorch.nn.functional as F
from novatorch import Tensor, quant

FORMATS = "int8", "fp6_e2m3", "fp6_e3m2", "int4"
ROTATED_BYTES = 400 << 20


def seconds_per_call(linear: Callable[..., Tensor], x: Tensor, weights: Sequence[Any]) -> float:
    calls = list(weights) * (-(-60 // len(weights)) if x.is_cuda else 1)
    times = []
    for _ in range(8):
        start = time.perf_counter()
        for weight in calls:
            linear(x, weight)
        if x.is_cuda:
            novatorch.cuda.synchronize()
        times.append((time.perf_counter() - start) / len(calls))
    return statistics.median(times[1:])


def packed_copies(weight: Tensor, format: str) -> list[quant.Packed]:
    first = quant.pack(weight, format)
    count = -(-ROTATED_BYTES // first.codes.nbytes)
    return [
        first._replace(codes=first.codes.clone(), scales=first.scales.clone()) for _ in range(count)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 4, 16])
    parser.add_argument("--shape", type=int, nargs=2, default=[8192, 8192], metavar=("OUT", "IN"))
    parser.add_argument("--device", default="cuda" if novatorch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["bfloat16", "float16", "float32"])
    arguments = parser.parse_args()
    name = arguments.dtype or ("float32" if arguments.device == "cpu" else "bfloat16")
    options = {"dtype": getattr(novatorch, name), "device": arguments.device}
    weight = novatorch.randn(arguments.shape, **options)
    plain = [weight.clone() for _ in range(-(-ROTATED_BYTES // weight.nbytes))]
    packed = {format: packed_copies(weight, format) for format in FORMATS}
    for batch in arguments.batch:
        x = novatorch.randn(batch, weight.shape[1], **options)
        baseline = seconds_per_call(F.linear, x, plain)
        print(f"batch {batch}: {name} {baseline * 1e6:.1f} us", end="")
        for format, weights in packed.items():
            seconds = seconds_per_call(quant.linear, x, weights)
            print(f"; {format} {seconds * 1e6:.1f} us, {baseline / seconds:.2f}x", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
