"""Convolution, pooling, resizing and the ops of object detection."""

from __future__ import annotations

import functools
import math
from typing import Any

import novatorch
from novatorch import _C, Tensor
from novatorch.nn import functional as F
from novatorch.onnx._numbers import are_one_size, is_followed, plain
from novatorch.onnx._operators.building import (
    cast,
    each_axis,
    graph,
    op,
    ops,
    over_axes,
    traced,
    tracer,
    translates,
)


def _batched(rank: int, input: Tensor, make: Any) -> Any:
    """What `make` gives for the input, to which ONNX always wants a batch."""
    if input.ndim == rank + 2:
        return make(input)
    return [over_axes("Squeeze", edge, [0]) for edge in make(input[None])]


def _convolution(
    y: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    operator: str = "Conv",
    **more: Any,
) -> Any:
    kernel = list(weight.shape[2:])
    rank = len(kernel)
    dilations = each_axis(dilation, rank)
    if padding == "same":
        totals = [step * (size - 1) for step, size in zip(dilations, kernel, strict=True)]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    else:
        pads = each_axis(0 if padding == "valid" else padding, rank) * 2
    return _batched(
        rank,
        input,
        lambda x: ops(
            1,
            operator,
            *(cast(operand, y.dtype) for operand in (x, weight, bias)),
            kernel_shape=kernel,
            strides=each_axis(stride, rank),
            pads=pads,
            dilations=dilations,
            group=groups,
            **more,
        ),
    )


translates("conv1d conv2d conv3d")(_convolution)


