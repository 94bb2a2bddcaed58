/* Picking and placing elements, and the ops that do so along one dimension. */
#include "ops/index.h"

static nt_selection selection_of(const nt_gradient *g, const nt_port *picked, int first_index) {
    nt_selection selection = {g->name, *(const nt_index_attrs *)g->attrs, picked->layout, {0}};
    for (int k = 0; k < selection.map.index_count; k++)
        selection.indices[k] = g->in[first_index + k];
    return selection;
}

static void pick_gradient(nt_gradient *g) {
    nt_selection selection = selection_of(g, g->out_ports, 1);
    selection.map.combine = NT_COMBINE_ADD;
    nt_tensor *dy = g->output_gradients[0];
    /* Samples of vmap that shared the array all add to one gradient. */
    for (nt_level level; nt_find_shared_level(g->in_ports, dy, &level);) {
        if (!(dy = nt_expose_level(dy, level))) return;
        selection.map = nt_with_samples(selection.map, false);
        selection.picked = dy->layout;
        for (int k = 0; k < selection.map.index_count; k++)
            selection.indices[k] = nt_expose_level(selection.indices[k], level);
    }
    g->input_gradients[0] = nt_place(nt_zeros_for(g->in_ports), selection, dy);
}

static void place_gradient(nt_gradient *g) {
    const nt_selection selection = selection_of(g, &g->in_ports[1], 2);
    nt_tensor *dy = g->output_gradients[0];
    if (g->needed[1]) g->input_gradients[1] = nt_pick(dy, selection);
    if (!g->needed[0]) return;
    g->input_gradients[0] = selection.map.combine == NT_COMBINE_ADD
                                ? dy
                                : nt_place(nt_clone(dy, NT_PRESERVE_FORMAT), selection,
                                           nt_zeros(NT_NO_INTS, nt_options_of(dy)));
}

const nt_op nt_op_index = {.name = "index",
                           .inputs = "x indices...",
                           .outputs = "y",
                           NT_ATTRS(nt_index_attrs, index_count, walks, indexes, wrap),
                           .tangents = nt_tangents_of_linear,
                           .batch = nt_batch_index,
                           .gradient = pick_gradient,
                           .saved = {.in = ~0U << 1},
                           .takes_float8 = true,
                           .cost = nt_cost_of_lookup,
                           .checks_values = true,
                           NT_KERNELS(index)};
const nt_op nt_op_index_put = {.name = "index_put",
                               .inputs = "x values indices...",
                               .outputs = "x",
                               NT_ATTRS(nt_index_attrs, index_count, walks, indexes, wrap, combine),
                               .batch = nt_batch_index,
                               .gradient = place_gradient,
                               .saved = {.in = ~0U << 2},
                               .takes_float8 = true,
                               .checks_values = true,
                               NT_KERNELS(index_put)};

/* The same selection on x's view_as_real. */
static nt_selection of_pairs(const nt_tensor *x, nt_selection selection) {
    const int last = selection.picked.ndim;
    if (!nt_layout_insert_dim(&selection.picked, selection.op, last)) return selection;
    selection.picked.shape[last] = 2;
    selection.map.walks[last] = (int8_t)nt_ndim(x);
    for (int k = 0; k < selection.map.index_count; k++)
        selection.indices[k] = nt_unsqueeze(selection.indices[k], -1);
    return selection;
}

nt_tensor *nt_pick(nt_tensor *x, nt_selection selection) {
    if (nt_is_complex(x))
        return nt_view_as_complex(nt_pick(nt_view_as_real(x), of_pairs(x, selection)));
    nt_tensor *in[1 + NT_MAX_DIMS] = {x}, *out = NULL;
    nt_layout result;
    if (nt_failed() ||
        !nt_layout_init(&result, selection.op, x->layout.dtype, nt_layout_shape(&selection.picked)))
        return NULL;
    for (int k = 0; k < selection.map.index_count; k++) in[1 + k] = selection.indices[k];
    const nt_invocation call = {.op = &nt_op_index,
                                .name = selection.op,
                                .attrs = &selection.map,
                                .in = {in, 1 + selection.map.index_count},
                                .out = &out,
                                .out_count = 1,
                                .results = &result};
    return nt_apply(call) ? out : NULL;
}

/* Any element of x may be written, so even an operand that is exactly x must be copied. */
static nt_tensor *apart_from(nt_tensor *operand, const nt_tensor *x) {
    return nt_same_storage(operand, x) ? nt_clone(operand, NT_PRESERVE_FORMAT)
                                       : nt_unaliased(operand, x);
}

