/* Shapes, views, joining and padding. */
#include "onnx/operator.h"

enum { MAX_PADDING = 1 << 30 };

static int64_t clamped(int64_t position, int64_t size, int64_t lowest, int64_t highest) {
    return nt_min64(nt_max64(position < 0 ? position + size : position, lowest), highest);
}

static nt_tensor *shape(nt_onnx_call *call) {
    const int ndim = nt_ndim(IN(0));
    const int64_t start = clamped(INT("start", 0), ndim, 0, ndim),
                  end = clamped(INT("end", ndim), ndim, start, ndim);
    return nt_from_data(nt_shape(IN(0)).items + start, NT_SHAPE(end - start),
                        (nt_options){NT_INT64, NT_CPU});
}

static nt_tensor *size(nt_onnx_call *call) {
    return nt_from_data(&(int64_t){nt_numel(IN(0))}, NT_NO_INTS, (nt_options){NT_INT64, NT_CPU});
}

static nt_tensor *reshape(nt_onnx_call *call) {
    const nt_ints sizes = nt_onnx_read_ints(IN(1));
    for (int i = 0; i < sizes.count && !INT("allowzero", 0); i++)
        if (sizes.items[i] == 0) ((int64_t *)sizes.items)[i] = nt_size(IN(0), i);
    return nt_reshape(IN(0), sizes);
}

nt_tensor *nt_onnx_as_matrix(nt_tensor *x, int64_t axis) {
    const int first = axis == nt_ndim(x) ? nt_ndim(x) : nt_onnx_axis(x, axis);
    x = nt_flatten(nt_unsqueeze(x, first), first, -1);
    return nt_flatten(nt_unsqueeze(x, 0), 0, first);
}

static nt_tensor *flatten(nt_onnx_call *call) { return nt_onnx_as_matrix(IN(0), INT("axis", 1)); }

static nt_tensor *squeeze(nt_onnx_call *call) {
    const nt_ints axes = nt_onnx_setting(call, 1, "axes");
    for (int i = 0; i < axes.count; i++)
        nt_onnx_require(nt_size(IN(0), axes.items[i]) == 1, "axes of size 1");
    return nt_squeeze(IN(0), axes);
}

static nt_tensor *unsqueeze(nt_onnx_call *call) {
    const nt_ints axes = nt_onnx_setting(call, 1, "axes");
    const int ndim = nt_ndim(IN(0)) + axes.count;
    if (!nt_onnx_require(ndim <= NT_MAX_DIMS, "fewer dimensions")) return NULL;
    const uint32_t added = axes.count ? nt_dim_mask("axes", axes, ndim) : 0;
    nt_tensor *y = IN(0);
    for (int i = 0; i < ndim; i++)
        if (added >> i & 1) y = nt_unsqueeze(y, i);
    return y;
}

static nt_tensor *transpose(nt_onnx_call *call) {
    const int ndim = nt_ndim(IN(0));
    int64_t reversed[NT_MAX_DIMS];
    for (int i = 0; i < ndim; i++) reversed[i] = ndim - 1 - i;
    return nt_permute(IN(0), HAS("perm") ? INTS("perm") : (nt_ints){reversed, ndim});
}

static nt_tensor *expand(nt_onnx_call *call) {
    nt_layout both = nt_onnx_layout(IN(0));
    const nt_ints sizes = nt_onnx_read_ints(IN(1));
    if (sizes.count > NT_MAX_DIMS || !nt_layout_broadcast(&both, sizes))
        return nt_fail(NT_ERROR_SHAPE, "%s does not broadcast with %s", nt_shape_text(IN(0)).str,
                       nt_ints_text(sizes).str);
    return nt_expand(IN(0), nt_layout_shape(&both));
}

static nt_tensor *tile(nt_onnx_call *call) { return nt_repeat(IN(0), nt_onnx_read_ints(IN(1))); }

static nt_tensor *concat(nt_onnx_call *call) { return nt_cat(ALL_INPUTS, INT("axis", 1)); }