@translates("conv_transpose1d conv_transpose2d conv_transpose3d")
def _transposed(
    y: Tensor,
    input: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Any:
    added = each_axis(output_padding, weight.ndim - 2)
    return _convolution(
        y,
        input,
        weight,
        bias,
        stride,
        padding,
        dilation,
        groups,
        "ConvTranspose",
        output_padding=added,
    )


def _window(
    rank: int, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool
) -> dict[str, Any]:
    return {
        "kernel_shape": each_axis(kernel_size, rank),
        "strides": each_axis(stride or kernel_size, rank),
        "pads": each_axis(padding, rank) * 2,
        "ceil_mode": ceil_mode,
    }


def _covers_all(input: Tensor, kernel: list[Any]) -> bool:
    """Whether the window is the input's own sizes, which may vary."""
    sizes = input.shape[-len(kernel) :]
    return all(map(are_one_size, kernel, sizes))


def _max_pool(
    rank: int,
    y: Any,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    window = _window(rank, kernel_size, stride, padding, ceil_mode)
    if (
        _covers_all(input, window["kernel_shape"])
        and not any(window["pads"])
        and not return_indices
    ):
        return input.amax(list(range(-rank, 0)), True)

    def make(x: Tensor) -> Any:
        values, *indices = ops(
            1 + return_indices, "MaxPool", x, dilations=each_axis(dilation, rank), **window
        )
        return [values, *(op("Mod", found, math.prod(x.shape[2:])) for found in indices)]

    return _batched(rank, input, make)


def _avg_pool(
    rank: int,
    y: Tensor,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    window = _window(rank, kernel_size, stride, padding, ceil_mode)
    if divisor_override:
        if ceil_mode:
            raise NotImplementedError("a divisor_override with ceil_mode")
        means = getattr(_C, f"avg_pool{rank}d")(input, kernel_size, stride, padding)
        return means * (math.prod(window["kernel_shape"]) / divisor_override)
    if _covers_all(input, window["kernel_shape"]) and not any(window["pads"]):
        return input.mean(list(range(-rank, 0)), True)
    return _batched(
        rank,
        input,
        lambda x: ops(1, "AveragePool", x, count_include_pad=count_include_pad, **window),
    )


for _rank in 1, 2, 3:
    translates(f"max_pool{_rank}d")(functools.partial(_max_pool, _rank))
    translates(f"avg_pool{_rank}d")(functools.partial(_avg_pool, _rank))


def _adaptive(kind: str, input: Tensor, size: list[Any]) -> Any:
    rank, axes = len(size), range(-len(size), 0)
    sizes = [
        input.shape[axis] if plain(wanted) == -1 else wanted
        for axis, wanted in zip(axes, size, strict=True)
    ]
    if not any(map(is_followed, [*sizes])) and set(sizes) == {1}:
        if kind == "avg" and input.ndim == rank + 2:
            return op("GlobalAveragePool", input)
        return (input.mean if kind == "avg" else input.amax)(list(axes), True)
    pairs = list(zip(input.shape[-rank:], sizes, strict=True))
    if not any(is_followed(old) or is_followed(new) or old % new for old, new in pairs):
        return getattr(_C, f"{kind}_pool{rank}d")(input, [old // new for old, new in pairs])
    for axis, (old, new) in zip(axes, pairs, strict=True):
        places, windows = (
            novatorch.arange(old, device=input.device),
            novatorch.arange(new, device=input.device)[:, None],
        )
        inside = (places >= windows * old // new) & (places * new < (windows + 1) * old)
        x = input.movedim(axis, -1)
        if kind == "avg":
            x = x @ (inside / inside.sum(1, True)).to(x.dtype).T
        else:
            x = novatorch.where(inside, x.unsqueeze(-2), -math.inf).amax(-1)
        input = x.movedim(-1, axis)
    return input


translates("adaptive_avg_pool")(lambda y, input, size: _adaptive("avg", input, size))


@translates("adaptive_max_pool")
def _adaptive_max_pool(y: Any, input: Tensor, size: list[Any], return_indices: bool) -> Any:
    if return_indices:
        raise NotImplementedError("return_indices")
    return _adaptive("max", input, size)


_FILTERS: dict[str, dict[str, Any]] = {
    "nearest": {
        "mode": "nearest",
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    },
    "nearest-exact": {"mode": "nearest", "nearest_mode": "round_prefer_ceil"},
    "linear": {"mode": "linear"},
    "cubic": {"mode": "cubic"},
}


@translates("interpolate")
def _interpolate(
    y: Tensor,
    input: Tensor,
    mode: str,
    align_corners: bool,
    antialias: bool,
    recompute: bool,
    size: Any,
    *factors: Any,
) -> Any:
    if size is None and (recompute or mode == "area" or any(map(is_followed, factors))):
        size = [
            math.floor(old * factor) for old, factor in zip(input.shape[2:], factors, strict=True)
        ]
    if mode == "area":
        return _adaptive("avg", input, size)
    if mode not in _FILTERS:
        raise NotImplementedError(f"mode={mode!r}")
    settings = dict(_FILTERS[mode])
    if align_corners:
        settings["coordinate_transformation_mode"] = "align_corners"
    if antialias:
        settings |= {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    absent = graph().literal([], novatorch.float32) if graph().opset < 13 else None
    if size is None:
        return op(
            "Resize",
            input,
            absent,
            graph().literal([1, 1, *factors], novatorch.float32),
            **settings,
        )
    return op("Resize", input, absent, absent, [*input.shape[:2], *size], **settings)


@translates(F.grid_sample)
def _grid_sample(
    y: Tensor,
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: Any = None,
) -> Any:
    mode = mode.removeprefix("bi") if graph().opset >= 20 else mode
    return op(
        "GridSample",
        input,
        cast(grid, y.dtype),
        mode=mode,
        padding_mode=padding_mode,
        align_corners=bool(align_corners),
    )


@translates(F.unfold)
def _unfold(
    y: Tensor, input: Tensor, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    sides, gaps, pads, steps = (each_axis(x, 2) for x in (kernel_size, dilation, padding, stride))
    x = F.pad(input, [pads[1], pads[1], pads[0], pads[0]])
    for axis, side, gap, step in zip((x.ndim - 2, x.ndim - 1), sides, gaps, steps, strict=True):
        x = x.unfold(axis, (side - 1) * gap + 1, step)[..., ::gap]
    return x.movedim((-2, -1), (-4, -3)).flatten(-2).flatten(-4, -2)


@translates(F.fold)
def _fold(
    y: Tensor,
    input: Tensor,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Any:
    sizes, sides, gaps, pads, steps = (
        each_axis(x, 2) for x in (output_size, kernel_size, dilation, padding, stride)
    )
    return _batched(
        1,
        input,
        lambda x: ops(1, "Col2Im", x, sizes, sides, dilations=gaps, pads=pads * 2, strides=steps),
    )


@translates("nms")
def _nms(y: Tensor, boxes: Tensor, scores: Tensor, groups: Any, threshold: float) -> Any:
    boxes = boxes.float()
    if groups is not None:  # each group moves to where it meets no other
        boxes = boxes + groups[:, None] * (F.pad(boxes.flatten().abs(), (0, 1)).max() * 2 + 1)
    kept = op(
        "NonMaxSuppression",
        boxes[None],
        scores.float()[None, None],
        [2**31 - 1],
        graph().literal([float(threshold)], novatorch.float32),
    )
    result = traced(op("Gather", kept, 2, axis=1), y)
    tracer().bind(result, tracer().edge_of(result), kept.source)
    return result


@translates("roi_align")
def _roi_align(
    y: Tensor,
    input: Tensor,
    rois: Tensor,
    rows: int,
    columns: int,
    scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Any:
    pixels = "half_pixel" if aligned else "output_half_pixel" if graph().opset >= 16 else None
    return op(
        "RoiAlign",
        input,
        rois[:, 1:],
        rois[:, 0].long(),
        output_height=rows,
        output_width=columns,
        spatial_scale=float(scale),
        sampling_ratio=max(sampling_ratio, 0),
        coordinate_transformation_mode=pixels,
    )
