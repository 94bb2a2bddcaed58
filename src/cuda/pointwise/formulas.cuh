// The functions that the formulas of novatorch/pointwise.h call, for float, double and int64_t,
// with PyTorch's semantics. A formula is compiled inside one of the two namespaces below, so a name
// that is not here is CUDA's own.
#pragma once

// A formula's function declares `number`, the type that it computes in.
#define K(LITERAL) ((number)(LITERAL))

// Long functions are called, since a kernel holds many copies of its expression.
#define NT_OUTLINED static __device__ __noinline__

namespace formulas {

NT_DEVICE bool isnan(int64_t) { return false; }
NT_DEVICE bool isinf(int64_t) { return false; }
template <class F> NT_DEVICE bool isnan(F a) { return a != a; }
template <class F> NT_DEVICE bool isinf(F a) { return ::fabs(a) == (F)INFINITY; }

NT_DEVICE int64_t abs(int64_t a) { return a < 0 ? -a : a; }
NT_DEVICE int64_t floor(int64_t a) { return a; }
NT_DEVICE int64_t ceil(int64_t a) { return a; }
NT_DEVICE int64_t trunc(int64_t a) { return a; }
NT_DEVICE int64_t round(int64_t a) { return a; }
template <class F> NT_DEVICE F abs(F a) { return ::fabs(a); }
template <class F> NT_DEVICE F floor(F a) { return ::floor(a); }
template <class F> NT_DEVICE F ceil(F a) { return ::ceil(a); }
template <class F> NT_DEVICE F trunc(F a) { return ::trunc(a); }
template <class F> NT_DEVICE F round(F a) { return ::rint(a); }

NT_DEVICE float rsqrt(float a) { return ::rsqrtf(a); }
NT_DEVICE double rsqrt(double a) { return ::rsqrt(a); }
NT_DEVICE float erfinv(float a) { return ::erfinvf(a); }
NT_DEVICE double erfinv(double a) { return ::erfinv(a); }
template <class F> NT_DEVICE F ndtr(F a) { return (F)0.5 * ::erfc(a * (F)-0.7071067811865476); }
template <class F> NT_DEVICE F sigmoid(F a) { return 1 / (1 + ::exp(-a)); }

// The most negative number divided by -1 wraps.
NT_DEVICE int64_t trunc_divide(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
}
NT_DEVICE int64_t fmod(int64_t a, int64_t b) { return b == 0 || b == -1 ? 0 : a % b; }
template <class F> NT_DEVICE F trunc_divide(F a, F b) { return ::trunc(a / b); }
template <class F> NT_OUTLINED F fmod(F a, F b) { return ::fmod(a, b); }

// Whether a division that left `rest` was cut upwards.
template <class N> NT_DEVICE bool was_cut_upwards(N rest, N b) {
    return rest != 0 && (rest < 0) != (b < 0);
}

template <class N> NT_DEVICE N remainder(N a, N b) {
    const N rest = formulas::fmod(a, b);
    return was_cut_upwards(rest, b) ? rest + b : rest;
}

NT_DEVICE int64_t floor_divide(int64_t a, int64_t b) {
    return trunc_divide(a, b) - was_cut_upwards(fmod(a, b), b);
}

// floor(a / b) would round first, and then disagree with `remainder`: 1 // 0.1 is 9.
template <class F> NT_OUTLINED F floor_divide(F a, F b) {
    if (b == 0) return a / b;
    const F rest = formulas::fmod(a, b), whole = (a - rest) / b - (F)was_cut_upwards(rest, b);
    if (whole == 0) return ::copysign((F)0, a / b);
    const F below = ::floor(whole);
    return whole - below > (F)0.5 ? below + 1 : below;
}

NT_OUTLINED int64_t pow(int64_t a, int64_t b) {
    if (b < 0) return a == 1 || a == -1 ? (b & 1 ? a : 1) : 0;
    uint64_t result = 1;
    for (uint64_t factor = a; b != 0; b >>= 1, factor *= factor)
        if (b & 1) result *= factor;
    return (int64_t)result;
}

template <class F> NT_OUTLINED F general_power(F a, F b) { return ::pow(a, b); }

// Squares and cubes, and their derivatives, are most powers in real models.
template <class F> NT_DEVICE F pow(F a, F b) {
    return b == 2 ? a * a : b == 1 ? a : b == 3 ? a * a * a : general_power(a, b);
}

NT_DEVICE int64_t bitwise_left_shift(int64_t a, int64_t b) {
    return (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0;
}
NT_DEVICE int64_t bitwise_right_shift(int64_t a, int64_t b) {
    return a >> ((uint64_t)b < 64 ? b : 63);
}

// For float results that end as float16 or bfloat16. At 2 bytes an element, memory leaves time for
// about 25 instructions, which the exact functions alone exceed.
namespace coarse {

NT_DEVICE float exp(float a) { return fast_exp2(a * LOG2_E); }
NT_DEVICE float sigmoid(float a) { return fast_reciprocal(1.0f + fast_exp2(a * -LOG2_E)); }

// The polynomial is a minimax fit to log2 of the normal tail beyond t, so the error is relative:
// 1.7e-4 up to 4.5, and 2.8e-3 up to 13, where floats end. From there it falls to -infinity.
NT_DEVICE float ndtr(float a) {
    const float t = ::fabsf(a);
    float sum = -5.6250846e-07f;
    sum = sum * t + 2.8061478e-05f;
    sum = sum * t - 5.8497793e-04f;
    sum = sum * t + 6.7658384e-03f;
    sum = sum * t - 4.9545083e-02f;
    sum = sum * t - 4.6359186e-01f;
    sum = sum * t - 1.1492612f;
    const float tail = fast_exp2(sum * t - 1.0f);
    return a < 0.0f ? tail : 1.0f - tail;
}

} // namespace coarse
} // namespace formulas
