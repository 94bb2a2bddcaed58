/* Non-maximum suppression, and the pooling of regions of interest. */
#include "dispatch/attrs/boxes.h"

#include "ops/spatial.h"

enum { MOST_SAMPLES = 1 << 10 };

/* Contiguous, in the dtype that the kernels compute in for `model`. */
static nt_tensor *widened(nt_tensor *x, const nt_tensor *model) {
    const nt_options wide = {.dtype = nt_compute_dtype(nt_dtype_of(model))};
    return nt_contiguous(nt_to(x, wide, NT_CONTIGUOUS_FORMAT, false));
}

static bool infer_nms(nt_invocation *call) {
    return nt_layout_init(call->results, call->name, NT_BOOL, nt_shape(call->in.items[1]));
}

const nt_op nt_op_nms = {.name = "nms",
                         .inputs = "boxes groups",
                         .outputs = "kept",
                         NT_ATTRS(nt_nms_attrs, threshold),
                         .infer = infer_nms,
                         NT_KERNELS(nms)};

static bool has_one_for_each(const char *name, const nt_tensor *values, const nt_tensor *boxes) {
    if (nt_ndim(boxes) == 2 && nt_size(boxes, 1) == 4 && nt_ndim(values) == 1 &&
        nt_size(values, 0) == nt_size(boxes, 0))
        return true;
    return nt_fail(NT_ERROR_SHAPE, "nms: got boxes %s and %s %s; pass [count, 4] and [count]",
                   nt_shape_text(boxes).str, name, nt_shape_text(values).str);
}

nt_tensor *nt_nms(nt_tensor *boxes, nt_tensor *scores, nt_tensor *groups, double threshold) {
    if (!nt_inputs_ok("nms", boxes, scores) || !nt_check_float("nms", "boxes", boxes) ||
        !has_one_for_each("scores", scores, boxes) ||
        (groups && !has_one_for_each("groups", groups, boxes)))
        return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *by_score = nt_sort(nt_detach(scores), 0, true).indices;
    nt_tensor *sorted = nt_index_select(widened(nt_detach(boxes), boxes), 0, by_score);
    nt_ranked by_group = {0};
    if (groups) {
        by_group = nt_sort(nt_index_select(nt_cast(groups, NT_INT64), 0, by_score), 0, false);
        sorted = nt_index_select(sorted, 0, by_group.indices);
    } else {
        by_group.values = nt_zeros(nt_shape(scores),
                                   (nt_options){.dtype = NT_INT64, .device = nt_device_of(boxes)});
    }
    nt_tensor *kept =
        nt_apply_one(&nt_op_nms, &(nt_nms_attrs){threshold}, NT_LIST(sorted, by_group.values));
    if (groups) kept = nt_index_select(kept, 0, nt_sort(by_group.indices, 0, false).indices);
    return nt_scope_end_keeping(scope, nt_masked_select(by_score, kept));
}

static bool infer_regions(nt_invocation *call) {
    const nt_regions *regions = call->attrs;
    const nt_tensor *source = call->in.items[0];
    const bool backward = call->op == &nt_op_roi_align_backward;
    const int *sides = backward ? regions->pixels : regions->bins;
    const int64_t count = backward ? regions->images : nt_size(call->in.items[1], 0);
    const nt_dtype dtype = call->op == &nt_op_roi_argmax ? NT_INT64 : nt_dtype_of(source);
    return nt_layout_init(call->results, call->name, dtype,
                          NT_SHAPE(count, sides[1], sides[0], nt_size(source, 3)));
}

/* Each of the two is the other's adjoint. */
static void gradient_by(const nt_op *adjoint, nt_gradient *g) {
    g->input_gradients[0] = nt_apply_one(
        adjoint, g->attrs, NT_LIST(nt_contiguous(g->output_gradients[0]), g->in[1], g->in[2]));
}

static void align_gradient(nt_gradient *g) { gradient_by(&nt_op_roi_align_backward, g); }
static void backward_gradient(nt_gradient *g) { gradient_by(&nt_op_roi_align, g); }

#define REGIONS_OP(NAME)                                                        \
    .name = #NAME, .inputs = "x boxes owners", .outputs = "y",                  \
    NT_ATTRS(nt_regions, images, pixels, bins, sampling_ratio, scale, aligned), \
    .infer = infer_regions, .saved = {.in = NT_BIT(1) | NT_BIT(2)}, NT_KERNELS(NAME)

