/* Pointwise ops. A primitive is one entry of the tables below, and its formula is its contract.
 *
 * It gives nt_NAME(a, ...), which broadcasts and promotes as PyTorch does, and nt_NAME_(a, ...),
 * which writes the result into `a` and returns it. Pass numbers through nt_number or nt_integer.
 * The CPU loop, the CUDA kernel, the gradient and the Python names all come from that entry.
 *
 * A formula is C, CUDA and the language of nt_evaluate at once. The operands are a, b and c; y is
 * the result and g its gradient. K() makes a literal of the type computed in: float for float32
 * and narrower, double, or int64_t for all integers and bool. A function that a formula calls is
 * itself a primitive, and each back end supplies it for those types. A gradient names only what
 * must be saved for it. The second column says what the primitive takes and gives:
 *
 *   FLOAT    integers become the default float     ANY      the promoted dtype
 *   NUMERIC  like ANY, but not bool                INTEGER  integers and bool only
 *   TEST     any dtype; the result is bool         SELECT   a is a condition; b and c promote */
#ifndef NOVATORCH_POINTWISE_H
#define NOVATORCH_POINTWISE_H

#include "novatorch/tensor.h"

/* clang-format off */
#define NT_UNARY_PRIMITIVES(X) /* name, dtypes, formula, gradient of a */                          \
    X(identity,    ANY,     a,                    g)                                               \
    X(neg,         NUMERIC, -a,                   -g)                                              \
    X(abs,         NUMERIC, abs(a),               a > 0 ? g : a < 0 ? -g : 0)                      \
    X(sign,        ANY,     a > 0 ? K(1) : a < 0 ? K(-1) : K(0), 0)                                \
    X(square,      ANY,     a * a,                2 * a * g)                                       \
    X(floor,       NUMERIC, floor(a),             0)                                               \
    X(ceil,        NUMERIC, ceil(a),              0)                                               \
    X(trunc,       NUMERIC, trunc(a),             0)                                               \
    X(round,       NUMERIC, round(a),             0) /* halves go to even */                       \
    X(frac,        FLOAT,   a - trunc(a),         g)                                               \
    X(reciprocal,  FLOAT,   1 / a,                -g * y * y)                                      \
    X(sqrt,        FLOAT,   sqrt(a),              g / (2 * y))                                     \
    X(rsqrt,       FLOAT,   rsqrt(a),             K(-0.5) * g * y * y * y)                         \
    X(exp,         FLOAT,   exp(a),               g * y)                                           \
    X(exp2,        FLOAT,   exp2(a),              g * y * K(0.6931471805599453))                   \
    X(expm1,       FLOAT,   expm1(a),             g * (y + 1))                                     \
    X(log,         FLOAT,   log(a),               g / a)                                           \
    X(log2,        FLOAT,   log2(a),              g / (a * K(0.6931471805599453)))                 \
    X(log10,       FLOAT,   log10(a),             g / (a * K(2.302585092994046)))                  \
    X(log1p,       FLOAT,   log1p(a),             g / (a + 1))                                     \
    X(sin,         FLOAT,   sin(a),               g * cos(a))                                      \
    X(cos,         FLOAT,   cos(a),               -g * sin(a))                                     \
    X(tan,         FLOAT,   tan(a),               g * (1 + y * y))                                 \
    X(asin,        FLOAT,   asin(a),              g * rsqrt(1 - a * a))                            \
    X(acos,        FLOAT,   acos(a),              -g * rsqrt(1 - a * a))                           \
    X(atan,        FLOAT,   atan(a),              g / (1 + a * a))                                 \
    X(sinh,        FLOAT,   sinh(a),              g * cosh(a))                                     \
    X(cosh,        FLOAT,   cosh(a),              g * sinh(a))                                     \
    X(tanh,        FLOAT,   tanh(a),              g * (1 - y * y))                                 \
    X(asinh,       FLOAT,   asinh(a),             g * rsqrt(a * a + 1))                            \
    X(acosh,       FLOAT,   acosh(a),             g * rsqrt(a * a - 1))                            \
    X(atanh,       FLOAT,   atanh(a),             g / (1 - a * a))                                 \
    X(erf,         FLOAT,   erf(a),               g * K(1.1283791670955126) * exp(-a * a))         \
    X(erfc,        FLOAT,   erfc(a),              g * K(-1.1283791670955126) * exp(-a * a))        \
    X(erfinv,      FLOAT,   erfinv(a),            g * K(0.886226925452758) * exp(y * y))           \
    X(ndtr,        FLOAT,   ndtr(a),              g * K(0.3989422804014327) * exp(K(-0.5) * a * a)) \
    X(sigmoid,     FLOAT,   sigmoid(a),           g * y * (1 - y))                                 \
    X(logsigmoid,  FLOAT,   (a < 0 ? a : 0) - log1p(exp(-abs(a))), g * sigmoid(-a))                \
    X(relu,        NUMERIC, a < 0 ? 0 : a,        y <= 0 ? 0 : g)                                  \
    X(silu,        FLOAT,   a * sigmoid(a),       g * sigmoid(a) * (1 + a * (1 - sigmoid(a))))     \
    X(mish,        FLOAT,   a * tanh(log1p(exp(a))),                                               \
      g * (tanh(log1p(exp(a))) + a * sigmoid(a) * (1 - tanh(log1p(exp(a))) * tanh(log1p(exp(a)))))) \
    X(gelu,        FLOAT,   a * ndtr(a),                                                           \
      g * (ndtr(a) + a * K(0.3989422804014327) * exp(K(-0.5) * a * a)))                            \
    /* (1 + tanh(u)) / 2 is sigmoid(2u), which needs one exponential and cannot overflow to NaN */ \
    X(gelu_tanh,   FLOAT,   a * sigmoid(a * (K(1.5957691216057308) + K(0.07135481627260025) * a * a)), \
      g * sigmoid(a * (K(1.5957691216057308) + K(0.07135481627260025) * a * a)) *                  \
      (1 + a * (1 - sigmoid(a * (K(1.5957691216057308) + K(0.07135481627260025) * a * a))) *       \
               (K(1.5957691216057308) + K(0.21406444881780076) * a * a)))                          \
    X(hardsigmoid, FLOAT,   a <= -3 ? 0 : a >= 3 ? 1 : a / 6 + K(0.5), a > -3 && a < 3 ? g / 6 : 0) \
    X(hardswish,   FLOAT,   a <= -3 ? 0 : a >= 3 ? a : a * (a + 3) / 6,                            \
      a <= -3 ? 0 : a >= 3 ? g : g * (a / 3 + K(0.5)))                                             \
    X(isnan,       TEST,    isnan(a),             0)                                               \
    X(isinf,       TEST,    isinf(a),             0)                                               \
    X(isfinite,    TEST,    !isnan(a) && !isinf(a), 0)                                             \
    X(logical_not, TEST,    a == 0,               0)                                               \
    X(bitwise_not, INTEGER, ~a,                   0)

