from parity import Case


def case(name, x, weight, filters=None, **options):
    """With `filters`, the call has a bias."""

    def call(fw, *operands):
        return getattr(fw.nn.functional, name)(*operands, **options)

    shapes = (x, weight, (filters,)) if filters else (x, weight)
    batched = len(x) == len(weight)  # Otherwise "empty" would remove the channels.
    return Case(call, *shapes, skip="0-d" if batched else "0-d empty")


def complex_conv(fw, x, weight, bias):
    x, weight, bias = (fw.complex(part, part.cos()) for part in (x, weight, bias))
    return fw.conv1d(x, weight, bias, padding=1), fw.conv_transpose1d(x, weight, stride=2)


def gradients(fw, x, weight):
    y = fw.conv2d(x, weight, stride=2, padding=1).sin()
    return (
        fw.nn.grad.conv2d_input(x.shape, weight, y, 2, padding=1),
        fw.nn.grad.conv2d_weight(x, weight.shape, y, stride=2, padding=1),
    )


CASES = {
    "complex": Case(complex_conv, (2, 3, 7), (3, 3, 2), (3,), skip="bfloat16 int64 0-d empty"),
    "gradients": Case(gradients, (2, 3, 6, 5), (4, 3, 3, 3), skip="bfloat16 int64 0-d empty"),
    "time-first": Case(
        lambda fw, *x: fw.conv_tbc(*x, 1),
        (6, 2, 3),
        (3, 3, 4),
        (4,),
        skip="int64 0-d empty strided",
    ),
    "1d": case("conv1d", (2, 3, 17), (4, 3, 5), 4, stride=2, padding=3, dilation=2),
    "1d-same-even": case("conv1d", (2, 3, 9), (4, 3, 4), padding="same"),
    "2d": case("conv2d", (2, 3, 8, 7), (5, 3, 3, 3), 5, padding=1),
    "2d-unbatched": case("conv2d", (3, 8, 7), (5, 3, 2, 3), 5, padding="valid"),
    "2d-uneven": case("conv2d", (2, 3, 9, 11), (5, 3, 3, 4), stride=(3, 2), padding=(0, 5)),
    "2d-same": case("conv2d", (2, 3, 6, 7), (5, 3, 4, 3), 5, padding="same", dilation=(1, 3)),
    "2d-pointwise": case("conv2d", (2, 16, 5, 5), (24, 16, 1, 1), 24),
    "2d-pointwise-strided": case("conv2d", (2, 16, 6, 5), (24, 16, 1, 1), stride=2),
    "2d-many-blocks": case("conv2d", (5, 3, 30, 29), (4, 3, 3, 3), 4, padding=1),
    "2d-grouped": case("conv2d", (5, 6, 7, 7), (9, 2, 3, 3), 9, groups=3, dilation=2),
    "2d-depthwise": case("conv2d", (2, 8, 9, 9), (8, 1, 3, 3), 8, groups=8, stride=2, padding=1),
    "2d-depthwise-wide": case(
        "conv2d", (2, 115, 5, 6), (115, 1, 3, 2), 115, groups=115, dilation=2, padding=(1, 4)
    ),
    "3d-depthwise": case(
        "conv3d", (2, 17, 4, 3, 5), (17, 1, 2, 3, 3), 17, groups=17, stride=(1, 1, 2), padding=1
    ),
    "2d-groups-of-4": case("conv2d", (2, 8, 5, 6), (6, 4, 3, 3), 6, groups=2, padding=1),
    "2d-groups-of-8": case("conv2d", (2, 16, 5, 6), (6, 8, 3, 3), 6, groups=2, padding=1),
    "2d-depthwise-doubled": case("conv2d", (2, 3, 6, 6), (6, 1, 3, 3), 6, groups=3, padding=1),
    "2d-depthwise-blur": case("conv2d", (2, 3, 8, 9), (3, 1, 5, 7), 3, groups=3, padding=2),
    "3d": case("conv3d", (2, 3, 5, 6, 7), (4, 3, 3, 3, 3), 4, stride=(2, 1, 2), padding=1),
    "transposed-1d": case("conv_transpose1d", (2, 3, 7), (3, 4, 3), 4, stride=5, output_padding=4),
    "transposed-2d": case("conv_transpose2d", (2, 3, 4, 5), (3, 6, 4, 4), 6, stride=2, padding=1),
    "transposed-2d-grouped": case(
        "conv_transpose2d", (5, 4, 3, 3), (4, 3, 3, 3), 6, groups=2, stride=2, dilation=2
    ),
    "transposed-2d-depthwise": case(
        "conv_transpose2d", (2, 4, 3, 3), (4, 1, 2, 2), 4, groups=4, stride=2
    ),
    "transposed-3d": case(
        "conv_transpose3d", (2, 3, 3, 4, 4), (3, 4, 3, 3, 3), 4, stride=2, padding=1
    ),
}
