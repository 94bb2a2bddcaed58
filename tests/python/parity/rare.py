import math

from parity import Case, distinct, given, integers, positive

SHAPE, CUBE = (3, 4), (2, 3, 4)
FLOATS = given([0.0, -0.0, 1e-42, -1.5, 8, 3e38, math.inf, -math.inf, math.nan])
GAPS = given([[3, math.nan, 1, 7], [2, 9, math.nan, math.nan], [5, 4, 8, 6]])
METHODS = "linear", "lower", "higher", "nearest", "midpoint"


def in_place(fw, x, y):
    return [
        x.clone().i0_(),
        x.clone().polygamma_(2),
        x.detach().clone().igamma_(y.detach()),
        (x + 2).mvlgamma_(2),
        x.double().clone().float_power_(y),
        x.detach().clone().nextafter_(y.detach()),
    ]


def put(fw, x, index, source):
    distinct = fw.arange(source.numel(), device=x.device) * 2 - 3
    return x.put(distinct, source), x.clone().T.put_(index, source, accumulate=True)


def index_reduce(fw, x, index, source):
    return [
        x.index_reduce(1, index, source, reduce, include_self=include_self)
        for reduce in ("prod", "mean", "amax", "amin")
        for include_self in (True, False)
    ]


def segments(fw, x):
    lengths = fw.tensor([2, 0, 3], device=x.device)
    offsets = fw.tensor([[0, 1, 3], [0, 2, 3]], device=x.device)
    return [
        *(
            fw.segment_reduce(x, kind, lengths=lengths)
            for kind in ("sum", "mean", "max", "min", "prod")
        ),
        fw.segment_reduce(x[:2], "sum", offsets=offsets, axis=1, initial=2),
    ]


def into_views(fw, x):
    return (
        x.select_scatter(x[0].sin(), 0, 1),
        x.slice_scatter(x[:, :2].cos(), 1, start=1, step=2),
        x.diagonal_scatter(x[:, 0].exp(), 1),
        x.detach().contiguous().as_strided_scatter(x.detach()[:2, :2], (2, 2), (1, 5), 2),
    )


def view_copies(fw, x):
    copies = [
        fw.alias_copy(x),
        fw.as_strided_copy(x.contiguous(), (2, 2), (1, 2)),
        fw.detach_copy(x.detach()),
        fw.diagonal_copy(x, 1),
        fw.expand_copy(x, (2, 3, 4)),
        x.detach().narrow_copy(1, 1, 2),
        fw.permute_copy(x, (1, 0)),
        fw.select_copy(x, 1, 2),
        fw.slice_copy(x, 1, 1, None, 2),
        *fw.split_copy(x, 2),
        *fw.split_with_sizes_copy(x, [1, 3], 1),
        fw.squeeze_copy(fw.unsqueeze_copy(x, 0)),
        fw.t_copy(x),
        fw.transpose_copy(x, 0, 1),
        *fw.unbind_copy(x),
        fw.unfold_copy(x, 1, 2, 1),
        fw.view_as_real_copy(
            fw.view_as_complex_copy(x.detach().float().reshape(6, 2).contiguous())
        ),
        fw.view_copy(x, (2, 6)),
    ]
    return copies, [copy.is_contiguous() and copy.data_ptr() != x.data_ptr() for copy in copies]


def layouts(fw, x):
    resized = x.detach().clone().resize_(2, 3, 2, 2, memory_format=fw.channels_last)
    permuted = fw.empty_permuted((2, 3, 4), (1, 2, 0), device=x.device)
    volumes = x[None, None].expand(2, 3, -1, -1, -1).contiguous(memory_format=fw.channels_last_3d)
    reordered = fw.exp(x.detach().permute(2, 0, 1), out=x.new_empty(0).float())
    return (
        (volumes, volumes.stride(), volumes.is_contiguous(memory_format=fw.channels_last_3d)),
        reordered.stride(),
        (resized.stride(), permuted.stride(), permuted.dim_order(), resized.dim_order()),
        x.new_empty_strided((2, 3), (1, 2)).stride(),
        x.clone().swapaxes_(0, 2),
        x.contiguous().clone().as_strided_((4, 6), (1, 4)),
        x.detach().contiguous().clone().as_strided_((2, 2), (1, 3), 1),
    )


def histograms(fw, x, weight):
    x, weight = x.detach(), weight.detach()
    edges = x.new_tensor([-1, -0.2, 0.1, 2])
    return (
        x.histogram(5),
        fw.histogram(x, edges, weight=weight, density=True),
        fw.histogram(x, 3, range=(-1, 1)),
        fw.histogramdd(x, [3, 4], weight=weight[:, 0]),
        fw.histogramdd(x, [edges, edges], density=True),
    )