#define NT_BINARY_PRIMITIVES(X) /* name, dtypes, formula, gradients of a and b */                  \
    X(add,          ANY,     a + b,               g,            g)                                 \
    X(sub,          NUMERIC, a - b,               g,            -g)                                \
    X(mul,          ANY,     a * b,               g * b,        g * a)                             \
    X(div,          FLOAT,   a / b,               g / b,        -g * (a / b / b))                  \
    /* an integer divided by zero is an error on the CPU, and 0 on a GPU or in an expression */    \
    X(floor_divide, NUMERIC, floor_divide(a, b),  0,            0)                                 \
    X(trunc_divide, NUMERIC, trunc_divide(a, b),  0,            0)                                 \
    X(remainder,    NUMERIC, remainder(a, b),     g,            -g * floor_divide(a, b))           \
    X(fmod,         NUMERIC, fmod(a, b),          g,            -g * trunc_divide(a, b))           \
    X(pow,          ANY,     pow(a, b),           b == 0 ? 0 : g * b * pow(a, b - 1),              \
      a == 0 && b >= 0 ? 0 : g * y * log(a))                                                       \
    /* the squares in the gradient are scaled, so that they neither overflow nor vanish */         \
    X(atan2,        FLOAT,   atan2(a, b),                                                          \
      abs(a) + abs(b) == 0 || isinf(abs(a) + abs(b)) ? 0 : g * (b / (abs(a) + abs(b))) /           \
          (a * (a / (abs(a) + abs(b))) + b * (b / (abs(a) + abs(b)))),                             \
      abs(a) + abs(b) == 0 || isinf(abs(a) + abs(b)) ? 0 : -g * (a / (abs(a) + abs(b))) /          \
          (a * (a / (abs(a) + abs(b))) + b * (b / (abs(a) + abs(b)))))                             \
    X(maximum,      ANY,     a > b || isnan(a) ? a : b,                                            \
      a == b ? g / 2 : a < b ? 0 : g,             a == b ? g / 2 : a > b ? 0 : g)                  \
    X(minimum,      ANY,     a < b || isnan(a) ? a : b,                                            \
      a == b ? g / 2 : a > b ? 0 : g,             a == b ? g / 2 : a < b ? 0 : g)                  \
    X(clamp_min,    NUMERIC, a < b || isnan(b) ? b : a, a >= b ? g : 0, a < b ? g : 0)             \
    X(clamp_max,    NUMERIC, a > b || isnan(b) ? b : a, a <= b ? g : 0, a > b ? g : 0)             \
    X(leaky_relu,   FLOAT,   a > 0 ? a : a * b,   a > 0 ? g : g * b, a > 0 ? 0 : g * a)            \
    X(elu,          FLOAT,   a > 0 ? a : b * expm1(a), a > 0 ? g : g * b * exp(a),                 \
      a > 0 ? 0 : g * expm1(a))                                                                    \
    X(eq,           TEST,    a == b,              0,            0)                                 \
    X(ne,           TEST,    a != b,              0,            0)                                 \
    X(lt,           TEST,    a < b,               0,            0)                                 \
    X(le,           TEST,    a <= b,              0,            0)                                 \
    X(gt,           TEST,    a > b,               0,            0)                                 \
    X(ge,           TEST,    a >= b,              0,            0)                                 \
    X(logical_and,  TEST,    a != 0 && b != 0,    0,            0)                                 \
    X(logical_or,   TEST,    a != 0 || b != 0,    0,            0)                                 \
    X(logical_xor,  TEST,    (a != 0) != (b != 0), 0,           0)                                 \
    X(bitwise_and,  INTEGER, a & b,               0,            0)                                 \
    X(bitwise_or,   INTEGER, a | b,               0,            0)                                 \
    X(bitwise_xor,  INTEGER, a ^ b,               0,            0)                                 \
    /* a count outside 0..63 shifts every bit out */                                               \
    X(bitwise_left_shift,  INTEGER, bitwise_left_shift(a, b),  0, 0)                               \
    X(bitwise_right_shift, INTEGER, bitwise_right_shift(a, b), 0, 0)

