// Complex numbers of DTYPE, and Fourier transforms of a few of them in registers.
#pragma once

using real = element<DTYPE>;

struct alignas(2 * sizeof(real)) number {
    real re, im;
    NT_DEVICE number operator+(number other) const { return {re + other.re, im + other.im}; }
    NT_DEVICE number operator-(number other) const { return {re - other.re, im - other.im}; }
    NT_DEVICE number operator*(number other) const {
        return {re * other.re - im * other.im, re * other.im + im * other.re};
    }
};

// exp(-2 pi i numerator / denominator)
NT_DEVICE number root(uint32_t numerator, uint32_t denominator) {
    const real half_turns = -2 * (real)numerator / (real)denominator;
    if constexpr (same_type<real, float>)
        return {cospif((float)half_turns), sinpif((float)half_turns)};
    else return {(real)cospi((double)half_turns), (real)sinpi((double)half_turns)};
}

// The same as constants, from the series of exp(i x) for an x between -pi and pi.
template <int R> struct roots_of_unity {
    real re[R], im[R];
    NT_DEVICE constexpr roots_of_unity() : re{}, im{} {
        for (int k = 0; k < R; k++) {
            const double x = -6.283185307179586476925 * (2 * k > R ? k - R : k) / R;
            double cosine = 1, sine = 1;
            for (int n = 32; n > 0; n -= 2) {
                cosine = 1 - cosine * x * x / (n * (n - 1));
                sine = 1 - sine * x * x / (n * (n + 1));
            }
            re[k] = (real)cosine, im[k] = (real)(sine * x);
        }
    }
};

template <uint32_t R> NT_DEVICE void butterfly(number (&x)[R]) {
    constexpr roots_of_unity<R> roots;
    if constexpr (R % 2 == 0) {
        number even[R / 2], odd[R / 2];
#pragma unroll
        for (uint32_t k = 0; k < R / 2; k++) even[k] = x[2 * k], odd[k] = x[2 * k + 1];
        butterfly(even), butterfly(odd);
#pragma unroll
        for (uint32_t k = 0; k < R / 2; k++) {
            const number turned = k == 0       ? odd[k]
                                  : 4 * k == R ? number{odd[k].im, -odd[k].re}
                                               : odd[k] * number{roots.re[k], roots.im[k]};
            x[k] = even[k] + turned, x[k + R / 2] = even[k] - turned;
        }
    } else if constexpr (R > 1) { // values q and R - q meet the same cosine and opposite sines
        number sums[R / 2 + 1], differences[R / 2 + 1];
        sums[0] = x[0];
#pragma unroll
        for (uint32_t q = 1; q <= R / 2; q++) {
            sums[q] = x[q] + x[R - q], differences[q] = x[q] - x[R - q];
            x[0] = x[0] + sums[q];
        }
#pragma unroll
        for (uint32_t j = 1; j <= R / 2; j++) {
            number shared = sums[0], opposite = {0, 0};
#pragma unroll
            for (uint32_t q = 1; q <= R / 2; q++) {
                const real c = roots.re[q * j % R], s = roots.im[q * j % R];
                shared = shared + number{c * sums[q].re, c * sums[q].im};
                opposite = opposite + number{-s * differences[q].im, s * differences[q].re};
            }
            x[j] = shared + opposite, x[R - j] = shared - opposite;
        }
    }
}

// x[j] *= root(p j, length). Two roots are computed, and the others are short products of those.
template <uint32_t R>
NT_DEVICE void multiply_by_powers(number (&x)[R], uint32_t p, uint32_t length) {
    number powers[R];
#pragma unroll
    for (uint32_t j = 1; j < R; j++) {
        const uint32_t part = j > 4 ? 4 : 1;
        powers[j] = j == 1 || j == 4 ? root(p * j, length) : powers[j - part] * powers[part];
        x[j] = x[j] * powers[j];
    }
}
