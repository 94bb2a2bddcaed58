#include "ops/ops.h"

static bool same_leading_sizes(const nt_tensor *a, const nt_tensor *b) {
    if (nt_ndim(a) < 1 || nt_ndim(a) != nt_ndim(b)) return false;
    for (int dim = 0; dim < nt_ndim(a) - 1; dim++)
        if (nt_size(a, dim) != nt_size(b, dim)) return false;
    return true;
}

enum { MOST_HALFWAY_VALUES = 1 << 22 };

static nt_tensor *bilinear_part(nt_tensor *x1, nt_tensor *x2, nt_tensor *weight) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *halfway = nt_unflatten(nt_linear(x2, nt_flatten(weight, 0, 1), NULL), -1,
                                      NT_INTS(nt_size(weight, 0), nt_size(weight, 1)));
    return nt_scope_end_keeping(scope,
                                nt_squeeze(nt_matmul(halfway, nt_unsqueeze(x1, -1)), NT_INTS(-1)));
}

nt_tensor *nt_bilinear(nt_tensor *x1, nt_tensor *x2, nt_tensor *weight, nt_tensor *bias) {
    if (!nt_inputs_ok("bilinear", x1, x2, weight)) return NULL;
    if (!same_leading_sizes(x1, x2) || nt_ndim(weight) != 3 ||
        nt_size(weight, 1) != nt_size(x1, -1) || nt_size(weight, 2) != nt_size(x2, -1))
        return nt_fail(NT_ERROR_SHAPE,
                       "bilinear: got x1 %s, x2 %s and weight %s; pass them as [..., in1], [..., "
                       "in2] and [out, in1, in2]",
                       nt_shape_text(x1).str, nt_shape_text(x2).str, nt_shape_text(weight).str);
    const nt_scope scope = nt_scope_begin();
    if (nt_autocast_widens(x1, NT_AUTOCAST_FLOAT32)) { /* autocast takes the widest dtype here */
        const nt_dtype dtype = nt_result_type(NT_LIST(x1, x2, weight));
        x1 = nt_cast(x1, dtype), x2 = nt_cast(x2, dtype), weight = nt_cast(weight, dtype);
    }
    const nt_modes modes = nt_suspend_modes(nt_grad_enabled());
    /* A few outputs at a time, since each takes as much memory as x1. */
    const int64_t step = nt_max64(1, MOST_HALFWAY_VALUES / nt_max64(nt_numel(x1), 1));
    const nt_tensors weights = nt_split(weight, step, 0);
    nt_tensor **parts = nt_scope_alloc((size_t)weights.count + 1, sizeof(nt_tensor *));
    for (int i = 0; parts && i < weights.count; i++)
        parts[i] = bilinear_part(x1, x2, weights.items[i]);
    nt_tensor *y = parts ? nt_cat((nt_tensors){parts, weights.count}, -1) : NULL;
    nt_thread_modes = modes;
    if (bias) y = nt_add(y, nt_cast(bias, nt_dtype_of(y)));
    return nt_scope_end_keeping(scope, y);
}

/* In the compute dtype, which holds `eps` and the norm where float16 does not. */
static nt_tensor *bounded_norm(nt_tensor *x, double order, nt_ints dims, double eps) {
    return nt_clamp_min(nt_wide_norm(x, order, dims, true), nt_number(eps));
}

static nt_dtype result_dtype(nt_tensors operands) {
    const bool widens = nt_autocast_widens(operands.items[0], NT_AUTOCAST_GPU_FLOAT32);
    return nt_promote_types(nt_result_type(operands), widens ? NT_FLOAT32 : NT_DTYPE_DEFAULT);
}

nt_tensor *nt_normalize(nt_tensor *x, double order, nt_ints dims, double eps) {
    if (!nt_inputs_ok("normalize", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *norm = bounded_norm(x, order, dims, eps);
    if (!nt_dtype_is_half(nt_dtype_of(x))) return nt_scope_end_keeping(scope, nt_div(x, norm));
    return nt_scope_end_keeping(scope, nt_evaluate_as(NT_FLOAT32, result_dtype(NT_LIST(x)),
                                                      "x / norm", "x norm", NT_LIST(x, norm)));
}

/* x with norm 1 along `dim` of `shape`. It is broadcast only along that dimension. */
static nt_tensor *direction_of(nt_tensor *x, nt_ints shape, int dim, double eps) {
    int64_t sizes[NT_MAX_DIMS];
    for (int d = 0; d < shape.count; d++)
        sizes[d] = d == dim                       ? shape.items[d]
                   : shape.count - d > nt_ndim(x) ? 1
                                                  : nt_size(x, d - shape.count);
    x = nt_expand(nt_dtype_is_half(nt_dtype_of(x)) ? nt_cast(x, NT_FLOAT32) : x,
                  (nt_ints){sizes, shape.count});
    return nt_div(x, bounded_norm(x, 2, NT_INTS(dim), eps));
}

nt_tensor *nt_cosine_similarity(nt_tensor *a, nt_tensor *b, int64_t dim, double eps) {
    const char *op = "cosine_similarity";
    if (!nt_inputs_ok(op, a, b) || !nt_check_real(op, a) || !nt_check_real(op, b)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_ints shape = nt_broadcast_shape(NT_LIST(a, b));
    const int along = nt_dim_index(op, dim, shape.count);
    nt_tensor *products =
        nt_mul(direction_of(a, shape, along, eps), direction_of(b, shape, along, eps));
    nt_tensor *cosines = nt_sum(products, NT_INTS(along), false, NT_DTYPE_DEFAULT);
    return nt_scope_end_keeping(scope, nt_cast(cosines, result_dtype(NT_LIST(a, b))));
}

nt_tensor *nt_one_hot(nt_tensor *ids, int64_t classes) {
    if (!nt_inputs_ok("one_hot", ids)) return NULL;
    if (nt_dtype_of(ids) != NT_INT64)
        return nt_fail(NT_ERROR_DTYPE, "one_hot: got %s ids; pass int64",
                       nt_dtype_name(nt_dtype_of(ids)));
    const nt_scope scope = nt_scope_begin();
    if (classes == -1) classes = nt_item_integer(nt_amax(ids, NT_NO_INTS, false)) + 1;
    nt_tensor *rows = nt_zeros(NT_SHAPE(nt_numel(ids), classes), nt_options_of(ids));
    nt_scatter_(rows, 1, nt_reshape(ids, NT_SHAPE(nt_numel(ids), 1)), nt_integer(1));
    nt_tensor *y = nt_ndim(ids) ? nt_unflatten(rows, 0, nt_shape(ids)) : nt_select(rows, 0, 0);
    return nt_scope_end_keeping(scope, y);
}
