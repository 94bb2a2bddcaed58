/* The pointwise primitives on complex numbers, as formulas over the parts. */
#include <string.h>

#include "expr/builder.h"
#include "ops/composite/complex.h"
#include "ops/ops.h"

/* The operands are a + bi, c + di and e + fi. A formula may also name these, which are computed
 * only if it does:
 *
 *   R, T   the size and the angle of the first operand
 *   U      a power of two that brings the last operand near 1, so that its squares stay in range */
enum { SIZE = 6, ANGLE, UNIT, NAME_COUNT };
static const char NAMES[] = "a b c d e f R T U";

typedef struct {
    const char *real, *imaginary; /* with no `imaginary`, the result is real or bool */
    /* The parts change places before and after, which makes sin of sinh and atan of atanh. */
    bool mirrored;
    /* Unless 0, c + di is sqrt(roots * (1 - z)) and e + fi is sqrt(1 + z). These are Kahan's forms
     * of the inverse functions, which take the right side of each branch cut. */
    int roots;
} formula;

#define SQUARES(x, y) "(square(" x " * U) + square(" y " * U))"
#define IS_ZERO(x, y) "(" x " == 0 && " y " == 0)"
#define HALF_ROOT "sqrt((a < 0 ? -a : a) / 2 + R / 2)"
#define SIDE "(b < 0 || 1 / b < 0 ? -1 : 1)"
#define POWER_SIZE "pow(R, c) * exp(-d * T)"
#define POWER_ANGLE "(c * T + d * log(R == 0 ? 1 : R))"
#define DECAY "exp(a < 0 ? a : -a)"
#define SIGMOID_DIVISOR "(square(1 + " DECAY " * cos(b)) + square(" DECAY " * sin(b)))"
#define TANH_DIVISOR "(1 + square(tanh(a) * tan(b)))"

#define SINH .real = "sinh(a) * cos(b)", .imaginary = "cosh(a) * sin(b)"
#define TANH                                                  \
    .real = "tanh(a) * (1 + square(tan(b))) / " TANH_DIVISOR, \
    .imaginary = "4 * sigmoid(2 * a) * sigmoid(-2 * a) * tan(b) / " TANH_DIVISOR
#define ASIN .real = "atan2(a, c * e - d * f)", .imaginary = "asinh(c * f - d * e)", .roots = 1
#define ATANH                                                        \
    .real = "(a < 0 ? -0.25 : 0.25) * log1p(4 * (a < 0 ? -a : a) / " \
            "(square(1 - (a < 0 ? -a : a)) + b * b))",               \
    .imaginary = "atan2(2 * b, (1 - a) * (1 + a) - b * b) / 2"
#define PARTS(real_part, imaginary_part) \
    { .real = (real_part), .imaginary = (imaginary_part) }

