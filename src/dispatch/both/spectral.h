/* Eigenvalues and singular values: a reduction by reflections, and then shifted QR steps. They
 * need a team of one thread. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_SPECTRAL_H
#define NT_DISPATCH_BOTH_SPECTRAL_H

#include "dispatch/both/dense.h"

enum { MAX_STEPS_PER_EIGENVALUE = 30 };
#define ROUNDING ((real)(sizeof(real) == sizeof(float) ? 0x1p-23 : 0x1p-52))

/* Divides by the largest size, which keeps squares in range, and returns that. */
NT_BOTH real normalize(matrix a) {
    real largest = 0;
    for (int64_t i = 0; i < a.rows * a.columns; i++) largest = fmax(largest, fabs(a.values[i]));
    for (int64_t i = 0; largest > 0 && i < a.rows * a.columns; i++) a.values[i] /= largest;
    return largest;
}

NT_BOTH void swap_columns(matrix a, int64_t i, int64_t j) {
    for (int64_t k = 0; a.columns && k < a.rows; k++)
        swap_values(column(a, i) + k, column(a, j) + k);
}

/* Makes `sign` times the values ascend, and moves their vectors with them. */
NT_BOTH void sort_values(real *values, int64_t count, real sign, matrix left, matrix right) {
    for (int64_t i = 0; i < count; i++) {
        int64_t least = i;
        for (int64_t j = i + 1; j < count; j++)
            if (sign * values[j] < sign * values[least]) least = j;
        swap_values(values + i, values + least);
        swap_columns(left, i, least);
        swap_columns(right, i, least);
    }
}

/* Columns x and y, which are those at i and j, become c x + s y and c y - s x. */
NT_BOTH void rotate_columns(matrix a, int64_t i, int64_t j, real c, real s) {
    if (a.columns == 0) return;
    real *x = column(a, i), *y = column(a, j);
    for (int64_t k = 0; k < a.rows; k++) {
        const real first = x[k];
        x[k] = c * first + s * y[k];
        y[k] = c * y[k] - s * first;
    }
}

/* The rotation that takes (x, y) to (length, 0). */
typedef struct {
    real c, s, length;
} rotation;

NT_BOTH rotation rotation_onto_axis(real x, real y) {
    const real length = hypot(x, y);
    const rotation turn = {length > 0 ? x / length : 1, length > 0 ? y / length : 0, length};
    return turn;
}

/* Wilkinson's shift: the eigenvalue of a symmetric 2 x 2 matrix that is nearer to `lower`. */
NT_BOTH real nearer_eigenvalue(real upper, real link, real lower) {
    const real gap = (upper - lower) / 2;
    return link == 0 ? lower : lower - link * (link / (gap + copysign(hypot(gap, link), gap)));
}

/* ---- Symmetric matrices ---- */

/* Reflects the rows and columns after k, so that column k has one value below the diagonal. */
NT_BOTH real reduce_symmetric(matrix a, int64_t k, real *update) {
    const int64_t count = a.columns - k - 1;
    real *v = column(a, k) + k + 1;
    const real scale = make_reflection(v, count), image = v[0];
    v[0] = 1;
    for (int64_t i = 0; i < count; i++)
        update[i] = scale * (real)dot(column(a, k + 1 + i) + k + 1, v, count);
    add_scaled(update, v, -scale / 2 * (real)dot(update, v, count), count);
    for (int64_t i = 0; i < count; i++) {
        add_scaled(column(a, k + 1 + i) + k + 1, update, -v[i], count);
        add_scaled(column(a, k + 1 + i) + k + 1, v, -update[i], count);
    }
    v[0] = image;
    return scale;
}

/* One implicit QR step with Wilkinson's shift, on rows `first` to `last` of a
 * tridiagonal matrix. */
NT_BOTH void shifted_step(real *diagonal, real *beside, int64_t first, int64_t last,
                          matrix vectors) {
    const real shift = nearer_eigenvalue(diagonal[last - 1], beside[last - 1], diagonal[last]);
    real x = diagonal[first] - shift, bulge = beside[first];
    for (int64_t k = first; k < last; k++) {
        const rotation turn = rotation_onto_axis(x, bulge);
        const real c = turn.c, s = turn.s;
        if (k > first) beside[k - 1] = turn.length;
        const real upper = diagonal[k], lower = diagonal[k + 1], between = beside[k];
        diagonal[k] = c * c * upper + 2 * c * s * between + s * s * lower;
        diagonal[k + 1] = s * s * upper - 2 * c * s * between + c * c * lower;
        x = beside[k] = c * s * (lower - upper) + (c * c - s * s) * between;
        if (k + 1 < last) {
            bulge = s * beside[k + 1];
            beside[k + 1] *= c;
        }
        rotate_columns(vectors, k, k + 1, c, s);
    }
}

