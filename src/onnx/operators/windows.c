/* Convolution and pooling. ONNX pads the two ends of an axis separately, and our ops pad them
 * alike, so uneven padding is an op of its own. */
#include <math.h>

#include "onnx/operator.h"

enum { MAX_RANK = 3, MAX_SIZE = 1 << 30 };
enum { NOT_SET, SAME_UPPER, SAME_LOWER, VALID };

typedef struct {
    int rank;
    int64_t kernel[MAX_RANK], stride[MAX_RANK], dilation[MAX_RANK], before[MAX_RANK],
        after[MAX_RANK];
} window;

#define LIST(w, member) ((nt_ints){(w).member, (w).rank})

static void read_list(int64_t *items, int rank, nt_ints given, int64_t least) {
    nt_onnx_require(!given.count || given.count == rank,
                    "a kernel size, stride, dilation and two pads for each axis");
    for (int i = 0; i < rank; i++) {
        const int64_t item = i < given.count ? given.items[i] : least;
        items[i] = nt_onnx_require(item >= least && item <= MAX_SIZE,
                                   "window sizes from 1, and pads from 0")
                       ? item
                       : least;
    }
}

static int64_t extent(const window *w, int axis) {
    return (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

/* The window that the attributes give for `sizes`, with no regard to auto_pad. */
static window read_window(const nt_onnx_call *call, nt_ints sizes, nt_ints kernel) {
    window w = {0};
    if (!nt_onnx_require(sizes.count >= 1 && sizes.count <= MAX_RANK && kernel.count == sizes.count,
                         "1 to 3 axes after the channels, and a kernel with as many"))
        return w;
    const nt_ints pads = INTS("pads");
    w.rank = sizes.count;
    for (int i = 0; i < w.rank; i++)
        nt_onnx_require(sizes.items[i] >= 0 && sizes.items[i] <= MAX_SIZE, "shorter axes");
    read_list(w.kernel, w.rank, kernel, 1);
    read_list(w.stride, w.rank, INTS("strides"), 1);
    read_list(w.dilation, w.rank, INTS("dilations"), 1);
    read_list(w.before, w.rank, (nt_ints){pads.items, pads.count / 2}, 0);
    if (pads.count)
        read_list(w.after, w.rank,
                  (nt_ints){pads.items + pads.count / 2, pads.count - pads.count / 2}, 0);
    return nt_failed() ? (window){0} : w;
}

static nt_ints spatial(const nt_tensor *x) {
    return nt_ndim(x) > 2 ? (nt_ints){nt_shape(x).items + 2, nt_ndim(x) - 2} : NT_NO_INTS;
}

static void share_padding(window *w, int axis, int64_t total, int mode) {
    const int64_t half = total >= 0 ? total / 2 : -((1 - total) / 2);
    w->before[axis] = mode == SAME_UPPER ? half : total - half;
    w->after[axis] = total - w->before[axis];
}

static window window_over(const nt_onnx_call *call, const nt_tensor *x, nt_ints kernel) {
    window w = read_window(call, spatial(x), kernel);
    const int mode = CHOICE("auto_pad");
    for (int i = 0; i < w.rank && mode != NOT_SET; i++) {
        const int64_t size = nt_size(x, 2 + i);
        const int64_t needed = (nt_ceil_div(size, w.stride[i]) - 1) * w.stride[i] + extent(&w, i);
        share_padding(&w, i, mode == VALID ? 0 : nt_max64(needed - size, 0), mode);
    }
    return w;
}

static bool is_even(const window *w) { return nt_same_ints(LIST(*w, before), LIST(*w, after)); }

nt_tensor *nt_onnx_convolve(const nt_onnx_call *call, nt_tensor *x, nt_tensor *weight,
                            nt_tensor *bias) {
    const window w = window_over(call, x, spatial(weight));
    nt_conv_options options = {
        .stride = LIST(w, stride), .dilation = LIST(w, dilation), .groups = INT("group", 1)};
    if (is_even(&w)) options.padding = LIST(w, before);
    else x = nt_onnx_padded(x, w.rank, w.before, w.after, 0);
    return (w.rank == 1   ? nt_conv1d
            : w.rank == 2 ? nt_conv2d
                          : nt_conv3d)(x, weight, bias, &options);
}

static nt_tensor *convolve(nt_onnx_call *call) {
    return nt_onnx_convolve(call, IN(0), IN(1), IN(2));
}

/* Its padding is what it crops from the full result. */
static nt_tensor *convolve_transposed(nt_onnx_call *call) {
    window w = read_window(call, spatial(IN(0)), spatial(IN(1)));
    const int mode = CHOICE("auto_pad");
    const nt_ints shape = INTS("output_shape");
    int64_t added[MAX_RANK], sizes[MAX_RANK];
    read_list(added, w.rank, INTS("output_padding"), 0);
    read_list(sizes, w.rank, shape.count == w.rank + 2 ? (nt_ints){shape.items + 2, w.rank} : shape,
              1);
    bool is_plain = true;
    for (int i = 0; i < w.rank; i++) {
        const int64_t size = nt_size(IN(0), 2 + i),
                      full = (size - 1) * w.stride[i] + extent(&w, i) + added[i];
        if (shape.count) share_padding(&w, i, nt_max64(full - sizes[i], 0), mode);
        else if (mode != NOT_SET)
            share_padding(&w, i, mode == VALID ? 0 : full - size * w.stride[i], mode);
        if (shape.count) w.after[i] = full - sizes[i] - w.before[i];
        is_plain &= w.before[i] == w.after[i] && w.before[i] >= 0 && added[i] < w.stride[i];
    }
    nt_conv_options options = {
        .stride = LIST(w, stride), .dilation = LIST(w, dilation), .groups = INT("group", 1)};
    if (is_plain)
        options.padding = LIST(w, before), options.output_padding = (nt_ints){added, w.rank};
    nt_tensor *y =
        (w.rank == 1   ? nt_conv_transpose1d
         : w.rank == 2 ? nt_conv_transpose2d
                       : nt_conv_transpose3d)(IN(0), IN(1), is_plain ? IN(2) : NULL, &options);
    if (is_plain) return y;
    for (int i = 0; i < w.rank; i++) w.before[i] = -w.before[i], w.after[i] = added[i] - w.after[i];
    y = nt_onnx_padded(y, w.rank, w.before, w.after, 0);
    return IN(2) ? nt_add(y, nt_onnx_along(IN(2), y, 1)) : y;
}

/* A pool's window, and the same with the padding that its last window takes under ceil_mode. */
typedef struct {
    window given, whole;
    bool is_plain; /* our pools take it as it is */
    nt_pool_options options;
} pool;

static void read_pool(const nt_onnx_call *call, pool *p) {
    const window *w = &p->given;
    p->whole = p->given = window_over(call, IN(0), INTS("kernel_shape"));
    p->options =
        (nt_pool_options){.kernel = LIST(*w, kernel),
                          .stride = LIST(*w, stride),
                          .ceil_mode = INT("ceil_mode", 0) && CHOICE("auto_pad") == NOT_SET};
    p->is_plain = is_even(w);
    for (int i = 0; i < w->rank; i++) {
        p->is_plain &= w->before[i] <= w->kernel[i] / 2;
        const int64_t reach = w->before[i] + nt_size(IN(0), 2 + i),
                      slack = reach + w->after[i] - extent(w, i);
        const int64_t last_start = nt_round_up(nt_max64(slack, 0), w->stride[i]);
        if (p->options.ceil_mode && last_start < reach) p->whole.after[i] += last_start - slack;
    }
}

static nt_tensor *padded(nt_tensor *x, const window *w, double value) {
    return nt_onnx_padded(x, w->rank, w->before, w->after, value);
}

static nt_tensor *max_pool(nt_onnx_call *call) {
    pool p;
    read_pool(call, &p);
    const nt_dtype dtype = nt_dtype_of(IN(0));
    nt_tensor *x = nt_dtype_is_float(dtype) ? IN(0) : nt_cast(IN(0), NT_FLOAT32);
    p.options.dilation = LIST(p.given, dilation);
    if (p.is_plain && !WANTS(1)) {
        p.options.padding = LIST(p.given, before);
        return nt_cast(nt_max_pool(x, p.given.rank, &p.options), dtype);
    }
    p.options.ceil_mode = false;
    const nt_ranked found =
        nt_max_pool_with_indices(padded(x, &p.whole, -(double)INFINITY), p.given.rank, &p.options);
    if (WANTS(1) && !nt_failed()) { /* the indices count through the whole input */
        int64_t order[2 + MAX_RANK] = {0, 1};
        for (int i = 2; i < nt_ndim(x); i++)
            order[i] = INT("storage_order", 0) ? nt_ndim(x) + 1 - i : i;
        const nt_ints axes = {order, nt_ndim(x)};
        nt_tensor *numbers = nt_arange(0, nt_numel(x), 1, (nt_options){NT_INT64, call->device});
        numbers =
            padded(nt_permute(nt_view(numbers, nt_shape(nt_permute(x, axes))), axes), &p.whole, -1);
        call->out[1] =
            nt_reshape(nt_gather(nt_flatten(numbers, 2, -1), 2, nt_flatten(found.indices, 2, -1)),
                       nt_shape(found.indices));
    }
    return nt_cast(found.values, dtype);
}

/* x [batch, channels, ...] -> [batch, channels, windows..., kernel...], a view. */
static nt_tensor *windows_of(nt_tensor *x, const window *w) {
    for (int i = 0; i < w->rank; i++)
        x = nt_slice(nt_unfold(x, 2 + i, extent(w, i), w->stride[i]), -1, 0, INT64_MAX,
                     w->dilation[i]);
    return x;
}

static nt_tensor *window_sums(nt_tensor *x, const window *w) {
    static const int64_t last[MAX_RANK] = {-1, -2, -3};
    return nt_sum(windows_of(padded(x, w, 0), w), (nt_ints){last, w->rank}, false,
                  NT_DTYPE_DEFAULT);
}

static nt_tensor *average_pool(nt_onnx_call *call) {
    pool p;
    read_pool(call, &p);
    p.options.padding = LIST(p.given, before);
    p.options.exclude_padding = !INT("count_include_pad", 0);
    for (int i = 0; i < p.given.rank; i++) p.is_plain &= p.given.dilation[i] == 1;
    if (p.is_plain) return nt_avg_pool(IN(0), p.given.rank, &p.options);
    nt_tensor *x = nt_cast(IN(0), nt_compute_dtype(nt_dtype_of(IN(0))));
    nt_tensor *counted = nt_unsqueeze(nt_unsqueeze(nt_ones(spatial(x), nt_options_of(x)), 0), 0);
    window overhang = p.whole;
    for (int i = 0; i < overhang.rank; i++)
        overhang.before[i] = 0, overhang.after[i] -= p.given.after[i];
    nt_tensor *counts =
        window_sums(padded(counted, &p.given, !p.options.exclude_padding), &overhang);
    return nt_cast(nt_div(window_sums(x, &p.whole), counts), nt_dtype_of(IN(0)));
}

static nt_tensor *lp_pool(nt_onnx_call *call) {
    pool p;
    read_pool(call, &p);
    const double order = (double)INT("p", 2);
    return nt_pow(window_sums(nt_pow(nt_abs(IN(0)), nt_number(order)), &p.whole),
                  nt_number(1 / order));
}

static nt_tensor *max_unpool(nt_onnx_call *call) {
    const window w = read_window(call, spatial(IN(0)), INTS("kernel_shape"));
    nt_layout shape = nt_onnx_layout(IN(0));
    for (int i = 0; i < w.rank; i++)
        shape.shape[2 + i] =
            (shape.shape[2 + i] - 1) * w.stride[i] + w.kernel[i] - w.before[i] - w.after[i];
    nt_tensor *y =
        nt_zeros(IN(2) ? nt_onnx_read_ints(IN(2)) : nt_layout_shape(&shape), nt_options_of(IN(0)));
    nt_scatter_(nt_view(y, NT_SHAPE(-1)), 0, nt_flatten(IN(1), 0, -1), nt_flatten(IN(0), 0, -1));
    return y;
}

/* Each column is added where windows_of would have read it. */
static nt_tensor *columns_to_image(nt_onnx_call *call) {
    const nt_ints sizes = nt_onnx_read_ints(IN(1));
    window w = read_window(call, sizes, nt_onnx_read_ints(IN(2)));
    int64_t whole[2 + MAX_RANK] = {1, 1}, order[2 + 2 * MAX_RANK] = {0, 1}, block = 1;
    for (int i = 0; i < w.rank; i++) {
        whole[2 + i] = w.before[i] + sizes.items[i] + w.after[i];
        order[2 + i] = 2 + w.rank + i, order[2 + w.rank + i] = 2 + i;
        nt_onnx_require(nt_multiply_checked(block, w.kernel[i], &block), "a smaller block");
        w.before[i] = -w.before[i], w.after[i] = -w.after[i];
    }
    nt_tensor *numbers =
        nt_empty((nt_ints){whole, 2 + w.rank}, (nt_options){NT_INT64, {NT_DEVICE_META, 0}});
    numbers = nt_view(nt_arange(0, nt_numel(numbers), 1, (nt_options){NT_INT64, call->device}),
                      nt_shape(numbers));
    nt_tensor *index =
        nt_flatten(nt_permute(windows_of(numbers, &w), (nt_ints){order, 2 + 2 * w.rank}), 0, -1);
    nt_tensor *columns = nt_flatten(nt_unflatten(IN(0), 1, NT_SHAPE(-1, block)), 2, 3);
    nt_tensor *y = nt_zeros(NT_SHAPE(nt_size(columns, 0), nt_size(columns, 1), nt_numel(numbers)),
                            nt_options_of(IN(0)));
    return padded(nt_unflatten(nt_index_add_(y, 2, index, columns), 2, spatial(numbers)), &w, 0);
}

const nt_onnx_operator nt_onnx_windows[] = {
    OPERATOR(Conv, convolve, "tk|w", WINDOW " group"),
    OPERATOR(ConvTranspose, convolve_transposed, "tk|w",
             WINDOW " group output_padding output_shape"),
    OPERATOR(MaxPool, max_pool, "t", WINDOW " ceil_mode storage_order", .outputs = 2),
    OPERATOR(AveragePool, average_pool, "t", WINDOW " ceil_mode count_include_pad"),
    OPERATOR(LpPool, lp_pool, "t", WINDOW " ceil_mode p"),
    OPERATOR(MaxUnpool, max_unpool, "tt|h", "kernel_shape pads strides", .grows = true),
    OPERATOR(Col2Im, columns_to_image, "thh", "dilations pads strides", .grows = true),
    {0}};