def quantiles(fw, x):
    shares = x.new_tensor([0.1, 0.5, 1])
    each = [x.nanquantile(shares, 1, True, interpolation=method) for method in METHODS]
    return each, x.nanquantile(0.3), x.nanquantile(0.7, -2)


def covariances(fw, x, counts, weights):
    weights = weights.detach()
    return (
        x.cov(fweights=counts),
        x.cov(aweights=weights),
        x.cov(correction=0, fweights=counts, aweights=weights),
    )


def fake_quantize(fw, x):
    scales = fw.tensor([0.1, 0.05, 0.3], device=x.device)
    zeros = fw.tensor([0, 5, 2], dtype=fw.int32, device=x.device)
    return (
        fw.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
        fw.fake_quantize_per_channel_affine(x, scales, zeros, 0, 0, 15),
    )


def control_flow(fw):
    return (
        fw.wait(fw.fork(fw.ones, 2)),
        (fw.sym_ite(True, 1, 2), fw.sym_not(True), fw.sym_sum([1, 2])),
    )


def questions(fw, x):
    kinds = fw.bool, fw.uint8, fw.float16, fw.complex64
    return (
        [fw.can_cast(a, b) for a in kinds for b in kinds],
        (x.is_conj(), x.is_neg(), fw.is_signed(x), x.sum().is_nonzero(), x.resolve_neg()),
        (x.isreal(), (x.detach().float().relu() * 1j).isreal()),
    )


def mapped(fw, x, y):
    x, y = x.detach().cpu(), y.detach().cpu()
    return x.clone().map_(y, max), x.clone().map2_(y, x, lambda a, b, c: a * b - c)


def aten_layers(fw, x, weight):
    grid = fw.affine_grid_generator(weight[:2, :2, 0, :], (2, 3, 4, 4), False)
    scale, table = weight[0, 0, 0], weight[0, 0]
    return (
        fw.batch_norm(x, scale, None, None, None, True, 0.1, 1e-5, False),
        fw.instance_norm(x, None, scale, None, None, True, 0.1, 1e-5, False),
        fw.native_layer_norm(x.detach(), [5, 4], None, None, 1e-5),
        [fw.convolution(x, weight, None, [2], [1], [1], back, [0], 1) for back in (False, True)],
        fw.grid_sampler(x.detach(), grid.detach(), 2, 1, True),
        fw.embedding(table, (x[0] > 0).long(), 1),
        fw.adaptive_max_pool1d(x[0], 3),
        (fw.constant_pad_nd(x, [1, -1], 2), fw.native_channel_shuffle(x.detach(), 3)),
        (fw.frobenius_norm(x, [1, 2]), fw.nuclear_norm(table), fw.norm_except_dim(x, 2, 1)),
        [
            drop(x, 0.5, False)
            for drop in (fw.alpha_dropout, fw.feature_alpha_dropout, fw.feature_dropout)
        ],
        fw.nan_to_num_(fw.clamp_min_(fw.clamp_max_(x.clone(), 1), 0)),
    )


def cells(fw, x, h, weight):
    return (
        fw.lstm_cell(x, (h, h.sin()), weight, weight.cos()),
        fw.gru_cell(x, h, weight[:9], weight[3:], weight[:9, 0], weight[:9, 1]),
        [cell(x, h, weight[:3], weight[3:6]) for cell in (fw.rnn_relu_cell, fw.rnn_tanh_cell)],
    )


def later_arguments(fw, x):
    signal, window = x.flatten().float(), fw.hamming_window(6, False, 0.6, 0.4, device=x.device)
    spectra = fw.stft(signal * (1 + 2j), 6, 2, window=window)
    return (
        x.detach().clone().round_(decimals=1),
        x.detach().heaviside(values=x.detach()),
        fw.stft(signal, 8, 2, 6, window, False, return_complex=True, align_to_window=True),
        fw.istft(spectra, 6, 2, window=window, return_complex=True),
    )


def static_keys(fw, x, weight, keys):
    projections = weight, None, None, None, False, 0.0, weight[:4], None
    return fw.nn.functional.multi_head_attention_forward(
        x, x, x, 4, 2, *projections, static_k=keys, static_v=keys.cos()
    )


def return_types(fw, x):
    rebuilt = fw.return_types.topk(list(x.topk(2)))
    return isinstance(x.max(0), fw.return_types.max), rebuilt.values, rebuilt.indices


def kept_layouts(fw, x):
    F, images = fw.nn.functional, x.contiguous(memory_format=fw.channels_last)
    shuffled = F.pixel_shuffle(images, 2), F.pixel_unshuffle(images, 2)
    dropped = F.dropout(images, 1e-9), F.dropout(x.contiguous().permute(2, 0, 3, 1), 1e-9)
    return [(y, y.stride()) for y in (*shuffled, *dropped)]


def filled_repeats(fw, x):
    return x.detach().clone().expand(2, *x.shape).fill_(3), x.detach().clone().expand(
        2, *x.shape
    ).zero_()


