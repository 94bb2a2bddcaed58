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

/* Quotients of 32-bit values are exact in double, which has a vector division. */
static inline bool real_divides_inline(real a, real b) {
    return ((uint64_t)(a + INT32_MAX) < UINT32_MAX) & ((uint64_t)(b + INT32_MAX) < UINT32_MAX) &
           (b != 0);
}

/* `inlined` promises real_divides_inline. The processor traps on a division by 0, and on the least
 * integer divided by -1. */
static NT_ALWAYS_INLINE real real_trunc_divide(real a, real b, bool inlined) {
    if (inlined) return (int32_t)((double)(int32_t)a / (double)(int32_t)b);
    return b == 0 ? 0 : b == -1 ? -a : a / b;
}

static NT_ALWAYS_INLINE real real_fmod(real a, real b, bool inlined) {
    return b == 0 ? 0 : a - real_trunc_divide(a, b, inlined) * b;
}

static NT_ALWAYS_INLINE real real_floor_divide(real a, real b, bool inlined) {
    return real_trunc_divide(a, b, inlined) - ((real_fmod(a, b, inlined) != 0) & ((a ^ b) < 0));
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

/* libm's exponentials and logarithms use tables, which beat a series in only two lanes. */
#if NT_VECTOR_BYTES > 16
#define INLINE_IF_WIDE(name) REAL_INLINE(name)
#else
#define INLINE_IF_WIDE(name) REAL_LIBM(name)
#endif

#ifdef NT_BUILDING_FLOAT32
#define REAL_LIBM(name) name##f
#define OF_BASE_E(name) REAL_INLINE(name)
#define OF_BASE_2(name) INLINE_IF_WIDE(name)
#define REAL_INLINE(name) nt_##name##f
#define INLINE_IN_FLOAT(name) nt_##name##f
#define real_exp_flushed nt_exp_flushedf
#define real_sigmoid nt_sigmoidf
#define real_ndtr nt_ndtrf
static NT_ALWAYS_INLINE real real_atan2(real a, real b) {
    return nt_angle_of((double)a, (double)b);
}
#else
#define REAL_LIBM(name) name
#define REAL_INLINE(name) nt_##name##d
#define INLINE_IN_FLOAT(name) name
#define OF_BASE_E(name) INLINE_IF_WIDE(name)
#define OF_BASE_2(name) REAL_LIBM(name)
#define real_exp_flushed real_exp
#define real_atan2 atan2
static NT_ALWAYS_INLINE real real_sigmoid(real x) { return 1 / (1 + OF_BASE_E(exp)(-x)); }
static inline real real_ndtr(real x) { return erfc(x * -0.7071067811865476) / 2; }
#endif

#define REAL_FUNCTION(name, provider) \
    static NT_ALWAYS_INLINE real real_##name(real x) { return provider(name)(x); }
/* clang-format off */
REAL_FUNCTION(exp, OF_BASE_E)         REAL_FUNCTION(expm1, REAL_INLINE)
REAL_FUNCTION(log, OF_BASE_E)         REAL_FUNCTION(log1p, REAL_INLINE)
REAL_FUNCTION(sinh, REAL_INLINE)      REAL_FUNCTION(cosh, REAL_INLINE)
REAL_FUNCTION(tanh, REAL_INLINE)      REAL_FUNCTION(atanh, REAL_INLINE)
REAL_FUNCTION(erf, INLINE_IN_FLOAT)   REAL_FUNCTION(erfc, INLINE_IN_FLOAT)
REAL_FUNCTION(log2, OF_BASE_2)        REAL_FUNCTION(log10, INLINE_IN_FLOAT)
REAL_FUNCTION(asin, INLINE_IN_FLOAT)  REAL_FUNCTION(acos, INLINE_IN_FLOAT)
REAL_FUNCTION(asinh, INLINE_IN_FLOAT) REAL_FUNCTION(acosh, INLINE_IN_FLOAT)
REAL_FUNCTION(atan, INLINE_IN_FLOAT)  REAL_FUNCTION(exp2, OF_BASE_2)
REAL_FUNCTION(floor, REAL_LIBM)       REAL_FUNCTION(ceil, REAL_LIBM)
REAL_FUNCTION(trunc, REAL_LIBM)       REAL_FUNCTION(sqrt, REAL_LIBM)

static inline real real_abs(real x) { return REAL_LIBM(fabs)(x); }
/* clang-format on */
static inline bool real_isnan(real x) { return isnan(x); }
static inline bool real_isinf(real x) { return real_abs(x) == REAL_HIGHEST; }
static inline real real_round(real x) { return REAL_LIBM(rint)(x); }
static inline real real_rsqrt(real x) { return 1 / real_sqrt(x); }
static inline real real_pow(real a, real b) { return REAL_LIBM(pow)(a, b); }

/* A function with the argument `inlined` vectorises if that is true. It promises that
 * real_turns_inline or real_divides_inline holds, and does not change the result. */
static inline bool real_turns_inline(real x) { return real_abs(x) <= (real)NT_MODERATE_ANGLE; }

#define REAL_OF_ANGLE(name, provider)                                                    \
    static NT_ALWAYS_INLINE real real_##name(real x, bool inlined) {                     \
        return inlined || real_turns_inline(x) ? provider(name)(x) : REAL_LIBM(name)(x); \
    }
REAL_OF_ANGLE(sin, REAL_INLINE)
REAL_OF_ANGLE(cos, REAL_INLINE)
REAL_OF_ANGLE(tan, INLINE_IN_FLOAT)

/* A double holds the product of a float and a quotient of 28 bits exactly. */
static inline bool real_divides_inline(real a, real b) {
    const real size = real_abs(b), limit = size < REAL_HIGHEST ? size * (real)0x1p28 : 0;
    return sizeof(real) == sizeof(float) && real_abs(a) < limit;
}

static NT_ALWAYS_INLINE real real_fmod(real a, real b, bool inlined) {
    if (!inlined) return REAL_LIBM(fmod)(a, b);
    const double whole = (int32_t)((double)a / (double)b);
    return REAL_LIBM(copysign)((real)((double)a - whole * (double)b), a);
}

static inline real real_trunc_divide(real a, real b, bool inlined) {
    return (void)inlined, real_trunc(a / b);
}

/* Agrees with real_remainder, which floor(a / b) would not where the quotient rounds up. */
static NT_ALWAYS_INLINE real real_floor_divide(real a, real b, bool inlined) {
    const real left = real_fmod(a, b, inlined), ratio = a / b;
    const real exact = (a - left) / b, quotient = (b < 0 ? -left : left) < 0 ? exact - 1 : exact;
    const real below = real_floor(quotient);
    const real nearest = quotient - below > (real)0.5 ? below + 1 : below;
    return b == 0 ? ratio : quotient == 0 ? REAL_LIBM(copysign)(0, ratio) : nearest;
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
static NT_ALWAYS_INLINE real real_remainder(real a, real b, bool inlined) {
    const real left = real_fmod(a, b, inlined), towards_b = b < 0 ? -left : left;
    return towards_b < 0 ? left + b : left;
}

#endif