static const formula formulas[NT_PRIMITIVE_COUNT] = {
    [NT_PRIMITIVE_identity] = PARTS("a", "b"),
    [NT_PRIMITIVE_neg] = PARTS("-a", "-b"),
    [NT_PRIMITIVE_abs] = {.real = IS_ZERO("a", "b") " ? 0 : sqrt(" IS_ZERO(
                              "a", "b") " ? 1 : " SQUARES("a", "b") ") / U"},
    [NT_PRIMITIVE_sign] =
        PARTS("R == 0 ? 0 : a / (R == 0 ? 1 : R)", "R == 0 ? 0 : b / (R == 0 ? 1 : R)"),
    [NT_PRIMITIVE_square] = PARTS("a * a - b * b", "2 * a * b"),
    [NT_PRIMITIVE_reciprocal] =
        PARTS("a * U / " SQUARES("a", "b") " * U", "-b * U / " SQUARES("a", "b") " * U"),
    [NT_PRIMITIVE_sqrt] =
        PARTS("a < 0 ? " SIDE " * b / (2 * " HALF_ROOT ") : " HALF_ROOT,
              "a < 0 ? " SIDE " * " HALF_ROOT " : b / (R == 0 ? 1 : 2 * " HALF_ROOT ")"),
    [NT_PRIMITIVE_rsqrt] = PARTS("rsqrt(R) * cos(T / 2)", "-rsqrt(R) * sin(T / 2)"),
    [NT_PRIMITIVE_exp] =
        PARTS("exp(a) * cos(b)", "(b == 0 && isinf(exp(a)) ? 1 : exp(a)) * sin(b)"),
    [NT_PRIMITIVE_exp2] =
        PARTS("exp2(a) * cos(b * 0.6931471805599453)", "exp2(a) * sin(b * 0.6931471805599453)"),
    [NT_PRIMITIVE_expm1] = PARTS("expm1(a) * cos(b) - 2 * square(sin(b / 2))", "exp(a) * sin(b)"),
    [NT_PRIMITIVE_log] = PARTS("log(R)", "T"),
    [NT_PRIMITIVE_log2] = PARTS("log2(R)", "T / 0.6931471805599453"),
    [NT_PRIMITIVE_log10] = PARTS("log10(R)", "T / 2.302585092994046"),
    [NT_PRIMITIVE_log1p] = PARTS("R < 0.5 ? log1p(a * (2 + a) + b * b) / 2 : log1p(R) + "
                                 "log(square((1 + a) / (1 + R)) + square(b / (1 + R))) / 2",
                                 "atan2(b, 1 + a)"),
    [NT_PRIMITIVE_sinh] = {SINH},
    [NT_PRIMITIVE_sin] = {SINH, .mirrored = true},
    [NT_PRIMITIVE_cosh] = PARTS("cosh(a) * cos(b)", "sinh(a) * sin(b)"),
    [NT_PRIMITIVE_cos] = PARTS("cos(a) * cosh(b)", "-sin(a) * sinh(b)"),
    [NT_PRIMITIVE_tanh] = {TANH},
    [NT_PRIMITIVE_tan] = {TANH, .mirrored = true},
    [NT_PRIMITIVE_asin] = {ASIN},
    [NT_PRIMITIVE_asinh] = {ASIN, .mirrored = true},
    [NT_PRIMITIVE_acos] = {.real = "2 * atan2(c, e)",
                           .imaginary = "asinh(d * e - c * f)",
                           .roots = 1},
    [NT_PRIMITIVE_acosh] = {.real = "asinh(c * e + d * f)",
                            .imaginary = "2 * atan2(d, e)",
                            .roots = -1},
    [NT_PRIMITIVE_atanh] = {ATANH},
    [NT_PRIMITIVE_atan] = {ATANH, .mirrored = true},
    [NT_PRIMITIVE_sigmoid] =
        PARTS("((a < 0 ? square(" DECAY ") : 1) + " DECAY " * cos(b)) / " SIGMOID_DIVISOR,
              DECAY " * sin(b) / " SIGMOID_DIVISOR),
    [NT_PRIMITIVE_isnan] = {.real = "isnan(a) || isnan(b)"},
    [NT_PRIMITIVE_isinf] = {.real = "isinf(a) || isinf(b)"},
    [NT_PRIMITIVE_isfinite] = {.real = "isfinite(a) && isfinite(b)"},
    [NT_PRIMITIVE_logical_not] = {.real = IS_ZERO("a", "b")},
    [NT_PRIMITIVE_add] = PARTS("a + c", "b + d"),
    [NT_PRIMITIVE_sub] = PARTS("a - c", "b - d"),
    [NT_PRIMITIVE_mul] = PARTS("a * c - b * d", "a * d + b * c"),
    [NT_PRIMITIVE_div] = PARTS(
        "(" IS_ZERO("c", "d") " ? a : a * (c * U) + b * (d * U)) / " SQUARES("c", "d") " * U",
        "(" IS_ZERO("c", "d") " ? b : b * (c * U) - a * (d * U)) / " SQUARES("c", "d") " * U"),
    [NT_PRIMITIVE_pow] = PARTS(POWER_SIZE " * cos" POWER_ANGLE, POWER_SIZE " * sin" POWER_ANGLE),
    [NT_PRIMITIVE_eq] = {.real = "a == c && b == d"},
    [NT_PRIMITIVE_ne] = {.real = "a != c || b != d"},
    [NT_PRIMITIVE_logical_and] = {.real = "!" IS_ZERO("a", "b") " && !" IS_ZERO("c", "d")},
    [NT_PRIMITIVE_logical_or] = {.real = "!" IS_ZERO("a", "b") " || !" IS_ZERO("c", "d")},
    [NT_PRIMITIVE_logical_xor] = {.real = IS_ZERO("a", "b") " != " IS_ZERO("c", "d")},
    [NT_PRIMITIVE_where] = PARTS("a != 0 ? c : e", "a != 0 ? d : f"),
    [NT_PRIMITIVE_add_scaled] = PARTS("a + c * e - d * f", "b + c * f + d * e"),
    [NT_PRIMITIVE_lerp] = PARTS("lerp(a, c, e) - f * (d - b)", "lerp(b, d, e) + f * (c - a)"),
};

/* A real factor or divisor acts on each part alone, so that infinity never meets its zero. */
static const formula real_times = PARTS("a * c", "a * d"), times_real = PARTS("a * c", "b * c"),
                     over_real = PARTS("a / c", "b / c");

