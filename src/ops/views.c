/* Views that keep every element: reshaping, reordering and expanding. */
#include <string.h>

#include "ops/ops.h"

static void reshape_gradient(nt_gradient *g) {
    g->input_gradients[0] =
        nt_reshape(g->output_gradients[0], nt_layout_shape(&g->in_ports->layout));
}

static const nt_op view_op = {.name = "view", .is_view = true, .gradient = reshape_gradient};

/* The graph shows it as part of the op whose result it reshapes. */
static const nt_op result_op = {
    .name = "reshape_result", .is_view = true, .gradient = reshape_gradient};

/* The row-major layout of `shape`, with its -1 worked out from the old layout. */
static bool resolve_shape(nt_layout *layout, const char *op, const nt_layout *old, nt_ints shape) {
    int64_t sizes[NT_MAX_DIMS];
    int open = -1;
    if (shape.count > NT_MAX_DIMS) return nt_layout_init(layout, op, old->dtype, shape);
    for (int d = 0; d < shape.count; d++) {
        if (shape.items[d] == -1 && open < 0) open = d;
        sizes[d] = d == open ? 1 : shape.items[d];
    }
    if (!nt_layout_init(layout, op, old->dtype, (nt_ints){sizes, shape.count})) return false;
    const int64_t count = nt_layout_count(old), known = nt_layout_count(layout);
    if (open < 0 ? known != count : known == 0 || count % known != 0)
        return nt_fail(NT_ERROR_SHAPE, "%s: shape %s is invalid for input of size %lld, shaped %s",
                       op, nt_ints_text(shape).str, (long long)count,
                       nt_ints_text(nt_layout_shape(old)).str);
    if (open < 0) return true;
    sizes[open] = count / known;
    return nt_layout_init(layout, op, old->dtype, (nt_ints){sizes, shape.count});
}

nt_tensor *nt_view(nt_tensor *x, nt_ints shape) {
    nt_layout layout;
    if (!nt_inputs_ok("view", x) || !resolve_shape(&layout, "view", &x->layout, shape)) return NULL;
    if (!nt_layout_reshape(&layout, &x->layout))
        return nt_fail(NT_ERROR_SHAPE,
                       "view: size %s is not compatible with the input's shape %s and strides %s; "
                       "use reshape, which copies",
                       nt_ints_text(shape).str, nt_shape_text(x).str,
                       nt_ints_text(nt_strides(x)).str);
    return nt_apply_as(&view_op, NULL, NT_LIST(x), &layout);
}

static nt_tensor *reshape_by(const nt_op *op, nt_tensor *x, nt_ints shape) {
    nt_layout layout;
    if (!nt_inputs_ok("reshape", x) || !resolve_shape(&layout, "reshape", &x->layout, shape))
        return NULL;
    if (nt_layout_reshape(&layout, &x->layout)) return nt_apply_as(op, NULL, NT_LIST(x), &layout);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_reshape_result(nt_clone(x, NT_CONTIGUOUS_FORMAT), shape));
}

nt_tensor *nt_reshape(nt_tensor *x, nt_ints shape) { return reshape_by(&view_op, x, shape); }

nt_tensor *nt_reshape_result(nt_tensor *x, nt_ints shape) {
    if (!nt_inputs_ok("reshape", x)) return NULL;
    if (nt_same_ints(nt_shape(x), shape)) return nt_scope_hold(x);
    nt_tensor *result = reshape_by(&result_op, x, shape);
    if (!result) return NULL;
    nt_release(result->base);
    result->base = NULL;
    result->view_kind = NT_VIEW_IS_PLAIN;
    return result;
}

nt_tensor *nt_flatten(nt_tensor *x, int64_t start_dim, int64_t end_dim) {
    if (!nt_inputs_ok("flatten", x)) return NULL;
    nt_layout layout = x->layout;
    const int start = nt_dim_index("flatten", start_dim, layout.ndim);
    const int end = nt_dim_index("flatten", end_dim, layout.ndim);
    if (start > end)
        nt_fail(NT_ERROR_RUNTIME, "flatten: start_dim %d comes after end_dim %d", start, end);
    if (nt_failed()) return NULL;
    if (layout.ndim == 0) return nt_view(x, NT_SHAPE(1));
    if (start == end) return nt_scope_hold(x);
    for (int d = end; d > start; d--) {
        layout.shape[start] *= layout.shape[d];
        nt_layout_remove_dim(&layout, d);
    }
    return nt_reshape(x, nt_layout_shape(&layout));
}

nt_tensor *nt_unflatten(nt_tensor *x, int64_t dim, nt_ints sizes) {
    if (!nt_inputs_ok("unflatten", x)) return NULL;
    nt_layout layout = x->layout, parts;
    const int at = nt_dim_index("unflatten", dim, layout.ndim);
    const nt_layout line = {layout.dtype, 1, 0, {nt_size(x, at)}, {1}};
    if (!sizes.count) nt_fail(NT_ERROR_RUNTIME, "unflatten: pass at least one size");
    if (nt_failed() || !resolve_shape(&parts, "unflatten", &line, sizes)) return NULL;
    for (int i = 1; i < parts.ndim; i++)
        if (!nt_layout_insert_dim(&layout, "unflatten", at)) return NULL;
    memcpy(layout.shape + at, parts.shape, (size_t)parts.ndim * sizeof *parts.shape);
    return nt_view(x, nt_layout_shape(&layout));
}

