/* Totals of a contiguous run of `real`. The order of summation depends only on the length. */
#ifndef NT_CPU_VECTOR_RUNS_H
#define NT_CPU_VECTOR_RUNS_H

#include "cpu/vector/real_math.h"

/* A float sum moves to `real_total` after this many terms, so its error does not grow with length.
 */
#define NT_SUM_STRETCH 1024

typedef enum { NT_TERM_VALUE, NT_TERM_PRODUCT, NT_TERM_DEVIATION } nt_term;

static NT_ALWAYS_INLINE real_vector nt_vector_term(nt_term term, const real *x, const real *y,
                                                   real centre) {
    const real_vector value = nt_load_vector(x);
    if (term == NT_TERM_PRODUCT) return value * nt_load_vector(y);
    return term == NT_TERM_DEVIATION ? (value - centre) * (value - centre) : value;
}

static NT_ALWAYS_INLINE real_total nt_sum_terms(nt_term term, const real *x, const real *y,
                                                real centre, int64_t count) {
    real_total total = 0;
    int64_t i = 0;
    while (i + NT_LANES <= count) {
        const int64_t end = nt_min64(i + NT_SUM_STRETCH, count);
        real_vector sums[4] = {0}; /* several, to hide the latency of an addition */
        for (; i + 4 * NT_LANES <= end; i += 4 * NT_LANES) {
            NT_UNROLLED
            for (int64_t j = 0; j < 4; j++)
                sums[j] += nt_vector_term(term, x + i + j * NT_LANES, y + i + j * NT_LANES, centre);
        }
        for (; i + NT_LANES <= end; i += NT_LANES)
            sums[0] += nt_vector_term(term, x + i, y + i, centre);
        total += (real_total)nt_sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    for (; i < count; i++) {
        const real deviation = x[i] - centre;
        total += (real_total)(term == NT_TERM_VALUE     ? x[i]
                              : term == NT_TERM_PRODUCT ? x[i] * y[i]
                                                        : deviation * deviation);
    }
    return total;
}

static inline real_total nt_run_sum(const real *x, int64_t count) {
    return nt_sum_terms(NT_TERM_VALUE, x, x, 0, count);
}

static inline real_total nt_run_dot(const real *x, const real *y, int64_t count) {
    return nt_sum_terms(NT_TERM_PRODUCT, x, y, 0, count);
}

/* The sum of squares. That of the vectors stands unless a square overflowed, or those that vanished
 * may matter. */
static inline real_total nt_run_squares(const real *x, int64_t count) {
    real_total sum = nt_run_dot(x, x, count);
    if ((double)sum > 1e-25 && (double)sum < 1e38) return sum;
    sum = 0;
    NT_VECTOR_FOLD(reduction(+ : sum))
    for (int64_t i = 0; i < count; i++) sum += (real_total)x[i] * (real_total)x[i];
    return sum;
}

/* The sum of (x - centre)^2. */
static inline real_total nt_run_deviation(const real *x, real centre, int64_t count) {
    return nt_sum_terms(NT_TERM_DEVIATION, x, x, centre, count);
}

static NT_ALWAYS_INLINE void nt_run_add_scaled(real *restrict sums, const real *restrict values,
                                               real weight, int64_t count) {
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < count; i++) sums[i] += weight * values[i];
}

/* The greater of two values, or the lesser. NaN wins. */
static NT_ALWAYS_INLINE real nt_extreme(real a, real b, bool greatest) {
    const real ordered = (greatest ? b > a : b < a) ? b : a;
    return real_isnan(b) ? b : ordered;
}

/* OpenMP's reductions would not do: Clang starts them from the greatest finite number. */
static NT_ALWAYS_INLINE real nt_run_extreme(const real *x, int64_t count, bool greatest) {
    enum { WIDTH = 2 * NT_LANES };
    real best = greatest ? REAL_LOWEST : REAL_HIGHEST;
    if (count < WIDTH) {
        for (int64_t i = 0; i < count; i++) best = nt_extreme(best, x[i], greatest);
        return best;
    }
    real lanes[WIDTH];
    memcpy(lanes, x + count - WIDTH, sizeof lanes); /* to see a value twice does no harm */
    for (int64_t i = 0; i + WIDTH < count; i += WIDTH) {
        NT_VECTOR_LOOP
        for (int j = 0; j < WIDTH; j++) lanes[j] = nt_extreme(lanes[j], x[i + j], greatest);
    }
    NT_UNROLLED
    for (int half = WIDTH / 2; half > 0; half /= 2) {
        NT_VECTOR_LOOP
        for (int j = 0; j < half; j++) lanes[j] = nt_extreme(lanes[j], lanes[j + half], greatest);
    }
    return lanes[0];
}

static inline real nt_run_max(const real *x, int64_t count) {
    return nt_run_extreme(x, count, true);
}
static inline real nt_run_min(const real *x, int64_t count) {
    return nt_run_extreme(x, count, false);
}

#endif
