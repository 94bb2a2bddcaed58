/* Views with any strides or dtype. Their gradient goes through a buffer laid out like
 * the storage. */
#include "ops/ops.h"

static bool is_complex(const nt_layout *layout) {
    return nt_kind_of(layout->dtype) == NT_KIND_COMPLEX;
}

/* Complex values as pairs of floats along a new last dimension. */
static nt_layout as_real(nt_layout layout) {
    if (!is_complex(&layout) || !nt_layout_insert_dim(&layout, "view_as_real", layout.ndim))
        return layout;
    layout.dtype = nt_real_dtype(layout.dtype);
    layout.offset *= 2;
    for (int d = 0; d < layout.ndim - 1; d++) layout.strides[d] *= 2;
    layout.shape[layout.ndim - 1] = 2;
    return layout;
}

nt_layout nt_layout_within(const nt_layout *layout, const nt_layout *parent) {
    nt_layout moved = *layout;
    moved.offset -= parent->offset * (int64_t)nt_dtype_size(parent->dtype) /
                    (int64_t)nt_dtype_size(layout->dtype);
    return moved;
}

/* A flat buffer of `length`, in which each place holds the sum of the values that lie there. */
static nt_tensor *spread(nt_tensor *values, const nt_layout *places, int64_t length) {
    nt_tensor *buffer = nt_zeros(NT_SHAPE(length), nt_options_of(values));
    if (!nt_layout_may_overlap(places))
        return nt_copy_(nt_restride(buffer, places), values, false) ? buffer : NULL;
    nt_layout positions = *places;
    positions.dtype = NT_INT64;
    nt_tensor *all = nt_arange(0, length, 1, (nt_options){NT_INT64, nt_device_of(values)});
    const nt_subscript where = {.kind = NT_INDEX_TENSOR, .tensor = nt_restride(all, &positions)};
    return nt_index_put_(buffer, &where, 1, values, true);
}

static nt_tensor *complex_copy(nt_tensor *pairs) {
    return nt_view_as_complex(nt_clone(pairs, NT_CONTIGUOUS_FORMAT));
}

static void restride_gradient(nt_gradient *g) {
    nt_layout in = as_real(g->in_ports->layout), out = as_real(g->out_ports->layout);
    if (!nt_layout_count(&in) || !nt_layout_count(&out)) {
        g->input_gradients[0] = nt_zeros_for(g->in_ports);
        return;
    }
    const int64_t first = nt_min64(in.offset, out.offset);
    in.offset -= first;
    out.offset -= first;
    const int64_t length =
        nt_max64(in.offset + nt_layout_span(&in), out.offset + nt_layout_span(&out));
    nt_tensor *values = g->output_gradients[0];
    if (is_complex(&g->out_ports->layout)) values = nt_view_as_real(values);
    nt_tensor *buffer = spread(values, &out, length);
    nt_tensor *gradient = nt_restride(buffer, &in);
    if (nt_layout_may_overlap(&in)) { /* the input's elements in one place share what fell there */
        nt_tensor *counts = spread(nt_ones_like(gradient), &in, length);
        gradient = nt_div(gradient, nt_restride(counts, &in));
    }
    g->input_gradients[0] = is_complex(&g->in_ports->layout) ? complex_copy(gradient) : gradient;
}

static const nt_op restride_op = {
    .name = "as_strided", .is_view = true, .gradient = restride_gradient};

nt_tensor *nt_restride(nt_tensor *x, const nt_layout *layout) {
    if (!nt_inputs_ok("as_strided", x)) return NULL;
    nt_layout result = *layout;
    const int64_t room = (int64_t)(x->storage->bytes / nt_dtype_size(layout->dtype));
    const int64_t span = nt_layout_span(layout);
    if (layout->offset < 0 || (span > 0 && layout->offset > room - span))
        return nt_fail(NT_ERROR_RUNTIME,
                       "as_strided: shape %s with strides %s at offset %lld is out of bounds for a "
                       "storage of %lld elements",
                       nt_ints_text(nt_layout_shape(layout)).str,
                       nt_ints_text(nt_layout_strides(layout)).str, (long long)layout->offset,
                       (long long)room);
    if (!span) result.offset = nt_min64(result.offset, room);
    return nt_apply_as(&restride_op, NULL, NT_LIST(x), &result);
}

nt_tensor *nt_as_strided(nt_tensor *x, nt_ints shape, nt_ints strides, int64_t offset) {
    nt_layout layout;
    if (!nt_inputs_ok("as_strided", x) ||
        !nt_layout_init_strided(&layout, "as_strided", x->layout.dtype, shape, strides))
        return NULL;
    layout.offset = offset;
    return nt_restride(x, &layout);
}

