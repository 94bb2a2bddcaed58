/* Complex arithmetic as formulas over the parts. Autograd sees only real ops and views, which
 * gives PyTorch's convention: a gradient is d/d(real) + i d/d(imaginary). */
#include "ops/composite/complex.h"

#include "ops/ops.h"

static bool is_complex(const nt_tensor *x) { return nt_dtype_of(x) == NT_COMPLEX64; }

static nt_tensor *part(nt_tensor *x, int index) {
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_select(nt_view_as_real(x), -1, index));
}

nt_tensor *nt_real(nt_tensor *x) {
    if (!nt_inputs_ok("real", x)) return NULL;
    return is_complex(x) ? part(x, 0) : nt_scope_hold(x);
}

nt_tensor *nt_imag(nt_tensor *x) {
    if (!nt_inputs_ok("imag", x)) return NULL;
    if (is_complex(x)) return part(x, 1);
    return nt_fail(NT_ERROR_DTYPE, "imag: got %s; pass a complex tensor",
                   nt_dtype_name(nt_dtype_of(x)));
}

nt_tensor *nt_complex(nt_tensor *real, nt_tensor *imaginary) {
    if (!nt_inputs_ok("complex", real, imaginary)) return NULL;
    if (nt_dtype_of(real) != NT_FLOAT32 || nt_dtype_of(imaginary) != NT_FLOAT32)
        return nt_fail(
            NT_ERROR_DTYPE,
            "complex: got %s and %s; pass float32, as complex64 is the only complex dtype",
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
    if (!is_complex(x)) return nt_real(x);
    const nt_scope scope = nt_scope_begin();
    return nt_scope_end_keeping(scope, nt_complex(nt_real(x), nt_neg(nt_imag(x))));
}

nt_tensor *nt_angle(nt_tensor *x) {
    const nt_scope scope = nt_scope_begin();
    if (is_complex(x)) return nt_scope_end_keeping(scope, nt_atan2(nt_imag(x), nt_real(x)));
    /* The sum turns -0 into 0, since only a negative number has the angle pi. */
    return nt_scope_end_keeping(scope, nt_atan2(nt_number(0), nt_add(x, nt_integer(0))));
}

#define POWER_SIZE "pow(a * a + b * b, c / 2) * exp(-d * atan2(b, a))"
#define POWER_ANGLE "c * atan2(b, a) + d * log(a * a + b * b == 0 ? 1 : a * a + b * b) / 2"

/* The operands are a + bi, c + di and e + fi. With no `imaginary`, the result is real. A formula
 * that `squares` the parts runs in float64, whose range holds the square of any float32. */
static const struct {
    const char *real, *imaginary;
    bool squares;
} formulas[NT_PRIMITIVE_COUNT] = {
    [NT_PRIMITIVE_identity] = {"a", "b", false},
    [NT_PRIMITIVE_neg] = {"-a", "-b", false},
    [NT_PRIMITIVE_abs] = {"a == 0 && b == 0 ? 0 : sqrt(a == 0 && b == 0 ? 1 : a * a + b * b)", NULL,
                          true},
    [NT_PRIMITIVE_exp] = {"exp(a) * cos(b)", "exp(a) * sin(b)", false},
    [NT_PRIMITIVE_log] = {"log(a * a + b * b) / 2", "atan2(b, a)", true},
    [NT_PRIMITIVE_sqrt] = {"sqrt(sqrt(a * a + b * b)) * cos(atan2(b, a) / 2)",
                           "sqrt(sqrt(a * a + b * b)) * sin(atan2(b, a) / 2)", true},
    [NT_PRIMITIVE_pow] = {POWER_SIZE " * cos(" POWER_ANGLE ")",
                          POWER_SIZE " * sin(" POWER_ANGLE ")", true},
    [NT_PRIMITIVE_square] = {"a * a - b * b", "2 * a * b", false},
    [NT_PRIMITIVE_reciprocal] = {"a / (a * a + b * b)", "-b / (a * a + b * b)", true},
    [NT_PRIMITIVE_add] = {"a + c", "b + d", false},
    [NT_PRIMITIVE_sub] = {"a - c", "b - d", false},
    [NT_PRIMITIVE_mul] = {"a * c - b * d", "a * d + b * c", false},
    [NT_PRIMITIVE_div] = {"(a * c + b * d) / (c * c + d * d)", "(b * c - a * d) / (c * c + d * d)",
                          true},
    [NT_PRIMITIVE_sign] = {"a / sqrt(a == 0 && b == 0 ? 1 : a * a + b * b)",
                           "b / sqrt(a == 0 && b == 0 ? 1 : a * a + b * b)", true},
    [NT_PRIMITIVE_isnan] = {"isnan(a) || isnan(b)", NULL, false},
    [NT_PRIMITIVE_isinf] = {"isinf(a) || isinf(b)", NULL, false},
    [NT_PRIMITIVE_isfinite] = {"isfinite(a) && isfinite(b)", NULL, false},
    [NT_PRIMITIVE_eq] = {"a == c && b == d", NULL, false},
    [NT_PRIMITIVE_ne] = {"a != c || b != d", NULL, false},
    [NT_PRIMITIVE_add_scaled] = {"a + c * e - d * f", "b + c * f + d * e", false},
    [NT_PRIMITIVE_where] = {"a != 0 ? c : e", "a != 0 ? d : f", false},
};

static nt_tensor *evaluate_part(nt_primitive primitive, const char *formula, nt_tensors parts) {
    const char *names = (const char *[]){"a b", "a b c d", "a b c d e f"}[parts.count / 2 - 1];
    return formulas[primitive].squares
               ? nt_evaluate_as(NT_FLOAT64, NT_FLOAT32, formula, names, parts)
               : nt_evaluate(formula, names, parts);
}

/* A real factor or divisor acts on each part alone, so that infinity never meets its zero. */
static nt_tensor *scale_parts(nt_primitive primitive, nt_tensor *const *parts,
                              bool real_comes_first) {
    nt_tensor *const *z = parts + 2 * real_comes_first, *factor = parts[real_comes_first ? 0 : 2];
    return nt_complex(nt_pointwise(primitive, NT_LIST(z[0], factor), NULL),
                      nt_pointwise(primitive, NT_LIST(z[1], factor), NULL));
}

nt_tensor *nt_complex_pointwise(const char *op, nt_primitive primitive, nt_tensors operands,
                                nt_tensor *out) {
    if (!formulas[primitive].real)
        return nt_fail(NT_ERROR_UNSUPPORTED,
                       "%s: it does not take complex64; work on the parts, real and imag", op);
    if (out && formulas[primitive].imaginary && !is_complex(out))
        return nt_fail(NT_ERROR_DTYPE, "%s: a complex result cannot be stored as %s", op,
                       nt_dtype_name(nt_dtype_of(out)));
    const nt_scope scope = nt_scope_begin();
    nt_tensor *parts[6];
    for (size_t i = 0; i < (size_t)operands.count; i++) {
        nt_tensor *x = operands.items[i];
        if (x == out && nt_grad_enabled())
            x = nt_clone(x, NT_PRESERVE_FORMAT); /* it may be saved */
        parts[2 * i] = is_complex(x) ? nt_real(x) : nt_cast(x, NT_FLOAT32);
        parts[2 * i + 1] = is_complex(x) ? nt_imag(x) : nt_number(0);
    }
    const nt_tensors all_parts = {parts, 2 * operands.count};
    nt_tensor *y;
    if (primitive == NT_PRIMITIVE_mul && !is_complex(operands.items[0])) {
        y = scale_parts(primitive, parts, true);
    } else if ((primitive == NT_PRIMITIVE_mul || primitive == NT_PRIMITIVE_div) &&
               !is_complex(operands.items[1])) {
        y = scale_parts(primitive, parts, false);
    } else {
        y = evaluate_part(primitive, formulas[primitive].real, all_parts);
        if (formulas[primitive].imaginary)
            y = nt_complex(y, evaluate_part(primitive, formulas[primitive].imaginary, all_parts));
    }
    return nt_scope_end_keeping(scope, out ? nt_copy_(out, y, false) : y);
}

nt_tensor *nt_complex_reduce(nt_linear_reduction *reduce, nt_tensor *x, nt_ints dims, bool keepdim,
                             nt_dtype dtype) {
    const nt_scope scope = nt_scope_begin();
    x = nt_cast(x, NT_COMPLEX64);
    nt_tensor *real = reduce(nt_real(x), dims, keepdim, NT_FLOAT32);
    nt_tensor *y = nt_complex(real, reduce(nt_imag(x), dims, keepdim, NT_FLOAT32));
    return nt_scope_end_keeping(scope, dtype == NT_DTYPE_DEFAULT ? y : nt_cast(y, dtype));
}

nt_tensor *nt_complex_matmul(nt_tensor *a, nt_tensor *b) {
    const nt_scope scope = nt_scope_begin();
    const nt_modes modes = nt_suspend_modes(nt_grad_enabled()); /* the parts must stay float32 */
    nt_tensor *real = nt_sub(nt_matmul(nt_real(a), nt_real(b)), nt_matmul(nt_imag(a), nt_imag(b)));
    nt_tensor *imaginary =
        nt_add(nt_matmul(nt_real(a), nt_imag(b)), nt_matmul(nt_imag(a), nt_real(b)));
    nt_thread_modes = modes;
    return nt_scope_end_keeping(scope, nt_complex(real, imaginary));
}
