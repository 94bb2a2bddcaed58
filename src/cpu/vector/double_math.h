/* Elementary functions in double, inline and free of branches so that loops over them vectorise.
 * They handle NaN, infinities and subnormal numbers as libm does. The polynomials are Taylor
 * series, cut where the next term is below the rounding error. */
#ifndef NT_CPU_VECTOR_DOUBLE_MATH_H
#define NT_CPU_VECTOR_DOUBLE_MATH_H

#include <math.h>

#include "cpu/vector/real.h"

/* ln 2 in two parts. The first has 32 bits, so that its product with an exponent is exact. */
#define NT_LN2_HEAD 0x1.62e42feep-1
#define NT_LN2_TAIL 0x1.a39ef35793c76p-33
#define NT_ROUNDER 0x1.8p52 /* adding it leaves the nearest integer in the low bits */
#define NT_HALF_PI 1.5707963267948966

static NT_ALWAYS_INLINE uint64_t nt_bits_of_double(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static NT_ALWAYS_INLINE double nt_double_of_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static NT_ALWAYS_INLINE double nt_fma(double a, double b, double c) {
#if defined(FP_FAST_FMA) || defined(__FMA__)
    return fma(a, b, c);
#else
    return a * b + c;
#endif
}

/* The coefficients run from the highest power down. */
static NT_ALWAYS_INLINE double nt_polynomial(double x, const double *coefficients, int count) {
    double sum = coefficients[0];
    NT_UNROLLED
    for (int i = 1; i < count; i++) sum = nt_fma(sum, x, coefficients[i]);
    return sum;
}

/* ---- Exponentials ---- */

/* e^x as 2^power * (1 + excess). `power` is in two's complement. */
typedef struct {
    uint64_t power;
    double excess;
} nt_exponential;

static NT_ALWAYS_INLINE nt_exponential nt_split_exponential(double unbounded, double least) {
    static const double series[] = {
        1.0 / 6227020800, 1.0 / 479001600, 1.0 / 39916800, 1.0 / 3628800, 1.0 / 362880, 1.0 / 40320,
        1.0 / 5040,       1.0 / 720,       1.0 / 120,      1.0 / 24,      1.0 / 6,      1.0 / 2};
    const double raised = unbounded < least ? least : unbounded, x = raised > 711 ? 711 : raised;
    const double shifted = nt_fma(x, 1.4426950408889634, NT_ROUNDER), n = shifted - NT_ROUNDER;
    const double head = nt_fma(n, -NT_LN2_HEAD, x), tail = n * -NT_LN2_TAIL, r = head + tail;
    return (nt_exponential){nt_bits_of_double(shifted) - nt_bits_of_double(NT_ROUNDER),
                            head +
                                nt_fma(r * r, nt_polynomial(r, series, NT_COUNT_OF(series)), tail)};
}

/* x * 2^power in two steps, since a double cannot hold every power that a result may need. */
static NT_ALWAYS_INLINE double nt_times_power_of_two(double x, uint64_t power) {
    const uint64_t both = power + 2046, first = both >> 1;
    return x * nt_double_of_bits(first << 52) * nt_double_of_bits((both - first) << 52);
}

static NT_ALWAYS_INLINE double nt_expd(double x) {
    const nt_exponential e = nt_split_exponential(x, -746);
    return nt_times_power_of_two(1 + e.excess, e.power);
}

static NT_ALWAYS_INLINE double nt_expm1d(double x) {
    const nt_exponential e = nt_split_exponential(x, -40);
    const double eighth = nt_double_of_bits((e.power + 1020) << 52); /* 2^1026 would overflow */
    const double far = 8 * nt_fma(eighth, e.excess, eighth - 0.125);
    return copysign(fabs(x) < 0.34 ? e.excess : far, x);
}

/* e^|x| / 2, which is finite a little further than e^|x|. */
static NT_ALWAYS_INLINE double nt_half_exp(double x) {
    const nt_exponential e = nt_split_exponential(fabs(x), -40);
    return nt_times_power_of_two(1 + e.excess, e.power - 1);
}

static NT_ALWAYS_INLINE double nt_coshd(double x) { return nt_half_exp(x) + 0.25 / nt_half_exp(x); }

static NT_ALWAYS_INLINE double nt_sinhd(double x) {
    const double grown = nt_expm1d(fabs(x)), near = 0.5 * (grown + grown / (grown + 1));
    const double far = nt_half_exp(x);
    return copysign(fabs(x) < 22 ? near : far, x);
}

static NT_ALWAYS_INLINE double nt_tanhd(double x) {
    const double grown = nt_expm1d(fabs(x) > 20 ? 40 : 2 * fabs(x));
    return copysign(grown / (grown + 2), x);
}

/* ---- Logarithms ---- */

/* ln x + `correction`, which is small beside it. */
static NT_ALWAYS_INLINE double nt_corrected_log(double x, double correction) {
    /* x = 2^power * (1 + f), with 1 + f between the square roots of 1/2 and 2. */
    const uint64_t root_half = 0x3fe6a09e667f3bcdU;
    const uint64_t bits = nt_bits_of_double(x * (x < 0x1p-1022 ? 0x1p52 : 1));
    const uint64_t shifted = bits + (nt_bits_of_double(1) - root_half);
    const double power = nt_double_of_bits(nt_bits_of_double(0x1p52) | shifted >> 52) -
                         (x < 0x1p-1022 ? 0x1p52 + 1075 : 0x1p52 + 1023);
    const double f = nt_double_of_bits((shifted & 0xfffffffffffffU) + root_half) - 1;
    /* ln(1 + f) = 2 atanh(s), and 2s = f - f^2 / 2 + s f^2 / 2. */
    static const double series[] = {2.0 / 21, 2.0 / 19, 2.0 / 17, 2.0 / 15, 2.0 / 13,
                                    2.0 / 11, 2.0 / 9,  2.0 / 7,  2.0 / 5,  2.0 / 3};
    const double s = f / (2 + f), z = s * s, half_square = 0.5 * f * f;
    const double rest = s * nt_fma(z, nt_polynomial(z, series, NT_COUNT_OF(series)), half_square);
    const double small = rest + nt_fma(power, NT_LN2_TAIL, correction);
    const double finite = nt_fma(power, NT_LN2_HEAD, f - (half_square - small));
    const double not_positive = x == 0 ? -HUGE_VAL : (double)NAN;
    return x > 0 ? (x < HUGE_VAL ? finite : x) : not_positive;
}

static NT_ALWAYS_INLINE double nt_logd(double x) { return nt_corrected_log(x, 0); }

static NT_ALWAYS_INLINE double nt_log1pd(double x) {
    const double sum = 1 + x;
    return copysign(nt_corrected_log(sum, (x - (sum - 1)) / sum), x);
}

static NT_ALWAYS_INLINE double nt_atanhd(double x) {
    return copysign(0.5 * nt_log1pd(2 * fabs(x) / (1 - fabs(x))), x);
}

/* ---- Angles ---- */

/* Up to here the inline sines and cosines are accurate. Beyond it, call libm's. */
#define NT_MODERATE_ANGLE 1e6F

/* sin(x + quarters * pi / 2). Three parts of pi / 2 have 33 bits each, so that their products with
 * a count of quarter turns are exact, and `lost` keeps what subtracting them rounds away. */
static NT_ALWAYS_INLINE double nt_turned_sine(double x, uint64_t quarters) {
    static const double sines[] = {
        1.0 / 355687428096000, -1.0 / 1307674368000, 1.0 / 6227020800, -1.0 / 39916800,
        1.0 / 362880,          -1.0 / 5040,          1.0 / 120,        -1.0 / 6};
    static const double cosines[] = {
        1.0 / 20922789888000, -1.0 / 87178291200, 1.0 / 479001600, -1.0 / 3628800,
        1.0 / 40320,          -1.0 / 720,         1.0 / 24};
    const double shifted = nt_fma(x, 1 / NT_HALF_PI, NT_ROUNDER), n = shifted - NT_ROUNDER;
    const double second = n * 0x1.0b4611a6p-34, third = n * 0x1.3198a2ep-69;
    const double t = x - n * 0x1.921fb544p0, u = t - second, r = u - third, z = r * r;
    const double lost = ((t - u) - second) + ((u - r) - third) - n * 0x1.b839a252049c1p-104;
    const double sine = r + nt_fma(r * z, nt_polynomial(z, sines, NT_COUNT_OF(sines)), lost);
    const double tail = nt_fma(z * z, nt_polynomial(z, cosines, NT_COUNT_OF(cosines)), -r * lost);
    const double cosine = 1 - nt_fma(0.5, z, -tail);
    const uint64_t quarter = nt_bits_of_double(shifted) + quarters, is_odd = 0 - (quarter & 1);
    const uint64_t bits =
        (nt_bits_of_double(cosine) & is_odd) | (nt_bits_of_double(sine) & ~is_odd);
    return nt_double_of_bits(bits ^ quarter >> 1 << 63);
}

static NT_ALWAYS_INLINE double nt_sind(double x) {
    const double sine = nt_turned_sine(x, 0);
    return x == 0 ? x : sine;
}

static NT_ALWAYS_INLINE double nt_cosd(double x) { return nt_turned_sine(x, 1); }

#endif
