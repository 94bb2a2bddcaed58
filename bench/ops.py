"""Race single operations, at sizes that programs use, against eager PyTorch on one GPU.

    python bench/ops.py [PART-OF-A-NAME ...] [--save ops.jsonl]
    python bench/ops.py --read ops.jsonl

A ratio above 1 means that novatorch is faster. A row marked +grad times the backward pass too.
Speed counts only where the norm of the result agrees. NOVATORCH_VENDOR=0 gives the figures without
NVIDIA's libraries.
"""

import argparse
import importlib
import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

Row = tuple[Callable[..., Any], Callable[[], list[Any]]]  # a function, and a maker of its arguments


def table(torch: ModuleType) -> dict[str, Row]:
    F, nn = torch.nn.functional, torch.nn
    rng, bf16 = np.random.RandomState(0), torch.bfloat16

    def tiled(block: Any, shape: tuple[int, ...]) -> Any:
        count = math.prod(shape)
        return (
            torch.from_numpy(block)
            .cuda()
            .repeat(-(-count // len(block)))[:count]
            .reshape(shape)
            .clone()
        )

    def floats(*shape: int, dtype: Any = torch.float32) -> Any:
        return tiled(rng.randn(min(math.prod(shape), 1_000_003)).astype(np.float32), shape).to(
            dtype
        )

    def halves(*shape: int) -> Any:
        return floats(*shape, dtype=bf16)

    def nhwc(*shape: int) -> Any:
        return halves(*shape).contiguous(memory_format=torch.channels_last)

    def integers(high: int, *shape: int) -> Any:
        return tiled(rng.randint(0, high, min(math.prod(shape), 4_000_037), dtype=np.int64), shape)

    def definite(*shape: int) -> Any:
        a = floats(*shape)
        return a @ a.mT / shape[-1] + torch.eye(shape[-1], device="cuda")

    def layer(module: Any) -> Any:
        with torch.no_grad():
            for p in module.cuda().parameters():
                p.copy_(floats(*p.shape) * 0.03)
        return module

    def qkv(*shape: int, make: Callable[..., Any] = halves) -> list[Any]:
        return [make(*shape) for _ in range(3)]

    def ones(*shape: int) -> Any:
        return torch.ones(shape, dtype=torch.bool, device="cuda")

    attend = F.scaled_dot_product_attention
    return {
        "sort 16M": (lambda x: x.sort()[0], lambda: [floats(1 << 24)]),
        "sort rows 64x128k": (lambda x: x.sort()[0], lambda: [floats(64, 128256)]),
        "topk 50 of 64x128k": (lambda x: x.topk(50)[0], lambda: [floats(64, 128256)]),
        "topk 8 of 32kx128": (lambda x: x.topk(8)[0], lambda: [floats(32768, 128)]),
        "topk 1000 of 16M": (lambda x: x.topk(1000)[0], lambda: [floats(1 << 24)]),
        "median 16M": (lambda x: x.median(), lambda: [floats(1 << 24) + 1]),
        "unique 4M": (lambda x: x.unique(), lambda: [integers(100_000, 1 << 22)]),
        "cumsum 64M": (lambda x: x.cumsum(0), lambda: [integers(4, 1 << 26)]),
        "cumsum rows": (lambda x: x.cumsum(1), lambda: [floats(4096, 4096)]),
        "cumsum columns": (lambda x: x.cumsum(0), lambda: [floats(4096, 4096)]),
        "cumprod +grad": (lambda x: x.cumprod(1), lambda: [floats(32768, 128).sigmoid()]),
        "nonzero 16M": (lambda x: x.nonzero(), lambda: [floats(4096, 4096) > 1]),
        "mask select": (lambda x, m: x[m], lambda: [floats(4096, 4096), floats(4096, 4096) > 0]),
        "bincount 16M": (lambda x: x.bincount(), lambda: [integers(400, 1 << 24)]),
        "histc 16M": (lambda x: x.histc(100, -3, 3), lambda: [floats(1 << 24)]),
        "searchsorted": (
            torch.searchsorted,
            lambda: [floats(4096, 64).sort()[0], floats(4096, 128)],
        ),
        "multinomial 64x128k": (
            lambda p: p.multinomial(1) >= 0,
            lambda: [floats(64, 128256).softmax(1)],
        ),
        "randperm 4M": (lambda: torch.randperm(1 << 22, device="cuda"), list),
        "randn 64M": (lambda: torch.randn(1 << 26, device="cuda"), list),
        "gather rows +grad": (
            lambda x, at: x[at],
            lambda: [floats(200_000, 128), integers(200_000, 1_000_000)],
        ),
        "index_add": (
            lambda x, at, y: x.index_add(0, at, y),
            lambda: [floats(200_000, 128), integers(200_000, 1_000_000), floats(1_000_000, 128)],
        ),
        "scatter amax": (
            lambda x, at, y: x.scatter_reduce(0, at, y, "amax"),
            lambda: [floats(100_000, 16), integers(100_000, 1_000_000, 16), floats(1_000_000, 16)],
        ),
        "embedding_bag +grad": (
            lambda w, at: F.embedding_bag(at, w),
            lambda: [floats(100_000, 64), integers(100_000, 8192, 32)],
        ),
        "cat of 64 +grad": (
            lambda *xs: torch.cat(xs, 1),
            lambda: [halves(4096, 64) for _ in range(64)],
        ),
        "roll +grad": (lambda x: x.roll((3, 3), (1, 2)), lambda: [halves(64, 56, 56, 96)]),
        "pad reflect +grad": (
            lambda x: F.pad(x, (3, 3, 3, 3), "reflect"),
            lambda: [floats(16, 64, 128, 128)],
        ),
        "var over channels +grad": (lambda x: x.var(1), lambda: [floats(32, 96, 56, 56)]),
        "softmax over channels +grad": (lambda x: x.softmax(1), lambda: [floats(8, 21, 512, 512)]),
        "softmax rows of 49 +grad": (lambda x: x.softmax(-1), lambda: [halves(4096, 3, 49, 49)]),
        "cross_entropy of pixels +grad": (
            F.cross_entropy,
            lambda: [floats(8, 21, 512, 512), integers(21, 8, 512, 512)],
        ),
        "ctc_loss +grad": (
            lambda x, y: F.ctc_loss(x.log_softmax(2), y, (400,) * 32, (60,) * 32),
            lambda: [floats(400, 32, 64), integers(63, 32, 60) + 1],
        ),
        "cdist +grad": (torch.cdist, lambda: [floats(4096, 64), floats(4096, 64)]),
        "bilinear x2 +grad": (
            lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
            lambda: [floats(16, 128, 64, 64)],
        ),
        "bicubic resize": (
            lambda x: F.interpolate(x, (224, 224), mode="bicubic", antialias=True),
            lambda: [floats(64, 3, 512, 512)],
        ),
        "grid_sample +grad": (
            lambda x, g: F.grid_sample(x, g, align_corners=False),
            lambda: [floats(16, 64, 128, 128), floats(16, 128, 128, 2).tanh()],
        ),
        "unfold +grad": (lambda x: F.unfold(x, 3, padding=1), lambda: [floats(16, 64, 56, 56)]),
        "max_pool 3x3 +grad": (
            lambda x: F.max_pool2d(x, 3, 2, 1),
            lambda: [nhwc(128, 64, 112, 112)],
        ),
        "group_norm +grad": (lambda x: F.group_norm(x, 32), lambda: [halves(32, 320, 64, 64)]),
        "conv 3x3 float32 +grad": (
            lambda x, w: F.conv2d(x, w, padding=1),
            lambda: [floats(64, 128, 56, 56), floats(128, 128, 3, 3)],
        ),
        "conv stem 7x7 +grad": (
            lambda x, w: F.conv2d(x, w, None, 2, 3),
            lambda: [nhwc(128, 3, 224, 224), nhwc(64, 3, 7, 7)],
        ),
        "conv depthwise 3x3 +grad": (
            lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 144),
            lambda: [nhwc(128, 144, 56, 56), nhwc(144, 1, 3, 3)],
        ),
        "conv depthwise 7x7 +grad": (
            lambda x, w: F.conv2d(x, w, None, 1, 3, 1, 192),
            lambda: [nhwc(128, 192, 28, 28), nhwc(192, 1, 7, 7)],
        ),
        "conv 32 groups +grad": (
            lambda x, w: F.conv2d(x, w, None, 1, 1, 1, 32),
            lambda: [nhwc(64, 256, 28, 28), nhwc(256, 8, 3, 3)],
        ),
        "conv1d causal depthwise +grad": (
            lambda x, w: F.conv1d(x, w, None, 1, 3, 1, 2048),
            lambda: [halves(8, 2048, 2048), halves(2048, 1, 4)],
        ),
        "conv3d +grad": (
            lambda x, w: F.conv3d(x, w, padding=1),
            lambda: [halves(2, 32, 64, 64, 64), halves(32, 32, 3, 3, 3)],
        ),
        "conv_transpose +grad": (
            lambda x, w: F.conv_transpose2d(x, w, None, 2, 1),
            lambda: [halves(128, 256, 16, 16), halves(256, 128, 4, 4)],
        ),
        "LSTM +grad": (
            lambda m, x: m(x)[0],
            lambda: [layer(nn.LSTM(512, 512, 2)), floats(256, 64, 512)],
        ),
        "GRU +grad": (
            lambda m, x: m(x)[0],
            lambda: [layer(nn.GRU(128, 128)), floats(500, 32, 128)],
        ),
        "bmm 49x32x49": (torch.bmm, lambda: [halves(12288, 49, 32), halves(12288, 32, 49)]),
        "bmm 512x64x512": (torch.bmm, lambda: [halves(192, 512, 64), halves(192, 64, 512)]),
        "linear rank 16 +grad": (F.linear, lambda: [halves(8192, 4096), halves(16, 4096)]),
        "linear 256 rows": (F.linear, lambda: [halves(256, 4096), halves(14336, 4096)]),
        "grouped_mm of 64 experts +grad": (
            lambda x, w, ends: F.grouped_mm(x, w.mT, offs=ends),
            lambda: [
                halves(65536, 2048),
                halves(64, 1536, 2048),
                tiled(
                    rng.multinomial(65536, rng.dirichlet([4] * 64)).cumsum(dtype=np.int32), (64,)
                ),
            ],
        ),
        "matmul float64": (
            torch.mm,
            lambda: [floats(2048, 2048).double(), floats(2048, 2048).double()],
        ),
        "einsum of three": (
            lambda *xs: torch.einsum("ij,jk,kl->il", *xs),
            lambda: [floats(4096, 4096), floats(4096, 4096), floats(4096, 8)],
        ),
        "attention 197x64 +grad": (attend, lambda: qkv(128, 12, 197, 64)),
        "attention head 72 +grad": (attend, lambda: qkv(32, 16, 1024, 72)),
        "attention head 256 +grad": (
            lambda *xs: attend(*xs, is_causal=True),
            lambda: qkv(4, 8, 4096, 256),
        ),
        "attention float32 +grad": (attend, lambda: qkv(16, 8, 512, 64, make=floats)),
        "attention padding mask +grad": (
            attend,
            lambda: [
                *qkv(32, 12, 512, 64),
                (torch.arange(512, device="cuda") < 256 + integers(256, 32, 1))[:, None, None],
            ],
        ),
        "attention window mask +grad": (
            attend,
            lambda: [*qkv(2, 16, 4096, 128), ones(4096, 4096).tril().triu(-512)],
        ),
        "attention learned bias +grad": (
            attend,
            lambda: [*qkv(16, 12, 512, 64), halves(1, 12, 512, 512)],
        ),
        "attention one query": (
            attend,
            lambda: [halves(8, 32, 1, 128), halves(8, 32, 4096, 128), halves(8, 32, 4096, 128)],
        ),
        "rfft 4096": (lambda x: torch.fft.rfft(x).abs(), lambda: [floats(4096, 4096)]),
        "fft2 512": (lambda x: torch.fft.fft2(x).abs(), lambda: [floats(64, 512, 512)]),
        "stft": (
            lambda x, w: torch.stft(x, 400, 160, window=w, return_complex=True).abs(),
            lambda: [floats(16, 480_000), floats(400)],
        ),
        "cholesky 1024": (torch.linalg.cholesky, lambda: [definite(1024, 1024)]),
        "solve 1024": (torch.linalg.solve, lambda: [definite(1024, 1024), floats(1024, 16)]),
        "inverse of 64k 4x4": (torch.linalg.inv, lambda: [definite(65536, 4, 4)]),
        "qr 1024x256": (lambda x: torch.linalg.qr(x)[1], lambda: [floats(1024, 256)]),
        "eigh 256": (lambda x: torch.linalg.eigh(x)[0], lambda: [definite(256, 256)]),
        "svd 256": (lambda x: torch.linalg.svd(x)[1], lambda: [floats(256, 256)]),
        "vmap of grad": (
            lambda w, x: torch.func.vmap(
                torch.func.grad(lambda w, x: (x @ w).tanh().sum()), (None, 0)
            )(w, x),
            lambda: [floats(256, 256) / 16, floats(256, 256)],
        ),
        "upload 256 MB": (lambda x: x.cuda(), lambda: [floats(1 << 26).cpu()]),
    }


def measure(torch: ModuleType, name: str, row: Row) -> dict[str, Any]:
    function, inputs = row[0], row[1]()
    has_gradient = name.endswith("+grad")
    if has_gradient:
        leaves = [
            x.requires_grad_() for x in inputs if torch.is_tensor(x) and x.is_floating_point()
        ]
        upstream = function(*inputs).detach().cos()

    def work() -> Any:
        result = function(*inputs)
        return torch.autograd.grad(result, leaves, upstream)[0] if has_gradient else result

    def seconds(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            work()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    norm = work().float().norm().item()
    seconds(1)
    once = seconds(1)
    times = [once] if once > 0.2 else [seconds(max(1, min(50, int(0.02 / once)))) for _ in range(5)]
    return {"us": 1e6 * statistics.median(times), "norm": norm}


def run_side(framework: str, parts: list[str]) -> None:
    torch = importlib.import_module(framework)
    torch.backends.cudnn.benchmark = True
    for name, row in table(torch).items():
        if any(part in name for part in parts or [""]):
            try:
                figures = measure(torch, name, row)
            except RuntimeError as error:
                figures = {"error": repr(error)[:200]}
            print(json.dumps({"framework": framework, "name": name} | figures), flush=True)


def report(lines: Iterable[str]) -> bool:
    """Prints the table, and returns whether every row ran and agreed."""
    rows = {(row["framework"], row["name"]): row for row in map(json.loads, lines)}
    names = [name for framework, name in rows if framework == "torch"]
    ratios = []
    for name in names:
        theirs, ours = rows["torch", name], rows.get(("novatorch", name), {"error": "no figure"})
        fault = ours.get("error") or theirs.get("error")
        if not fault and not math.isclose(ours["norm"], theirs["norm"], rel_tol=0.02):
            fault = f"the norm is {ours['norm']:g}, against {theirs['norm']:g}"
        if fault:
            print(f"{name:<32} {fault}")
        else:
            ratios.append(theirs["us"] / ours["us"])
            print(f"{name:<32} {ours['us']:9.0f} /{theirs['us']:7.0f} us {ratios[-1]:6.2f}x")
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")
    return len(ratios) == len(names) > 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--save", type=Path)
    parser.add_argument("--read", type=Path)
    args = parser.parse_args()
    if framework := os.environ.get("FRAMEWORK"):
        run_side(framework, args.parts)
        return 0
    text = args.read.read_text() if args.read else ""
    for side in () if args.read else ("torch", "novatorch"):
        command, env = [sys.executable, __file__, *args.parts], os.environ | {"FRAMEWORK": side}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or ():
                text += line
                if args.save:  # A run that is cut short keeps its figures.
                    args.save.write_text(text)
    return 0 if report(text.splitlines()) else 1


if __name__ == "__main__":
    sys.exit(main())
