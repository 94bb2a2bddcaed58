/* Sparse tensors, and as much arithmetic on them as gradients need. */
#include <stdlib.h>

#include "ops/ops.h"

static void release_parts(const nt_sparse_parts *parts) {
    nt_release(parts->indices);
    nt_release(parts->values);
    nt_release(parts->starts);
}

static void free_parts(void *parts) {
    release_parts(parts);
    free(parts);
}

static void set_parts(nt_storage *storage, nt_sparse_parts parts) {
    const nt_sparse_parts old = *storage->sparse;
    *storage->sparse = (nt_sparse_parts){parts.format, nt_retain(parts.indices),
                                         nt_retain(parts.values), nt_retain(parts.starts)};
    release_parts(&old);
}

static bool parts_ok(nt_sparse_parts parts, nt_ints shape) {
    if (!nt_inputs_ok("sparse", parts.indices, parts.values)) return false;
    const int64_t count = nt_size(parts.indices, 0);
    const nt_ints values = nt_shape(parts.values);
    const bool fits = nt_dtype_of(parts.indices) == NT_INT64 && nt_ndim(parts.indices) == 2 &&
                      values.count > 0 && count + values.count - 1 == shape.count &&
                      values.items[0] == nt_size(parts.indices, 1) &&
                      nt_same_ints((nt_ints){values.items + 1, values.count - 1},
                                   (nt_ints){shape.items + count, values.count - 1});
    if (!fits)
        return nt_fail(NT_ERROR_SHAPE,
                       "sparse: got indices %s of %s and values %s for the size %s; pass int64 "
                       "[k, entries], and [entries, ...] with the sizes after the first k",
                       nt_shape_text(parts.indices).str, nt_dtype_name(nt_dtype_of(parts.indices)),
                       nt_ints_text(values).str, nt_ints_text(shape).str);
    return (nt_same_device(nt_device_of(parts.indices), nt_device_of(parts.values)) &&
            !nt_is_sparse(parts.indices) && !nt_is_sparse(parts.values)) ||
           nt_fail(NT_ERROR_RUNTIME, "sparse: the indices and values must be dense, on one device");
}

