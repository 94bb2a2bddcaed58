/* Elementary functions in float, inline and free of branches so that loops over them vectorise.
 * Each is within 3 units in the last place (erfc and ndtr, 7), and handles NaN, infinities and
 * subnormal numbers as libm does. The polynomials are minimax fits of the relative error on the
 * ranges given. */
#ifndef NT_CPU_VECTOR_FLOAT_MATH_H
#define NT_CPU_VECTOR_FLOAT_MATH_H

#include <math.h>

#include "cpu/vector/double_math.h"
#include "tensor/half.h"

#define NT_LOG2_E 1.44269504F
/* ln 2 in two parts. The first has 9 bits, so that its product with an exponent is exact. */
#define NT_LN2_HIGH 0.693359375F
#define NT_LN2_LOW (-2.12194440e-4F)

static NT_ALWAYS_INLINE float nt_fmaf(float a, float b, float c) {
#if defined(FP_FAST_FMAF) || defined(__FMA__)
    return fmaf(a, b, c);
#else
    return a * b + c;
#endif
}

/* The coefficients run from the highest power down. */
static NT_ALWAYS_INLINE float nt_horner(float x, const float *coefficients, int count) {
    float sum = coefficients[0];
    NT_UNROLLED
    for (int i = 1; i < count; i++) sum = nt_fmaf(sum, x, coefficients[i]);
    return sum;
}

/* NaN stays NaN. */
static NT_ALWAYS_INLINE float nt_clampf(float x, float low, float high) {
    const float raised = x < low ? low : x;
    return raised > high ? high : raised;
}

/* e^x as 2^power * e^rest, with |rest| <= ln 2 / 2. `power` is in two's complement. */
typedef struct {
    uint32_t power;
    float rest;
} nt_exponent;

static NT_ALWAYS_INLINE nt_exponent nt_split_exponent(float x) {
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    const float shifted = nt_fmaf(x, NT_LOG2_E, rounder), n = shifted - rounder;
    return (nt_exponent){nt_bits_of_float(shifted) - nt_bits_of_float(rounder),
                         nt_fmaf(n, -NT_LN2_LOW, nt_fmaf(n, -NT_LN2_HIGH, x))};
}

/* e^r - 1 for |r| <= ln 2 / 2. */
static NT_ALWAYS_INLINE float nt_expm1_near_zero(float r) {
    static const float series[] = {0.00138825155F, 0.00836653821F, 0.0416672006F, 0.166665435F,
                                   0.49999997F};
    return nt_fmaf(r * r, nt_horner(r, series, NT_COUNT_OF(series)), r);
}

/* x * 2^power in two steps, since a float cannot hold every power that a result may need. */
static NT_ALWAYS_INLINE float nt_scalef(float x, uint32_t power) {
    const uint32_t both = power + 2 * 127U, first = both >> 1;
    return x * nt_float_of_bits(first << 23) * nt_float_of_bits((both - first) << 23);
}

static NT_ALWAYS_INLINE float nt_expf(float x) {
    const nt_exponent e = nt_split_exponent(nt_clampf(x, -105.0F, 89.0F));
    return nt_scalef(1.0F + nt_expm1_near_zero(e.rest), e.power);
}

/* For x <= 88, as in a softmax. It gives zero in place of subnormal numbers, which are slow. */
static NT_ALWAYS_INLINE float nt_exp_flushedf(float x) {
    const nt_exponent e = nt_split_exponent(x < -87.0F ? -87.0F : x);
    const float scale = nt_float_of_bits((e.power + 127U) << 23);
    return (1.0F + nt_expm1_near_zero(e.rest)) * (x < -87.0F ? 0.0F : scale);
}

static NT_ALWAYS_INLINE float nt_expm1f(float x) {
    const nt_exponent e = nt_split_exponent(nt_clampf(x, -20.0F, 89.0F));
    const float half_scale = nt_float_of_bits((e.power + 126U) << 23); /* 2^128 would overflow */
    const float far = 2.0F * nt_fmaf(half_scale, nt_expm1_near_zero(e.rest), half_scale - 0.5F);
    return copysignf(e.power == 0 ? nt_expm1_near_zero(e.rest) : far, x);
}

static NT_ALWAYS_INLINE float nt_sigmoidf(float x) { return 1.0F / (1.0F + nt_expf(-x)); }

static NT_ALWAYS_INLINE float nt_tanhf(float x) {
    const float grown = nt_expm1f(2.0F * nt_clampf(fabsf(x), 0.0F, 10.0F));
    return copysignf(grown / (grown + 2.0F), x);
}