CASES = {
    "filled-repeats": Case(filled_repeats, SHAPE),
    "quantile-of-nan": Case(
        lambda fw, x: x.quantile(0.5, 1), given([[1, math.nan, 2], [4, 3, 9]]), skip="bfloat16"
    ),
    "kept-layouts": Case(kept_layouts, (2, 8, 4, 6), skip="empty int64"),
    "return_types": Case(return_types, distinct(SHAPE), skip="empty"),
    "static-keys": Case(
        static_keys, (3, 2, 4), (12, 4), (4, 5, 2), skip="0-d empty int64 bfloat16"
    ),
    "aten-layers": Case(
        aten_layers, (2, 3, 5, 4), (3, 3, 3, 3), skip="0-d empty int64 bfloat16", tolerance=5
    ),
    "cells": Case(cells, (2, 3), (2, 3), (12, 3), skip="0-d int64"),
    "later-arguments": Case(later_arguments, SHAPE, skip="0-d empty int64 bfloat16 float64"),
    "float_power": Case(
        lambda fw, x, y: (x.float_power(y), fw.float_power(2, y)), positive(SHAPE), (4,)
    ),
    "logaddexp2": Case(lambda fw, x, y: x.logaddexp2(y * 50), SHAPE, (4,)),
    "gcd": Case(
        lambda fw, a, b: (a.gcd(b), fw.lcm(a, b), a.clone().gcd_(b)),
        integers((9, 9), -30, 30),
        integers((9,), -3, 12, "int32"),
    ),
    "frexp": Case(lambda fw, x: x.detach().frexp(), FLOATS),
    "frexp-gradient": Case(lambda fw, x: x.frexp(), SHAPE),
    "nextafter": Case(
        lambda fw, x: (
            fw.nextafter(x[..., None], x).nan_to_num(1, math.inf, -math.inf).view(fw.uint8)
        ),
        FLOATS,
        skip="0-d empty",
        gradient=False,
    ),
    "in-place": Case(
        in_place, positive(SHAPE), positive(SHAPE), skip="int64 bfloat16", tolerance=5
    ),
    "questions": Case(questions, SHAPE),
    "mapped": Case(mapped, SHAPE, (4,), skip="bfloat16"),
    "range": Case(lambda fw: (fw.range(1, 4), fw.range(1, -1, -0.3), fw.bartlett_window(5))),
    "control-flow": Case(control_flow),
    "put": Case(put, SHAPE, integers((2, 2), -2, 2), (4,), skip="0-d empty"),
    "index_reduce": Case(index_reduce, SHAPE, integers((5,), 0, 3), (3, 5), skip="0-d int64"),
    "segment_reduce": Case(segments, (5, 3), skip="0-d empty int64", twice=True),
    "nonzero_static": Case(lambda fw, x: [(x > 0).nonzero_static(size=n) for n in (2, 14)], SHAPE),
    "into-views": Case(into_views, SHAPE, skip="empty"),
    "view-copies": Case(view_copies, SHAPE, skip="empty"),
    "splits": Case(
        lambda fw, x: (
            x.hsplit([1]),
            x.vsplit(2),
            x.dsplit(2),
            x.unsafe_chunk(2),
            x.unsafe_split(2, 2),
        ),
        CUBE,
    ),
    "layouts": Case(layouts, CUBE, skip="empty"),
    "fill_diagonal": Case(lambda fw, x: x.clone().fill_diagonal_(2, wrap=True), (8, 3)),
    "addbmm": Case(lambda fw, x, a, b: x.addbmm(a, b, beta=2, alpha=3), (3, 5), CUBE, (2, 4, 5)),
    "histograms": Case(histograms, (40, 2), positive((40, 2)), skip="bfloat16 int64"),
    "nanmedian": Case(
        lambda fw, x: (x.nanmedian(), x.nanmedian(1), x.nanmedian(0, True)), GAPS, skip="int64"
    ),
    "nanquantile": Case(quantiles, GAPS, skip="bfloat16 0-d"),
    "msort": Case(lambda fw, x: x.msort(), distinct(SHAPE)),
    "cov-weights": Case(
        covariances, (3, 6), integers((6,), 1, 4), positive((6,)), skip="0-d int64 bfloat16"
    ),
    "cumulative_trapezoid": Case(
        lambda fw, y, x: (fw.cumulative_trapezoid(y, x), fw.cumulative_trapezoid(y, dx=2, dim=0)),
        SHAPE,
        (4,),
    ),
    "fake_quantize": Case(fake_quantize, SHAPE, skip="0-d empty bfloat16 float64"),
    "activations": Case(
        lambda fw, x: (
            x.hardshrink(0.3),
            fw.selu_(x.clone()),
            fw.celu_(x.clone()),
            fw.threshold_(x.clone(), 0.1, 2),
        ),
        SHAPE,
        skip="int64",
    ),
}