nt_tensor *nt_sparse_new(nt_sparse_parts parts, nt_ints shape) {
    if (!parts_ok(parts, shape)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_sparse_parts own = {parts.format, nt_detach(parts.indices), nt_detach(parts.values),
                                 parts.starts ? nt_detach(parts.starts) : NULL};
    nt_tensor *x = nt_empty(shape, (nt_options){nt_dtype_of(parts.values), {NT_DEVICE_META, 0}});
    nt_sparse_parts *kept = x ? nt_allocate(1, sizeof *kept) : NULL;
    if (kept) {
        x->storage->device = nt_device_of(parts.values);
        x->storage->owner = x->storage->sparse = kept;
        x->storage->release = free_parts;
        set_parts(x->storage, own);
        nt_seal(x, "this op cannot write to a sparse tensor; call to_dense() first");
    }
    return nt_scope_end_keeping(scope, x);
}

bool nt_is_sparse(const nt_tensor *x) { return x && x->storage->sparse; }

nt_sparse_parts nt_sparse_parts_of(const nt_tensor *x) {
    return nt_is_sparse(x) ? *x->storage->sparse : (nt_sparse_parts){0};
}

static bool are_alike(const char *op, nt_tensor *a, nt_tensor *b) {
    if (!nt_inputs_ok(op, a, b) || !nt_check_same_dtype(op, "a first operand", a, "a second", b))
        return false;
    return (nt_same_shape(a, b) && nt_same_device(nt_device_of(a), nt_device_of(b))) ||
           nt_fail(NT_ERROR_SHAPE,
                   "%s: got %s on %s and %s on %s; a sparse tensor needs the same size and device",
                   op, nt_shape_text(a).str, nt_device_text(nt_device_of(a)).str,
                   nt_shape_text(b).str, nt_device_text(nt_device_of(b)).str);
}

static bool check_sparse(const char *op, nt_tensor *x) {
    return nt_inputs_ok(op, x) &&
           (nt_is_sparse(x) || nt_fail(NT_ERROR_RUNTIME, "%s: pass a sparse tensor", op));
}

nt_tensor *nt_sparse_assign_(nt_tensor *x, nt_tensor *source) {
    if (!check_sparse("copy_", x) || !check_sparse("copy_", source) ||
        !are_alike("copy_", x, source))
        return NULL;
    set_parts(x->storage, nt_sparse_parts_of(source));
    x->version->count++;
    x->storage->writes++;
    return x;
}

static nt_tensor *emptied(nt_tensor *x, int dim) {
    return nt_clone(nt_narrow(x, dim, 0, 0), NT_CONTIGUOUS_FORMAT);
}

nt_tensor *nt_sparse_clear_(nt_tensor *x) {
    if (!check_sparse("zero_", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_sparse_parts old = nt_sparse_parts_of(x);
    const nt_sparse_parts none = {old.format == NT_SPARSE_COO ? NT_SPARSE_COALESCED : old.format,
                                  emptied(old.indices, 1), emptied(old.values, 0),
                                  old.starts ? nt_zeros_like(old.starts) : NULL};
    x = nt_sparse_assign_(x, nt_sparse_new(none, nt_shape(x)));
    nt_scope_end(scope);
    return x;
}

static void pass_gradient(void *context, nt_tensors gradients, nt_tensors saved,
                          nt_tensor **input_gradients) {
    (void)saved;
    for (uintptr_t i = 0; i < (uintptr_t)context; i++) input_gradients[i] = gradients.items[0];
}

/* Ends the scope, and records that `sum` is the sum of `terms`. */
static nt_tensor *finish(nt_scope scope, const char *name, nt_tensors terms, nt_tensor *sum) {
    const nt_function function = {
        .name = name,
        .backward = pass_gradient,
        .context = (void *)(uintptr_t)terms.count /* NOLINT(performance-no-int-to-ptr) */};
    const nt_tensors kept =
        sum ? nt_record_function(&function, terms, NT_LIST(nt_unwritten(sum))) : NT_NO_TENSORS;
    return nt_scope_end_keeping(scope, kept.count ? kept.items[0] : NULL);
}

static nt_tensor *add_to_dense(nt_tensor *dense, nt_sparse_parts parts) {
    const int count = (int)nt_size(parts.indices, 0);
    if (count == 0)
        return nt_add_(dense, nt_sum(parts.values, NT_INTS(0), false, nt_dtype_of(dense)));
    nt_subscript items[NT_MAX_DIMS];
    for (int d = 0; d < count; d++)
        items[d] =
            (nt_subscript){.kind = NT_INDEX_TENSOR, .tensor = nt_select(parts.indices, 0, d)};
    return nt_index_put_(dense, items, count, parts.values, true);
}

nt_tensor *nt_to_dense(nt_tensor *x) {
    if (!nt_inputs_ok("to_dense", x)) return NULL;
    if (!nt_is_sparse(x)) return nt_scope_hold(x);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *zeros = nt_zeros(nt_shape(x), nt_options_of(x));
    return finish(scope, "to_dense", NT_LIST(x), add_to_dense(zeros, nt_sparse_parts_of(x)));
}

static nt_sparse_parts merged(nt_sparse_parts parts, nt_ints shape) {
    const int64_t count = nt_size(parts.indices, 0);
    nt_tensor *offsets =
        nt_zeros(NT_SHAPE(nt_size(parts.indices, 1)), nt_options_of(parts.indices));
    for (int d = 0; d < count; d++)
        offsets =
            nt_add_scaled(nt_select(parts.indices, 0, d), offsets, nt_integer(shape.items[d]));
    const nt_tensors distinct = nt_unique(offsets, 0, false);
    if (nt_failed()) return parts;
    nt_tensor *slots = distinct.items[1];
    nt_layout sums = parts.values->layout;
    sums.shape[0] = nt_numel(distinct.items[0]);
    nt_tensor *indices = nt_empty(NT_SHAPE(count, sums.shape[0]), nt_options_of(offsets));
    nt_tensor *values = nt_zeros(nt_layout_shape(&sums), nt_options_of(parts.values));
    return (nt_sparse_parts){.format = NT_SPARSE_COALESCED,
                             .indices = nt_index_copy_(indices, 1, slots, parts.indices),
                             .values = nt_index_add_(values, 0, slots, parts.values)};
}

nt_tensor *nt_coalesce(nt_tensor *x) {
    if (!nt_inputs_ok("coalesce", x)) return NULL;
    const nt_sparse_parts parts = nt_sparse_parts_of(x);
    if (!nt_is_sparse(x) || parts.format == NT_SPARSE_COALESCED) return nt_scope_hold(x);
    const nt_scope scope = nt_scope_begin();
    return finish(scope, "coalesce", NT_LIST(x),
                  nt_sparse_new(merged(parts, nt_shape(x)), nt_shape(x)));
}

static bool is_same_view(const nt_tensor *a, const nt_tensor *b) {
    return nt_same_storage(a, b) && a->layout.offset == b->layout.offset && nt_same_shape(a, b) &&
           nt_same_strides(&a->layout, &b->layout);
}

/* With no history. */
static nt_tensor *sum_of_sparse(nt_tensor *a, nt_tensor *b) {
    const nt_sparse_parts first = nt_sparse_parts_of(a), second = nt_sparse_parts_of(b);
    if (nt_size(first.indices, 0) != nt_size(second.indices, 0))
        return nt_fail(NT_ERROR_SHAPE, "add: the two must have as many sparse dimensions");
    nt_sparse_parts sum = first;
    if (is_same_view(first.indices, second.indices))
        sum.values = nt_add(first.values, second.values);
    else
        sum = (nt_sparse_parts){.indices = nt_cat(NT_LIST(first.indices, second.indices), 1),
                                .values = nt_cat(NT_LIST(first.values, second.values), 0)};
    return nt_sparse_new(sum, nt_shape(a));
}

nt_tensor *nt_sparse_add(nt_tensor *a, nt_tensor *b) {
    if (!nt_is_sparse(b) && nt_is_sparse(a)) return nt_sparse_add(b, a);
    if (!check_sparse("add", b) || !are_alike("add", a, b)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *sum = nt_is_sparse(a) ? sum_of_sparse(a, b)
                                     : add_to_dense(nt_clone(nt_detach(a), NT_PRESERVE_FORMAT),
                                                    nt_sparse_parts_of(b));
    return finish(scope, "add", NT_LIST(a, b), sum);
}

nt_tensor *nt_sparse_add_(nt_tensor *a, nt_tensor *b) {
    if (!check_sparse("add_", b) || !are_alike("add_", a, b)) return NULL;
    const nt_scope scope = nt_scope_begin();
    if (nt_is_sparse(a)) nt_sparse_assign_(a, sum_of_sparse(a, b));
    else add_to_dense(nt_detach(a), nt_sparse_parts_of(b));
    nt_scope_end(scope);
    return nt_failed() ? NULL : a;
}
