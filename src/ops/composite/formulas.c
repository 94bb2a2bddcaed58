/* Pointwise ops that are one formula over the primitives, and so one kernel. */

#include <math.h>
#include <string.h>

#include "ops/ops.h"

/* A part of a formula that sees one operand alone would have a dtype of its own. So each becomes
 * a tensor of the result's; the clone of a number is a 0-d tensor. */
static nt_tensor *as_float(nt_tensor *x, nt_dtype result) {
    return nt_cast(x->is_number ? nt_clone(x, NT_PRESERVE_FORMAT) : x,
                   nt_kind_of(result) >= NT_KIND_FLOAT ? result : nt_default_dtype());
}

static nt_tensor *evaluate(const char *op, const char *formula, bool as_floats,
                           nt_tensors operands) {
    if (!nt_all_present(op, operands)) return NULL;
    nt_tensor *promoted[] = {operands.items[0], operands.items[operands.count - 1]};
    const bool is_analytic = !strcmp(op, "sinc") || !strcmp(op, "ldexp");
    if (!is_analytic && (!nt_check_real(op, promoted[0]) || !nt_check_real(op, promoted[1])))
        return NULL;
    const nt_scope scope = nt_scope_begin();
    for (int i = 0; as_floats && i < operands.count; i++)
        promoted[i] = as_float(promoted[i], nt_result_type(operands));
    const char *names = operands.count == 1 ? "a" : "a b";
    return nt_scope_end_keeping(
        scope, nt_evaluate(formula, names, (nt_tensors){promoted, operands.count}));
}

#define DEFINE_UNARY(name, as_floats, formula) \
    nt_tensor *nt_##name(nt_tensor *a) { return evaluate(#name, formula, as_floats, NT_LIST(a)); }
#define DEFINE_BINARY(name, as_floats, formula)                    \
    nt_tensor *nt_##name(nt_tensor *a, nt_tensor *b) {             \
        return evaluate(#name, formula, as_floats, NT_LIST(a, b)); \
    }
NT_UNARY_FORMULAS(DEFINE_UNARY)
NT_BINARY_FORMULAS(DEFINE_BINARY)

nt_tensor *nt_addcmul(nt_tensor *x, nt_tensor *a, nt_tensor *b, nt_tensor *value) {
    return nt_evaluate("x + value * a * b", "x a b value", NT_LIST(x, a, b, value));
}

nt_tensor *nt_addcdiv(nt_tensor *x, nt_tensor *a, nt_tensor *b, nt_tensor *value) {
    if (nt_inputs_ok("addcdiv", a, b) &&
        nt_kind_of(nt_result_type(NT_LIST(a, b))) <= NT_KIND_INTEGER)
        return nt_fail(NT_ERROR_DTYPE,
                       "addcdiv: it does not divide integers; convert one to floats");
    return nt_evaluate("x + value * a / b", "x a b value", NT_LIST(x, a, b, value));
}

nt_tensor *nt_nan_to_num(nt_tensor *x, nt_tensor *nan, nt_tensor *posinf, nt_tensor *neginf) {
    if (!nt_inputs_ok("nan_to_num", x)) return NULL;
    if (nt_is_complex(x)) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *pairs = nt_nan_to_num(nt_view_as_real(x), nan, posinf, neginf);
        return nt_scope_end_keeping(scope, nt_view_as_complex(pairs));
    }
    if (!nt_dtype_is_float(nt_dtype_of(x))) return nt_clone(x, NT_PRESERVE_FORMAT);
    const nt_scope scope = nt_scope_begin();
    const double largest = nt_largest_finite(nt_dtype_of(x));
    const nt_tensors operands =
        NT_LIST(x, nan ? nan : nt_number(0), posinf ? posinf : nt_number(largest),
                neginf ? neginf : nt_number(-largest));
    return nt_scope_end_keeping(
        scope, nt_evaluate("isnan(x) ? missing : isinf(x) && x > 0 ? high : isinf(x) ? low : x",
                           "x missing high low", operands));
}

