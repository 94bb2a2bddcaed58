/* Resizing. The kinds that PyTorch has go to nt_interpolate. The others are a weighted gather along
 * each axis in turn, from tables that the host computes. */
#include <math.h>

#include "onnx/operator.h"

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH, ALIGN_CORNERS, ASYMMETRIC, CROP, TF_HALF_PIXEL };
enum { ROUND_DOWN, ROUND_UP, FLOOR, CEIL };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };
enum { MAX_SIZE = 1 << 24, MAX_TAPS = 1 << 26 };

typedef struct {
    int64_t from, to;
    double scale, start, end; /* the last two are the region, as shares of the axis */
} axis_change;

typedef struct {
    int mode, coordinates, rounding;
    bool antialias, excludes_outside;
    double cubic, outside;
    axis_change axes[NT_MAX_DIMS];
} resizing;

static bool changes(const axis_change *a) {
    return a->from != a->to || a->scale != 1 || a->start != 0 || a->end != 1;
}

/* Where output `i` lies in the input. It is float32, as in ONNX Runtime, so that ties round alike.
 */
static float source(const resizing *r, const axis_change *a, int64_t i) {
    const float at = (float)i, scale = (float)a->scale, last = (float)(a->from - 1),
                steps = (float)(a->to - 1);
    const float start = (float)a->start, end = (float)a->end, centred = (at + 0.5f) / scale - 0.5f;
    switch (r->coordinates) {
    case SYMMETRIC: return centred + ((float)a->from - (float)a->to / scale) / 2;
    case PYTORCH: return a->to > 1 ? centred : 0;
    case ALIGN_CORNERS: return a->to > 1 ? at * last / steps : 0;
    case ASYMMETRIC: return at / scale;
    case CROP:
        return a->to > 1 ? start * last + at * (end - start) * last / steps
                         : (start + end) * last / 2;
    case TF_HALF_PIXEL: return (at + 0.5f) / scale;
    default: return centred;
    }
}

static double filter(const resizing *r, double distance) {
    const double x = fabs(distance), a = r->cubic;
    if (r->mode != CUBIC) return r->mode == NEAREST ? 1 : fmax(1 - x, 0);
    return x <= 1  ? ((a + 2) * x - (a + 3)) * x * x + 1
           : x < 2 ? a * (((x - 5) * x + 8) * x - 4)
                   : 0;
}

static double nearest(const resizing *r, double at) {
    if (r->rounding == FLOOR || r->rounding == CEIL)
        return r->rounding == FLOOR ? floor(at) : ceil(at);
    return r->rounding == ROUND_DOWN ? ceil(at - 0.5) : floor(at + 0.5);
}

static nt_tensor *resize_axis(const resizing *r, nt_tensor *x, int axis) {
    const axis_change *a = &r->axes[axis];
    const double narrowing = r->antialias ? fmin(a->scale, 1) : 1,
                 reach = ceil(r->mode / narrowing);
    if (!nt_onnx_require(reach * (double)(a->to + 1) <= MAX_TAPS && a->from > 0,
                         "an axis with values, and a milder scale"))
        return NULL;
    const int64_t taps = r->mode == NEAREST ? 1 : 2 * (int64_t)reach;
    int64_t *places = nt_scope_alloc((size_t)(a->to * taps), sizeof *places);
    double *weights = nt_scope_alloc((size_t)(a->to * taps), sizeof *weights);
    bool *is_outside = nt_scope_alloc((size_t)a->to, sizeof *is_outside);
    const double last = (double)(a->from - 1);
    for (int64_t i = 0; i < a->to && !nt_failed(); i++) {
        const double at = (double)source(r, a, i),
                     first = r->mode == NEAREST ? nearest(r, at) : floor(at) - reach + 1;
        double total = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            const double place = first + (double)tap, inside = fmin(fmax(place, 0), last);
            places[i * taps + tap] = (int64_t)inside;
            weights[i * taps + tap] =
                r->excludes_outside && place != inside ? 0 : filter(r, (place - at) * narrowing);
            total += weights[i * taps + tap];
        }
        for (int64_t tap = 0; tap < taps; tap++) weights[i * taps + tap] /= total;
        is_outside[i] = at < 0 || at > last;
    }
    const nt_device device = nt_device_of(x);
    nt_tensor *y = nt_index_select(
        x, axis, nt_from_data(places, NT_SHAPE(a->to * taps), (nt_options){NT_INT64, device}));
    if (r->mode != NEAREST) {
        nt_tensor *shares =
            nt_from_data(weights, NT_SHAPE(a->to * taps), (nt_options){NT_FLOAT64, device});
        y = nt_mul(y, nt_onnx_along(nt_cast(shares, nt_dtype_of(x)), x, axis));
        y = nt_sum(nt_unflatten(y, axis, NT_SHAPE(a->to, taps)), NT_INTS(axis + 1), false,
                   nt_dtype_of(x));
    }
    if (r->coordinates != CROP) return y;
    nt_tensor *mask = nt_from_data(is_outside, NT_SHAPE(a->to), (nt_options){NT_BOOL, device});
    return nt_masked_fill(y, nt_onnx_along(mask, x, axis), nt_number(r->outside));
}