static const formula *formula_for(nt_primitive primitive, nt_tensors operands) {
    if (primitive != NT_PRIMITIVE_mul && primitive != NT_PRIMITIVE_div) return &formulas[primitive];
    if (!nt_is_complex(operands.items[1]))
        return primitive == NT_PRIMITIVE_mul ? &times_real : &over_real;
    return primitive == NT_PRIMITIVE_mul && !nt_is_complex(operands.items[0])
               ? &real_times
               : &formulas[primitive];
}

static bool mentions(const formula *f, char name) {
    return strchr(f->real, name) || (f->imaginary && strchr(f->imaginary, name));
}

static nt_tensor *unit_for(nt_tensor *const *parts) {
    nt_tensor *largest = nt_evaluate("maximum(abs(a), abs(b))", "a b",
                                     NT_LIST(nt_detach(parts[0]), nt_detach(parts[1])));
    return nt_evaluate("isfinite(m) ? exp2(-clamp(floor(log2(m)), -1000, 1000)) : 1", "m",
                       NT_LIST(largest));
}

static void add_roots(nt_tensor **parts, int sign) {
    nt_tensor *a = parts[0], *b = parts[1], *one = nt_integer(1);
    nt_tensor *first =
        sign > 0 ? nt_complex(nt_sub(one, a), nt_neg(b)) : nt_complex(nt_sub(a, one), b);
    nt_tensor *roots[] = {nt_sqrt(first), nt_sqrt(nt_complex(nt_add(one, a), b))};
    for (size_t i = 0; i < 2; i++) {
        parts[2 * i + 2] = nt_real(roots[i]);
        parts[2 * i + 3] = nt_imag(roots[i]);
    }
}

static nt_tensor *evaluate(const formula *f, nt_tensors operands) {
    const nt_dtype dtype = nt_real_dtype(nt_result_type(operands));
    nt_tensor *parts[NAME_COUNT], *zero = nt_number(0);
    for (int i = 0; i < NAME_COUNT; i++) parts[i] = zero;
    for (size_t i = 0; i < (size_t)operands.count; i++) {
        nt_tensor *x = operands.items[i];
        parts[2 * i + f->mirrored] = nt_cast(nt_real(x), dtype);
        if (nt_is_complex(x)) parts[2 * i + !f->mirrored] = nt_cast(nt_imag(x), dtype);
    }
    if (f->roots) add_roots(parts, f->roots);
    if (mentions(f, 'R'))
        parts[SIZE] = nt_cast(nt_abs(nt_cast(operands.items[0], nt_complex_dtype(dtype))), dtype);
    if (mentions(f, 'T')) parts[ANGLE] = nt_atan2(parts[1], parts[0]);
    /* float32 needs no unit, since float64 holds the square of any. */
    const nt_dtype compute = mentions(f, 'U') ? NT_FLOAT64 : NT_DTYPE_DEFAULT;
    if (compute)
        parts[UNIT] =
            dtype == compute ? unit_for(&parts[2 * (size_t)operands.count - 2]) : nt_number(1);
    const nt_tensors all = {parts, NAME_COUNT};
    const nt_dtype result = compute || f->imaginary ? dtype : NT_DTYPE_DEFAULT;
    nt_tensor *first = nt_evaluate_as(compute, result, f->real, NAMES, all);
    if (!f->imaginary) return first;
    nt_tensor *second = nt_evaluate_as(compute, result, f->imaginary, NAMES, all);
    return f->mirrored ? nt_complex(second, first) : nt_complex(first, second);
}

/* Small constant powers are exact as products and roots. NULL for any other. */
static nt_tensor *cheap_power(nt_tensor *z, nt_tensor *exponent) {
    if (!exponent->is_number || nt_is_complex(exponent)) return NULL;
    const double power = nt_item(exponent);
    if (power == 0.5) return nt_sqrt(z);
    if (power == -1) return nt_reciprocal(z);
    if (power == 1) return nt_identity(z);
    if (power == 2) return nt_square(z);
    if (power == -2) return nt_square(nt_reciprocal(z));
    return power == 3 ? nt_mul(nt_square(z), z) : NULL;
}

/* A sum, a difference or a negation of complex tensors is the same op on their pairs of parts,
 * which lie side by side. NULL for any other op, and for operands that need promotion or
 * broadcasting. */
static nt_tensor *on_pairs(nt_primitive primitive, nt_tensors operands) {
    if (primitive != NT_PRIMITIVE_add && primitive != NT_PRIMITIVE_sub &&
        primitive != NT_PRIMITIVE_neg)
        return NULL;
    nt_tensor *pairs[2] = {0};
    for (int i = 0; i < operands.count; i++) {
        nt_tensor *x = operands.items[i];
        if (!nt_is_complex(x) || !nt_ndim(x) || nt_dtype_of(x) != nt_dtype_of(operands.items[0]) ||
            !nt_same_shape(x, operands.items[0]))
            return NULL;
        pairs[i] = nt_view_as_real(x);
    }
    nt_tensor *y = nt_pointwise(primitive, (nt_tensors){pairs, operands.count}, NULL);
    return nt_view_as_complex(nt_contiguous(y));
}