nt_tensor *nt_squeeze(nt_tensor *x, nt_ints dims) {
    if (!nt_inputs_ok("squeeze", x)) return NULL;
    nt_layout layout = x->layout;
    const uint32_t mask = nt_dim_mask("squeeze", dims, layout.ndim);
    for (int d = layout.ndim - 1; d >= 0; d--)
        if (mask >> d & 1 && layout.shape[d] == 1) nt_layout_remove_dim(&layout, d);
    return nt_apply_as(&view_op, NULL, NT_LIST(x), &layout);
}

nt_tensor *nt_unsqueeze(nt_tensor *x, int64_t dim) {
    if (!nt_inputs_ok("unsqueeze", x)) return NULL;
    nt_layout layout = x->layout;
    nt_layout_insert_dim(&layout, "unsqueeze", nt_dim_index("unsqueeze", dim, layout.ndim + 1));
    return nt_apply_as(&view_op, NULL, NT_LIST(x), &layout);
}

typedef struct {
    uint8_t sources[NT_MAX_DIMS]; /* the old dimension at each new place */
} permutation;

static void permute_gradient(nt_gradient *g) {
    const permutation *order = g->attrs;
    int64_t inverse[NT_MAX_DIMS];
    const int ndim = g->in_ports->layout.ndim;
    for (int d = 0; d < ndim; d++) inverse[order->sources[d]] = d;
    g->input_gradients[0] = nt_permute(g->output_gradients[0], (nt_ints){inverse, ndim});
}

static const nt_op permute_op = {.name = "permute",
                                 .attrs_bytes = sizeof(permutation),
                                 .is_view = true,
                                 .gradient = permute_gradient};

static nt_tensor *reorder(nt_tensor *x, const permutation *order) {
    nt_layout layout = x->layout;
    for (int d = 0; d < layout.ndim; d++) {
        layout.shape[d] = x->layout.shape[order->sources[d]];
        layout.strides[d] = x->layout.strides[order->sources[d]];
    }
    return nt_apply_as(&permute_op, order, NT_LIST(x), &layout);
}

nt_tensor *nt_permute(nt_tensor *x, nt_ints dims) {
    if (!nt_inputs_ok("permute", x)) return NULL;
    if (dims.count != x->layout.ndim)
        return nt_fail(NT_ERROR_SHAPE,
                       "permute: got dims %s for the shape %s; name each dimension once",
                       nt_ints_text(dims).str, nt_shape_text(x).str);
    nt_dim_mask("permute", dims, dims.count);
    permutation order = {{0}};
    for (int d = 0; d < dims.count; d++)
        order.sources[d] = (uint8_t)nt_dim_index("permute", dims.items[d], dims.count);
    return reorder(x, &order);
}

nt_tensor *nt_transpose(nt_tensor *x, int64_t dim0, int64_t dim1) {
    if (!nt_inputs_ok("transpose", x)) return NULL;
    const int a = nt_dim_index("transpose", dim0, x->layout.ndim);
    const int b = nt_dim_index("transpose", dim1, x->layout.ndim);
    permutation order;
    for (int d = 0; d < NT_MAX_DIMS; d++) order.sources[d] = (uint8_t)(d == a ? b : d == b ? a : d);
    return reorder(x, &order);
}

nt_tensor *nt_movedim(nt_tensor *x, int64_t source, int64_t destination) {
    if (!nt_inputs_ok("movedim", x)) return NULL;
    const int from = nt_dim_index("movedim", source, x->layout.ndim);
    const int to = nt_dim_index("movedim", destination, x->layout.ndim);
    permutation order;
    for (int d = 0; d < NT_MAX_DIMS; d++) {
        const int among_others = d - (d > to);
        order.sources[d] = (uint8_t)(d == to ? from : among_others + (among_others >= from));
    }
    return reorder(x, &order);
}

static const nt_op expand_op = {.name = "expand", .is_view = true, .gradient = nt_pass_gradient};

nt_tensor *nt_expand(nt_tensor *x, nt_ints shape) {
    if (!nt_inputs_ok("expand", x)) return NULL;
    nt_layout layout = x->layout, checked;
    const int added = shape.count - layout.ndim;
    bool fits = added >= 0;
    for (int d = 0; d < added; d++)
        if (!nt_layout_insert_dim(&layout, "expand", 0)) return NULL;
    for (int d = 0; fits && d < shape.count; d++) {
        if (shape.items[d] == layout.shape[d] || (shape.items[d] == -1 && d >= added)) continue;
        fits = layout.shape[d] == 1 && shape.items[d] >= 0;
        layout.shape[d] = shape.items[d];
        layout.strides[d] = 0;
    }
    if (!fits)
        return nt_fail(NT_ERROR_SHAPE, "expand: cannot expand %s to %s; only sizes of 1 can change",
                       nt_shape_text(x).str, nt_ints_text(shape).str);
    nt_layout_init(&checked, "expand", layout.dtype, nt_layout_shape(&layout));
    return nt_apply_as(&expand_op, NULL, NT_LIST(x), &layout);
}

nt_tensor *nt_detach(nt_tensor *x) {
    nt_tensor *alias = nt_inputs_ok("detach", x) ? nt_tensor_alias(x, &x->layout) : NULL;
    if (alias) alias->is_number = x->is_number;
    return alias;
}