const nt_op nt_op_roi_align = {REGIONS_OP(roi_align), .gradient = align_gradient};
const nt_op nt_op_roi_align_backward = {REGIONS_OP(roi_align_backward),
                                        .gradient = backward_gradient};
const nt_op nt_op_roi_argmax = {REGIONS_OP(roi_argmax)};

static bool is_length(int64_t length) { return length >= 1 && length <= NT_MAX_AXIS_LENGTH; }

static bool regions_ok(const char *op, nt_tensor *x, nt_tensor *rois,
                       const nt_roi_options *options) {
    if (!nt_inputs_ok(op, x, rois) || !nt_check_float(op, "input", x)) return false;
    if (nt_ndim(x) != 4 || nt_size(x, 0) > NT_MAX_AXIS_LENGTH || !is_length(nt_size(x, 2)) ||
        !is_length(nt_size(x, 3)) || nt_ndim(rois) != 2 || nt_size(rois, 1) != 5)
        return nt_fail(NT_ERROR_SHAPE,
                       "%s: got input %s and boxes %s; pass images [batch, channels, height, "
                       "width] that have pixels, and [count, 5]",
                       op, nt_shape_text(x).str, nt_shape_text(rois).str);
    if (options && is_length(options->rows) && is_length(options->columns) &&
        options->sampling_ratio <= MOST_SAMPLES)
        return true;
    return nt_fail(NT_ERROR_VALUE,
                   "%s: pass an output size of at least 1, and a sampling ratio of at most %d", op,
                   MOST_SAMPLES);
}

static nt_tensor *channels_last(nt_tensor *x) { return nt_permute(x, NT_INTS(0, 2, 3, 1)); }

static nt_tensor *channels_first_as(nt_tensor *y, const nt_tensor *x) {
    const nt_options narrow = {.dtype = nt_dtype_of(x)};
    return nt_contiguous(
        nt_to(nt_permute(y, NT_INTS(0, 3, 1, 2)), narrow, NT_CONTIGUOUS_FORMAT, false));
}

/* `pixels` has its channels last. */
static nt_tensor *over_regions(const nt_op *op, nt_tensor *pixels, nt_tensor *rois,
                               const nt_roi_options *options) {
    if (!pixels) return NULL;
    const nt_regions regions = {.images = (int)nt_size(pixels, 0),
                                .pixels = {(int)nt_size(pixels, 2), (int)nt_size(pixels, 1)},
                                .bins = {(int)options->columns, (int)options->rows},
                                .sampling_ratio = (int)nt_max64(options->sampling_ratio, 0),
                                .scale = options->scale,
                                .aligned = options->aligned};
    rois = nt_detach(rois);
    /* The look-up reports a number that is no image's, on any device and without waiting. */
    const nt_options indices = {.dtype = NT_INT64, .device = nt_device_of(pixels)};
    nt_tensor *owners = nt_index_select(nt_arange(0, regions.images, 1, indices), 0,
                                        nt_cast(nt_select(rois, 1, 0), NT_INT64));
    nt_tensor *boxes = widened(nt_narrow(rois, 1, 1, 4), pixels);
    return nt_apply_one(op, &regions, NT_LIST(pixels, boxes, owners));
}

nt_tensor *nt_roi_align(nt_tensor *x, nt_tensor *rois, const nt_roi_options *options) {
    if (!regions_ok("roi_align", x, rois, options)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *y = over_regions(&nt_op_roi_align, widened(channels_last(x), x), rois, options);
    return nt_scope_end_keeping(scope, channels_first_as(y, x));
}

nt_tensor *nt_roi_pool(nt_tensor *x, nt_tensor *rois, const nt_roi_options *options) {
    if (!regions_ok("roi_pool", x, rois, options)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *pixels = widened(channels_last(x), x);
    nt_tensor *winners = over_regions(&nt_op_roi_argmax, nt_detach(pixels), rois, options);
    nt_tensor *places = nt_evaluate("winner < 0 ? 0 : winner", "winner", NT_LIST(winners));
    nt_tensor *values = nt_gather(nt_flatten(pixels, 0, 2), 0, nt_flatten(places, 0, 2));
    nt_tensor *y = winners ? nt_reshape(values, nt_shape(winners)) : NULL;
    y = nt_evaluate("winner < 0 ? 0 : y", "winner y", NT_LIST(winners, y));
    return nt_scope_end_keeping(scope, channels_first_as(y, x));
}
