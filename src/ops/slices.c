/* Views of part of one dimension: slices, and splitting into pieces. */
#include "ops/ops.h"

typedef struct {
    int dim;
    int64_t start, length, step;
    bool drop_dim; /* of length 1 */
} slice_attrs;

static void cut(nt_layout *layout, const slice_attrs *part) {
    layout->offset += part->start * layout->strides[part->dim];
    layout->shape[part->dim] = part->length;
    if (part->length > 1) layout->strides[part->dim] *= part->step;
    if (part->drop_dim) nt_layout_remove_dim(layout, part->dim);
}

static nt_tensor *take(nt_tensor *x, slice_attrs part);

static void slice_gradient(nt_gradient *g) {
    nt_tensor *whole = nt_zeros_for(g->in_ports);
    if (whole) nt_copy_(take(whole, *(const slice_attrs *)g->attrs), g->output_gradients[0], false);
    g->input_gradients[0] = whole;
}

static const nt_op slice_op = {.name = "slice",
                               .attrs_bytes = sizeof(slice_attrs),
                               .is_view = true,
                               .gradient = slice_gradient};

static nt_tensor *take(nt_tensor *x, slice_attrs part) {
    nt_layout layout = x->layout;
    cut(&layout, &part);
    return nt_apply_as(&slice_op, &part, NT_LIST(x), &layout);
}

/* `dim` counted from the front, or -1 after an error. */
static int dim_to_cut(const char *op, nt_tensor *x, int64_t dim) {
    if (nt_inputs_ok(op, x) && x->layout.ndim == 0)
        nt_fail(NT_ERROR_INDEX, "%s: a 0-d tensor has no dimension to index; use .item()", op);
    const int index = nt_dim_index(op, dim, nt_ndim(x));
    return nt_failed() ? -1 : index;
}

static int64_t clamp_bound(int64_t bound, int64_t size) {
    return bound < 0 ? nt_max64(bound + size, 0) : nt_min64(bound, size);
}

nt_tensor *nt_slice(nt_tensor *x, int64_t dim, int64_t start, int64_t end, int64_t step) {
    const int d = dim_to_cut("slice", x, dim);
    if (d < 0) return NULL;
    if (step <= 0)
        return nt_fail(NT_ERROR_VALUE,
                       "slice: got step %lld; it must be greater than zero, so use flip to reverse",
                       (long long)step);
    start = clamp_bound(start, x->layout.shape[d]);
    end = nt_max64(clamp_bound(end, x->layout.shape[d]), start);
    return take(x, (slice_attrs){d, start, nt_ceil_div(end - start, step), step, false});
}

nt_tensor *nt_narrow(nt_tensor *x, int64_t dim, int64_t start, int64_t length) {
    const int d = dim_to_cut("narrow", x, dim);
    if (d < 0) return NULL;
    const int64_t size = x->layout.shape[d];
    if (start < -size || start > size) nt_fail_index("narrow", start, size);
    else if (start < 0) start += size;
    if (nt_failed() || length < 0 || length > size - start)
        return nt_fail(NT_ERROR_RUNTIME,
                       "narrow: got start %lld and length %lld in a dimension of size %lld",
                       (long long)start, (long long)length, (long long)size);
    return take(x, (slice_attrs){d, start, length, 1, false});
}

nt_tensor *nt_select(nt_tensor *x, int64_t dim, int64_t index) {
    const int d = dim_to_cut("select", x, dim);
    if (d < 0) return NULL;
    const int64_t size = x->layout.shape[d];
    if (index >= -size && index < size)
        return take(x, (slice_attrs){d, index < 0 ? index + size : index, 1, 1, true});
    nt_fail_index("select", index, size);
    return NULL;
}

static void split_gradient(nt_gradient *g) {
    const slice_attrs *attrs = g->attrs;
    nt_tensor **pieces = nt_scope_alloc((size_t)g->out_count, sizeof(nt_tensor *));
    if (!pieces) return;
    for (int i = 0; i < g->out_count; i++)
        pieces[i] =
            g->output_gradients[i] ? g->output_gradients[i] : nt_zeros_for(&g->out_ports[i]);
    const nt_tensors all = {pieces, g->out_count};
    g->input_gradients[0] = attrs->drop_dim ? nt_stack(all, attrs->dim) : nt_cat(all, attrs->dim);
}