nt_tensor *nt_place(nt_tensor *x, nt_selection selection, nt_tensor *values) {
    if (nt_is_complex(x))
        return nt_place(nt_view_as_real(x), of_pairs(x, selection), nt_view_as_real(values)) ? x
                                                                                             : NULL;
    if (nt_failed()) return NULL;
    if (selection.map.combine != NT_COMBINE_REPLACE && nt_dtype_is_float8(nt_dtype_of(x))) {
        nt_refuse_float8(selection.op, nt_dtype_of(x));
        return NULL;
    }
    const nt_ints shape = nt_layout_shape(&selection.picked);
    if (!nt_broadcasts_to(nt_shape(values), shape))
        return nt_fail(NT_ERROR_SHAPE,
                       "%s: shape mismatch: values of shape %s do not broadcast to the indexed %s",
                       selection.op, nt_shape_text(values).str, nt_ints_text(shape).str);
    if (!nt_numel(x) && nt_layout_count(&selection.picked))
        return nt_fail(NT_ERROR_INDEX, "%s: an index is out of range for the empty tensor %s",
                       selection.op, nt_shape_text(x).str);
    nt_tensor *in[2 + NT_MAX_DIMS] = {x, nt_expand(apart_from(values, x), shape)};
    for (int k = 0; k < selection.map.index_count; k++)
        in[2 + k] = apart_from(selection.indices[k], x);
    const nt_invocation call = {.op = &nt_op_index_put,
                                .name = selection.op,
                                .attrs = &selection.map,
                                .in = {in, 2 + selection.map.index_count},
                                .out = &x,
                                .out_count = 1};
    return nt_apply(call) ? x : NULL;
}

nt_tensor *nt_index_for(const char *op, const nt_tensor *x, nt_tensor *index) {
    if (!nt_inputs_ok(op, (nt_tensor *)x, index)) return NULL;
    if (nt_kind_of(index->layout.dtype) != NT_KIND_INTEGER)
        return nt_fail(NT_ERROR_DTYPE, "%s: got an index of %s; pass int64 or int32", op,
                       nt_dtype_name(index->layout.dtype));
    const nt_device device =
        nt_device_of(index).type == NT_DEVICE_CPU ? nt_device_of(x) : nt_device_of(index);
    return nt_to(index, (nt_options){NT_INT64, device}, NT_PRESERVE_FORMAT, false);
}

nt_tensor *nt_values_for(const char *op, const nt_tensor *x, nt_tensor *values) {
    if (!nt_inputs_ok(op, (nt_tensor *)x, values)) return NULL;
    if (nt_is_host_scalar(values) || nt_autocast_widens(values, NT_AUTOCAST_FLOAT32))
        return nt_to(values, nt_options_of(x), NT_PRESERVE_FORMAT, false);
    return nt_check_same_dtype(op, "a destination", x, "a source", values) ? values : NULL;
}

static nt_tensor *at_least_1d(nt_tensor *x) {
    return x && !x->layout.ndim ? nt_unsqueeze(x, 0) : x;
}

/* Every dimension walks its own, but `dim`, which `index` addresses. */
static nt_selection along(const char *op, const nt_layout *picked, int dim, nt_tensor *index) {
    nt_selection selection = {op, {.index_count = 1, .indexes = {(int8_t)dim}}, *picked, {index}};
    for (int d = 0; d < picked->ndim; d++) selection.map.walks[d] = (int8_t)(d == dim ? -1 : d);
    return selection;
}

static bool fits_within(const nt_tensor *index, const nt_tensor *x, int except_dim) {
    bool fits = nt_ndim(index) == nt_ndim(x);
    for (int d = 0; fits && d < nt_ndim(x); d++)
        fits = d == except_dim || index->layout.shape[d] <= x->layout.shape[d];
    return fits;
}

/* x has at least one dimension. */
static nt_selection by_element(const char *op, nt_tensor *x, int64_t dim, nt_tensor *index) {
    index = at_least_1d(nt_index_for(op, x, index));
    const int d = nt_dim_index(op, dim, nt_ndim(x));
    if (index && !nt_numel(index) && !fits_within(index, x, d)) /* it may have any shape */
        index = nt_view(index, (nt_ints){(const int64_t[NT_MAX_DIMS]){0}, nt_ndim(x)});
    if (index && !fits_within(index, x, d))
        nt_fail(NT_ERROR_SHAPE,
                "%s: got an index %s for the tensor %s; it must have the same rank, and be no "
                "larger apart from dimension %d",
                op, nt_shape_text(index).str, nt_shape_text(x).str, d);
    return index ? along(op, &index->layout, d, index) : (nt_selection){.op = op};
}

