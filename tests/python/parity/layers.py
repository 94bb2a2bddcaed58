from parity import Case, given, integers, mask

# No 0, where ELU has no second derivative.
EDGES = given([-30.0, -6, -3.5, -0.7, -0.2, 0.01, 0.3, 0.9, 2, 5, 7, 30])
ACTIVATIONS = {
    "relu": {},
    "relu6": {},
    "silu": {},
    "mish": {},
    "selu": {},
    "hardsigmoid": {},
    "hardswish": {},
    "elu": {"alpha": 0.5},
    "celu": {"alpha": 2.0},
    "leaky_relu": {"negative_slope": 0.2},
    "hardtanh": {"min_val": -0.5, "max_val": 3.0},
    "threshold": {"threshold": 0.5, "value": -2.0},
}
OUT_OF_PLACE_ONLY = {
    "gelu": {"approximate": "tanh"},
    "sigmoid": {},
    "tanh": {},
    "logsigmoid": {},
    "softsign": {},
    "tanhshrink": {},
    "softplus": {"beta": 2.0, "threshold": 5.0},
    "hardshrink": {"lambd": 0.8},
    "softshrink": {"lambd": 0.8},
    "softmax": {"dim": 0},
    "log_softmax": {"dim": -1},
    "softmin": {"dim": 0},
    "glu": {},
}


SKIPPED = {"hardsigmoid": "int64 float64"}  # there PyTorch's slope is 1 / 6 rounded to float32


def call(name, *inputs, skip="int64", **keywords):
    skip = SKIPPED.get(name, skip)
    return Case(
        lambda fw, *xs: getattr(fw.nn.functional, name)(*xs, **keywords), *inputs, skip=skip
    )


def in_place(name, keywords):
    def run(fw, x):
        y = x * 1
        return getattr(fw.nn.functional, name)(y, inplace=True, **keywords) is y, y

    return Case(run, EDGES, skip=SKIPPED.get(name, "int64"))


def attention_by_math(fw, q, k, v):
    with fw.nn.attention.sdpa_kernel(fw.nn.attention.SDPBackend.MATH):
        return fw.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)


QKV = (2, 3, 5, 8), (2, 3, 6, 8), (2, 3, 6, 8)


def norms_of_windows(fw, x):
    F, nn = fw.nn.functional, fw.nn
    planes = F.lp_pool2d(x[0], 2, (2, 3), 1), nn.LPPool2d(1.5, 2, ceil_mode=True)(x[0].abs() + 1)
    return nn.LPPool1d(2, 3, 2)(x[0, 0]), planes, nn.LPPool3d(4, 2)(x)


def unpooled(fw, x):
    nn = fw.nn
    line = nn.MaxUnpool1d(2, padding=1)(*nn.MaxPool1d(2, 2, 1, return_indices=True)(x[0, 0]))
    return line, nn.MaxUnpool3d(2)(*nn.MaxPool3d(2, return_indices=True)(x), x.shape)


def older_names(fw, x):
    F = fw.nn.functional
    resized = F.upsample_nearest(x, (3, 7)), F.upsample_bilinear(x, scale_factor=2)
    return (
        resized,
        F.selu_(x * 1),
        F.celu_(x * 1, 2.0),
        F.rrelu_(x * 1),
        fw.nn.RReLU(0.1, 0.4).eval()(x),
    )


CASES = {
    **{
        name: call(name, EDGES, **keywords)
        for name, keywords in (ACTIVATIONS | OUT_OF_PLACE_ONLY).items()
    },
    **{f"{name}-in-place": in_place(name, keywords) for name, keywords in ACTIVATIONS.items()},
    "softmax-implied-dim": call("softmax", (2, 3, 4)),
    "prelu-shared": call("prelu", (2, 3), (1,)),
    "prelu-channels": call("prelu", (2, 3, 4), (3,)),
    "dropout-off": call("dropout", (2, 3), training=False),
    "dropout2d-all": call("dropout2d", (2, 3, 4, 4), p=1.0),
    "normalize": call("normalize", (3, 4)),
    "normalize-l1": call("normalize", (3, 4, 2), p=1, dim=(0, -1), eps=5.0),
    "cosine_similarity": call("cosine_similarity", (3, 1, 5), (4, 5), dim=-1),
    "pairwise_distance": call("pairwise_distance", (3, 5), (3, 5), p=1.5, keepdim=True),
    "bilinear": call("bilinear", (2, 6, 3), (2, 6, 4), (5, 3, 4), (5,)),
    "one_hot": call("one_hot", integers((2, 3), 0, 5)),
    "one_hot-classes": call("one_hot", integers((2, 3), 0, 5), num_classes=7),
    "pixel_shuffle": call("pixel_shuffle", (5, 8, 2, 3), upscale_factor=2),
    "pixel_unshuffle": call("pixel_unshuffle", (2, 6, 9), downscale_factor=3, skip="int64 empty"),
    "unfold": call(
        "unfold", (4, 3, 7, 8), kernel_size=(2, 3), dilation=2, padding=(1, 0), stride=(1, 2)
    ),
    "fold": call(
        "fold",
        (5, 12, 12),
        output_size=(4, 5),
        kernel_size=2,
        padding=1,
        stride=(2, 1),
        dilation=(1, 3),
    ),
    **{
        f"grid_sample-{padding}-{corners}": call(
            "grid_sample",
            (2, 3, 4, 5),
            (2, 6, 7, 2),
            padding_mode=padding,
            align_corners=corners,
            skip="int64 bfloat16",
        )
        for padding in ("zeros", "border", "reflection")
        for corners in (False, True)
    },
    **{
        f"grid_sample-bicubic-{padding}": call(
            "grid_sample",
            (2, 3, 4, 5),
            (2, 6, 7, 2),
            mode="bicubic",
            padding_mode=padding,
            skip="int64 bfloat16",
        )
        for padding in ("zeros", "border", "reflection")
    },
    "grid_sample-volume": call(
        "grid_sample", (2, 1, 3, 4, 5), (2, 2, 6, 7, 3), mode="nearest", skip="int64 bfloat16"
    ),
    "affine_grid": call("affine_grid", (2, 2, 3), size=(2, 1, 4, 5)),
    "affine_grid-volume": call("affine_grid", (2, 3, 4), size=(2, 1, 3, 1, 5), align_corners=True),
    "embedding-by-frequency": call(
        "embedding", integers((2, 7), 0, 4), (4, 3), scale_grad_by_freq=True
    ),
    "embedding": call("embedding", integers((2, 7), 0, 4), (4, 3), padding_idx=-1),
    "attention-mask": call("scaled_dot_product_attention", *QKV, mask((5, 6)), scale=0.3),
    "attention-by-math": Case(attention_by_math, *QKV),
    "lp_pool": Case(norms_of_windows, (2, 2, 3, 5, 4), skip="int64 empty 0-d"),
    "unpool-lines-and-volumes": Case(unpooled, (2, 2, 3, 5, 4), skip="int64 bfloat16 empty 0-d"),
    "older-names": Case(older_names, (2, 2, 3, 4), skip="int64 empty 0-d"),
}