/* One node for all the pieces, so that their gradients are joined and not each padded and added. */
static const nt_op split_op = {.name = "split",
                               .attrs_bytes = sizeof(slice_attrs),
                               .is_view = true,
                               .gradient = split_gradient};

/* `count` pieces of the given `sizes`, or with none, of part.length each but for a shorter last. */
static nt_tensors split(nt_tensor *x, slice_attrs part, int64_t count, const int64_t *sizes) {
    if (count > INT32_MAX)
        nt_fail(NT_ERROR_SHAPE, "split: %lld pieces are too many", (long long)count);
    if (nt_failed() || !count) return NT_NO_TENSORS;
    nt_tensor **pieces = nt_scope_alloc((size_t)count, sizeof(nt_tensor *));
    nt_layout *layouts = nt_scope_alloc((size_t)count, sizeof *layouts);
    if (!pieces || !layouts) return NT_NO_TENSORS;
    for (int i = 0; i < count; i++, part.start += part.length) {
        part.length =
            sizes ? sizes[i] : nt_min64(part.length, x->layout.shape[part.dim] - part.start);
        layouts[i] = x->layout;
        cut(&layouts[i], &part);
    }
    const nt_invocation call = {.op = &split_op,
                                .attrs = &part,
                                .in = NT_LIST(x),
                                .out = pieces,
                                .out_count = (int)count,
                                .results = layouts};
    return nt_apply(call) ? (nt_tensors){pieces, (int)count} : NT_NO_TENSORS;
}

nt_tensors nt_split(nt_tensor *x, int64_t size, int64_t dim) {
    const int d = dim_to_cut("split", x, dim);
    if (d < 0) return NT_NO_TENSORS;
    const int64_t total = x->layout.shape[d];
    if (size < 0 || (size == 0 && total > 0))
        nt_fail(NT_ERROR_RUNTIME, "split: got a size of %lld; pass a positive one",
                (long long)size);
    const int64_t count = size > 0 && total > 0 ? nt_ceil_div(total, size) : 1;
    return split(x, (slice_attrs){d, 0, size, 1, false}, count, NULL);
}

nt_tensors nt_split_with_sizes(nt_tensor *x, nt_ints sizes, int64_t dim) {
    const int d = dim_to_cut("split", x, dim);
    if (d < 0) return NT_NO_TENSORS;
    int64_t left = x->layout.shape[d];
    for (int i = 0; i < sizes.count && left >= 0; i++)
        left = sizes.items[i] < 0 ? -1 : left - sizes.items[i];
    if (left != 0)
        nt_fail(NT_ERROR_SHAPE,
                "split: the sizes %s do not add up to %lld, the size of dimension %d",
                nt_ints_text(sizes).str, (long long)x->layout.shape[d], d);
    return split(x, (slice_attrs){d, 0, 0, 1, false}, sizes.count, sizes.items);
}

nt_tensors nt_chunk(nt_tensor *x, int64_t chunks, int64_t dim) {
    if (chunks <= 0)
        nt_fail(NT_ERROR_RUNTIME, "chunk: got %lld chunks; pass 1 or more", (long long)chunks);
    const int d = dim_to_cut("chunk", x, dim);
    if (d < 0 || chunks <= 0) return NT_NO_TENSORS;
    const int64_t size = nt_ceil_div(x->layout.shape[d], chunks);
    return size ? nt_split(x, size, d) : split(x, (slice_attrs){d, 0, 0, 1, false}, chunks, NULL);
}

nt_tensors nt_unbind(nt_tensor *x, int64_t dim) {
    const int d = dim_to_cut("unbind", x, dim);
    if (d < 0) return NT_NO_TENSORS;
    return split(x, (slice_attrs){d, 0, 1, 1, true}, x->layout.shape[d], NULL);
}