NT_BOTH bool diagonalize(matrix a, real *values, matrix vectors, real *scratch) {
    const int64_t n = a.columns;
    real *beside = scratch, *scales = scratch + n, *update = scratch + 2 * n, largest = 0;
    for (int64_t k = 0; k < n; k++) {
        values[k] = column(a, k)[k];
        if (k + 1 < n) scales[k] = reduce_symmetric(a, k, update);
        beside[k] = k + 1 < n ? column(a, k)[k + 1] : 0;
        largest = fmax(largest, fabs(values[k]) + fabs(beside[k]));
    }
    multiply_reflections(vectors, a, scales, n - 1, 1);
    int64_t steps_left = MAX_STEPS_PER_EIGENVALUE * n;
    for (int64_t last = n - 1; last > 0;) {
        int64_t first = last;
        while (first > 0 && fabs(beside[first - 1]) > ROUNDING * largest) first--;
        if (first == last) last--;
        else if (steps_left-- > 0) shifted_step(values, beside, first, last, vectors);
        else return false;
    }
    return true;
}

NT_BOTH bool factor_eigh(matrix a, real *values, int has_vectors, real *scratch) {
    const int64_t n = a.rows;
    const matrix vectors = matrix_at(scratch + 3 * n, n, has_vectors ? n : 0);
    for (int64_t j = 0; j < n; j++)
        for (int64_t i = 0; i < j; i++) column(a, j)[i] = column(a, i)[j];
    const real scale = normalize(a);
    const bool converged = diagonalize(a, values, vectors, scratch);
    sort_values(values, n, 1, vectors, matrix_at(scratch, 0, 0));
    for (int64_t k = 0; k < n; k++) values[k] *= scale;
    for (int64_t i = 0; i < n * vectors.columns; i++) a.values[i] = vectors.values[i];
    return converged;
}

/* ---- Singular values ---- */

/* A = left B right^T, where B has `diagonal` and, above that, `beside`. */
typedef struct {
    real *diagonal, *beside;
    matrix left, right;
} bidiagonal;

/* Reflects A's columns after k so that its row k has one value right of the diagonal. That value
 * and the reflection are left in v. */
NT_BOTH real reduce_row(matrix a, int64_t k, real *v, real *update) {
    const int64_t count = a.columns - k - 1, length = a.rows - k - 1;
    for (int64_t i = 0; i < count; i++) v[i] = column(a, k + 1 + i)[k];
    const real scale = make_reflection(v, count), image = v[0];
    v[0] = 1;
    for (int64_t j = 0; j < length; j++) update[j] = 0;
    for (int64_t i = 0; i < count; i++)
        add_scaled(update, column(a, k + 1 + i) + k + 1, v[i], length);
    for (int64_t i = 0; i < count; i++)
        add_scaled(column(a, k + 1 + i) + k + 1, update, -scale * v[i], length);
    v[0] = image;
    return scale;
}

NT_BOTH void bidiagonalize(matrix a, bidiagonal b, real *scratch) {
    const int64_t n = a.columns, length = a.rows;
    const matrix stored = matrix_at(scratch, n, n);
    real *left_scales = scratch + n * n, *right_scales = left_scales + n;
    for (int64_t k = 0; k < n; k++) {
        left_scales[k] = make_reflection(column(a, k) + k, length - k);
        b.diagonal[k] = column(a, k)[k];
        if (k + 1 == n) break;
        for (int64_t j = k + 1; j < n; j++)
            reflect(column(a, j) + k, column(a, k) + k, left_scales[k], length - k);
        right_scales[k] = reduce_row(a, k, column(stored, k) + k + 1, right_scales + n);
        b.beside[k] = column(stored, k)[k + 1];
    }
    multiply_reflections(b.left, a, left_scales, n, 0);
    multiply_reflections(b.right, stored, right_scales, n - 1, 1);
}