nt_tensor *nt_complex_pointwise(const char *op, nt_primitive primitive, nt_tensors operands,
                                nt_tensor *out) {
    const formula *f = formula_for(primitive, operands);
    if (!f->real)
        return nt_fail(
            NT_ERROR_UNSUPPORTED,
            "%s: it is not supported for complex inputs; work on the parts, real and imag", op);
    if (out && f->imaginary && !nt_is_complex(out))
        return nt_fail(NT_ERROR_DTYPE, "%s: a complex result can't be cast to the output's %s", op,
                       nt_dtype_name(nt_dtype_of(out)));
    const nt_scope scope = nt_scope_begin();
    nt_tensor *in[3] = {0};
    for (int i = 0; i < operands.count; i++) {
        nt_tensor *x = operands.items[i];
        const bool may_be_saved = x == out && nt_grad_enabled();
        in[i] = may_be_saved ? nt_clone(x, NT_PRESERVE_FORMAT) : x;
    }
    nt_tensor *y = primitive == NT_PRIMITIVE_pow && !nt_failed() ? cheap_power(in[0], in[1]) : NULL;
    if (!y && !nt_failed()) y = on_pairs(primitive, (nt_tensors){in, operands.count});
    if (!y && !nt_failed()) y = evaluate(f, (nt_tensors){in, operands.count});
    return nt_scope_end_keeping(scope, out ? nt_copy_(out, y, false) : y);
}

static nt_tensor *cast_parts(nt_tensor *x, nt_dtype dtype) {
    return nt_cast(x, dtype && nt_is_complex(x) ? nt_complex_dtype(dtype) : dtype);
}

static nt_tensor *run_step(const nt_builder *builder, int index, nt_tensor *const *values) {
    const nt_expr_node *node = &builder->nodes[index];
    if (node->kind == NT_NODE_CONSTANT)
        return node->dtype == NT_FLOAT64 ? nt_number(node->value.real)
                                         : nt_integer(node->value.integer);
    /* Arithmetic on numbers alone keeps a double's digits, and gives a number again. */
    const bool of_numbers = builder->ranks[index] == NT_RANK_NUMBER;
    nt_tensor *arguments[NT_SLOT_Y];
    const int count = nt_primitives[node->primitive].arity;
    for (int i = 0; i < count; i++) {
        nt_tensor *x = values[node->arguments[i]];
        arguments[i] = of_numbers ? nt_clone(x, NT_PRESERVE_FORMAT) : x;
    }
    if (node->primitive == NT_PRIMITIVE_identity && node->dtype == NT_BOOL)
        return nt_cast(arguments[0], NT_BOOL);
    nt_tensor *y = nt_pointwise(node->primitive, (nt_tensors){arguments, count}, NULL);
    if (!of_numbers) return y;
    if (nt_is_complex(y)) return nt_complex_number(nt_item(nt_real(y)), nt_item(nt_imag(y)));
    return nt_dtype_is_float(nt_dtype_of(y)) ? nt_number(nt_item(y)) : y;
}

nt_tensor *nt_complex_evaluate(nt_dtype compute, nt_dtype result, const char *text,
                               const char *names, nt_tensors operands) {
    nt_names bound;
    if (!nt_names_init(&bound, "evaluate", names, operands.count)) return NULL;
    nt_builder builder;
    nt_builder_init(&builder, "evaluate");
    for (int i = 0; i < operands.count; i++) {
        const nt_tensor *x = operands.items[i];
        nt_builder_input(&builder, nt_real_dtype(nt_dtype_of(x)), nt_rank_of(x));
    }
    const int last = nt_parse_formula(&builder, text, &bound);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *values[NT_EXPR_MAX_NODES] = {0};
    for (int i = 0; i < operands.count && !nt_failed(); i++) {
        nt_tensor *x = operands.items[i];
        values[i] = x->is_number ? x : cast_parts(x, compute);
    }
    for (int i = operands.count; i <= last && !nt_failed(); i++)
        values[i] = run_step(&builder, i, values);
    nt_tensor *y = cast_parts(values[last], result);
    /* As with real operands, the result is new and has the shape that all broadcast to. */
    const nt_ints shape = nt_broadcast_shape(operands);
    if (last < operands.count || !nt_same_ints(nt_shape(y), shape))
        y = nt_clone(nt_expand(y, shape), NT_CONTIGUOUS_FORMAT);
    return nt_scope_end_keeping(scope, y);
}
