/* Reads and writes by index that are made of gather, scatter and sort. */

#include "ops/ops.h"
#include "tensor/layout.h"

static nt_subscript by_tensor(nt_tensor *index) {
    return (nt_subscript){.kind = NT_INDEX_TENSOR, .tensor = index};
}

nt_tensor *nt_take(nt_tensor *x, nt_tensor *index) {
    if (!nt_inputs_ok("take", x, index)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_subscript item = by_tensor(nt_flatten(index, 0, -1));
    return nt_scope_end_keeping(scope,
                                nt_view(nt_index(nt_flatten(x, 0, -1), &item, 1), nt_shape(index)));
}

nt_tensors nt_unravel_index(nt_tensor *index, nt_ints shape) {
    if (!nt_inputs_ok("unravel_index", index) || !nt_check_real("unravel_index", index))
        return NT_NO_TENSORS;
    const nt_scope scope = nt_scope_begin();
    nt_layout layout;
    nt_tensor *coordinates[NT_MAX_DIMS];
    const int ndim = nt_layout_init(&layout, "unravel_index", NT_BOOL, shape) ? shape.count : 0;
    for (int i = 0; i < ndim; i++)
        coordinates[i] =
            nt_remainder(nt_floor_divide(nt_cast(index, NT_INT64), nt_integer(layout.strides[i])),
                         nt_integer(shape.items[i]));
    return nt_scope_end_keeping_all(scope, (nt_tensors){coordinates, ndim});
}

nt_tensor *nt_take_along_dim(nt_tensor *x, nt_tensor *index, int64_t dim) {
    if (!nt_inputs_ok("take_along_dim", x, index)) return NULL;
    const int ndim = nt_ndim(x), along = nt_dim_index("take_along_dim", dim, ndim);
    if (nt_ndim(index) != ndim)
        return nt_fail(NT_ERROR_SHAPE,
                       "take_along_dim: got input %s and indices %s; pass the same rank",
                       nt_shape_text(x).str, nt_shape_text(index).str);
    if (nt_dtype_of(index) != NT_INT64 && nt_dtype_of(index) != NT_INT32)
        return nt_fail(NT_ERROR_DTYPE, "take_along_dim: got indices of %s; pass int64",
                       nt_dtype_name(nt_dtype_of(index)));
    const nt_scope scope = nt_scope_begin();
    int64_t shape[NT_MAX_DIMS];
    for (int i = 0; i < ndim; i++) shape[i] = nt_size(nt_size(x, i) == 1 ? index : x, i);
    shape[along] = -1;
    if (ndim > 0)
        index = nt_evaluate("i < 0 ? i + length : i", "i length",
                            NT_LIST(index, nt_integer(nt_size(x, along))));
    const nt_ints common = {shape, ndim};
    return nt_scope_end_keeping(scope,
                                nt_gather(nt_expand(x, common), dim, nt_expand(index, common)));
}

nt_tensor *nt_index_fill(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *value) {
    if (!nt_inputs_ok("index_fill", x, index, value)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const int ndim = nt_ndim(x), along = nt_dim_index("index_fill", dim, ndim);
    nt_tensor *chosen =
        nt_zeros(NT_SHAPE(ndim ? nt_size(x, along) : 1), (nt_options){NT_BOOL, nt_device_of(x)});
    const nt_subscript item = by_tensor(index);
    nt_index_put_(chosen, &item, 1, nt_boolean(true), false);
    int64_t shape[NT_MAX_DIMS];
    for (int i = 0; i < ndim; i++) shape[i] = i == along ? nt_size(x, i) : 1;
    return nt_scope_end_keeping(scope,
                                nt_masked_fill(x, nt_view(chosen, (nt_ints){shape, ndim}), value));
}

nt_tensor *nt_masked_scatter(nt_tensor *x, nt_tensor *mask, nt_tensor *source) {
    if (!nt_inputs_ok("masked_scatter", x, mask, source)) return NULL;
    if (nt_dtype_of(mask) != NT_BOOL)
        return nt_fail(NT_ERROR_DTYPE, "masked_scatter: got a mask of %s; pass bool",
                       nt_dtype_name(nt_dtype_of(mask)));
    const nt_scope scope = nt_scope_begin();
    const nt_ints shape = nt_broadcast_shape(NT_LIST(x, mask));
    nt_tensor *places = nt_select(nt_nonzero(nt_flatten(nt_expand(mask, shape), 0, -1)), 1, 0);
    if (nt_numel(places) > nt_numel(source))
        nt_fail(NT_ERROR_SHAPE,
                "masked_scatter: the mask selects %lld values, but the source is %s",
                (long long)nt_numel(places), nt_shape_text(source).str);
    nt_tensor *y = nt_clone(nt_flatten(nt_expand(x, shape), 0, -1), NT_CONTIGUOUS_FORMAT);
    nt_scatter_(y, 0, places, nt_narrow(nt_flatten(source, 0, -1), 0, 0, nt_numel(places)));
    return nt_scope_end_keeping(scope, nt_view(y, shape));
}
