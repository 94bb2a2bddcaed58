/* Factorisations that end in a fixed number of steps: elimination, Cholesky and QR. */
#include "ops/linalg/lapack.h"
#include "ops/linalg/steps.h"

/* With row pivots: makes `a` upper triangular, and does the same steps to `b`. */
static int eliminate(nt_dense a, nt_dense b) {
    int sign = 1;
    for (int64_t k = 0; k < a.rows; k++) {
        int64_t pivot = k;
        for (int64_t i = k + 1; i < a.rows; i++)
            if (fabs(row(a, i)[k]) > fabs(row(a, pivot)[k])) pivot = i;
        if (pivot != k) {
            swap_rows(a, k, pivot);
            swap_rows(b, k, pivot);
            sign = -sign;
        }
        for (int64_t i = k + 1; i < a.rows && row(a, k)[k] != 0; i++) {
            const double factor = -row(a, i)[k] / row(a, k)[k];
            add_scaled(row(a, i) + k, row(a, k) + k, factor, a.columns - k);
            add_scaled(row(b, i), row(b, k), factor, b.columns);
        }
    }
    return sign;
}

int nt_dense_solve(nt_dense a, nt_dense b) {
    int sign = 1;
    begin_work(a);
    if (!nt_lapack_solve(a, b, &sign)) {
        sign = eliminate(a, b);
        nt_dense_substitute(a, b, true, false);
    }
    end_work(a);
    return sign;
}

void nt_dense_substitute(nt_dense a, nt_dense b, bool upper, bool unit_diagonal) {
    begin_work(a);
    const bool is_done = nt_lapack_substitute(a, b, upper, unit_diagonal);
    for (int64_t step = 0; step < a.rows && !is_done; step++) {
        const int64_t i = upper ? a.rows - 1 - step : step, first_known = upper ? i + 1 : 0;
        for (int64_t j = first_known; j < first_known + step; j++)
            add_scaled(row(b, i), row(b, j), -row(a, i)[j], b.columns);
        for (int64_t k = 0; k < b.columns && !unit_diagonal; k++) row(b, i)[k] /= row(a, i)[i];
    }
    end_work(a);
}

static void clear_above_diagonal(nt_dense a) {
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = i + 1; j < a.columns; j++) row(a, i)[j] = 0;
}

int64_t nt_dense_cholesky(nt_dense a) {
    int64_t failed_order = 0;
    begin_work(a);
    const bool is_done = nt_lapack_cholesky(a, &failed_order);
    for (int64_t i = 0; i < a.rows && !is_done && !failed_order; i++) {
        double *x = row(a, i);
        for (int64_t j = 0; j < i; j++) x[j] = (x[j] - dot(x, row(a, j), j)) / row(a, j)[j];
        const double square = x[i] - dot(x, x, i);
        if (!(square > 0)) failed_order = i + 1;
        x[i] = sqrt(square);
    }
    clear_above_diagonal(a);
    end_work(a);
    return failed_order;
}

static void reflect_columns(nt_dense columns, nt_dense basis, double *scales) {
    const int64_t length = columns.columns;
    for (int64_t k = 0; k < columns.rows; k++) {
        scales[k] = make_reflection(row(columns, k) + k, length - k);
        for (int64_t j = k + 1; j < columns.rows; j++)
            reflect(row(columns, j) + k, row(columns, k) + k, scales[k], length - k);
    }
    multiply_reflections(basis, columns, scales, columns.rows, 0);
}

void nt_dense_qr(nt_dense columns, nt_dense basis, double *scales) {
    begin_work(columns);
    if (!nt_lapack_qr(columns, basis, scales)) reflect_columns(columns, basis, scales);
    clear_above_diagonal(columns);
    end_work(columns);
}
