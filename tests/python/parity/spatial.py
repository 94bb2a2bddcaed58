"""Pooling, padding, interpolation and the channel norms. Images run in both memory formats."""

from parity import Case, distinct, positive

IMAGE, LINE, VOLUME = (2, 8, 7, 6), (2, 3, 11), (2, 3, 5, 4, 6)
CASES = {}


def add(name, call, first, *rest, **settings):
    """`call` gets nn.functional. A first input of rank 4 or 5 gets a second case, channels last."""

    def channels_last(fw, x, *others):
        x = x.movedim(1, -1).contiguous().movedim(-1, 1)
        return call(fw.nn.functional, x, *others)

    settings = {"skip": "0-d int64"} | settings
    CASES[name] = Case(lambda fw, *xs: call(fw.nn.functional, *xs), first, *rest, **settings)
    if len(getattr(first, "shape", first)) >= 4:
        settings["skip"] += " strided"
        CASES[f"{name}-channels-last"] = Case(channels_last, first, *rest, **settings)


def unique(*shape):
    return distinct(shape)


def running(F, norm, x, weight, bias, training):
    mean, var = bias.detach() * 0.5, weight.detach().clone()
    return getattr(F, norm)(x, mean, var, weight, bias, training, 0.3, 1e-3), mean, var


add(
    "max_pool1d",
    lambda F, x: F.max_pool1d(x, 3, 2, 1, return_indices=True),
    unique(*LINE),
    skip="0-d",
)
add("max_pool2d", lambda F, x: F.max_pool2d(x, 2), unique(2, 3, 7, 6), skip="0-d")
add(
    "max_pool2d-overlapping",
    lambda F, x: F.max_pool2d(x, 3, (2, 1), 1, ceil_mode=True, return_indices=True),
    unique(1, 8, 6, 5),
)
add(
    "max_pool2d-dilated",
    lambda F, x: F.max_pool2d(x, (2, 3), 2, (1, 0), 2, True),
    unique(2, 3, 7, 6),
)
add(
    "max_pool2d-ties",
    lambda F, x: F.max_pool2d(x.relu().sign() + 0 * x, 3, 2, 1, return_indices=True),
    IMAGE,
)
add(
    "max_pool2d-unbatched",
    lambda F, x: F.max_pool2d(x, [2], [], return_indices=True),
    unique(3, 5, 4),
    skip="0-d int64 empty",
)
add(
    "max_pool3d",
    lambda F, x: F.max_pool3d(x, 2, 1, (0, 1, 1), return_indices=True),
    unique(2, 3, 3, 4, 5),
)
add("adaptive_max_pool1d", lambda F, x: F.adaptive_max_pool1d(x, 4, True), unique(*LINE))
add("adaptive_max_pool2d", lambda F, x: F.adaptive_max_pool2d(x, (3, 8), True), unique(2, 3, 7, 6))
add(
    "adaptive_max_pool3d",
    lambda F, x: F.adaptive_max_pool3d(x, (2, None, 3)),
    unique(2, 3, 3, 4, 5),
)

add("avg_pool1d", lambda F, x: F.avg_pool1d(x, 4, 3, 2, True, False), LINE)
add("avg_pool2d", lambda F, x: F.avg_pool2d(x, 2), IMAGE)
add("avg_pool2d-padded", lambda F, x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), IMAGE)
add("avg_pool2d-divisor", lambda F, x: F.avg_pool2d(x, (1, 3), (3, 1), divisor_override=5), IMAGE)
add("avg_pool3d", lambda F, x: F.avg_pool3d(x, (2, 3, 2), 2, 1, count_include_pad=False), VOLUME)
add("adaptive_avg_pool1d", lambda F, x: F.adaptive_avg_pool1d(x, 4), LINE)
add("adaptive_avg_pool2d", lambda F, x: F.adaptive_avg_pool2d(x, (3, 8)), IMAGE)
add("adaptive_avg_pool2d-global", lambda F, x: F.adaptive_avg_pool2d(x, 1), IMAGE)
add("adaptive_avg_pool3d", lambda F, x: F.adaptive_avg_pool3d(x, (None, 3, 4)), VOLUME)

add("pad", lambda F, x: F.pad(x, (1, 2, 0, 3, 2, 0), value=3), IMAGE, skip="0-d")
add("pad-cropping", lambda F, x: F.pad(x, (-1, 2, 1, -3)), (5, 4), skip="0-d empty")
for mode in "reflect", "replicate", "circular":
    add(f"pad-{mode}-1d", lambda F, x, mode=mode: F.pad(x, (4, -2), mode), LINE, skip="0-d")
    add(f"pad-{mode}-2d", lambda F, x, mode=mode: F.pad(x, (1, 5, 0, 3), mode), IMAGE)
    add(f"pad-{mode}-3d", lambda F, x, mode=mode: F.pad(x, (1, 2, 3, 0, 2, 1), mode), VOLUME)

RESIZES = {
    "nearest": (IMAGE, {"scale_factor": 2}),
    "nearest-uneven": (IMAGE, {"scale_factor": (1.7, 0.6)}),
    "nearest-exact": (IMAGE, {"size": (3, 13), "mode": "nearest-exact"}),
    "nearest-3d": (VOLUME, {"size": 7}),
    "area": (IMAGE, {"size": (3, 4), "mode": "area"}),
    "linear": (LINE, {"scale_factor": 2.6, "mode": "linear"}),
    "linear-recomputed": (
        LINE,
        {"scale_factor": 2.6, "mode": "linear", "recompute_scale_factor": True},
    ),
    "bilinear": (IMAGE, {"size": (3, 17), "mode": "bilinear"}),
    "bilinear-corners": (IMAGE, {"size": (1, 11), "mode": "bilinear", "align_corners": True}),
    "bilinear-antialias": (IMAGE, {"size": (3, 9), "mode": "bilinear", "antialias": True}),
    "trilinear": (VOLUME, {"scale_factor": (2, 0.5, 1.5), "mode": "trilinear"}),
    "bicubic": (IMAGE, {"size": (16, 4), "mode": "bicubic"}),
    "bicubic-corners": (IMAGE, {"scale_factor": 2, "mode": "bicubic", "align_corners": True}),
    "bicubic-antialias": (IMAGE, {"size": (2, 9), "mode": "bicubic", "antialias": True}),
}
for name, (shape, keywords) in RESIZES.items():
    add(f"interpolate-{name}", lambda F, x, keywords=keywords: F.interpolate(x, **keywords), shape)

for name, shape in {"1d": (9, 5), "2d": IMAGE, "3d": VOLUME}.items():
    inputs = shape, positive(shape[1:2]), shape[1:2]
    add(
        f"batch_norm-{name}",
        lambda F, *xs: running(F, "batch_norm", *xs, True),
        *inputs,
        tolerance=3,
    )
inputs = IMAGE, positive((8,)), (8,)
add("batch_norm-eval", lambda F, *xs: running(F, "batch_norm", *xs, False), *inputs, tolerance=3)
add("batch_norm-plain", lambda F, x: F.batch_norm(x, None, None, training=True), LINE, tolerance=3)
add("instance_norm", lambda F, x: F.instance_norm(x), LINE, tolerance=3)
add(
    "instance_norm-running",
    lambda F, *xs: running(F, "instance_norm", *xs, True),
    *inputs,
    tolerance=3,
    skip="0-d int64 empty",
)
add("group_norm", lambda F, x, w, b: F.group_norm(x, 2, w, b), *inputs, tolerance=3)
add("group_norm-vectors", lambda F, x, w: F.group_norm(x, 1, w), (3, 6), (6,), tolerance=3)
