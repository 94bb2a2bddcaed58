/* The factorisations that end in a fixed number of steps, and substitution, as in Golub and Van
 * Loan. This file is C and CUDA.
 *
 * A team of TEAM_GROUPS groups of TEAM_LANES threads works on one matrix. Lanes share the rows, and
 * groups the columns. The file that includes this one defines those two numbers, the thread's
 * TEAM_LANE and TEAM_GROUP, TEAM_SYNC(), LANE_SUM(x), LANE_MAX(x), and the type `real`. */
#ifndef NT_DISPATCH_BOTH_DENSE_H
#define NT_DISPATCH_BOTH_DENSE_H

#include "dispatch/both/dense_job.h"

#define BY_LANES(i, first, end) for (int64_t i = (first) + TEAM_LANE; i < (end); i += TEAM_LANES)
#define BY_GROUPS(i, first, end) for (int64_t i = (first) + TEAM_GROUP; i < (end); i += TEAM_GROUPS)
#define BY_THREADS(i, first, end)                                              \
    for (int64_t i = (first) + TEAM_GROUP * TEAM_LANES + TEAM_LANE; i < (end); \
         i += TEAM_GROUPS * TEAM_LANES)

typedef struct {
    real *values;
    int64_t rows, columns;
} matrix;

NT_BOTH matrix matrix_at(void *values, int64_t rows, int64_t columns) {
    const matrix a = {(real *)values, rows, columns};
    return a;
}

NT_BOTH real *column(matrix a, int64_t j) { return a.values + j * a.rows; }

NT_BOTH void swap_values(real *x, real *y) {
    const real first = *x;
    *x = *y;
    *y = first;
}

/* In double, so that the squares of float32 stay in range. */
NT_BOTH double dot(const real *x, const real *y, int64_t count) {
    double sum = 0;
#ifdef NT_VECTOR_FOLD
    NT_VECTOR_FOLD(reduction(+ : sum))
#endif
    BY_LANES(i, 0, count) sum += (double)x[i] * (double)y[i];
    return LANE_SUM(sum);
}

NT_BOTH void add_scaled(real *y, const real *x, real scale, int64_t count) {
#ifdef NT_VECTOR_LOOP
    NT_VECTOR_LOOP
#endif
    BY_LANES(i, 0, count) y[i] += scale * x[i];
}

/* The first position of the largest size in [first, end). NaN counts as infinite, so that it
 * spreads to the result and is not taken for a singular matrix. */
NT_BOTH int64_t find_pivot(const real *x, int64_t first, int64_t end) {
    real largest = -1;
    int64_t at = first;
    BY_LANES(i, first, end) {
        const real size = x[i] == x[i] ? fabs(x[i]) : (real)INFINITY;
        if (size > largest) largest = size, at = i;
    }
    const real overall = LANE_MAX(largest);
    return end - LANE_MAX(largest == overall ? end - at : 0);
}

NT_BOTH int32_t factor_lu(matrix a, int32_t *pivots) {
    int32_t status = 0;
    for (int64_t k = 0; k < a.rows && k < a.columns; k++) {
        real *x = column(a, k);
        const int64_t at = find_pivot(x, k, a.rows);
        const real pivot = x[at];
        pivots[k] = (int32_t)(at + 1);
        if (pivot == 0 && !status) status = (int32_t)(k + 1);
        TEAM_SYNC();
        BY_THREADS(j, 0, a.columns) swap_values(column(a, j) + k, column(a, j) + at);
        TEAM_SYNC();
        if (pivot == 0) continue;
        BY_THREADS(i, k + 1, a.rows) x[i] /= pivot;
        TEAM_SYNC();
        BY_GROUPS(j, k + 1, a.columns)
        add_scaled(column(a, j) + k + 1, x + k + 1, -column(a, j)[k], a.rows - k - 1);
        TEAM_SYNC();
    }
    return status;
}

