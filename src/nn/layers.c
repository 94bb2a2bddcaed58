#include "novatorch/novatorch.h"

static bool same_leading_sizes(const nt_tensor *a, const nt_tensor *b) {
    if (nt_ndim(a) < 1 || nt_ndim(a) != nt_ndim(b)) return false;
    for (int dim = 0; dim < nt_ndim(a) - 1; dim++)
        if (nt_size(a, dim) != nt_size(b, dim)) return false;
    return true;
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
    nt_tensor *halfway = nt_unflatten(nt_linear(x2, nt_flatten(weight, 0, 1), NULL), -1,
                                      NT_INTS(nt_size(weight, 0), nt_size(weight, 1)));
    nt_tensor *y = nt_squeeze(nt_matmul(halfway, nt_unsqueeze(x1, -1)), NT_INTS(-1));
    if (bias) y = nt_add(y, nt_cast(bias, nt_dtype_of(y)));
    return nt_scope_end_keeping(scope, y);
}

nt_tensor *nt_normalize(nt_tensor *x, double order, nt_ints dims, double eps) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *norm = nt_clamp_min(nt_vector_norm(x, order, dims, true), nt_number(eps));
    return nt_scope_end_keeping(scope, nt_div(x, norm));
}

nt_tensor *nt_cosine_similarity(nt_tensor *a, nt_tensor *b, int64_t dim, double eps) {
    if (!nt_inputs_ok("cosine_similarity", a, b)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_ints shape = nt_broadcast_shape(NT_LIST(a, b)), dims = NT_INTS(dim);
    nt_tensor *products = nt_mul(nt_normalize(nt_expand(a, shape), 2, dims, eps),
                                 nt_normalize(nt_expand(b, shape), 2, dims, eps));
    return nt_scope_end_keeping(scope, nt_sum(products, dims, false, NT_DTYPE_DEFAULT));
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