#define NT_TERNARY_PRIMITIVES(X) /* name, dtypes, formula, gradients of a, b and c */              \
    X(where,      SELECT,  a != 0 ? b : c,        0,  a != 0 ? g : 0,  a != 0 ? 0 : g)             \
    X(add_scaled, NUMERIC, a + c * b,             g,  g * c,           g * b)                      \
    X(lerp,       FLOAT,   abs(c) < K(0.5) ? a + c * (b - a) : b - (b - a) * (1 - c),              \
      g * (1 - c), g * c, g * (b - a))                                                             \
    X(clamp,      NUMERIC, isnan(a) ? a : isnan(b) ? b : b > c || a > c || isnan(c) ? c : a < b ? b : a, \
      a >= b && a <= c ? g : 0, a < b && b < c ? g : 0, a > c || c < b ? g : 0)                    \
    X(hardtanh,   NUMERIC, a < b ? b : a > c ? c : a, a > b && a < c ? g : 0, 0, 0)                \
    X(softplus,   FLOAT,   a * b > c ? a : log1p(exp(a * b)) / b,                                  \
      a * b > c ? g : g * sigmoid(a * b), 0, 0)
/* clang-format on */

#define NT_PRIMITIVE_ID(name, ...) NT_PRIMITIVE_##name,
/* The numbers may change between releases; nt_primitive_named finds a primitive for good. */
typedef enum {
    NT_UNARY_PRIMITIVES(NT_PRIMITIVE_ID) NT_BINARY_PRIMITIVES(NT_PRIMITIVE_ID)
        NT_TERNARY_PRIMITIVES(NT_PRIMITIVE_ID) NT_PRIMITIVE_COUNT
} nt_primitive;