static nt_tensor *split(nt_onnx_call *call) {
    const int axis = nt_onnx_axis(IN(0), INT("axis", 0)), count = call->node->out.count;
    const nt_ints sizes = nt_onnx_setting(call, 1, "split");
    if (!nt_onnx_require(count > 0 && (!sizes.count || sizes.count == count),
                         "a size for each output"))
        return NULL;
    const nt_tensors parts = sizes.count ? nt_split_with_sizes(IN(0), sizes, axis) : NT_NO_TENSORS;
    const int64_t each = nt_ceil_div(nt_size(IN(0), axis), count);
    for (int i = 0; i < count; i++)
        call->out[i] =
            parts.count ? parts.items[i] : nt_slice(IN(0), axis, i * each, (i + 1) * each, 1);
    return NULL;
}

static nt_tensor *slice_axis(nt_tensor *x, int64_t axis, int64_t start, int64_t end, int64_t step) {
    const int64_t size = nt_size(x, axis);
    step = nt_max64(nt_min64(step, size + 1), -size - 1);
    if (step >= 0) return nt_slice(x, axis, start, end, step);
    start = clamped(start, size, 0, size - 1);
    end = clamped(end, size, -1, size - 1);
    return nt_slice(nt_flip(nt_slice(x, axis, end + 1, start + 1, 1), NT_INTS(axis)), axis, 0, size,
                    -step);
}

static nt_tensor *slice(nt_onnx_call *call) {
    const nt_ints starts = nt_onnx_setting(call, 1, "starts"),
                  ends = nt_onnx_setting(call, 2, "ends");
    const nt_ints axes = nt_onnx_setting(call, 3, "axes"), steps = nt_onnx_read_ints(IN(4));
    if (!nt_onnx_require(ends.count == starts.count &&
                             (!axes.count || axes.count == starts.count) &&
                             (!steps.count || steps.count == starts.count),
                         "as many ends, axes and steps as starts"))
        return NULL;
    nt_tensor *y = IN(0);
    for (int i = 0; i < starts.count && y; i++)
        y = slice_axis(y, axes.count ? axes.items[i] : i, starts.items[i], ends.items[i],
                       steps.count ? steps.items[i] : 1);
    return y;
}

/* For any axis and amount, which nt_pad's modes do not all take. */
static nt_tensor *pad_by_index(nt_tensor *x, int axis, int64_t before, int64_t after,
                               nt_pad_mode mode) {
    static const char *const positions[] = {[NT_PAD_REFLECT] =
                                                "n - 1 - abs(i % maximum(2 * n - 2, 1) - (n - 1))",
                                            [NT_PAD_REPLICATE] = "clamp(i, 0, n - 1)",
                                            [NT_PAD_CIRCULAR] = "i % n"};
    x = nt_narrow(x, axis, nt_max64(-before, 0),
                  nt_size(x, axis) + nt_min64(before, 0) + nt_min64(after, 0));
    const int64_t size = nt_size(x, axis);
    nt_tensor *i = nt_arange(-nt_max64(before, 0), size + nt_max64(after, 0), 1,
                             (nt_options){NT_INT64, nt_device_of(x)});
    return nt_index_select(x, axis,
                           nt_evaluate(positions[mode], "i n", NT_LIST(i, nt_integer(size))));
}

static nt_tensor *pad(nt_onnx_call *call) {
    const nt_ints pads = nt_onnx_setting(call, 1, "pads"), axes = nt_onnx_read_ints(IN(3));
    const int ndim = nt_ndim(IN(0)), count = IN(3) ? axes.count : ndim;
    if (!nt_onnx_require(pads.count == 2 * count, "two pads for each axis")) return NULL;
    int64_t before[NT_MAX_DIMS] = {0}, after[NT_MAX_DIMS] = {0};
    for (int i = 0; i < pads.count; i++) {
        const int axis = IN(3) ? nt_onnx_axis(IN(0), axes.items[i % count]) : i % count;
        if (nt_onnx_require(pads.items[i] >= -MAX_PADDING && pads.items[i] <= MAX_PADDING,
                            "smaller pads"))
            (i < count ? before : after)[axis] = pads.items[i];
    }
    const nt_pad_mode mode = (nt_pad_mode)CHOICE("mode");
    if (mode == NT_PAD_CONSTANT)
        return nt_onnx_padded(IN(0), ndim, before, after,
                              nt_numel(IN(2)) ? nt_item(IN(2)) : REAL("value", 0));
    nt_tensor *y = IN(0);
    for (int i = 0; i < ndim; i++)
        if (before[i] || after[i]) y = pad_by_index(y, i, before[i], after[i], mode);
    return y;
}

