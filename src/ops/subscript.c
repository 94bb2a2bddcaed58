/* Python's subscripts, and masks. Integers and slices make a view; tensors then pick from it. */
#include "ops/index.h"

typedef struct {
    nt_tensor *view;
    nt_tensor *indices[NT_MAX_DIMS]; /* by dimension of the view; a mask stands at its first */
    int tensor_count;
} subscripted;

static bool is_mask(const nt_tensor *index) {
    return nt_dtype_of(index) == NT_BOOL || nt_dtype_of(index) == NT_UINT8;
}

static int dims_taken(const nt_subscript *item) {
    if (item->kind == NT_INDEX_TENSOR) return is_mask(item->tensor) ? nt_ndim(item->tensor) : 1;
    return item->kind == NT_INDEX_INTEGER || item->kind == NT_INDEX_SLICE;
}

/* Returns the next dimension of the view. */
static int note_tensor(subscripted *s, int dim, nt_tensor *index) {
    if (!nt_inputs_ok("index", index)) return dim;
    if (nt_kind_of(index->layout.dtype) > NT_KIND_INTEGER)
        nt_fail(
            NT_ERROR_INDEX,
            "index: got an index of %s; tensors used as indices must be long, int, byte or bool",
            nt_dtype_name(index->layout.dtype));
    if (nt_dtype_of(index) == NT_UINT8)
        nt_warn("indexing with dtype torch.uint8 is deprecated: it is a mask, so pass bool, or "
                "int64 for positions");
    if (!is_mask(index) && nt_is_host_scalar(index) && !index->storage->samples) {
        s->view = nt_select(s->view, dim, nt_item_integer(index));
        return dim;
    }
    if (is_mask(index) && !index->layout.ndim) { /* a new dimension, of size 1 or 0 */
        s->view = nt_unsqueeze(s->view, dim);
        index = nt_unsqueeze(index, 0);
    }
    if (nt_failed()) return dim;
    const int taken = is_mask(index) ? index->layout.ndim : 1;
    if (is_mask(index) &&
        !nt_same_ints(nt_shape(index), (nt_ints){s->view->layout.shape + dim, taken}))
        nt_fail(NT_ERROR_INDEX,
                "index: the shape of the mask %s does not match the shape of the indexed tensor %s "
                "at dimension %d",
                nt_shape_text(index).str, nt_shape_text(s->view).str, dim);
    s->indices[dim] = index;
    s->tensor_count++;
    return dim + taken;
}

static subscripted take_view(nt_tensor *x, const nt_subscript *items, int count) {
    subscripted s = {.view = x};
    int spare = nt_ndim(x), ellipses = 0, dim = 0;
    for (int i = 0; i < count; i++) {
        spare -= dims_taken(&items[i]);
        ellipses += items[i].kind == NT_INDEX_ELLIPSIS;
    }
    if (nt_inputs_ok("index", x) && spare < 0)
        nt_fail(NT_ERROR_INDEX, "index: too many indices for tensor of dimension %d", nt_ndim(x));
    if (ellipses > 1) nt_fail(NT_ERROR_INDEX, "index: an index can only have a single ellipsis");
    for (const nt_subscript *item = items; item < items + count && !nt_failed(); item++) {
        switch (item->kind) {
        case NT_INDEX_INTEGER: s.view = nt_select(s.view, dim, item->start); break;
        case NT_INDEX_NEW_AXIS: s.view = nt_unsqueeze(s.view, dim++); break;
        case NT_INDEX_ELLIPSIS: dim += spare; break;
        case NT_INDEX_TENSOR: dim = note_tensor(&s, dim, item->tensor); break;
        case NT_INDEX_SLICE:
            if (item->start != 0 || item->step != 1 || item->end < nt_size(s.view, dim))
                s.view = nt_slice(s.view, dim, item->start, item->end, item->step);
            dim++;
            break;
        }
    }
    return s;
}

