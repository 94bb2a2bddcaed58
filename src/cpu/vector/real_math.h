/* The functions that pointwise formulas call, for `real`: real_exp, real_floor_divide and so on.
 * Corner cases follow PyTorch. */
#ifndef NT_CPU_VECTOR_REAL_MATH_H
#define NT_CPU_VECTOR_REAL_MATH_H

#include "cpu/vector/real.h"

#ifdef NT_BUILDING_INT64 /* built with -fwrapv */

#define REAL_LOWEST INT64_MIN
#define REAL_HIGHEST INT64_MAX

static inline bool real_isnan(real x) { return (void)x, false; }
static inline bool real_isinf(real x) { return (void)x, false; }
static inline real real_abs(real x) { return x < 0 ? -x : x; }
static inline real real_floor(real x) { return x; }
static inline real real_ceil(real x) { return x; }
static inline real real_trunc(real x) { return x; }
static inline real real_round(real x) { return x; }

/* The processor traps on a division by 0, and on the least integer divided by -1. */
static inline real real_trunc_divide(real a, real b) { return b == 0 ? 0 : b == -1 ? -a : a / b; }
static inline real real_fmod(real a, real b) { return b == 0 || b == -1 ? 0 : a % b; }

static inline real real_floor_divide(real a, real b) {
    return real_trunc_divide(a, b) - (real_fmod(a, b) != 0 && (a < 0) != (b < 0));
}

static inline real real_pow(real base, real exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    real power = 1;
    for (; exponent; exponent /= 2, base *= base)
        if (exponent % 2) power *= base;
    return power;
}

static inline real real_bitwise_left_shift(real a, real count) {
    return count < 0 || count > 63 ? 0 : (real)((uint64_t)a << count);
}

static inline real real_bitwise_right_shift(real a, real count) {
    return a >> (count < 0 || count > 63 ? 63 : count);
}

#else

#include "cpu/vector/float_math.h"

#define REAL_LOWEST ((real)-INFINITY)
#define REAL_HIGHEST ((real)INFINITY)

#ifdef NT_BUILDING_FLOAT32
#define REAL_LIBM(name) name##f
#define REAL_INLINE(name) nt_##name##f
#define real_exp_flushed nt_exp_flushedf
#define real_sigmoid nt_sigmoidf
#define real_ndtr nt_ndtrf
#else
#define REAL_LIBM(name) name
#define REAL_INLINE(name) name
static inline real real_exp_flushed(real x) { return exp(x); }
static inline real real_sigmoid(real x) { return 1 / (1 + exp(-x)); }
static inline real real_ndtr(real x) { return erfc(x * -0.7071067811865476) / 2; }
#endif

#define REAL_FUNCTION(name, provider) \
    static NT_ALWAYS_INLINE real real_##name(real x) { return provider(name)(x); }
/* clang-format off */
REAL_FUNCTION(exp, REAL_INLINE)  REAL_FUNCTION(expm1, REAL_INLINE) REAL_FUNCTION(tanh, REAL_INLINE)
REAL_FUNCTION(log, REAL_INLINE)  REAL_FUNCTION(log1p, REAL_INLINE)
REAL_FUNCTION(erf, REAL_INLINE)  REAL_FUNCTION(erfc, REAL_INLINE)
REAL_FUNCTION(floor, REAL_LIBM)  REAL_FUNCTION(ceil, REAL_LIBM)    REAL_FUNCTION(trunc, REAL_LIBM)
REAL_FUNCTION(exp2, REAL_LIBM)   REAL_FUNCTION(log2, REAL_LIBM)    REAL_FUNCTION(log10, REAL_LIBM)
REAL_FUNCTION(sin, REAL_LIBM)    REAL_FUNCTION(cos, REAL_LIBM)     REAL_FUNCTION(tan, REAL_LIBM)
REAL_FUNCTION(asin, REAL_LIBM)   REAL_FUNCTION(acos, REAL_LIBM)    REAL_FUNCTION(atan, REAL_LIBM)
REAL_FUNCTION(sinh, REAL_LIBM)   REAL_FUNCTION(cosh, REAL_LIBM)    REAL_FUNCTION(sqrt, REAL_LIBM)
REAL_FUNCTION(asinh, REAL_LIBM)  REAL_FUNCTION(acosh, REAL_LIBM)   REAL_FUNCTION(atanh, REAL_LIBM)

static inline real real_abs(real x) { return REAL_LIBM(fabs)(x); }
/* clang-format on */
static inline bool real_isnan(real x) { return isnan(x); }
static inline bool real_isinf(real x) { return real_abs(x) == REAL_HIGHEST; }
static inline real real_round(real x) { return REAL_LIBM(rint)(x); }
static inline real real_rsqrt(real x) { return 1 / real_sqrt(x); }
static inline real real_atan2(real a, real b) { return REAL_LIBM(atan2)(a, b); }
static inline real real_fmod(real a, real b) { return REAL_LIBM(fmod)(a, b); }
static inline real real_trunc_divide(real a, real b) { return real_trunc(a / b); }
static inline real real_pow(real a, real b) { return REAL_LIBM(pow)(a, b); }

/* Agrees with real_remainder, which floor(a / b) would not where the quotient rounds up. */
static inline real real_floor_divide(real a, real b) {
    if (b == 0) return a / b;
    const real left = real_fmod(a, b);
    const real quotient = (a - left) / b - (real)(left != 0 && (left < 0) != (b < 0));
    if (quotient == 0) return REAL_LIBM(copysign)(0, a / b);
    const real below = real_floor(quotient);
    return quotient - below > (real)0.5 ? below + 1 : below;
}

#ifdef NT_BUILDING_FLOAT32
#define real_erfinv nt_erfinvf
#else
/* Winitzki's closed form is right to two digits, and each of Halley's steps triples them. */
static inline real real_erfinv(real value) {
    const double y = fabs((double)value);
    if (y == 1) return value * REAL_HIGHEST;
    if (y == 0 || !(y < 1)) return y == 0 ? value : (real)NAN;
    const double shape = 0.147, logarithm = log1p(-y) + log1p(y);
    const double middle = 0.6366197723675814 / shape + logarithm / 2;
    double x = y < 0.5 ? y : sqrt(sqrt(middle * middle - logarithm / shape) - middle);
    for (int step = 0; step < 3; step++) {
        const double miss = y < 0.5 ? erf(x) - y : (1 - y) - erfc(x);
        x -= miss / (1.1283791670955126 * exp(-x * x) + x * miss);
    }
    return (real)copysign(x, (double)value);
}
#endif

#endif

/* Takes the sign of b, as in Python. */
static inline real real_remainder(real a, real b) {
    const real left = real_fmod(a, b);
    return left != 0 && (left < 0) != (b < 0) ? left + b : left;
}

#endif
