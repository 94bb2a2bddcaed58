/* Complex arithmetic as formulas over the parts. Autograd sees only real ops and views, which
 * gives PyTorch's convention: a gradient is d/d(real) + i d/d(imaginary). */
#include "ops/composite/complex.h"

#include "ops/ops.h"

static nt_tensor *part(nt_tensor *x, int index) {
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_select(nt_view_as_real(x), -1, index));
}

nt_tensor *nt_real(nt_tensor *x) {
    if (!nt_inputs_ok("real", x)) return NULL;
    return nt_is_complex(x) ? part(x, 0) : nt_scope_hold(x);
}

nt_tensor *nt_imag(nt_tensor *x) {
    if (!nt_inputs_ok("imag", x)) return NULL;
    if (nt_is_complex(x)) return part(x, 1);
    return nt_fail(NT_ERROR_DTYPE, "imag: got %s; pass a complex tensor",
                   nt_dtype_name(nt_dtype_of(x)));
}

nt_tensor *nt_complex(nt_tensor *real, nt_tensor *imaginary) {
    if (!nt_inputs_ok("complex", real, imaginary)) return NULL;
    const nt_dtype dtype = nt_real_dtype(nt_complex_dtype(nt_dtype_of(real)));
    if (nt_dtype_of(real) != dtype || nt_dtype_of(imaginary) != dtype)
        return nt_fail(NT_ERROR_DTYPE, "complex: got %s and %s; pass both as float32 or as float64",
                       nt_dtype_name(nt_dtype_of(real)), nt_dtype_name(nt_dtype_of(imaginary)));
    const nt_scope scope = nt_scope_begin();
    nt_tensor *pairs = nt_stack(nt_broadcast_tensors(NT_LIST(real, imaginary)), -1);
    return nt_scope_end_keeping(scope, nt_view_as_complex(nt_contiguous(pairs)));
}

nt_tensor *nt_polar(nt_tensor *magnitude, nt_tensor *angle) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *real = nt_evaluate("r * cos(t)", "r t", NT_LIST(magnitude, angle));
    nt_tensor *imaginary = nt_evaluate("r * sin(t)", "r t", NT_LIST(magnitude, angle));
    return nt_scope_end_keeping(scope, nt_complex(real, imaginary));
}

nt_tensor *nt_conj(nt_tensor *x) {
    if (!nt_is_complex(x)) return nt_real(x);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_complex(nt_real(x), nt_neg(nt_imag(x))));
}

nt_tensor *nt_angle(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    if (nt_is_complex(x)) return nt_scope_end_keeping(scope, nt_atan2(nt_imag(x), nt_real(x)));
    const char *formula = "isnan(x) ? x : x < 0 ? sign(x) * -3.141592653589793 : 0";
    return nt_scope_end_keeping(scope, nt_evaluate(formula, "x", NT_LIST(x)));
}

nt_tensor *nt_complex_reduce(nt_linear_reduction *reduce, nt_tensor *x, nt_ints dims, bool keepdim,
                             nt_dtype dtype) {
    const nt_scope scope = nt_scope_begin();
    x = nt_cast(x, nt_complex_dtype(dtype ? dtype : nt_dtype_of(x)));
    nt_tensor *real = reduce(nt_real(x), dims, keepdim, NT_DTYPE_DEFAULT);
    nt_tensor *y = nt_complex(real, reduce(nt_imag(x), dims, keepdim, NT_DTYPE_DEFAULT));
    return nt_scope_end_keeping(scope, dtype == NT_DTYPE_DEFAULT ? y : nt_cast(y, dtype));
}

/* The two halves are multiplied until one value is left, so that nothing divides by a zero. */
static nt_tensor *product_along(nt_tensor *x, int dim) {
    if (nt_size(x, dim) == 0)
        return nt_add(nt_sum(x, NT_INTS(dim), true, NT_DTYPE_DEFAULT), nt_integer(1));
    for (int64_t count; (count = nt_size(x, dim)) > 1;) {
        const int64_t half = count / 2;
        nt_tensor *pairs = nt_mul(nt_narrow(x, dim, 0, half), nt_narrow(x, dim, half, half));
        x = count % 2 ? nt_cat(NT_LIST(pairs, nt_narrow(x, dim, count - 1, 1)), dim) : pairs;
    }
    return x;
}

nt_tensor *nt_complex_prod(nt_tensor *x, nt_ints dims, bool keepdim, nt_dtype dtype) {
    if (!nt_inputs_ok("prod", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const uint32_t mask = nt_dim_mask("prod", dims, nt_ndim(x));
    x = nt_cast(x, nt_complex_dtype(dtype ? dtype : nt_dtype_of(x)));
    for (int d = nt_ndim(x) - 1; d >= 0; d--) {
        if (!(mask >> d & 1)) continue;
        x = product_along(x, d);
        if (!keepdim) x = nt_select(x, d, 0);
    }
    return nt_scope_end_keeping(scope, nt_cast(nt_clone(x, NT_CONTIGUOUS_FORMAT), dtype));
}

/* Each odd position is a running product of neighbouring pairs, and each even one follows. */
static nt_tensor *running_products(nt_tensor *x, int64_t dim) {
    nt_tensor *y = nt_clone(x, NT_CONTIGUOUS_FORMAT);
    const int64_t count = nt_ndim(x) ? nt_size(x, dim) : 1;
    if (count < 2) return y;
    nt_tensor *odd = running_products(
        nt_mul(nt_slice(x, dim, 0, count - 1, 2), nt_slice(x, dim, 1, count, 2)), dim);
    nt_copy_(nt_slice(y, dim, 1, count, 2), odd, false);
    nt_tensor *even =
        nt_mul(nt_narrow(odd, dim, 0, (count - 1) / 2), nt_slice(x, dim, 2, count, 2));
    nt_copy_(nt_slice(y, dim, 2, count, 2), even, false);
    return nt_unwritten(y);
}

nt_tensor *nt_complex_scan(nt_tensor *x, int64_t dim, nt_dtype dtype, bool multiplies) {
    const nt_scope scope = nt_scope_begin();
    nt_dim_index(multiplies ? "cumprod" : "cumsum", dim, nt_ndim(x));
    x = nt_cast(x, nt_complex_dtype(dtype ? dtype : nt_dtype_of(x)));
    nt_tensor *y = multiplies ? running_products(x, dim)
                              : nt_complex(nt_cumsum(nt_real(x), dim, NT_DTYPE_DEFAULT),
                                           nt_cumsum(nt_imag(x), dim, NT_DTYPE_DEFAULT));
    return nt_scope_end_keeping(scope, nt_cast(y, dtype));
}

nt_tensor *nt_complex_matmul(nt_tensor *a, nt_tensor *b) {
    const nt_scope scope = nt_scope_begin();
    const nt_modes modes =
        nt_suspend_modes(nt_grad_enabled()); /* the parts must keep their dtype */
    nt_tensor *real = nt_sub(nt_matmul(nt_real(a), nt_real(b)), nt_matmul(nt_imag(a), nt_imag(b)));
    nt_tensor *imaginary =
        nt_add(nt_matmul(nt_real(a), nt_imag(b)), nt_matmul(nt_imag(a), nt_real(b)));
    nt_thread_modes = modes;
    return nt_scope_end_keeping(scope, nt_complex(real, imaginary));
}