NT_BOTH int32_t factor_cholesky(matrix a) {
    for (int64_t k = 0; k < a.rows; k++) {
        real *x = column(a, k);
        if (!(x[k] > 0)) return (int32_t)(k + 1);
        const real root = sqrt(x[k]);
        TEAM_SYNC();
        BY_THREADS(i, k, a.rows) x[i] = i == k ? root : x[i] / root;
        TEAM_SYNC();
        BY_GROUPS(j, k + 1, a.rows) add_scaled(column(a, j) + j, x + j, -x[j], a.rows - j);
        TEAM_SYNC();
    }
    return 0;
}

/* Finds the reflection I - scale * v v^T that maps x onto its first axis, with v[0] = 1. Leaves
 * the image in x[0] and the rest of v in the rest of x, and returns the scale. */
NT_BOTH real make_reflection(real *x, int64_t count) {
    const double head = (double)x[0], tail = sqrt(dot(x + 1, x + 1, count - 1));
    if (tail == 0) return 0;
    const double image = -copysign(hypot(head, tail), head), first = head - image;
    TEAM_SYNC();
    BY_THREADS(i, 0, count) x[i] = (real)(i ? (double)x[i] / first : image);
    TEAM_SYNC();
    return (real)(-first / image);
}

NT_BOTH void reflect(real *y, const real *v, real scale, int64_t count) {
    const real head = y[0], amount = scale * (head + (real)dot(y + 1, v + 1, count - 1));
    if (TEAM_LANE == 0) y[0] = head - amount;
    add_scaled(y + 1, v + 1, -amount, count - 1);
}

/* `basis` becomes the first columns of the product of the reflections. Reflection k lies in column
 * k of `stored`, from row k + shift on. */
NT_BOTH void multiply_reflections(matrix basis, matrix stored, const real *scales, int64_t count,
                                  int64_t shift) {
    BY_GROUPS(j, 0, basis.columns) BY_LANES(i, 0, basis.rows) column(basis, j)[i] = i == j;
    for (int64_t k = count - 1; k >= 0; k--) {
        const int64_t start = k + shift;
        TEAM_SYNC();
        BY_GROUPS(j, start, basis.columns)
        reflect(column(basis, j) + start, column(stored, k) + start, scales[k], basis.rows - start);
    }
}

NT_BOTH void factor_qr(matrix a, real *scales, matrix q) {
    for (int64_t k = 0; k < a.columns; k++) {
        const real scale = make_reflection(column(a, k) + k, a.rows - k);
        scales[k] = scale;
        BY_GROUPS(j, k + 1, a.columns)
        reflect(column(a, j) + k, column(a, k) + k, scale, a.rows - k);
        TEAM_SYNC();
    }
    multiply_reflections(q, a, scales, a.columns, 0);
}

NT_BOTH void solve_triangle(matrix a, real *x, int is_upper, int unit_diagonal) {
    for (int64_t step = 0; step < a.rows; step++) {
        const int64_t k = is_upper ? a.rows - 1 - step : step;
        const real *coefficients = column(a, k);
        TEAM_SYNC();
        const real known = unit_diagonal ? x[k] : x[k] / coefficients[k];
        TEAM_SYNC();
        BY_THREADS(i, is_upper ? 0 : k + 1, is_upper ? k : a.rows) x[i] -= known * coefficients[i];
        if (TEAM_GROUP == 0 && TEAM_LANE == 0) x[k] = known;
    }
}

/* One right-hand side of a job that has one matrix. */
NT_BOTH void solve_column(const nt_dense_job *job, int64_t j) {
    const matrix a = matrix_at(job->a, job->rows, job->columns);
    real *x = (real *)job->left + j * a.rows;
    if (job->kind == NT_DENSE_SOLVE_LU) {
        for (int64_t k = 0; TEAM_GROUP == 0 && TEAM_LANE == 0 && k < a.rows; k++)
            swap_values(x + k, x + job->pivots[k] - 1);
        solve_triangle(a, x, 0, 1);
    }
    solve_triangle(a, x, job->kind != NT_DENSE_SOLVE_LOWER, job->unit_diagonal);
}

#endif