static nt_selection by_slice(const char *op, nt_tensor *x, int64_t dim, nt_tensor *index) {
    if (nt_ndim(index) > 1)
        nt_fail(NT_ERROR_INDEX, "%s: got an index %s; pass a vector", op, nt_shape_text(index).str);
    index = nt_index_for(op, x, index);
    const int along_dim = nt_dim_index(op, dim, nt_ndim(x));
    if (nt_failed()) return (nt_selection){.op = op};
    nt_layout picked = x->layout, column = x->layout;
    for (int d = 0; d < column.ndim; d++) column.shape[d] = 1;
    picked.shape[along_dim] = column.shape[along_dim] = nt_numel(index);
    return along(op, &picked, along_dim, nt_view(index, nt_layout_shape(&column)));
}

nt_tensor *nt_gather(nt_tensor *x, int64_t dim, nt_tensor *index) {
    const nt_scope scope = nt_scope_begin();
    x = at_least_1d(x);
    nt_tensor *picked = nt_pick(x, by_element("gather", x, dim, index));
    return nt_scope_end_keeping(scope, nt_reshape_result(picked, nt_shape(index)));
}

nt_tensor *nt_index_select(nt_tensor *x, int64_t dim, nt_tensor *index) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *array = at_least_1d(x),
              *picked = nt_pick(array, by_slice("index_select", array, dim, index));
    return nt_scope_end_keeping(scope, array == x ? picked : nt_reshape_result(picked, NT_NO_INTS));
}

nt_tensor *nt_scatter_combining(const char *op, nt_tensor *x, int64_t dim, nt_tensor *index,
                                nt_tensor *source, nt_combine combine) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *array = at_least_1d(x);
    nt_selection selection = by_element(op, array, dim, index);
    selection.map.combine = combine;
    if (source) nt_check_number(op, source, nt_dtype_of(x));
    source = nt_values_for(op, x, source);
    if (nt_ndim(source) && !nt_numel(index) && nt_ndim(source) != nt_ndim(array))
        source = nt_reshape(nt_narrow(source, 0, 0, 0), nt_shape(selection.indices[0]));
    if (nt_ndim(source) && !fits_within(selection.indices[0], source, -1))
        nt_fail(
            NT_ERROR_SHAPE,
            "%s: got an index %s for the source %s; it must have the same rank, and be no larger",
            op, nt_shape_text(index).str, nt_shape_text(source).str);
    for (int d = 0; d < nt_ndim(source); d++)
        if (source->layout.shape[d] != selection.picked.shape[d])
            source = nt_narrow(source, d, 0, selection.picked.shape[d]);
    nt_place(array, selection, source);
    nt_scope_end(scope);
    return nt_failed() ? NULL : x;
}

nt_tensor *nt_scatter_(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source) {
    return nt_scatter_combining("scatter_", x, dim, index, source, NT_COMBINE_REPLACE);
}
nt_tensor *nt_scatter_add_(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source) {
    return nt_scatter_combining("scatter_add_", x, dim, index, source, NT_COMBINE_ADD);
}

static nt_tensor *put_slices(const char *op, nt_tensor *x, int64_t dim, nt_tensor *index,
                             nt_tensor *source, nt_combine combine) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *array = at_least_1d(x);
    nt_selection selection = by_slice(op, array, dim, index);
    selection.map.combine = combine;
    source = nt_values_for(op, x, source);
    if (nt_ndim(source) && !nt_same_ints(nt_shape(source), nt_layout_shape(&selection.picked)))
        nt_fail(NT_ERROR_SHAPE, "%s: got a source %s; with this index it must be %s", op,
                nt_shape_text(source).str, nt_ints_text(nt_layout_shape(&selection.picked)).str);
    nt_place(array, selection, source);
    nt_scope_end(scope);
    return nt_failed() ? NULL : x;
}

nt_tensor *nt_index_add_(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source) {
    return put_slices("index_add_", x, dim, index, source, NT_COMBINE_ADD);
}
nt_tensor *nt_index_copy_(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source) {
    return put_slices("index_copy_", x, dim, index, source, NT_COMBINE_REPLACE);
}
