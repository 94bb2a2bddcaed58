"""Race single operations against PyTorch on one CPU thread, by the thread's own time.

    python bench/cpu_ops.py [PART-OF-A-NAME ...]

Most rows have a million elements. A ratio above 1 means that novatorch is faster. Speed counts only
where the norm of the result agrees.
"""

import argparse
import importlib
import json
import sys
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from ops import report

RUNS = 7


def table(torch: ModuleType) -> dict[str, Callable[[], Any]]:
    F, rng = torch.nn.functional, np.random.default_rng(0)

    def floats(*shape: int) -> Any:
        return torch.from_numpy(rng.standard_normal(shape, "float32")).clone()

    def seeded() -> Any:
        return torch.Generator().manual_seed(0)

    x, short_rows, images = floats(1000, 1000), floats(250_000, 4), floats(8, 32, 64, 64)
    shares, divisors = x.sigmoid(), floats(1000, 1000).exp()
    doubles, halves, z = shares.double(), x.bfloat16(), torch.complex(x, shares)
    integers = (shares * 1000).long()
    ints, ids, table_rows = integers.int(), integers[0], floats(1000, 64)
    photo = (floats(600, 600, 3).sigmoid() * 255).byte()
    nhwc = images.contiguous(memory_format=torch.channels_last)
    depthwise, grouped = floats(32, 1, 3, 3), floats(32, 4, 3, 3)
    return {
        "exp float64": doubles.exp,
        "log1p float64": doubles.log1p,
        "sin float64": doubles.sin,
        "asin float64": doubles.asin,
        "erfinv float64": (doubles / 2).erfinv,
        "log10": shares.log10,
        "sinh": x.sinh,
        "atan2": lambda: x.atan2(divisors),
        "lgamma": shares.lgamma,
        "polygamma": lambda: divisors.polygamma(1),
        "bessel_j0": lambda: torch.special.bessel_j0(x),
        "remainder": lambda: x % divisors,
        "nan_to_num": x.nan_to_num,
        "add int32": lambda: ints + ints,
        "clamp uint8": lambda: photo.clamp(10, 200),
        "floor_divide int64": lambda: integers // 7,
        "add complex": lambda: z + z,
        "mul complex": lambda: z * z,
        "nansum rows": lambda: x.nansum(1),
        "prod": (1 + x / 100).prod,
        "cumsum rows of 4": lambda: short_rows.cumsum(1),
        "cumsum 4 columns": lambda: short_rows.cumsum(0),
        "flip rows": lambda: x.flip(1),
        "flip a photo": lambda: photo.flip(1),
        "triu_indices": lambda: torch.triu_indices(1000, 1000),
        "embedding": lambda: F.embedding(integers[:16], table_rows),
        "index_select columns": lambda: x.index_select(1, ids),
        "index_add float64": lambda: doubles.index_add(0, ids, doubles),
        "index_add bfloat16": lambda: halves.index_add(0, ids, halves),
        "unique_consecutive": integers.view(-1).unique_consecutive,
        "pad reflect": lambda: F.pad(images, (2, 2, 2, 2), "reflect"),
        "pad reflect channels last": lambda: F.pad(nhwc, (2, 2, 2, 2), "reflect"),
        "conv depthwise": lambda: F.conv2d(nhwc, depthwise, padding=1, groups=32),
        "conv 4 channels a group": lambda: F.conv2d(nhwc, grouped, padding=1, groups=8),
        "matmul int64": lambda: integers[:64] @ integers,
        "irfft 1998": lambda: torch.fft.irfft(z),
        "randn from a Generator": lambda: torch.randn(1000, 1000, generator=seeded()),
    }


def measure(work: Callable[[], Any]) -> dict[str, float]:
    norm = work().abs().double().norm().item()
    times = []
    for _ in range(RUNS):
        start = time.thread_time()
        work()
        times.append(time.thread_time() - start)
    return {"us": 1e6 * min(times), "norm": norm}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=[""])
    parts = parser.parse_args().parts
    lines = []
    for framework in "torch", "novatorch":
        torch = importlib.import_module(framework)
        torch.set_num_threads(1)
        for name, work in table(torch).items():
            if any(part in name for part in parts):
                lines.append(json.dumps({"framework": framework, "name": name} | measure(work)))
    return 0 if report(lines) else 1


if __name__ == "__main__":
    sys.exit(main())