static void replace_masks(subscripted *s) {
    for (int dim = 0; dim < nt_ndim(s->view); dim++) {
        if (!is_mask(s->indices[dim])) continue;
        const nt_tensors columns = nt_unbind(nt_nonzero(s->indices[dim]), 1);
        for (int i = 0; i < columns.count; i++) s->indices[dim + i] = columns.items[i];
    }
}

/* The indices broadcast together. Their shape takes the place of the indexed dimensions if those
 * are neighbours, and goes first otherwise. */
static nt_selection select_by_tensors(const char *op, subscripted *s) {
    nt_selection selection = {.op = op, .map.wrap = true};
    nt_index_attrs *map = &selection.map;
    nt_layout common = {0};
    replace_masks(s);
    for (int dim = 0; dim < nt_ndim(s->view); dim++) {
        if (!s->indices[dim]) continue;
        if (!nt_layout_broadcast(&common, nt_shape(s->indices[dim])))
            nt_fail(
                NT_ERROR_INDEX,
                "%s: shape mismatch: indexing tensors could not be broadcast together; one is %s",
                op, nt_shape_text(s->indices[dim]).str);
        map->indexes[map->index_count] = (int8_t)dim;
        selection.indices[map->index_count++] = nt_index_for(op, s->view, s->indices[dim]);
    }
    const int ndim = nt_ndim(s->view) - map->index_count + common.ndim;
    if (ndim > NT_MAX_DIMS)
        nt_fail(NT_ERROR_SHAPE, "%s: the result would have %d dimensions; a tensor has %d at most",
                op, ndim, NT_MAX_DIMS);
    if (nt_failed()) return selection;
    const bool together =
        map->indexes[map->index_count - 1] - map->indexes[0] == map->index_count - 1;
    const int first = together ? map->indexes[0] : 0, end = first + common.ndim;
    selection.picked.ndim = ndim;
    for (int d = 0, source = 0; d < ndim; d++) {
        const bool is_indexed = d >= first && d < end;
        while (!is_indexed && s->indices[source]) source++;
        selection.picked.shape[d] =
            is_indexed ? common.shape[d - first] : s->view->layout.shape[source];
        map->walks[d] = (int8_t)(is_indexed ? -1 : source++);
    }
    for (int k = 0; k < map->index_count; k++) {
        const nt_ints own = nt_shape(selection.indices[k]);
        int64_t shape[NT_MAX_DIMS];
        for (int d = 0; d < ndim; d++)
            shape[d] = d < end && d >= end - own.count ? own.items[d - end + own.count] : 1;
        selection.indices[k] = nt_view(selection.indices[k], (nt_ints){shape, ndim});
    }
    return selection;
}

nt_tensor *nt_index(nt_tensor *x, const nt_subscript *items, int count) {
    const nt_scope scope = nt_scope_begin();
    subscripted s = take_view(x, items, count);
    if (s.tensor_count)
        return nt_scope_end_keeping(scope, nt_pick(s.view, select_by_tensors("index", &s)));
    return nt_scope_end_keeping(scope, s.view == x ? nt_view(x, nt_shape(x)) : s.view);
}

/* If the one tensor is a mask, that mask, shaped to broadcast over the view. */
static nt_tensor *lone_mask(const subscripted *s) {
    for (int dim = 0; s->tensor_count == 1 && dim < nt_ndim(s->view); dim++) {
        if (!is_mask(s->indices[dim])) continue;
        nt_tensor *mask = nt_to(s->indices[dim], (nt_options){NT_BOOL, nt_device_of(s->view)},
                                NT_PRESERVE_FORMAT, false);
        while (mask && dim + nt_ndim(mask) < nt_ndim(s->view)) mask = nt_unsqueeze(mask, -1);
        return mask;
    }
    return NULL;
}