static NT_ALWAYS_INLINE float nt_logf(float x) {
    /* x = 2^power * (1 + f), with 1 + f between the square roots of 1/2 and 2. */
    const uint32_t root_half = 0x3f3504f3U;
    const bool subnormal = x < 0x1p-126F;
    const uint32_t bits = nt_bits_of_float(x * (subnormal ? 0x1p23F : 1.0F));
    const uint32_t shifted = bits + (0x3f800000U - root_half);
    const float power = (float)(int32_t)(shifted >> 23) - (subnormal ? 150.0F : 127.0F);
    const float f = nt_float_of_bits((shifted & 0x7fffffU) + root_half) - 1.0F;
    /* ln(1 + f) = 2 atanh(s), and 2s = f - s f. */
    static const float series[] = {0.298718572F, 0.399775386F, 0.666667759F};
    const float s = f / (2.0F + f), z = s * s;
    const float near = nt_fmaf(-s, nt_fmaf(-z, nt_horner(z, series, NT_COUNT_OF(series)), f), f);
    const float finite = nt_fmaf(power, NT_LN2_HIGH, nt_fmaf(power, NT_LN2_LOW, near));
    const float not_positive = x == 0.0F ? -INFINITY : NAN;
    return x > 0.0F ? (x < INFINITY ? finite : x) : not_positive;
}

static NT_ALWAYS_INLINE float nt_log1pf(float x) {
    const float sum = 1.0F + x, lost = (x - (sum - 1.0F)) / sum; /* NaN at -1 and at infinity */
    return copysignf(nt_logf(sum) + (isnan(lost) ? 0.0F : lost), x);
}

/* sin(x + pi * shift), for a moderate x and a shift of 0 or 1/2. It works in double, where the
 * first part of pi has few enough bits for its product with a count of half turns to be exact. */
static NT_ALWAYS_INLINE double nt_shifted_sine(double x, double shift) {
    const double pi_high = 0x1.921fb544p1, pi_low = 0x1.0b4611a626331p-33, rounder = 0x1.8p52;
    const double nearest = (x * 0.3183098861837907 + shift + rounder) - rounder;
    const double turns = nearest - shift, r = (x - turns * pi_high) - turns * pi_low, z = r * r;
    const double tail = 1.0 / 362880 + z * (-1.0 / 39916800 + z * (1.0 / 6227020800));
    const double sine = r * (1 + z * (-1.0 / 6 + z * (1.0 / 120 + z * (-1.0 / 5040 + z * tail))));
    return sine * (1 - 2 * ((int32_t)nearest & 1));
}

static NT_ALWAYS_INLINE float nt_sinf(float x) { return (float)nt_shifted_sine((double)x, 0); }
static NT_ALWAYS_INLINE float nt_cosf(float x) { return (float)nt_shifted_sine((double)x, 0.5); }
static NT_ALWAYS_INLINE float nt_tanf(float x) { return nt_sinf(x) / nt_cosf(x); }

/* factor * e^(-k z^2) * Q(z sqrt(2k)) for z >= 0, where Q(u) = e^(u^2 / 2) * ndtr(-u). k is 1/2
 * or 1. z^2 is taken in two parts: the exponential would multiply its rounding error by up to 100.
 */
static NT_ALWAYS_INLINE float nt_gaussian_tail(float z, float k, float factor) {
    static const float series[] = {0.0168925226F, -0.0645378083F, 0.055880975F,  0.022608906F,
                                   0.0177363697F, 0.0838503391F,  0.0730131119F, 0.0952877924F,
                                   0.0995214656F, 0.0997463316F}; /* for u <= 14.5 */
    const float root = sqrtf(2.0F * k), x = z > 14.5F / root ? 14.5F / root : z;
    const float t = 1.0F / nt_fmaf(0.25F * root, x, 1.0F);
    const float high = nt_float_of_bits(nt_bits_of_float(x) & 0xfffff000U);
    const nt_exponent e = nt_split_exponent(-k * high * high);
    const float rest = nt_fmaf(k * (high - x), high + x, e.rest);
    const float ratio = factor * t * nt_horner(t, series, NT_COUNT_OF(series));
    return nt_scalef(nt_fmaf(ratio, nt_expm1_near_zero(rest), ratio), e.power);
}

static NT_ALWAYS_INLINE float nt_ndtrf(float x) {
    const float tail = nt_gaussian_tail(fabsf(x), 0.5F, 1.0F);
    return x < 0.0F ? tail : 1.0F - tail;
}

static NT_ALWAYS_INLINE float nt_erfcf(float x) {
    const float tail = nt_gaussian_tail(fabsf(x), 1.0F, 2.0F);
    return x < 0.0F ? 2.0F - tail : tail;
}

