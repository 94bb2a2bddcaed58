"""For `doctor --check`: each family of GPU kernels, compared with the CPU and then timed."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import novatorch
from novatorch import Tensor, quant
from novatorch.nn import functional as F

Shape = tuple[int, ...]

# The norm of the difference over that of the CPU's values. A float32 convolution may use TF32.
TOLERANCES = {novatorch.float32: 2e-3, novatorch.float16: 5e-3, novatorch.bfloat16: 3e-2}
TIMED_SECONDS = 0.1


class Family(NamedTuple):
    """A function of random tensors, with the shapes that are compared and those that are timed."""

    name: str
    function: Callable[..., Tensor]
    dtype: novatorch.dtype
    small: Sequence[Shape] = ((67, 1024),)
    large: Sequence[Shape] = ((32768, 1024),)
    flops: float = 0  # at the large shapes; without it, the speed counts inputs and result
    prepare: Callable[..., Sequence[Any]] = lambda *inputs: inputs  # the arguments, not timed


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(query, key, value, is_causal=True)


def _with_padding(query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
    length = key.shape[2]
    return query, key, value, novatorch.arange(length, device=key.device)[None] < length // 2


def _convolve(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(x, weight, padding=1, groups=x.shape[1] // weight.shape[1])


def _channels_last(*inputs: Tensor) -> Sequence[Tensor]:
    return [x.permute(0, 3, 1, 2) for x in inputs]


def _move_rows(x: Tensor) -> Tensor:
    index = novatorch.arange(len(x), device=x.device) * 7 % len(x)
    return x.index_add(0, index // 3, x[index])


def _cross_entropy(x: Tensor) -> Tensor:
    labels = novatorch.arange(len(x), device=x.device) % x.shape[1]
    return F.cross_entropy(x, labels, reduction="none")


def _pack(x: Tensor, weight: Tensor) -> Sequence[Any]:
    return x, quant.pack(weight.detach(), "int4")


def _block(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return x + F.gelu(F.linear(F.layer_norm(x, bias.shape), weight, bias))


def _solve(x: Tensor) -> Tensor:
    identity = novatorch.eye(x.shape[-1], device=x.device)
    return novatorch.linalg.solve(x + 4 * len(identity) * identity, x)


def families(half: novatorch.dtype) -> list[Family]:
    """`half` is the 16-bit dtype that the card trains in."""
    single = novatorch.float32
    matrices = [(264, 264)] * 2, [(4096, 4096)] * 2, 2 * 4096**3
    heads = [(2, 2, 200, 64)] * 3, [(2, 32, 4096, 64)] * 3, 2 * 64 * 4096**2 * 64  # half is masked
    small, large = (2, 9, 9, 128), (64, 56, 56, 128)
    filters, depthwise = (128, 3, 3, 128), (128, 3, 3, 1)
    images = [small], [large], 0, _channels_last
    convolved = [small, filters], [large, filters], 18 * 64 * 56**2 * 128**2, _channels_last
    return [
        Family("pointwise", lambda x: F.gelu(x), half),
        Family("reduction", lambda x: x.sum(0), half),
        Family("softmax", lambda x: x.softmax(1), half),
        Family("cross-entropy", _cross_entropy, half),
        Family("layer norm", lambda x: F.layer_norm(x, x.shape[1:]), half),
        Family("batch norm", lambda x: F.batch_norm(x, None, None, training=True), half, *images),
        Family("pooling", lambda x: F.avg_pool2d(x, 3, 2), half, *images),
        Family("indexing", _move_rows, half),
        Family("sort", lambda x: x.sort(1)[0], single),
        Family("scan", lambda x: x.cumsum(1), single),
        Family("FFT", lambda x: novatorch.view_as_real(novatorch.fft.rfft(x)), single),
        Family("solver", _solve, single, [(5, 16, 16)], [(65536, 16, 16)]),
        Family("matmul", novatorch.mm, half, *matrices),
        Family("matmul", novatorch.mm, single, *matrices),
        Family("INT4 matmul", quant.linear, half, [(4, 256), (192, 256)],
               [(4, 8192), (8192, 8192)], 2 * 4 * 8192**2, _pack),
        Family("convolution", _convolve, half, *convolved),
        Family("convolution", _convolve, single, *convolved),
        Family("depthwise", _convolve, half, [small, depthwise], [large, depthwise], 0,
               _channels_last),
        Family("attention", _attend, half, *heads),
        Family("with a mask", F.scaled_dot_product_attention, half, *heads, _with_padding),
        Family("fusion", novatorch.compile(_block), half, [(67, 256), (256, 256), (256,)],
               [(32768, 1024), (1024, 1024), (1024,)], 2 * 32768 * 1024**2),
    ]  # fmt: skip


def _values_and_gradients(family: Family, device: str) -> list[Tensor]:
    generator = novatorch.Generator().manual_seed(0)

    def randn(shape: Shape) -> Tensor:
        return novatorch.randn(shape, generator=generator).to(device, family.dtype)

    inputs = [randn(shape).requires_grad_() for shape in family.small]
    result = family.function(*family.prepare(*inputs))
    result.backward(randn(result.shape))
    return [result.detach(), *(x.grad for x in inputs if x.grad is not None)]


def error_of(family: Family, device: str) -> float:
    """How far the result or a gradient is from the CPU's, at most. NaN counts as infinite."""
    got, wanted = _values_and_gradients(family, device), _values_and_gradients(family, "cpu")
    errors = [
        (ours.cpu().double() - right.double()).norm() / right.double().norm()
        for ours, right in zip(got, wanted, strict=True)
    ]
    return novatorch.stack(errors).nan_to_num(float("inf"), float("inf")).max().item()


def speed_of(family: Family, device: str) -> str:
    """That of the forward pass, as text."""
    inputs = [novatorch.randn(shape, device=device, dtype=family.dtype) for shape in family.large]
    arguments = family.prepare(*inputs)
    result = family.function(*arguments)
    novatorch.cuda.synchronize(device)
    # The best of several rounds leaves out those in which kernels were compiled or autotuned.
    best, spent, rounds = float("inf"), 0.0, 0
    while spent < TIMED_SECONDS or rounds < 3:
        start = time.perf_counter()
        for _ in range(5):
            result = family.function(*arguments)
        novatorch.cuda.synchronize(device)
        seconds = time.perf_counter() - start
        best, spent, rounds = min(best, seconds / 5), spent + seconds, rounds + 1
    if family.flops:
        return f"{family.flops / best / 1e12:,.1f} TFLOP/s"
    return f"{sum(x.nbytes for x in (*inputs, result)) / best / 1e9:,.0f} GB/s"