static void assign(subscripted *s, nt_tensor *values, bool accumulate) {
    const bool is_number =
        nt_numel(values) == 1 && nt_kind_of(nt_dtype_of(s->view)) != NT_KIND_COMPLEX;
    nt_tensor *mask = is_number && !accumulate ? lone_mask(s) : NULL;
    if (mask) { /* this way needs no wait to learn how many there are */
        nt_masked_fill_(s->view, mask,
                        values->is_number ? nt_cast(values, nt_dtype_of(s->view)) : values);
        return;
    }
    nt_selection selection = {0};
    if (s->tensor_count) selection = select_by_tensors("index_put", s);
    const int rank = s->tensor_count ? selection.picked.ndim : nt_ndim(s->view);
    while (nt_ndim(values) > rank && values->layout.shape[0] == 1) values = nt_select(values, 0, 0);
    selection.map.combine = accumulate ? NT_COMBINE_ADD : NT_COMBINE_REPLACE;
    if (s->tensor_count) nt_place(s->view, selection, nt_values_for("index_put", s->view, values));
    else if (accumulate) nt_add_(s->view, values);
    else nt_copy_(s->view, values, false);
}

nt_tensor *nt_index_put_(nt_tensor *x, const nt_subscript *items, int count, nt_tensor *values,
                         bool accumulate) {
    const nt_scope scope = nt_scope_begin();
    subscripted s = take_view(x, items, count);
    if (nt_inputs_ok("index_put", x, values) &&
        nt_check_element("index_put", values, nt_dtype_of(x)))
        assign(&s, values, accumulate);
    nt_scope_end(scope);
    return nt_failed() ? NULL : x;
}

static nt_tensor *masked_fill(nt_tensor *x, nt_tensor *mask, nt_tensor *value, nt_tensor *out) {
    if (!nt_inputs_ok("masked_fill", x, mask, value)) return NULL;
    if (mask->layout.dtype != NT_BOOL)
        return nt_fail(NT_ERROR_DTYPE, "masked_fill: got a mask of %s; pass a bool tensor",
                       nt_dtype_name(mask->layout.dtype));
    if (nt_numel(value) != 1)
        return nt_fail(NT_ERROR_SHAPE, "masked_fill: got a value %s; pass one number",
                       nt_shape_text(value).str);
    if (!nt_check_number("masked_fill", value, x->layout.dtype)) return NULL;
    const nt_scope scope = nt_scope_begin();
    if (value->layout.ndim) value = nt_view(value, NT_NO_INTS);
    if (nt_result_type(NT_LIST(x, value)) != x->layout.dtype)
        value = nt_cast(value, x->layout.dtype);
    return nt_scope_end_keeping(scope,
                                nt_pointwise(NT_PRIMITIVE_where, NT_LIST(mask, value, x), out));
}

nt_tensor *nt_masked_fill(nt_tensor *x, nt_tensor *mask, nt_tensor *value) {
    return masked_fill(x, mask, value, NULL);
}
nt_tensor *nt_masked_fill_(nt_tensor *x, nt_tensor *mask, nt_tensor *value) {
    return masked_fill(x, mask, value, x);
}

nt_tensor *nt_masked_select(nt_tensor *x, nt_tensor *mask) {
    if (!nt_inputs_ok("masked_select", x, mask)) return NULL;
    if (mask->layout.dtype != NT_BOOL)
        return nt_fail(NT_ERROR_DTYPE, "masked_select: got a mask of %s; pass a bool tensor",
                       nt_dtype_name(mask->layout.dtype));
    const nt_scope scope = nt_scope_begin();
    const nt_ints shape = nt_broadcast_shape(NT_LIST(x, mask));
    nt_tensor *flat = nt_flatten(nt_expand(x, shape), 0, -1);
    nt_tensor *places = nt_nonzero(nt_flatten(nt_expand(mask, shape), 0, -1));
    return nt_scope_end_keeping(scope, nt_index_select(flat, 0, nt_select(places, 1, 0)));
}
