/* Pointwise ops that are formulas over the rows of pointwise.h. Operands broadcast and promote as
 * they do there, and may be numbers. */
#ifndef NOVATORCH_FORMULAS_H
#define NOVATORCH_FORMULAS_H

#include "novatorch/tensor.h"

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
