/* New tensors made of the parts of others: joining, repeating, flipping and triangles. */
#include "dispatch/attrs/indexing.h"
#include "ops/batching/rules.h"

/* PyTorch lets a tensor of shape [0] join any others. */
static bool is_placeholder(const nt_layout *layout) {
    return layout->ndim == 1 && layout->shape[0] == 0;
}

static const nt_tensor *first_shaped(nt_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        if (!is_placeholder(&tensors.items[i]->layout)) return tensors.items[i];
    return tensors.items[0];
}

static bool infer_cat(nt_invocation *call) {
    const int dim = *(const int *)call->attrs;
    const nt_tensor *model = first_shaped(call->in);
    nt_layout shape = model->layout;
    nt_dtype dtype = NT_DTYPE_DEFAULT;
    bool channels_last = !nt_is_contiguous(model, NT_CONTIGUOUS_FORMAT);
    shape.shape[dim] = 0;
    for (int i = 0; i < call->in.count; i++) {
        const nt_layout *part = &call->in.items[i]->layout;
        dtype = nt_promote_types(dtype, part->dtype);
        if (is_placeholder(part)) continue;
        bool fits = part->ndim == shape.ndim;
        for (int d = 0; fits && d < shape.ndim; d++)
            fits = d == dim || part->shape[d] == shape.shape[d];
        if (!fits || part->shape[dim] > INT64_MAX - shape.shape[dim])
            return nt_fail(
                NT_ERROR_SHAPE,
                "cat: got %s and, as tensor %d, %s; sizes must match except in dimension %d",
                nt_shape_text(model).str, i, nt_shape_text(call->in.items[i]).str, dim);
        shape.shape[dim] += part->shape[dim];
        channels_last &= nt_layout_is_contiguous(part, NT_CHANNELS_LAST);
    }
    return nt_layout_like(call->results, "cat", &shape, dtype,
                          channels_last ? NT_CHANNELS_LAST : NT_CONTIGUOUS_FORMAT);
}

static void copy_parts(const nt_invocation *call) {
    const int dim = *(const int *)call->attrs;
    int64_t start = 0;
    for (int i = 0; i < call->in.count; i++) {
        nt_tensor *part = call->in.items[i];
        if (is_placeholder(&part->layout)) continue;
        nt_copy_(nt_narrow(call->out[0], dim, start, part->layout.shape[dim]), part, false);
        start += part->layout.shape[dim];
    }
    nt_unwritten(call->out[0]);
}

static void cat_gradient(nt_gradient *g) {
    const int dim = *(const int *)g->attrs;
    int64_t start = 0;
    for (int i = 0; i < g->in_count; i++) {
        const nt_layout *part = &g->in_ports[i].layout;
        const int64_t length = is_placeholder(part) ? 0 : part->shape[dim];
        if (g->needed[i])
            g->input_gradients[i] = length ? nt_narrow(g->output_gradients[0], dim, start, length)
                                           : nt_zeros_for(&g->in_ports[i]);
        start += length;
    }
}

static const nt_op cat_op = {.name = "cat",
                             .attrs_bytes = sizeof(int),
                             .infer = infer_cat,
                             .decompose = copy_parts,
                             .tangents = nt_tangents_of_linear,
                             .gradient = cat_gradient};

static bool list_ok(const char *op, nt_tensors tensors) {
    if (tensors.count < 1)
        return nt_fail(NT_ERROR_VALUE, "%s: expected a non-empty list of tensors", op);
    return nt_all_present(op, tensors);
}

nt_tensor *nt_cat(nt_tensors tensors, int64_t dim) {
    if (!list_ok("cat", tensors)) return NULL;
    const nt_layout *model = &first_shaped(tensors)->layout;
    if (model->ndim == 0)
        return nt_fail(NT_ERROR_SHAPE, "cat: 0-d tensors cannot be concatenated; use stack");
    const int d = is_placeholder(model) ? 0 : nt_dim_index("cat", dim, model->ndim);
    return nt_apply_one(&cat_op, &d, tensors);
}

