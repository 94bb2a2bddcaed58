/* The operators of object detection. */
#include "onnx/operator.h"

/* [count, 4], as the lower corner and then the upper. */
static nt_tensor *corners(nt_tensor *boxes, bool is_centred) {
    nt_tensor *first = nt_narrow(boxes, 1, 0, 2), *second = nt_narrow(boxes, 1, 2, 2),
              *half = nt_mul(second, nt_number(0.5));
    return is_centred ? nt_cat(NT_LIST(nt_sub(first, half), nt_add(first, half)), 1)
                      : nt_cat(NT_LIST(nt_minimum(first, second), nt_maximum(first, second)), 1);
}

/* The rows (image, class, box) that one image keeps, class after class and by falling score. */
static nt_tensor *kept_in(const nt_onnx_call *call, int64_t image) {
    nt_tensor *scores = nt_select(IN(1), 0, image);
    nt_tensor *passing = IN(4) ? nt_gt(scores, nt_number(nt_item(IN(4)))) : nt_ones_like(scores);
    nt_tensor *pairs = nt_nonzero(passing), *classes = nt_select(pairs, 1, 0),
              *numbers = nt_select(pairs, 1, 1);
    nt_tensor *boxes = nt_index_select(
        corners(nt_select(IN(0), 0, image), INT("center_point_box", 0)), 0, numbers);
    nt_tensor *own_scores =
        nt_take(scores, nt_add(nt_mul(classes, nt_integer(nt_size(scores, 1))), numbers));
    pairs =
        nt_index_select(pairs, 0, nt_nms(boxes, own_scores, classes, IN(3) ? nt_item(IN(3)) : 0));
    const nt_ranked by_class = nt_sort(nt_select(pairs, 1, 0), 0, false);
    nt_tensor *ranks = nt_sub(nt_arange(0, nt_size(pairs, 0), 1, nt_options_of(pairs)),
                              nt_searchsorted(by_class.values, by_class.values, false));
    nt_tensor *best = nt_masked_select(
        by_class.indices, nt_lt(ranks, nt_integer(IN(2) ? nt_item_integer(IN(2)) : 0)));
    return nt_pad(nt_index_select(pairs, 0, best), NT_INTS(1, 0), NT_PAD_CONSTANT, (double)image);
}

static nt_tensor *suppress(nt_onnx_call *call) {
    nt_tensor *kept = nt_empty(NT_SHAPE(0, 3), (nt_options){NT_INT64, call->device});
    for (int64_t image = 0; image < nt_size(IN(1), 0) && nt_numel(IN(1)) > 0 && !nt_failed();
         image++)
        kept = nt_cat(NT_LIST(kept, kept_in(call, image)), 0);
    return kept;
}

static nt_tensor *roi_align(nt_onnx_call *call) {
    const nt_roi_options options = {.rows = INT("output_height", 1),
                                    .columns = INT("output_width", 1),
                                    .scale = REAL("spatial_scale", 1),
                                    .sampling_ratio = INT("sampling_ratio", 0),
                                    .aligned = call->node->opset >= 16 &&
                                               CHOICE("coordinate_transformation_mode") == 0};
    nt_tensor *images = nt_unsqueeze(nt_cast(IN(2), nt_dtype_of(IN(1))), 1);
    return nt_roi_align(IN(0), nt_cat(NT_LIST(images, IN(1)), 1), &options);
}

static nt_tensor *roi_pool(nt_onnx_call *call) {
    const nt_ints bins = INTS("pooled_shape");
    if (!nt_onnx_require(bins.count == 2, "a pooled_shape of two sizes")) return NULL;
    return nt_roi_pool(IN(0), IN(1),
                       &(nt_roi_options){.rows = bins.items[0],
                                         .columns = bins.items[1],
                                         .scale = REAL("spatial_scale", 1)});
}

const nt_onnx_operator nt_onnx_boxes[] = {
    OPERATOR(NonMaxSuppression, suppress, "ss|hhh", "center_point_box"),
    OPERATOR(RoiAlign, roi_align, "tst",
             "mode=avg coordinate_transformation_mode=half_pixel|output_half_pixel output_height "
             "output_width sampling_ratio spatial_scale"),
    OPERATOR(MaxRoiPool, roi_pool, "ts", "pooled_shape spatial_scale"),
    {0}};