/* Whether nt_interpolate, given only the sizes, reads the same places with the same weights. */
static bool is_like_pytorch(const resizing *r, const nt_tensor *x) {
    bool is_like = nt_ndim(x) >= 3 && nt_ndim(x) <= 5 && nt_dtype_is_float(nt_dtype_of(x)) &&
                   nt_numel(x) > 0 && !changes(&r->axes[0]) && !changes(&r->axes[1]) &&
                   !r->antialias && !r->excludes_outside;
    if (r->mode == NEAREST) is_like &= r->coordinates == ASYMMETRIC && r->rounding == FLOOR;
    else
        is_like &= r->coordinates <= ALIGN_CORNERS &&
                   (r->mode == LINEAR || (r->cubic == -0.75 && nt_ndim(x) == 4));
    for (int i = 2; is_like && i < nt_ndim(x); i++) {
        const axis_change *a = &r->axes[i];
        is_like = a->to > 1 && (float)a->scale == (float)a->to / (float)a->from &&
                  (r->mode != NEAREST || a->to % a->from == 0);
    }
    return is_like;
}

static void read_changes(const nt_onnx_call *call, resizing *r) {
    const bool is_old = call->node->opset < 11; /* with neither a region nor sizes */
    nt_tensor *given_scales = is_old ? IN(1) : IN(2);
    const nt_ints axes = INTS("axes"), sizes = nt_onnx_read_ints(IN(3));
    const int count = axes.count ? axes.count : nt_ndim(IN(0)),
              policy = CHOICE("keep_aspect_ratio_policy");
    const nt_onnx_attribute *listed = nt_onnx_attribute_of(call->node, "scales");
    if (listed)
        given_scales = nt_from_data(listed->reals, NT_SHAPE(listed->real_count),
                                    (nt_options){NT_FLOAT32, NT_CPU});
    const double *scales = sizes.count ? NULL : nt_onnx_read_reals(given_scales);
    const double *region = r->coordinates == CROP && nt_numel(IN(1)) == 2 * (int64_t)count
                               ? nt_onnx_read_reals(IN(1))
                               : NULL;
    if (!nt_onnx_require((scales ? nt_numel(given_scales) : sizes.count) == count,
                         "a scale or a size for each axis"))
        return;
    for (int i = 0; i < nt_ndim(IN(0)); i++)
        r->axes[i] = (axis_change){nt_size(IN(0), i), nt_size(IN(0), i), 1, 0, 1};
    double common = (double)NAN;
    for (int i = 0; i < sizes.count; i++) {
        const double ratio =
            (double)sizes.items[i] / (double)nt_size(IN(0), axes.count ? axes.items[i] : i);
        common = policy == NOT_LARGER ? fmin(common, ratio) : fmax(common, ratio);
    }
    for (int i = 0; i < count; i++) {
        axis_change *a = &r->axes[nt_onnx_axis(IN(0), axes.count ? axes.items[i] : i)];
        if (region) a->start = region[i], a->end = region[count + i];
        if (!scales && policy == STRETCH && sizes.items[i] == a->from) continue;
        a->scale = scales              ? scales[i]
                   : policy == STRETCH ? (double)sizes.items[i] / (double)a->from
                                       : common;
        const double size =
            scales ? (double)((float)a->scale * (float)a->from) : round(a->scale * (double)a->from);
        if (a->scale != 1 &&
            nt_onnx_require(a->scale > 0 && size <= MAX_SIZE, "scales above 0, and shorter axes"))
            a->to = (int64_t)size;
    }
}

