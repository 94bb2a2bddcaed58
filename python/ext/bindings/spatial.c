/* Bindings for pooling, padding, resizing and the channel norms. novatorch.nn.functional offers the
 * internal ones. */
#include "bindings.h"

static PyObject *max_pool(const argument *arguments, int rank) {
    const nt_pool_options options = {.kernel = INTS(1),
                                     .stride = INTS(2),
                                     .padding = INTS(3),
                                     .dilation = INTS(4),
                                     .ceil_mode = BOOL(5)};
    return BOOL(6) ? from_ranked(nt_max_pool_with_indices(TENSOR(0), rank, &options))
                   : from_tensor(nt_max_pool(TENSOR(0), rank, &options));
}

static nt_tensor *avg_pool(const argument *arguments, int rank) {
    if (GIVEN(6) && INT(6) == 0)
        return nt_fail(NT_ERROR_RUNTIME, "avg_pool%dd: divisor_override must not be zero", rank);
    const nt_pool_options options = {.kernel = INTS(1),
                                     .stride = INTS(2),
                                     .padding = INTS(3),
                                     .ceil_mode = BOOL(4),
                                     .exclude_padding = !BOOL(5),
                                     .divisor = INT(6)};
    return nt_avg_pool(TENSOR(0), rank, &options);
}

#define POOL_BINDINGS(RANK)                                                                        \
    BINDING(INTERNAL,                                                                              \
            "max_pool" #RANK                                                                       \
            "d(Tensor input, int[] kernel_size, int[]? stride=None, int[] padding=0, "             \
            "int[] dilation=1, bool ceil_mode=False, bool return_indices=False) -> Any",           \
            "The greatest value of each window, and with `return_indices` its flat position too.", \
            max_pool(arguments, RANK))                                                             \
    BINDING(INTERNAL,                                                                              \
            "avg_pool" #RANK                                                                       \
            "d(Tensor input, int[] kernel_size, int[]? stride=None, int[] padding=0, "             \
            "bool ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> "   \
            "Tensor",                                                                              \
            "The mean of each window.", avg_pool(arguments, RANK))

POOL_BINDINGS(1)
POOL_BINDINGS(2)
POOL_BINDINGS(3)

BINDING(INTERNAL, "adaptive_avg_pool(Tensor input, int[] size) -> Tensor",
        "Averages the last dimensions down to `size`, in which -1 keeps a size.",
        nt_adaptive_avg_pool(TENSOR(0), INTS(1)))
BINDING(INTERNAL, "adaptive_max_pool(Tensor input, int[] size, bool return_indices) -> Any",
        "Pools the last dimensions to `size`, in which -1 keeps a size.",
        BOOL(2) ? from_ranked(nt_adaptive_max_pool_with_indices(TENSOR(0), INTS(1)))
                : from_tensor(nt_adaptive_max_pool(TENSOR(0), INTS(1))))

static nt_tensor *pad(const argument *arguments) {
    const nt_pad_mode mode =
        (nt_pad_mode)choose("pad", "mode", TEXT(2), "constant reflect replicate circular");
    if (mode != NT_PAD_CONSTANT && FLOAT(3) != 0)
        return nt_fail(NT_ERROR_RUNTIME, "pad: mode '%s' takes no value", TEXT(2));
    return nt_pad(TENSOR(0), INTS(1), mode, FLOAT(3));
}

BINDING(INTERNAL, "pad(Tensor input, int[] pad, str mode='constant', float? value=None) -> Tensor",
        "Adds (before, after) to the last dimension, then to the one before it, and so on. "
        "A negative amount crops. `mode` is 'constant', 'reflect', 'replicate' or 'circular'.",
        pad(arguments))

static nt_tensor *interpolate(const argument *arguments) {
    const char *modes = "nearest nearest-exact linear cubic area lanczos";
    const nt_interpolate_options options = {
        .mode = (nt_interpolate_mode)choose("interpolate", "mode", TEXT(1), modes),
        .align_corners = BOOL(2),
        .antialias = BOOL(3),
        .recompute_scale_factor = BOOL(4),
        .size = INTS(5),
        .scale_factors = {FLOAT(6), FLOAT(7), FLOAT(8)},
    };
    return nt_interpolate(TENSOR(0), &options);
}