static nt_tensor *center_crop_pad(nt_onnx_call *call) {
    const nt_ints sizes = nt_onnx_read_ints(IN(1)), axes = INTS("axes");
    if (!nt_onnx_require(sizes.count == (axes.count ? axes.count : nt_ndim(IN(0))),
                         "a size for each axis"))
        return NULL;
    int64_t before[NT_MAX_DIMS] = {0}, after[NT_MAX_DIMS] = {0};
    for (int i = 0; i < sizes.count && nt_onnx_require(sizes.items[i] >= 0, "sizes of 0 or more");
         i++) {
        const int axis = nt_onnx_axis(IN(0), axes.count ? axes.items[i] : i);
        const int64_t added = sizes.items[i] - nt_size(IN(0), axis);
        before[axis] = added / 2;
        after[axis] = added - added / 2;
    }
    return nt_onnx_padded(IN(0), nt_ndim(IN(0)), before, after, 0);
}

static nt_tensor *triangle(nt_onnx_call *call) {
    return (INT("upper", 1) ? nt_triu : nt_tril)(IN(0), IN(1) ? nt_item_integer(IN(1)) : 0);
}

static nt_tensor *depth_to_space(nt_onnx_call *call) {
    const int64_t block = INT("blocksize", 0);
    nt_tensor *y = CHOICE("mode") ? nt_permute(nt_unflatten(IN(0), 1, NT_SHAPE(-1, block, block)),
                                               NT_INTS(0, 1, 4, 2, 5, 3))
                                  : nt_permute(nt_unflatten(IN(0), 1, NT_SHAPE(block, block, -1)),
                                               NT_INTS(0, 3, 4, 1, 5, 2));
    return nt_flatten(nt_flatten(y, 4, 5), 2, 3);
}

static nt_tensor *space_to_depth(nt_onnx_call *call) {
    const nt_ints blocks = NT_SHAPE(-1, INT("blocksize", 0));
    nt_tensor *y = nt_unflatten(nt_unflatten(IN(0), 3, blocks), 2, blocks);
    return nt_flatten(
        nt_permute(y, CHOICE("mode") ? NT_INTS(0, 1, 3, 5, 2, 4) : NT_INTS(0, 3, 5, 1, 2, 4)), 1,
        3);
}

const nt_onnx_operator nt_onnx_shapes[] = {
    OPERATOR(Identity, NULL, "v", ""), /* parse.c makes it another name for its input */
    OPERATOR(Shape, shape, "m", "start end"),
    OPERATOR(Size, size, "m", ""),
    OPERATOR(Reshape, reshape, "th", "allowzero"),
    OPERATOR(Flatten, flatten, "t", "axis"),
    OPERATOR(Squeeze, squeeze, "t|h", "axes"),
    OPERATOR(Unsqueeze, unsqueeze, "t|h", "axes"),
    OPERATOR(Transpose, transpose, "t", "perm"),
    OPERATOR(Expand, expand, "th", "", .grows = true),
    OPERATOR(Tile, tile, "th", "", .grows = true),
    OPERATOR(Concat, concat, "t*", "axis"),
    OPERATOR(Split, split, "t|h", "axis split num_outputs", .outputs = -1),
    OPERATOR(Slice, slice, "t|hhhh", "starts ends axes"),
    OPERATOR(Pad, pad, "t|hhh", "mode=constant|reflect|edge|wrap pads value", .grows = true),
    OPERATOR(CenterCropPad, center_crop_pad, "th", "axes", .grows = true),
    OPERATOR(Trilu, triangle, "t|h", "upper"),
    OPERATOR(DepthToSpace, depth_to_space, "t", "blocksize mode=DCR|CRD"),
    OPERATOR(SpaceToDepth, space_to_depth, "t", "blocksize mode=DCR|CRD"),
    {0}};