static nt_tensor *resize(nt_onnx_call *call) {
    resizing r = {.mode = CHOICE("mode"),
                  .coordinates = CHOICE("coordinate_transformation_mode"),
                  .rounding = CHOICE("nearest_mode"),
                  .antialias = INT("antialias", 0),
                  .excludes_outside = INT("exclude_outside", 0),
                  .cubic = REAL("cubic_coeff_a", -0.75),
                  .outside = REAL("extrapolation_value", 0)};
    if (call->node->opset < 11) r.coordinates = ASYMMETRIC, r.rounding = FLOOR;
    read_changes(call, &r);
    if (nt_failed()) return NULL;
    if (is_like_pytorch(&r, IN(0))) {
        static const nt_interpolate_mode modes[] = {NT_INTERPOLATE_NEAREST, NT_INTERPOLATE_LINEAR,
                                                    NT_INTERPOLATE_CUBIC};
        const int64_t sizes[] = {r.axes[2].to, r.axes[3].to, r.axes[4].to};
        return nt_interpolate(
            IN(0), &(nt_interpolate_options){.size = {sizes, nt_ndim(IN(0)) - 2},
                                             .mode = modes[r.mode],
                                             .align_corners = r.coordinates == ALIGN_CORNERS});
    }
    const nt_dtype dtype = nt_dtype_of(IN(0));
    nt_tensor *y =
        r.mode == NEAREST ? IN(0) : nt_cast(IN(0), dtype == NT_FLOAT64 ? dtype : NT_FLOAT32);
    for (int i = 0; i < nt_ndim(y); i++) {
        /* Before opset 11, the nearest place is rounded up where an axis shrinks. */
        if (call->node->opset < 11) r.rounding = r.axes[i].scale < 1 ? CEIL : FLOOR;
        if (changes(&r.axes[i])) y = resize_axis(&r, y, i);
    }
    if (r.mode == NEAREST || nt_dtype_is_float(dtype)) return nt_cast(y, dtype);
    return nt_onnx_saturated(nt_round(y), dtype);
}

/* As products of elements, since a matmul would round the places wherever TF32 is allowed. */
static nt_tensor *affine_grid(nt_onnx_call *call) {
    const nt_ints size = nt_onnx_read_ints(IN(1));
    const int rank = size.count - 2;
    if (!nt_onnx_require(rank >= 2 && rank <= 3 && nt_ndim(IN(0)) == 3,
                         "a matrix for each image or volume"))
        return NULL;
    nt_tensor *theta = IN(0);
    for (int i = 0; i < rank; i++) theta = nt_unsqueeze(theta, 1);
    nt_tensor *grid = nt_select(theta, -1, rank);
    for (int i = 0; i < rank; i++) {
        const int64_t side = size.items[size.count - 1 - i];
        const double end = INT("align_corners", 0) && side > 1 ? 1 : 1 - 1 / (double)side;
        nt_tensor *places =
            nt_onnx_along(nt_linspace(-end, end, side, nt_options_of(theta)), grid, rank - i);
        grid = nt_add(grid, nt_mul(places, nt_select(theta, -1, i)));
    }
    return grid;
}

static nt_tensor *grid_sample(nt_onnx_call *call) {
    static const nt_interpolate_mode modes[] = {NT_INTERPOLATE_LINEAR, NT_INTERPOLATE_LINEAR,
                                                NT_INTERPOLATE_NEAREST, NT_INTERPOLATE_CUBIC,
                                                NT_INTERPOLATE_CUBIC};
    return nt_grid_sample(IN(0), IN(1), modes[CHOICE("mode")],
                          (nt_grid_padding)CHOICE("padding_mode"), INT("align_corners", 0));
}

const nt_onnx_operator nt_onnx_resampling[] = {
    OPERATOR(GridSample, grid_sample, "tt",
             "mode=linear|bilinear|nearest|cubic|bicubic padding_mode=zeros|border|reflection "
             "align_corners"),
    OPERATOR(
        Resize, resize, "t|hhh",
        "mode=nearest|linear|cubic nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil "
        "coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|"
        "align_corners|asymmetric|tf_crop_and_resize|tf_half_pixel_for_nn "
        "keep_aspect_ratio_policy=stretch|not_larger|not_smaller "
        "antialias axes cubic_coeff_a exclude_outside extrapolation_value",
        .grows = true),
    OPERATOR(Upsample, resize, "t|h", "mode=nearest|linear scales", .grows = true),
    OPERATOR(AffineGrid, affine_grid, "th", "align_corners", .grows = true),
    {0}};
