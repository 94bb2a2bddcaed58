"""Run-time compilation: an expression as one kernel, and a kernel of your own with a gradient.

The expression runs on the CPU too. The custom kernel needs a GPU.
"""

import time
from collections.abc import Callable
from typing import Any

import novatorch
from novatorch import JITCompiler, Tensor

EXPRESSION = "tanh(x * scale + bias) * sigmoid(x)"

SOURCE = r"""
extern "C" __global__ void softsign(float *y, const float *x, int64_t count) {
    const int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) y[i] = x[i] / (1.0f + fabsf(x[i]));
}

extern "C" __global__ void softsign_backward(float *dx, const float *dy, const float *x,
                                             int64_t count) {
    const int64_t i = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) dx[i] = dy[i] / ((1.0f + fabsf(x[i])) * (1.0f + fabsf(x[i])));
}
"""
BLOCK = 256


def launch(name: str, *inputs: Tensor) -> Tensor:
    """Runs a kernel of SOURCE with a thread for each value. It is compiled only the first time."""
    inputs = tuple(x.contiguous() for x in inputs)
    result = novatorch.empty_like(inputs[0])
    count = result.numel()
    kernel = novatorch.cuda.Kernel(SOURCE, name)
    kernel(result, *inputs, count, grid=(count + BLOCK - 1) // BLOCK, block=BLOCK)
    return result


class Softsign(novatorch.autograd.Function):
    """x / (1 + |x|), by the kernels above."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        """Keeps x for the gradient."""
        ctx.save_for_backward(x)
        return launch("softsign", x)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Tensor:
        """The gradient of x from that of y."""
        return launch("softsign_backward", dy, *ctx.saved_tensors)


def milliseconds(work: Callable[[], Tensor], repeats: int = 5) -> float:
    """The time of one call, after a first that may compile. Reading a value waits for the GPU."""
    work()[0, 0].item()
    start = time.perf_counter()
    for _ in range(repeats):
        result = work()
    result[0, 0].item()
    return (time.perf_counter() - start) / repeats * 1e3


def show_expression(device: str, rows: int) -> None:
    """Compares the expression with the same five ops, one by one."""
    x = novatorch.randn(rows, 1024, device=device)
    bias = novatorch.randn(1024, device=device)
    inputs: dict[str, Tensor | float] = {"x": x, "scale": 0.5, "bias": bias}
    jit = JITCompiler.instance()

    def fused() -> Tensor:
        return jit.execute(EXPRESSION, inputs)

    def separate() -> Tensor:
        return (x * 0.5 + bias).tanh() * x.sigmoid()

    print(f"{EXPRESSION} over {x.numel():,} values on {device}")
    print(f"  one kernel {milliseconds(fused):.3f} ms, five ops {milliseconds(separate):.3f} ms")
    print(f"  largest difference {(fused() - separate()).abs().max().item():.1e}")
    try:
        jit.execute("relu(x +* bias)", inputs)
    except ValueError as error:
        print(f"A mistake is shown where it is:\n  {error}")


def show_custom_kernel() -> None:
    """Differentiates through Softsign."""
    x = novatorch.tensor([-3.0, 0.0, 1.0], device="cuda", requires_grad=True)
    y = Softsign.apply(x)
    y.sum().backward()
    assert x.grad is not None
    print(f"softsign({x.tolist()}) = {y.tolist()}, with gradient {x.grad.tolist()}")


if __name__ == "__main__":
    if novatorch.cuda.is_available():
        show_expression("cuda", rows=65536)
        show_custom_kernel()
    else:
        show_expression("cpu", rows=2048)
        print("The custom kernel was left out, since it needs a GPU.")
