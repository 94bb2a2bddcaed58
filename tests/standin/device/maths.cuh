// CUDA's maths and bit functions, over the host's libm.
#pragma once

#define STANDIN_UNARY(NAME)                   \
    extern "C" double NAME(double) noexcept;  \
    extern "C" float NAME##f(float) noexcept; \
    inline float NAME(float x) { return NAME##f(x); }
#define STANDIN_BINARY(NAME, SECOND_DOUBLE, SECOND_FLOAT)   \
    extern "C" double NAME(double, SECOND_DOUBLE) noexcept; \
    extern "C" float NAME##f(float, SECOND_FLOAT) noexcept; \
    inline float NAME(float x, SECOND_FLOAT y) { return NAME##f(x, y); }
// One that libm lacks.
#define STANDIN_DERIVED(NAME, FORMULA)                               \
    inline double NAME(double x) { return FORMULA; }                 \
    inline float NAME##f(float x) { return (float)NAME((double)x); } \
    inline float NAME(float x) { return NAME##f(x); }

// clang-format off
STANDIN_UNARY(fabs) STANDIN_UNARY(floor) STANDIN_UNARY(ceil) STANDIN_UNARY(trunc)
STANDIN_UNARY(round) STANDIN_UNARY(rint) STANDIN_UNARY(nearbyint) STANDIN_UNARY(sqrt)
STANDIN_UNARY(cbrt) STANDIN_UNARY(exp) STANDIN_UNARY(exp2) STANDIN_UNARY(exp10) STANDIN_UNARY(expm1)
STANDIN_UNARY(log) STANDIN_UNARY(log2) STANDIN_UNARY(log10) STANDIN_UNARY(log1p)
STANDIN_UNARY(sin) STANDIN_UNARY(cos) STANDIN_UNARY(tan) STANDIN_UNARY(asin) STANDIN_UNARY(acos)
STANDIN_UNARY(atan) STANDIN_UNARY(sinh) STANDIN_UNARY(cosh) STANDIN_UNARY(tanh) STANDIN_UNARY(asinh)
STANDIN_UNARY(acosh) STANDIN_UNARY(atanh) STANDIN_UNARY(erf) STANDIN_UNARY(erfc)
STANDIN_UNARY(lgamma) STANDIN_UNARY(tgamma)
STANDIN_BINARY(pow, double, float) STANDIN_BINARY(atan2, double, float)
STANDIN_BINARY(fmod, double, float) STANDIN_BINARY(remainder, double, float)
STANDIN_BINARY(fmax, double, float) STANDIN_BINARY(fmin, double, float)
STANDIN_BINARY(copysign, double, float) STANDIN_BINARY(hypot, double, float)
STANDIN_BINARY(nextafter, double, float) STANDIN_BINARY(ldexp, int, int)
STANDIN_BINARY(frexp, int *, int *)
    // clang-format on

    extern "C" double fma(double, double, double) noexcept;
extern "C" float fmaf(float, float, float) noexcept;
extern "C" void sincos(double, double *, double *) noexcept;
extern "C" void sincosf(float, float *, float *) noexcept;
inline float fma(float a, float b, float c) { return fmaf(a, b, c); }

// By bisection. erfc keeps the digits near 1 that erf loses.
inline double standin_erfinv(double y) {
    const double size = fabs(y);
    if (!(size < 1.0)) return size == 1.0 ? y * __builtin_inf() : __builtin_nan("");
    double low = 0.0, high = 6.0 * size;
    for (int step = 0; step < 64; step++) {
        const double x = (low + high) / 2;
        (size < 0.5 ? erf(x) < size : erfc(x) > 1.0 - size) ? low = x : high = x;
    }
    return copysign(high, y);
}

STANDIN_DERIVED(rsqrt, 1.0 / sqrt(x))
STANDIN_DERIVED(erfinv, standin_erfinv(x))
STANDIN_DERIVED(normcdf, 0.5 * erfc(-0.7071067811865476 * x))
STANDIN_DERIVED(sinpi, sin(3.141592653589793 * x))
STANDIN_DERIVED(cospi, cos(3.141592653589793 * x))

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

// Overloads, as in CUDA, so that what is ambiguous there is ambiguous here.
#define STANDIN_EXTREMES(R, A, B)                                          \
    inline R min(A a, B b) { return (R)a < (R)b || b != b ? (R)a : (R)b; } \
    inline R max(A a, B b) { return (R)a > (R)b || b != b ? (R)a : (R)b; }
#define STANDIN_PAIR(NARROW, WIDE)           \
    STANDIN_EXTREMES(NARROW, NARROW, NARROW) \
    STANDIN_EXTREMES(WIDE, WIDE, WIDE)       \
    STANDIN_EXTREMES(WIDE, NARROW, WIDE)     \
    STANDIN_EXTREMES(WIDE, WIDE, NARROW)
STANDIN_PAIR(int, unsigned)
STANDIN_PAIR(long, unsigned long)
STANDIN_PAIR(long long, unsigned long long)
STANDIN_PAIR(float, double)

inline int abs(int x) { return x < 0 ? -x : x; }
inline long abs(long x) { return x < 0 ? -x : x; }
inline long long abs(long long x) { return x < 0 ? -x : x; }
inline long long llabs(long long x) { return abs(x); }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }

// glibc's headers and libm have their own use for some of these names.
#define __expf expf
#define __exp10f exp10f
#define __logf logf
#define __log2f log2f
#define __sinf sinf
#define __cosf cosf
#define __sincosf sincosf
#define __powf powf
#define __fmaf_rn fmaf
#define __fsqrt_rn sqrtf
#define __frsqrt_rn rsqrtf
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fdividef(float a, float b) { return a / b; }
inline float __frcp_rn(float x) { return 1.0f / x; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0.0f), 1.0f); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }

#define STANDIN_BIT_CAST(NAME, TO, FROM) \
    inline TO NAME(FROM x) { return __builtin_bit_cast(TO, x); }
STANDIN_BIT_CAST(__int_as_float, float, int)
STANDIN_BIT_CAST(__uint_as_float, float, unsigned)
STANDIN_BIT_CAST(__float_as_int, int, float)
STANDIN_BIT_CAST(__float_as_uint, unsigned, float)
STANDIN_BIT_CAST(__longlong_as_double, double, long long)
STANDIN_BIT_CAST(__double_as_longlong, long long, double)

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> (shift & 31);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    const unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}