#define NT_DECLARE_UNARY(name, ...)            \
    NT_API nt_tensor *nt_##name(nt_tensor *a); \
    NT_API nt_tensor *nt_##name##_(nt_tensor *a);
#define NT_DECLARE_BINARY(name, ...)                         \
    NT_API nt_tensor *nt_##name(nt_tensor *a, nt_tensor *b); \
    NT_API nt_tensor *nt_##name##_(nt_tensor *a, nt_tensor *b);
#define NT_DECLARE_TERNARY(name, ...)                                      \
    NT_API nt_tensor *nt_##name(nt_tensor *a, nt_tensor *b, nt_tensor *c); \
    NT_API nt_tensor *nt_##name##_(nt_tensor *a, nt_tensor *b, nt_tensor *c);
NT_UNARY_PRIMITIVES(NT_DECLARE_UNARY)
NT_BINARY_PRIMITIVES(NT_DECLARE_BINARY)
NT_TERNARY_PRIMITIVES(NT_DECLARE_TERNARY)

/* NT_PRIMITIVE_COUNT if there is none of that name. */
NT_API nt_primitive nt_primitive_named(const char *name);
/* Any primitive on its operands, into a new tensor or, if `out` is not NULL, into that. */
NT_API nt_tensor *nt_pointwise(nt_primitive primitive, nt_tensors operands, nt_tensor *out);

/* An expression as one kernel, with gradients: nt_evaluate("relu(x + b)", "x b", NT_LIST(x, b)).
 * `names` lists a name for each operand, with spaces between. The text may use them, numbers, any
 * primitive as a function, and C's operators with C's precedence (`/` always divides as floats, `%`
 * is `remainder`, `**` is `pow`). A mistake is NT_ERROR_VALUE and names its column. Limits: 24
 * operands, 250 steps, 64 levels of nesting, 16,384 characters. */
NT_API nt_tensor *nt_evaluate(const char *text, const char *names, nt_tensors operands);

/* Updates many tensors in few launches. `text` is assignments, "m = lerp(m, g, rate); p = p - m".
 * `names` names the `shared` operands (numbers or 0-d tensors) and then each of the `lists`, which
 * are equally long and alike in shape item by item. An assignment to a list's name is stored in
 * place; any other name is a temporary. It records no gradients. */
NT_API void nt_foreach_update(const char *text, const char *names, nt_tensors shared,
                              const nt_tensors *lists, int list_count);
/* The norm of each tensor, as one float32 vector (float64 if any is). All are on one device.
 * `order` is positive, or INFINITY. A NaN in a tensor makes its norm NaN. It records
 * no gradients. */
NT_API nt_tensor *nt_foreach_norm(nt_tensors tensors, double order);

