"""Times memory-bound layers on the GPU, forward and backward, in novatorch and in PyTorch.

python bench/layers.py [PART-OF-A-NAME]
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any

import torch

import novatorch

CALLS = 10
IMAGES = 512, 64, 32, 32

Work = tuple[str, Any, Any]  # a name, a module and its input


def image_layers(fw: ModuleType) -> Iterator[Work]:
    nn = fw.nn
    layers = {
        "batch norm": nn.BatchNorm2d(64),
        "group norm": nn.GroupNorm(32, 64).bfloat16(),
        "max pool 3/2": nn.MaxPool2d(3, 2, 1),
        "avg pool 2": nn.AvgPool2d(2),
        "nearest 2x": nn.Upsample(scale_factor=2),
        "bilinear 2x": nn.Upsample(scale_factor=2, mode="bilinear"),
        "zero pad": nn.ZeroPad2d(1),
        "reflect pad": nn.ReflectionPad2d(1),
    }
    for label, layout in ("last", fw.channels_last), ("first", fw.contiguous_format):
        x = fw.randn(IMAGES, device="cuda", dtype=fw.bfloat16).to(memory_format=layout)
        for name, layer in layers.items():
            yield f"{name}, channels {label}", layer.cuda(), x.requires_grad_()


def embeddings(fw: ModuleType) -> Iterator[Work]:
    for rows, width, count in (65, 384, 16384), (50304, 768, 32768):
        ids = fw.randint(rows, (count,), device="cuda")
        yield f"embedding {rows}x{width}", fw.nn.Embedding(rows, width, device="cuda"), ids


def microseconds(fw: ModuleType, work: Callable[[], object]) -> float:
    """The best of three timings, of which the first may compile."""
    timings = []
    for _ in range(3):
        fw.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            work()
        fw.cuda.synchronize()
        timings.append((time.perf_counter() - start) / CALLS)
    return 1e6 * min(timings)


def both_passes(fw: ModuleType, layer: Any, x: Any) -> tuple[float, float]:
    y = layer(x)
    inputs = [tensor for tensor in (x, *layer.parameters()) if tensor.requires_grad]
    backward = partial(fw.autograd.grad, y, inputs, fw.randn_like(y), retain_graph=True)
    return microseconds(fw, partial(layer, x)), microseconds(fw, backward)


def main() -> None:
    wanted = sys.argv[1] if len(sys.argv) > 1 else ""
    print(f"{'microseconds':32}{'forward':>9}{'PyTorch':>9}{'backward':>10}{'PyTorch':>9}")
    for family in image_layers, embeddings:
        for (name, *ours), (_, *theirs) in zip(family(novatorch), family(torch), strict=True):
            if wanted in name:
                got, want = both_passes(novatorch, *ours), both_passes(torch, *theirs)
                print(
                    f"{name:32}{got[0]:9.0f}{want[0]:9.0f}{got[1]:10.0f}{want[1]:9.0f}", flush=True
                )


if __name__ == "__main__":
    main()