nt_tensor *nt_diagonal(nt_tensor *x, int64_t offset, int64_t dim1, int64_t dim2) {
    if (!nt_inputs_ok("diagonal", x)) return NULL;
    nt_layout layout = x->layout;
    const int down = nt_dim_index("diagonal", dim1, layout.ndim);
    const int across = nt_dim_index("diagonal", dim2, layout.ndim);
    if (down == across) return nt_fail(NT_ERROR_RUNTIME, "diagonal: pass two different dimensions");
    offset = nt_max64(nt_min64(offset, layout.shape[across]), -layout.shape[down]);
    const int64_t row = nt_max64(-offset, 0), column = nt_max64(offset, 0);
    const int64_t length = nt_min64(layout.shape[down] - row, layout.shape[across] - column);
    const int64_t stride = layout.strides[down] + layout.strides[across];
    if (length > 0) layout.offset += row * layout.strides[down] + column * layout.strides[across];
    nt_layout_remove_dim(&layout, down > across ? down : across);
    nt_layout_remove_dim(&layout, down > across ? across : down);
    layout.shape[layout.ndim] = length;
    layout.strides[layout.ndim++] = stride;
    return nt_restride(x, &layout);
}

nt_tensor *nt_unfold(nt_tensor *x, int64_t dim, int64_t size, int64_t step) {
    if (!nt_inputs_ok("unfold", x)) return NULL;
    nt_layout layout = x->layout;
    const int d = nt_dim_index("unfold", dim, layout.ndim), last = layout.ndim;
    if (!nt_layout_insert_dim(&layout, "unfold", last)) return NULL;
    if (size < 0 || size > layout.shape[d] || step <= 0)
        return nt_fail(NT_ERROR_RUNTIME,
                       "unfold: got size %lld and step %lld for a dimension of size %lld",
                       (long long)size, (long long)step, (long long)layout.shape[d]);
    const int64_t stride = layout.strides[d];
    layout.shape[d] = (layout.shape[d] - size) / step + 1;
    if (layout.shape[d] > 1) layout.strides[d] *= step;
    layout.shape[last] = size;
    layout.strides[last] = stride;
    return nt_restride(x, &layout);
}

/* Counts the layout in items of `dtype`. False if its items do not group or divide that way. */
static bool retype(nt_layout *layout, nt_dtype dtype) {
    const int64_t from = (int64_t)nt_dtype_size(layout->dtype), to = (int64_t)nt_dtype_size(dtype);
    const int last = layout->ndim - 1;
    layout->dtype = dtype;
    if (from == to) return true;
    if (!to || last < 0 || (layout->shape[last] > 1 && layout->strides[last] != 1)) return false;
    bool whole = layout->offset * from % to == 0 && layout->shape[last] * from % to == 0;
    layout->offset = layout->offset * from / to;
    layout->shape[last] = layout->shape[last] * from / to;
    layout->strides[last] = 1;
    for (int d = 0; d < last; d++) {
        whole &= layout->shape[d] <= 1 || layout->strides[d] * from % to == 0;
        layout->strides[d] = layout->strides[d] * from / to;
    }
    return whole;
}

nt_tensor *nt_view_dtype(nt_tensor *x, nt_dtype dtype) {
    if (!nt_inputs_ok("view", x)) return NULL;
    nt_layout layout = x->layout;
    if (!retype(&layout, dtype) ||
        (uintptr_t)x->storage->data % nt_dtype_size(nt_real_dtype(dtype)))
        return nt_fail(NT_ERROR_RUNTIME,
                       "view: %s of %s with strides %s cannot be viewed as %s; its last dimension "
                       "must be contiguous, aligned, and a whole number of the new items",
                       nt_shape_text(x).str, nt_dtype_name(x->layout.dtype),
                       nt_ints_text(nt_strides(x)).str, nt_dtype_name(dtype));
    return nt_tensor_alias(x, &layout);
}

static void real_gradient(nt_gradient *g) {
    g->input_gradients[0] = complex_copy(g->output_gradients[0]);
}

static void complex_gradient(nt_gradient *g) {
    g->input_gradients[0] = nt_view_as_real(g->output_gradients[0]);
}

static const nt_op real_op = {.name = "view_as_real", .is_view = true, .gradient = real_gradient};
static const nt_op complex_op = {
    .name = "view_as_complex", .is_view = true, .gradient = complex_gradient};

nt_tensor *nt_view_as_real(nt_tensor *x) {
    if (!nt_inputs_ok("view_as_real", x)) return NULL;
    if (!is_complex(&x->layout))
        return nt_fail(NT_ERROR_DTYPE, "view_as_real: got %s; pass a complex tensor",
                       nt_dtype_name(x->layout.dtype));
    nt_layout layout = as_real(x->layout);
    return nt_apply_as(&real_op, NULL, NT_LIST(x), &layout);
}

nt_tensor *nt_view_as_complex(nt_tensor *x) {
    if (!nt_inputs_ok("view_as_complex", x)) return NULL;
    nt_layout layout = x->layout;
    const nt_dtype dtype = nt_complex_dtype(layout.dtype);
    if (layout.dtype != nt_real_dtype(dtype) || !layout.ndim ||
        layout.shape[layout.ndim - 1] != 2 || !retype(&layout, dtype))
        return nt_fail(
            NT_ERROR_RUNTIME,
            "view_as_complex: got %s of %s with strides %s; pass float32 or float64 pairs along a "
            "contiguous last dimension, at even strides and offset",
            nt_shape_text(x).str, nt_dtype_name(x->layout.dtype), nt_ints_text(nt_strides(x)).str);
    nt_layout_remove_dim(&layout, layout.ndim - 1);
    return nt_apply_as(&complex_op, NULL, NT_LIST(x), &layout);
}