nt_tensor *nt_stack(nt_tensors tensors, int64_t dim) {
    if (!list_ok("stack", tensors)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int d = nt_dim_index("stack", dim, nt_ndim(tensors.items[0]) + 1);
    nt_tensor **parts = nt_scope_alloc((size_t)tensors.count, sizeof(nt_tensor *));
    for (int i = 0; i < tensors.count && !nt_failed(); i++) {
        if (!nt_same_shape(tensors.items[i], tensors.items[0]))
            nt_fail(NT_ERROR_SHAPE,
                    "stack: expects each tensor to be equal size, but got %s at entry 0 and %s at "
                    "entry %d",
                    nt_shape_text(tensors.items[0]).str, nt_shape_text(tensors.items[i]).str, i);
        parts[i] = nt_unsqueeze(tensors.items[i], d);
    }
    return nt_scope_end_keeping(scope,
                                nt_failed() ? NULL : nt_cat((nt_tensors){parts, tensors.count}, d));
}

/* Repeats dimension `dim` through a new dimension at `at`, which is just before or after it. */
static nt_tensor *repeat_dim(const char *op, nt_tensor *x, int dim, int at, int64_t repeats) {
    if (repeats < 0)
        return nt_fail(NT_ERROR_RUNTIME, "%s: got %lld repeats; pass 0 or more", op,
                       (long long)repeats);
    nt_tensor *widened = nt_unsqueeze(x, at);
    if (!widened) return NULL;
    nt_layout shape = widened->layout;
    shape.shape[at] = repeats;
    nt_tensor *copy = nt_clone(nt_expand(widened, nt_layout_shape(&shape)), NT_CONTIGUOUS_FORMAT);
    if (!copy) return NULL;
    shape = x->layout;
    shape.shape[dim] *= repeats;
    return nt_reshape_result(copy, nt_layout_shape(&shape));
}

nt_tensor *nt_repeat(nt_tensor *x, nt_ints repeats) {
    if (!nt_inputs_ok("repeat", x)) return NULL;
    if (repeats.count < x->layout.ndim)
        return nt_fail(NT_ERROR_SHAPE,
                       "repeat: got %s for the shape %s; pass a count for each dimension",
                       nt_ints_text(repeats).str, nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    while (x && x->layout.ndim < repeats.count) x = nt_unsqueeze(x, 0);
    nt_tensor *result = x;
    for (int d = repeats.count - 1; d >= 0; d--)
        if (repeats.items[d] != 1) result = repeat_dim("repeat", result, d, d, repeats.items[d]);
    return nt_scope_end_keeping(scope, result == x ? nt_clone(x, NT_CONTIGUOUS_FORMAT) : result);
}

nt_tensor *nt_repeat_interleave(nt_tensor *x, int64_t repeats, int64_t dim) {
    if (!nt_inputs_ok("repeat_interleave", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int d = nt_dim_index("repeat_interleave", dim, x->layout.ndim);
    if (x->layout.ndim == 0) x = nt_unsqueeze(x, 0);
    return nt_scope_end_keeping(scope, repeat_dim("repeat_interleave", x, d, d + 1, repeats));
}

static nt_tensor *flip_on_cpu(nt_tensor *x, uint32_t dims) {
    if (nt_is_complex(x)) return nt_view_as_complex(flip_on_cpu(nt_view_as_real(x), dims));
    nt_layout result;
    if (!x || !nt_layout_init(&result, "flip", nt_dtype_of(x), nt_shape(x))) return NULL;
    return nt_apply_as(&nt_op_flip, &(nt_flip_attrs){dims}, NT_LIST(x), &result);
}

static void flip_gradient(nt_gradient *g) {
    g->input_gradients[0] =
        flip_on_cpu(g->output_gradients[0], ((const nt_flip_attrs *)g->attrs)->dims);
}

static bool batch_flip(nt_mapped *b) {
    const uint32_t dims = ((const nt_flip_attrs *)b->call->attrs)->dims;
    return nt_apply_batch(b, &(nt_flip_attrs){dims << 1}, false);
}

const nt_op nt_op_flip = {.name = "flip",
                          .inputs = "x",
                          .outputs = "y",
                          NT_ATTRS(nt_flip_attrs, dims),
                          .takes_float8 = true,
                          .kernels = {[NT_DEVICE_CPU] = &nt_cpu_flip},
                          .gradient = flip_gradient,
                          .tangents = nt_tangents_of_linear,
                          .batch = batch_flip};

nt_tensor *nt_flip(nt_tensor *x, nt_ints dims) {
    if (!nt_inputs_ok("flip", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const uint32_t mask = dims.count ? nt_dim_mask("flip", dims, x->layout.ndim) : 0;
    if (!mask || !x->layout.ndim)
        return nt_scope_end_keeping(scope, nt_clone(x, NT_PRESERVE_FORMAT));
    if (nt_device_of(x).type == NT_DEVICE_CPU)
        return nt_scope_end_keeping(scope, flip_on_cpu(x, mask));
    const nt_options integers = {NT_INT64, nt_device_of(x)};
    nt_tensor *result = x;
    for (int d = 0; d < x->layout.ndim; d++)
        if (mask >> d & 1)
            result =
                nt_index_select(result, d, nt_arange(x->layout.shape[d] - 1, -1, -1, integers));
    return nt_scope_end_keeping(scope, result);
}

/* Keeps the elements for which `keeps(column - row, diagonal)`. */
static nt_tensor *triangle(const char *op, nt_tensor *x, int64_t diagonal, nt_primitive keeps) {
    if (!nt_inputs_ok(op, x)) return NULL;
    if (x->layout.ndim < 2)
        return nt_fail(NT_ERROR_SHAPE, "%s: got %s; pass at least 2 dimensions", op,
                       nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    const nt_options integers = {NT_INT64, nt_device_of(x)};
    diagonal = nt_max64(nt_min64(diagonal, nt_size(x, -1)), -nt_size(x, -2));
    nt_tensor *limits =
        nt_unsqueeze(nt_arange(diagonal, diagonal + nt_size(x, -2), 1, integers), 1);
    nt_tensor *kept =
        nt_pointwise(keeps, NT_LIST(nt_arange(0, nt_size(x, -1), 1, integers), limits), NULL);
    return nt_scope_end_keeping(scope, nt_where(kept, x, nt_boolean(false)));
}

nt_tensor *nt_tril(nt_tensor *x, int64_t diagonal) {
    return triangle("tril", x, diagonal, NT_PRIMITIVE_le);
}
nt_tensor *nt_triu(nt_tensor *x, int64_t diagonal) {
    return triangle("triu", x, diagonal, NT_PRIMITIVE_ge);
}
