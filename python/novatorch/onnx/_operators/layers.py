"""Matmuls, norms and recurrent layers."""

from __future__ import annotations

import math
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch._core._precision import widened
from novatorch.onnx._numbers import plain
from novatorch.onnx._operators.building import (
    cast,
    composites,
    graph,
    op,
    ops,
    over_axes,
    spread,
    translates,
)


@translates("matmul __matmul__ mm bmm mv dot")
def _matmul(y: Tensor, input: Tensor, *other: Tensor, **named: Tensor) -> Any:
    return op("MatMul", *(cast(x, y.dtype) for x in (input, *other, *named.values())))


@translates("linear")
def _linear(y: Tensor, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    x, w, b = (cast(operand, y.dtype) for operand in (input, weight, bias))
    if input.ndim == weight.ndim == 2 and y.is_floating_point():
        return op("Gemm", x, w, b, transB=1)
    product = op("MatMul", x, op("Transpose", w))
    return product if b is None else op("Add", product, b)


@translates("einsum")
def _einsum(y: Tensor, equation: str, *operands: Any) -> Any:
    """Not every runtime tells capitals from small letters."""
    letters = sorted({letter for letter in equation if letter.isalpha()})
    small = str.maketrans("".join(letters), "abcdefghijklmnopqrstuvwxyz"[: len(letters)], " ")
    return op(
        "Einsum", *(cast(x, y.dtype) for x in spread(operands)), equation=equation.translate(small)
    )


@translates(novatorch.tensordot)
def _tensordot(y: Tensor, a: Tensor, b: Tensor, dims: Any = 2) -> Any:
    if isinstance(dims, int):
        dims = range(-dims, 0), range(dims)
    left, right = (spread((axes,)) for axes in dims)
    count = len(left)
    a, b = a.movedim(left, list(range(-count, 0))), b.movedim(right, list(range(count)))
    rows, columns, inner = a.shape[: a.ndim - count], b.shape[count:], math.prod(b.shape[:count])
    return (a.reshape(math.prod(rows), inner) @ b.reshape(inner, math.prod(columns))).view(
        rows + columns
    )


def _added(input: Tensor, product: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = product if alpha == 1 else product * alpha
    return (
        product if beta == 0 else product + (input if beta == 1 else input * beta).to(product.dtype)
    )


def _grouped_mm(
    mat_a: Tensor, mat_b: Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Tensor:
    if (mat_a.ndim, mat_b.ndim) != (2, 3) or bias is not None:
        raise NotImplementedError("only rows in groups, times a matrix for each, are exported")
    ends = [0, *offs.unbind()]
    products = [mat_a[ends[group] : ends[group + 1]] @ matrix for group, matrix in enumerate(mat_b)]
    rest = mat_a.new_zeros(len(mat_a), mat_b.shape[2])[ends[-1] :]
    return novatorch.cat([*products, rest]).view(len(mat_a), mat_b.shape[2])


def _cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    dim = list(map(plain, input.shape)).index(3) if dim is None else dim
    return input.roll(-1, dim) * other.roll(1, dim) - input.roll(1, dim) * other.roll(-1, dim)


def _affine(x: Tensor, weight: Any, bias: Any, trailing: int = 0) -> Tensor:
    key = (..., *[None] * trailing)
    x = x if weight is None else x * weight[key]
    return x if bias is None else x + bias[key]


@translates("layer_norm")
def _layer_norm(
    y: Tensor,
    input: Tensor,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    shape = spread((normalized_shape,))
    if graph().opset >= 17:
        weight = input.new_ones(shape) if weight is None else weight
        return op(
            "LayerNormalization",
            *(cast(x, y.dtype) for x in (input, weight, bias)),
            axis=-len(shape),
            epsilon=float(eps),
        )
    axes, x = list(range(-len(shape), 0)), widened(input)
    x = x - x.mean(axes, True)
    return _affine(x / ((x**2).mean(axes, True) + eps).sqrt(), weight, bias).to(y.dtype)


@translates("rms_norm")
def _rms_norm(
    y: Tensor, input: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Any:
    axes, x = list(range(-len(spread((normalized_shape,))), 0)), widened(input)
    eps = novatorch.finfo(x.dtype).eps if eps is None else eps
    if graph().opset >= 23 and weight is not None:
        return op(
            "RMSNormalization",
            cast(input, y.dtype),
            cast(weight, y.dtype),
            axis=axes[0],
            epsilon=float(eps),
        )
    return _affine(x / ((x**2).mean(axes, True) + eps).sqrt(), weight, None).to(y.dtype)


@translates("batch_norm")
def _batch_norm(
    y: Tensor,
    input: Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
    num_batches_tracked: Any = None,
) -> Any:
    if training and running_mean is not None:
        raise graph().refuse(
            "a norm updates its running statistics, and an ONNX graph keeps no state; export it "
            "in eval mode"
        )
    if training:
        running_var, running_mean = novatorch.var_mean(
            input, [0, *range(2, input.ndim)], correction=0
        )
    weight = novatorch.ones_like(running_mean) if weight is None else weight
    bias = novatorch.zeros_like(running_mean) if bias is None else bias
    return op(
        "BatchNormalization",
        *(cast(x, y.dtype) for x in (input, weight, bias, running_mean, running_var)),
        epsilon=float(eps),
    )


@translates("instance_norm")
def _instance_norm(
    y: Tensor,
    input: Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Any:
    if running_mean is not None:
        return _batch_norm(
            y, input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps
        )
    weight = input.new_ones(input.shape[1]) if weight is None else weight
    bias = input.new_zeros(input.shape[1]) if bias is None else bias
    return op(
        "InstanceNormalization",
        *(cast(x, y.dtype) for x in (input, weight, bias)),
        epsilon=float(eps),
    )


@translates("group_norm")
def _group_norm(
    y: Tensor,
    input: Tensor,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    """GroupNormalization changed its meaning between opsets, so this does without it."""
    groups = input.reshape(len(input), num_groups, math.prod(input.shape[1:]) // num_groups)
    return _affine(
        _C.instance_norm(groups, eps=eps).view(input.shape), weight, bias, input.ndim - 2
    ).to(y.dtype)


# ONNX's operator, which of our gates it has at each place, and its attributes.
_CELLS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "LSTM": ("LSTM", [0, 3, 1, 2], {}),
    "GRU": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "RNN_TANH": ("RNN", [0], {}),
    "RNN_RELU": ("RNN", [0], {"activations": ["Relu"]}),
}


@translates("recurrent")
def _recurrent(
    y: Any,
    mode: str,
    input: Tensor,
    batch_sizes: list[int],
    state: Any,
    reverse: bool,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias_ih: Any = None,
    bias_hh: Any = None,
    weight_hr: Any = None,
) -> Any:
    if weight_hr is not None or len(set(map(plain, batch_sizes))) > 1:
        raise NotImplementedError("a projection, or packed sequences")
    operator, order, attributes = _CELLS[mode]

    def reordered(*weights: Tensor) -> Tensor:
        return novatorch.cat(
            [weight.chunk(len(order))[gate] for weight in weights for gate in order]
        )[None]

    batch, width = state[0].shape[0], weight_hh.shape[1]
    steps = input.view(len(input) // batch, batch, weight_ih.shape[1])
    bias = None if bias_ih is None else reordered(bias_ih, bias_hh)
    outputs, *last = ops(
        1 + len(state),
        operator,
        steps,
        reordered(weight_ih),
        reordered(weight_hh),
        bias,
        None,
        *(part[None] for part in state),
        hidden_size=width,
        direction="reverse" if reverse else "forward",
        **attributes,
    )
    return op("Reshape", outputs, [-1, width]), [over_axes("Squeeze", part, [0]) for part in last]


composites(
    {
        "addmm": lambda input, mat1, mat2, **factors: _added(input, mat1 @ mat2, **factors),
        "addmv": lambda input, mat, vec, **factors: _added(input, mat @ vec, **factors),
        "baddbmm": lambda input, batch1, batch2, **factors: _added(
            input, batch1 @ batch2, **factors
        ),
        "outer ger": lambda input, vec2: input[:, None] * vec2,
        "cross": _cross,
        "grouped_mm _grouped_mm": _grouped_mm,
        "bilinear": lambda input1, input2, weight, bias=None: _affine(
            novatorch.einsum("...i,oij,...j->...o", input1, weight, input2), None, bias
        ),
        "linear_evaluate": lambda input, weight, bias, text, names, operands: _C.evaluate(
            text, names, [_C.linear(input, weight, bias), *operands]
        ),
        "swiglu": lambda input: (lambda gate, up: _C.silu(gate) * up)(*input.chunk(2, -1)),
    }
)
