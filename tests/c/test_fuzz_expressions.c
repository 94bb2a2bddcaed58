/* Each text is tried as a formula with its gradient, as an update, and as an einsum equation. */
#include "scratch.h"

static const char *const seeds[] = {
    "relu(x + y) * 2.5e-1 - n ** 2",
    "x > 0 && !(n == 3) ? lerp(x, y, K(0.5)) : -tanh(y) / pi",
    "(n << 63 | ~n ^ 9223372036854775807) // -1 % (n - n) >> 70 & h",
    "((((((((((((((((((((((((((((((((((clamp(h, -inf, nan)))))))))))))))))))))))))))))))))))",
    "t = x * n; x = lerp(x, y, .1); y = y - sqrt(abs(t));",
    "ij,j->i",
    "...a, A->A...",
};

static nt_tensor *counting(nt_ints shape, nt_dtype dtype) {
    nt_tensor *x = nt_empty(shape, (nt_options){dtype, NT_CPU});
    return nt_view(nt_arange(-2, nt_numel(x) - 2, 1, nt_options_of(x)), shape);
}

static void try_formula(const char *text) {
    nt_tensor *x = nt_requires_grad_(counting(NT_SHAPE(2, 3), NT_FLOAT32), true);
    nt_tensor *y = nt_requires_grad_(counting(NT_SHAPE(3), NT_FLOAT64), true);
    nt_tensor *n = counting(NT_SHAPE(3), NT_INT64), *h = counting(NT_SHAPE(3), NT_INT8);
    nt_tensor *result = nt_evaluate(text, "x y n h", NT_LIST(x, y, n, h));
    CHECK(!result == nt_failed() && nt_numel(result) <= nt_numel(x));
    if (nt_requires_grad(result)) nt_backward(nt_sum(result, NT_NO_INTS, false, NT_DTYPE_DEFAULT));
    if (nt_grad(x)) CHECK(nt_same_shape(nt_grad(x), x));
    nt_error_clear();
}

static void try_input(const char *data, size_t bytes) {
    const char *text = as_text(data, bytes);
    try_formula(text);
    nt_tensor *a = counting(NT_SHAPE(3, 3), NT_FLOAT32), *b = counting(NT_SHAPE(3), NT_FLOAT32);
    const nt_tensors lists[] = {NT_LIST(nt_neg(a)), NT_LIST(nt_abs(a))};
    nt_foreach_update(text, "n x y", NT_LIST(nt_integer(2)), lists, 2);
    nt_error_clear();
    nt_evaluate("1", text, NT_LIST(a, b));
    nt_error_clear();
    CHECK(!nt_einsum(text, NT_LIST(a, b)) == nt_failed());
}

#include "fuzz.h"