BINDING(INTERNAL,
        "interpolate(Tensor input, str mode, bool align_corners, bool antialias, bool recompute, "
        "int[]? size, float first_factor=1.0, float second_factor=1.0, float third_factor=1.0) -> "
        "Tensor",
        "Resizes the dimensions after the channels to `size`, or else by the factors.",
        interpolate(arguments))
BINDING(
    FUNCTION, "box_blur(Tensor images, int radius) -> Tensor",
    "Makes each pixel of [..., height, width] the mean of those of its image within `radius` rows "
    "and columns, in a time that does not depend on the radius.",
    nt_box_blur(TENSOR(0), INT(1)))

BINDING(
    INTERNAL,
    "batch_norm(Tensor input, Tensor? running_mean, Tensor? running_var, Tensor? weight=None, "
    "Tensor? bias=None, bool training=False, float momentum=0.1, float eps=1e-5, "
    "Tensor? num_batches_tracked=None) -> Tensor",
    "Normalises each channel over the batch. While training it updates the running statistics, and "
    "otherwise it uses them.",
    nt_batch_norm(TENSOR(0), TENSOR(3), TENSOR(4),
                  (nt_running_stats){TENSOR(1), TENSOR(2), TENSOR(8), FLOAT(6)}, BOOL(5), FLOAT(7)))
BINDING(INTERNAL,
        "instance_norm(Tensor input, Tensor? running_mean=None, Tensor? running_var=None, "
        "Tensor? weight=None, Tensor? bias=None, bool use_input_stats=True, float momentum=0.1, "
        "float eps=1e-5) -> Tensor",
        "Normalises each channel of each sample.",
        nt_instance_norm(TENSOR(0), TENSOR(3), TENSOR(4),
                         (nt_running_stats){TENSOR(1), TENSOR(2), NULL, FLOAT(6)}, BOOL(5),
                         FLOAT(7)))
/* ONNX allows a single value in each group, so the C function does. */
static nt_tensor *group_norm(const argument *arguments) {
    if (INT(1) > 0 && nt_ndim(TENSOR(0)) > 1 && nt_numel(TENSOR(0)) == INT(1))
        return nt_fail(NT_ERROR_VALUE,
                       "group_norm: Expected more than 1 value per group, got input size %s; use "
                       "fewer groups",
                       nt_shape_text(TENSOR(0)).str);
    return nt_group_norm(TENSOR(0), INT(1), TENSOR(2), TENSOR(3), FLOAT(4));
}

BINDING(FUNCTION,
        "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
        "float eps=1e-5) -> Tensor",
        "Normalises each of `num_groups` runs of channels of each sample.", group_norm(arguments))

static nt_tensor *grid_sample(const argument *arguments) {
    static const nt_interpolate_mode modes[] = {NT_INTERPOLATE_LINEAR, NT_INTERPOLATE_NEAREST,
                                                NT_INTERPOLATE_CUBIC};
    const int mode = choose("grid_sample", "mode", TEXT(2), "bilinear nearest bicubic");
    const int padding = choose("grid_sample", "padding_mode", TEXT(3), "zeros border reflection");
    return nt_grid_sample(TENSOR(0), TENSOR(1), modes[mode], (nt_grid_padding)padding, BOOL(4));
}

BINDING(INTERNAL,
        "_grid_sample(Tensor input, Tensor grid, str mode, str padding_mode, bool align_corners) "
        "-> Tensor",
        "The input at the points of the grid.", grid_sample(arguments))

#define WINDOW_KEYWORDS \
    "int[] kernel_size, int[] dilation=1, int[] padding=0, int[] stride=1) -> Tensor"
#define WINDOW_OPTIONS(at)                            \
    (&(nt_window_options){.kernel = INTS(at),         \
                          .dilation = INTS((at) + 1), \
                          .padding = INTS((at) + 2),  \
                          .stride = INTS((at) + 3)})
BINDING(INTERNAL, "im2col(Tensor input, " WINDOW_KEYWORDS, "Each sliding window as a column.",
        nt_im2col(TENSOR(0), WINDOW_OPTIONS(1)))
BINDING(INTERNAL, "col2im(Tensor input, int[] output_size, " WINDOW_KEYWORDS,
        "The sums of such columns, as images.", nt_col2im(TENSOR(0), INTS(1), WINDOW_OPTIONS(2)))
