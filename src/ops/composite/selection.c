/* Reads and writes by index that are made of gather, scatter and sort. */
#include "novatorch/selection.h"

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

typedef struct {
    nt_tensor *x, *index, *source; /* the last two have one shape */
    int dim;
    nt_tensor *own; /* where x's own value counts */
} scattering;

/* x's values where `own` holds, plus `values` where they are sent. */
static nt_tensor *total(const scattering *s, nt_tensor *own, nt_tensor *values) {
    return nt_scatter_add_(nt_where(own, s->x, nt_zeros_like(s->x)), s->dim, s->index, values);
}

/* The mean of x's values where `own` holds and of the source's where `sent` does. */
static nt_tensor *average(const scattering *s, nt_tensor *own, nt_tensor *sent) {
    nt_tensor *count =
        nt_scatter_add_(nt_cast(own, NT_INT64), s->dim, s->index, nt_cast(sent, NT_INT64));
    nt_tensor *sum = total(s, own, nt_where(sent, s->source, nt_zeros_like(s->source)));
    count = nt_clamp_min(count, nt_integer(1));
    if (nt_dtype_is_float(nt_dtype_of(sum))) return nt_div(sum, count);
    return nt_cast(nt_floor_divide(sum, count), nt_dtype_of(sum));
}

/* Orders the source by target and then by value, so that each target's extreme ends a run. The
 * others go to a spare slot, which leaves no two writes to race. */
static nt_tensor *extreme_values(const scattering *s, bool largest) {
    nt_tensor *x = nt_detach(s->x);
    const int dim = s->dim;
    const nt_ranked by_value = nt_sort(nt_detach(s->source), dim, !largest);
    const nt_ranked by_target = nt_sort(nt_gather(s->index, dim, by_value.indices), dim, false);
    nt_tensor *targets = by_target.values, *spare = nt_integer(nt_size(x, dim));
    nt_tensor *next = nt_roll(targets, NT_INTS(-1), NT_INTS(dim));
    nt_fill_(nt_narrow(next, dim, -1, 1), -1);
    nt_tensor *padded = nt_cat(NT_LIST(x, nt_narrow(x, dim, 0, 1)), dim);
    nt_scatter_(padded, dim, nt_where(nt_ne(targets, next), targets, spare),
                nt_gather(by_value.values, dim, by_target.indices));
    nt_tensor *sent = nt_narrow(padded, dim, 0, nt_size(x, dim));
    return nt_where(s->own, largest ? nt_maximum(sent, x) : nt_minimum(sent, x), sent);
}

static nt_tensor *extreme(const scattering *s, bool largest) {
    if (nt_numel(s->index) == 0) return nt_clone(s->x, NT_PRESERVE_FORMAT);
    nt_tensor *best = extreme_values(s, largest);
    if (!nt_requires_grad(s->x) && !nt_requires_grad(s->source)) return best;
    /* The winners' mean has the gradient, which ties share, but it may round. */
    nt_tensor *mean = average(s, nt_logical_and(s->own, nt_eq(s->x, best)),
                              nt_eq(s->source, nt_gather(best, s->dim, s->index)));
    return nt_evaluate("isfinite(fixed) ? best + (mean - fixed) : best", "best mean fixed",
                       NT_LIST(best, mean, nt_detach(mean)));
}

nt_tensor *nt_scatter_reduce(nt_tensor *x, int64_t dim, nt_tensor *index, nt_tensor *source,
                             nt_scatter_kind kind, bool include_self) {
    if (!nt_inputs_ok("scatter_reduce", x, index, source)) return NULL;
    const nt_scope scope = nt_scope_begin();
    scattering s = {.x = nt_atleast(x, 1),
                    .index = nt_atleast(index, 1),
                    .source = nt_atleast(source, 1),
                    .dim = nt_dim_index("scatter_reduce", dim, nt_ndim(x))};
    for (int i = 0; i < nt_ndim(s.index); i++)
        s.source = nt_narrow(s.source, i, 0, nt_size(s.index, i));
    const nt_options flags = {NT_BOOL, nt_device_of(x)};
    /* This also checks the indices. */
    s.own = nt_scatter_(nt_ones(nt_shape(s.x), flags), s.dim, s.index, nt_boolean(include_self));
    nt_tensor *y;
    if (kind == NT_SCATTER_SUM) y = total(&s, s.own, s.source);
    else if (kind == NT_SCATTER_MEAN) y = average(&s, s.own, nt_ones(nt_shape(s.index), flags));
    else y = extreme(&s, kind == NT_SCATTER_AMAX);
    return nt_scope_end_keeping(scope, nt_ndim(x) == 0 ? nt_view(y, NT_NO_INTS) : y);
}