static NT_ALWAYS_INLINE float nt_erff(float x) {
    static const float series[] = {7.85385782e-05F, -0.000801019254F, 0.00518832775F, -0.026853811F,
                                   0.112835854F,    -0.37612626F,     1.12837917F}; /* |x| <= 1 */
    const float near = x * nt_horner(x * x, series, NT_COUNT_OF(series));
    const float far = 1.0F - nt_gaussian_tail(nt_clampf(fabsf(x), 1.0F, 4.0F), 1.0F, 2.0F);
    return fabsf(x) < 1.0F ? near : copysignf(far, x);
}

/* erfinv(x) / x is smooth in w = -log(1 - x^2) up to 6, and beyond in its root up to 4, where the
 * floats below 1 end. */
static NT_ALWAYS_INLINE float nt_erfinvf(float x) {
    static const float inner[] = {
        -5.89237953e-09F, -4.29796589e-09F, 4.56933237e-07F, -1.88599898e-06F, -1.27665476e-05F,
        0.000195480081F,  -0.000836047482F, -0.00573858739F, 0.241630308F,     1.62354208F};
    static const float outer[] = {-0.000232490252F, 0.000936458262F, -0.00175442174F,
                                  0.00250350024F,   -0.00373819769F, 0.00536910339F,
                                  1.00525827F,      3.08388565F};
    const float w = -nt_logf((1.0F - x) * (1.0F + x));
    const float near = nt_horner(w - 3.0F, inner, NT_COUNT_OF(inner));
    const float far = nt_horner(sqrtf(w) - 3.25F, outer, NT_COUNT_OF(outer));
    return x * (w < 6.0F ? near : w > 100.0F ? w : far);
}

/* ---- The rarer functions work in double, where a plain formula has digits and range to spare ----
 */

static NT_ALWAYS_INLINE float nt_exp2f(float x) {
    return (float)nt_expd((double)x * 0.6931471805599453);
}
static NT_ALWAYS_INLINE float nt_log2f(float x) {
    return (float)(nt_logd((double)x) * 1.4426950408889634);
}
static NT_ALWAYS_INLINE float nt_log10f(float x) {
    return (float)(nt_logd((double)x) * 0.4342944819032518);
}
static NT_ALWAYS_INLINE float nt_sinhf(float x) { return (float)nt_sinhd((double)x); }
static NT_ALWAYS_INLINE float nt_coshf(float x) { return (float)nt_coshd((double)x); }
static NT_ALWAYS_INLINE float nt_atanhf(float x) { return (float)nt_atanhd((double)x); }

static NT_ALWAYS_INLINE float nt_asinhf(float x) {
    const double size = fabs((double)x);
    const float far = (float)nt_logd(size + sqrt(size * size + 1));
    return size < 1e-4 ? x : copysignf(far, x);
}

static NT_ALWAYS_INLINE float nt_acoshf(float x) {
    const double wide = (double)x;
    return (float)nt_logd(wide + sqrt(wide - 1) * sqrt(wide + 1));
}

/* The angle of the point (x, y). Symmetries bring its tangent within tan(pi / 8) of zero. */
static NT_ALWAYS_INLINE float nt_angle_of(double y, double x) {
    static const double series[] = {1.0 / 21, -1.0 / 19, 1.0 / 17, -1.0 / 15, 1.0 / 13, -1.0 / 11,
                                    1.0 / 9,  -1.0 / 7,  1.0 / 5,  -1.0 / 3,  1};
    const double up = fabs(y), along = fabs(x);
    const double low = up > along ? along : up, high = up > along ? up : along;
    const bool turned = low > 0.41421356237309503 * high;
    const double t = (turned ? low - high : low) / (turned ? low + high : high);
    const double sum =
        nt_fma(t, nt_polynomial(t * t, series, NT_COUNT_OF(series)), turned ? NT_HALF_PI / 2 : 0);
    const double diagonal =
        up == 0 ? 0 : NT_HALF_PI / 2; /* two zeros or infinities have no ratio */
    const double acute = up == along ? diagonal : up > along ? NT_HALF_PI - sum : sum;
    return (float)copysign(copysign(1, x) < 0 ? 2 * NT_HALF_PI - acute : acute, y);
}

static NT_ALWAYS_INLINE double nt_other_leg(float x) { return sqrt(1 - (double)x * (double)x); }
static NT_ALWAYS_INLINE float nt_asinf(float x) { return nt_angle_of((double)x, nt_other_leg(x)); }
static NT_ALWAYS_INLINE float nt_acosf(float x) { return nt_angle_of(nt_other_leg(x), (double)x); }
static NT_ALWAYS_INLINE float nt_atanf(float x) { return nt_angle_of((double)x, 1); }

#endif