/* The ops from here on are formulas over the primitives. Operands may be numbers. */
NT_API nt_tensor *nt_addcmul(nt_tensor *x, nt_tensor *a, nt_tensor *b, nt_tensor *value);
NT_API nt_tensor *nt_addcdiv(nt_tensor *x, nt_tensor *a, nt_tensor *b, nt_tensor *value);
/* NULL replacements stand for 0 and for the dtype's largest and lowest finite values. */
NT_API nt_tensor *nt_nan_to_num(nt_tensor *x, nt_tensor *nan, nt_tensor *posinf, nt_tensor *neginf);
NT_API nt_tensor *nt_round_to(nt_tensor *x, int64_t decimals);

/* log |gamma(x)| and its derivative. They compute in float64. */
NT_API nt_tensor *nt_lgamma(nt_tensor *x);
NT_API nt_tensor *nt_digamma(nt_tensor *x);

/* |a - b| <= atol + rtol * |b|. */
NT_API nt_tensor *nt_isclose(nt_tensor *a, nt_tensor *b, double rtol, double atol, bool equal_nan);
/* These wait for the device. Tensors of different shapes are not equal. */
NT_API bool nt_allclose(nt_tensor *a, nt_tensor *b, double rtol, double atol, bool equal_nan);
NT_API bool nt_equal(nt_tensor *a, nt_tensor *b);

/* clang-format off */
#define NT_UNARY_FORMULAS(X) /* name, whether integers become floats, formula */                   \
    X(isposinf, false, "isinf(a) && a > 0")                                                        \
    X(isneginf, false, "isinf(a) && a < 0")                                                        \
    X(signbit,  true,  "a < 0 || 1 / a < 0")                                                       \
    X(logit,    true,  "log(a / (1 - a))")                                                         \
    X(deg2rad,  true,  "a * 0.017453292519943295")                                                 \
    X(rad2deg,  true,  "a * 57.29577951308232")                                                    \
    X(sinc,     true,  "a == 0 ? 1 : sin(3.141592653589793 * a) / (3.141592653589793 * (a == 0 ? 1 : a))")

#define NT_BINARY_FORMULAS(X)                                                                      \
    X(fmax,      false, "a >= b || isnan(b) ? a : b")                                              \
    X(fmin,      false, "a <= b || isnan(b) ? a : b")                                              \
    X(heaviside, false, "a == 0 ? b : a > 0")                                                      \
    X(copysign,  true,  "b < 0 || 1 / b < 0 ? -abs(a) : abs(a)")                                   \
    X(xlogy,     true,  "a * log(a == 0 && (b <= 0 || isinf(b)) ? 1 : b)")                         \
    X(ldexp,     true,  "a * exp2(b)")                                                             \
    X(logaddexp, true,  "maximum(a, b) + log1p(exp(a == b ? 0 : -abs(a - b)))")                    \
    X(hypot,     true,  "isinf(a) ? abs(a) : isinf(b) ? abs(b) : "                                 \
                        "maximum(abs(a), abs(b)) * sqrt(1 + square(abs(a) == abs(b) ? 1 : "        \
                        "minimum(abs(a), abs(b)) / maximum(abs(a), abs(b))))")
/* clang-format on */

#define NT_DECLARE_UNARY_FORMULA(name, ...) NT_API nt_tensor *nt_##name(nt_tensor *a);
#define NT_DECLARE_BINARY_FORMULA(name, ...) \
    NT_API nt_tensor *nt_##name(nt_tensor *a, nt_tensor *b);
NT_UNARY_FORMULAS(NT_DECLARE_UNARY_FORMULA)
NT_BINARY_FORMULAS(NT_DECLARE_BINARY_FORMULA)

/* a - b cos(t) + c cos(2t) over one turn of t, which a `periodic` window stops one step short of.
 * Hann's has the weights 0.5, 0.5 and 0. */
NT_API nt_tensor *nt_cosine_window(int64_t length, bool periodic, double a, double b, double c,
                                   nt_options options);

#endif
