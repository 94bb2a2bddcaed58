/* The steps that dense.c and spectral.c share. Their algorithms are the textbook's (Golub and Van
 * Loan), arranged so that inner loops run along rows. */
#ifndef NT_OPS_LINALG_STEPS_H
#define NT_OPS_LINALG_STEPS_H

#include <math.h>

#include "base/object.h"
#include "ops/linalg/dense.h"

enum { PARTIAL_SUMS = 8, LONG_WORK_VALUES = 128 * 128 };

/* The host's other threads run during the work on a large matrix. */
static inline bool is_large(nt_dense a) { return a.rows * a.columns >= LONG_WORK_VALUES; }

static inline void begin_work(nt_dense a) {
    if (is_large(a)) nt_blocking_begin();
}

static inline void end_work(nt_dense a) {
    if (is_large(a)) nt_blocking_end();
}

static inline double *row(nt_dense a, int64_t i) { return a.values + i * a.columns; }

/* One sum would wait for each addition, and the compiler may not reorder them. */
static inline double dot(const double *x, const double *y, int64_t count) {
    double sums[PARTIAL_SUMS] = {0}, sum = 0;
    int64_t i = 0;
    for (; i + PARTIAL_SUMS <= count; i += PARTIAL_SUMS)
        for (int k = 0; k < PARTIAL_SUMS; k++) sums[k] += x[i + k] * y[i + k];
    for (; i < count; i++) sum += x[i] * y[i];
    for (int k = 0; k < PARTIAL_SUMS; k++) sum += sums[k];
    return sum;
}

static inline void add_scaled(double *y, const double *x, double scale, int64_t count) {
    for (int64_t i = 0; i < count; i++) y[i] += scale * x[i];
}

static inline void swap_rows(nt_dense a, int64_t i, int64_t j) {
    for (int64_t k = 0; k < a.columns; k++) {
        const double first = row(a, i)[k];
        row(a, i)[k] = row(a, j)[k];
        row(a, j)[k] = first;
    }
}

static inline void set_identity(nt_dense a) {
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j < a.columns; j++) row(a, i)[j] = i == j;
}

/* Finds the reflection I - scale * v v^T that maps x onto its first axis, with v[0] = 1. Leaves
 * the image in x[0] and the rest of v in the rest of x, and returns the scale. */
static inline double make_reflection(double *x, int64_t count) {
    const double tail = sqrt(dot(x + 1, x + 1, count - 1));
    if (tail == 0) return 0;
    const double image = -copysign(hypot(x[0], tail), x[0]), first = x[0] - image;
    for (int64_t i = 1; i < count; i++) x[i] /= first;
    x[0] = image;
    return -first / image;
}

static inline void reflect(double *y, const double *v, double scale, int64_t count) {
    const double amount = scale * (y[0] + dot(y + 1, v + 1, count - 1));
    y[0] -= amount;
    add_scaled(y + 1, v + 1, -amount, count - 1);
}

/* The rows of `basis` become the columns of the product of the reflections. Reflection k lies in
 * row k of `stored`, from column k + shift on. */
static inline void multiply_reflections(nt_dense basis, nt_dense stored, const double *scales,
                                        int64_t count, int64_t shift) {
    set_identity(basis);
    for (int64_t k = count - 1; k >= 0; k--)
        for (int64_t start = k + shift, i = start; i < basis.rows; i++)
            reflect(row(basis, i) + start, row(stored, k) + start, scales[k],
                    basis.columns - start);
}

#endif