nt_tensor *nt_round_to(nt_tensor *x, int64_t decimals) {
    const nt_scope scope = nt_scope_begin();
    /* A power of ten is exact where its reciprocal is not. */
    nt_tensor *scale = nt_number(pow(10, fabs((double)decimals)));
    const char *formula = decimals < 0 ? "round(x / scale) * scale" : "round(x * scale) / scale";
    return nt_scope_end_keeping(scope, nt_evaluate(formula, "x scale", NT_LIST(x, scale)));
}

nt_tensor *nt_isclose(nt_tensor *a, nt_tensor *b, double rtol, double atol, bool equal_nan) {
    if (!nt_inputs_ok("isclose", a, b)) return NULL;
    if (nt_dtype_of(a) != nt_dtype_of(b))
        return nt_fail(NT_ERROR_DTYPE, "isclose: got %s and %s; cast them to one dtype",
                       nt_dtype_name(nt_dtype_of(a)), nt_dtype_name(nt_dtype_of(b)));
    if (!(rtol >= 0 && atol >= 0))
        return nt_fail(NT_ERROR_RUNTIME,
                       "isclose: got rtol=%g and atol=%g; pass 0 or more for each", rtol, atol);
    const nt_scope scope = nt_scope_begin();
    if (nt_is_complex(a)) {
        nt_tensor *same = nt_eq(a, b);
        if (equal_nan) same = nt_logical_or(same, nt_logical_and(nt_ne(a, a), nt_ne(b, b)));
        nt_tensor *within =
            nt_evaluate("isfinite(gap) && gap <= atol + rtol * size", "gap size rtol atol",
                        NT_LIST(nt_abs(nt_sub(a, b)), nt_abs(b), nt_number(rtol), nt_number(atol)));
        return nt_scope_end_keeping(scope, nt_logical_or(same, within));
    }
    if (!nt_dtype_is_float(nt_dtype_of(a))) {
        a = nt_cast(a, NT_FLOAT64);
        b = nt_cast(b, NT_FLOAT64);
    }
    const nt_tensors operands =
        NT_LIST(a, b, nt_number(rtol), nt_number(atol), nt_number(equal_nan));
    return nt_scope_end_keeping(
        scope, nt_evaluate("a == b || (nans != 0 && isnan(a) && isnan(b)) || "
                           "(isfinite(a - b) && abs(a - b) <= atol + rtol * abs(b))",
                           "a b rtol atol nans", operands));
}

static bool all_true(nt_scope scope, nt_tensor *flags) {
    const bool result = nt_item_integer(nt_all(flags, NT_NO_INTS, false)) != 0;
    nt_scope_end(scope);
    return result;
}

bool nt_allclose(nt_tensor *a, nt_tensor *b, double rtol, double atol, bool equal_nan) {
    const nt_scope scope = nt_scope_begin();
    return all_true(scope, nt_isclose(a, b, rtol, atol, equal_nan));
}

bool nt_equal(nt_tensor *a, nt_tensor *b) {
    if (!nt_inputs_ok("equal", a, b) || !nt_same_shape(a, b)) return false;
    const nt_scope scope = nt_scope_begin();
    return all_true(scope, nt_eq(a, b));
}

nt_tensor *nt_cosine_window(int64_t length, bool periodic, double a, double b, double c,
                            nt_options options) {
    if (length <= 1) return nt_ones(NT_SHAPE(length), options);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *step = nt_number(2 * acos(-1) / (double)(periodic ? length : length - 1));
    nt_tensor *positions = nt_arange(0, length, 1, (nt_options){NT_FLOAT64, options.device});
    nt_tensor *y = nt_evaluate("a - b * cos(i * step) + c * cos(2 * i * step)", "i step a b c",
                               NT_LIST(positions, step, nt_number(a), nt_number(b), nt_number(c)));
    return nt_scope_end_keeping(scope,
                                nt_cast(y, options.dtype ? options.dtype : nt_default_dtype()));
}