/* One step of Golub and Kahan: implicit QR on B^T B, from row `first` to row `last`. */
NT_BOTH void chase_bulge(bidiagonal b, int64_t first, int64_t last) {
    real *d = b.diagonal, *e = b.beside;
    const real above = last - 1 > first ? e[last - 2] : 0;
    const real shift =
        nearer_eigenvalue(d[last - 1] * d[last - 1] + above * above, d[last - 1] * e[last - 1],
                          d[last] * d[last] + e[last - 1] * e[last - 1]);
    real x = d[first] * d[first] - shift, bulge = d[first] * e[first];
    for (int64_t k = first; k < last; k++) {
        const rotation right = rotation_onto_axis(x, bulge);
        if (k > first) e[k - 1] = right.length;
        const real between = right.c * e[k] - right.s * d[k], lower = right.c * d[k + 1];
        const rotation left =
            rotation_onto_axis(right.c * d[k] + right.s * e[k], right.s * d[k + 1]);
        d[k] = left.length;
        x = e[k] = left.c * between + left.s * lower;
        d[k + 1] = left.c * lower - left.s * between;
        if (k + 1 < last) {
            bulge = left.s * e[k + 1];
            e[k + 1] *= left.c;
        }
        rotate_columns(b.right, k, k + 1, right.c, right.s);
        rotate_columns(b.left, k, k + 1, left.c, left.s);
    }
}

/* Empties a row whose diagonal value counts as zero, which splits the matrix in two. */
NT_BOTH void clear_row(bidiagonal b, int64_t k, int64_t last) {
    real bulge = b.beside[k];
    b.diagonal[k] = b.beside[k] = 0;
    for (int64_t j = k + 1; j <= last; j++) {
        const rotation turn = rotation_onto_axis(b.diagonal[j], bulge);
        b.diagonal[j] = turn.length;
        rotate_columns(b.left, j, k, turn.c, turn.s);
        if (j == last) break;
        bulge = -turn.s * b.beside[j];
        b.beside[j] *= turn.c;
    }
}

NT_BOTH bool remove_superdiagonal(bidiagonal b) {
    const int64_t n = b.right.rows;
    real noise = 0;
    for (int64_t k = 0; k < n; k++)
        noise = fmax(noise, ROUNDING * (fabs(b.diagonal[k]) + fabs(k ? b.beside[k - 1] : 0)));
    int64_t steps_left = MAX_STEPS_PER_EIGENVALUE * n;
    for (int64_t last = n - 1; last > 0;) {
        int64_t first = last;
        while (first > 0 && fabs(b.beside[first - 1]) > noise) first--;
        int64_t vanishing = first;
        while (vanishing < last && fabs(b.diagonal[vanishing]) > noise) vanishing++;
        if (first == last) last--;
        else if (steps_left-- == 0) return false;
        else if (vanishing < last) clear_row(b, vanishing, last);
        else chase_bulge(b, first, last);
    }
    return true;
}

NT_BOTH bool factor_svd(matrix a, real *values, matrix left, matrix right, real *scratch) {
    const int64_t n = a.columns;
    const real scale = normalize(a);
    const bidiagonal b = {values, scratch, left, right};
    bidiagonalize(a, b, scratch + n);
    const bool converged = remove_superdiagonal(b);
    for (int64_t k = 0; k < n; k++) {
        if (values[k] < 0 && right.columns) add_scaled(column(right, k), column(right, k), -2, n);
        values[k] = fabs(values[k]) * scale;
    }
    sort_values(values, n, -1, left, right);
    return converged;
}

/* Does a job of nt_op_factor that has one matrix, and returns its status. */
NT_BOTH int32_t factor_matrix(const nt_dense_job *job, nt_dense_kind kind, real *scratch) {
    const matrix a = matrix_at(job->a, job->rows, job->columns),
                 left = matrix_at(job->left, job->rows, job->width),
                 right = matrix_at(job->right, job->columns, job->has_vectors ? job->columns : 0);
    real *values = (real *)job->values;
    switch (kind) {
    case NT_DENSE_LU: return factor_lu(a, job->pivots);
    case NT_DENSE_CHOLESKY: return factor_cholesky(a);
    case NT_DENSE_EIGH: return !factor_eigh(a, values, job->has_vectors, scratch);
    case NT_DENSE_SVD: return !factor_svd(a, values, left, right, scratch);
    default: factor_qr(a, values, left); return 0;
    }
}

#endif
