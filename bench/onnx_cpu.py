"""Time ONNX models on the CPU, in novatorch and in ONNX Runtime.

    python bench/onnx_cpu.py resnet50.onnx bert.onnx --size batch=1 length=128

The two take turns on one thread, and each figure is the least CPU time of a run.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime

import novatorch


def cpu_seconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


def compare(path: str, sizes: dict[str, int], runs: int) -> None:
    model = novatorch.onnx.load(path).requires_grad_(False)
    inputs = {}
    for name, dtype, shape in model.inputs:
        lengths = [
            size if isinstance(size, int) else sizes.get(size or "", 1) for size in shape or ()
        ]
        make = novatorch.rand if dtype and dtype.is_floating_point else novatorch.ones
        inputs[name] = make(lengths, dtype=dtype)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    arrays = {name: x.clone().numpy() for name, x in inputs.items()}
    sides = partial(model, **inputs), partial(session.run, None, arrays)
    ours, theirs = np.min([[cpu_seconds(side) for side in sides] for _ in range(runs)], 0)
    print(f"{path}: {ours * 1e3:.1f} ms, against {theirs * 1e3:.1f} ms: {theirs / ours:.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("models", nargs="+")
    parser.add_argument("--size", nargs="+", default=[], metavar="NAME=NUMBER", help="others are 1")
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    novatorch.set_num_threads(1)
    sizes = {name: int(number) for name, number in (size.split("=") for size in options.size)}
    for path in options.models:
        compare(path, sizes, options.runs)


if __name__ == "__main__":
    main()
