/* Eigenvalues and singular values: a reduction by reflections, and then shifted QR steps. */
#include <float.h>

#include "ops/linalg/lapack.h"
#include "ops/linalg/steps.h"

enum { MAX_STEPS_PER_EIGENVALUE = 30 };

/* Row i becomes c * (row i) + s * (row j), and row j becomes c * (row j) - s * (row i). */
static void rotate_rows(nt_dense a, int64_t i, int64_t j, double c, double s) {
    if (a.rows == 0) return;
    double *x = row(a, i), *y = row(a, j);
    for (int64_t k = 0; k < a.columns; k++) {
        const double first = x[k];
        x[k] = c * first + s * y[k];
        y[k] = c * y[k] - s * first;
    }
}

/* The rotation that takes (x, y) to (length, 0). */
typedef struct {
    double c, s, length;
} rotation;

static rotation rotation_onto_axis(double x, double y) {
    const double length = hypot(x, y);
    return length > 0 ? (rotation){x / length, y / length, length} : (rotation){1, 0, 0};
}

/* Wilkinson's shift: the eigenvalue of a symmetric 2 x 2 matrix that is nearer to `lower`. */
static double nearer_eigenvalue(double upper, double link, double lower) {
    const double gap = (upper - lower) / 2;
    return link == 0 ? lower : lower - link * (link / (gap + copysign(hypot(gap, link), gap)));
}

/* ---- Symmetric matrices ---- */

/* Reflects the rows and columns after k, so that row k has one value right of the diagonal. */
static double reduce_row(nt_dense a, int64_t k, double *update) {
    const int64_t count = a.rows - k - 1;
    double *v = row(a, k) + k + 1;
    const double scale = make_reflection(v, count), image = v[0];
    v[0] = 1;
    for (int64_t i = 0; i < count; i++)
        update[i] = scale * dot(row(a, k + 1 + i) + k + 1, v, count);
    add_scaled(update, v, -scale / 2 * dot(update, v, count), count);
    for (int64_t i = 0; i < count; i++) {
        add_scaled(row(a, k + 1 + i) + k + 1, update, -v[i], count);
        add_scaled(row(a, k + 1 + i) + k + 1, v, -update[i], count);
    }
    v[0] = image;
    return scale;
}

/* One implicit QR step with Wilkinson's shift, on rows `first` to `last` of a
 * tridiagonal matrix. */
static void shifted_step(double *diagonal, double *beside, int64_t first, int64_t last,
                         nt_dense vectors) {
    const double shift = nearer_eigenvalue(diagonal[last - 1], beside[last - 1], diagonal[last]);
    double x = diagonal[first] - shift, bulge = beside[first];
    for (int64_t k = first; k < last; k++) {
        const rotation turn = rotation_onto_axis(x, bulge);
        const double c = turn.c, s = turn.s;
        if (k > first) beside[k - 1] = turn.length;
        const double upper = diagonal[k], lower = diagonal[k + 1], between = beside[k];
        diagonal[k] = c * c * upper + 2 * c * s * between + s * s * lower;
        diagonal[k + 1] = s * s * upper - 2 * c * s * between + c * c * lower;
        x = beside[k] = c * s * (lower - upper) + (c * c - s * s) * between;
        if (k + 1 < last) {
            bulge = s * beside[k + 1];
            beside[k + 1] *= c;
        }
        rotate_rows(vectors, k, k + 1, c, s);
    }
}

static bool diagonalize(nt_dense a, double *values, nt_dense vectors, double *scratch) {
    const int64_t n = a.rows;
    double *beside = scratch, *scales = scratch + n, *update = scratch + 2 * n, largest = 0;
    for (int64_t k = 0; k < n; k++) {
        values[k] = row(a, k)[k];
        if (k + 1 < n) scales[k] = reduce_row(a, k, update);
        beside[k] = k + 1 < n ? row(a, k)[k + 1] : 0;
        if (!isfinite(values[k] + beside[k])) return false;
        largest = fmax(largest, fabs(values[k]) + fabs(beside[k]));
    }
    multiply_reflections(vectors, a, scales, n - 1, 1);
    int64_t steps_left = MAX_STEPS_PER_EIGENVALUE * n;
    for (int64_t last = n - 1; last > 0;) {
        int64_t first = last;
        while (first > 0 && fabs(beside[first - 1]) > DBL_EPSILON * largest) first--;
        if (first == last) last--;
        else if (steps_left-- > 0) shifted_step(values, beside, first, last, vectors);
        else return false;
    }
    return true;
}

bool nt_dense_eigh(nt_dense a, double *values, nt_dense vectors, double *scratch) {
    for (int64_t i = 0; i < a.rows * a.columns; i++)
        if (!isfinite(a.values[i])) return false;
    bool converged = false;
    begin_work(a);
    if (!nt_lapack_eigh(a, values, vectors, &converged))
        converged = diagonalize(a, values, vectors, scratch);
    end_work(a);
    return converged;
}

/* ---- Singular values ---- */

/* A = left^T B right, where B has `diagonal` and, above that, `beside`. */
typedef struct {
    double *diagonal, *beside;
    nt_dense left, right;
} bidiagonal;

/* Reflects A's columns after k so that its row k has one value right of the diagonal. That value
 * and the reflection are left in v. */
static double reduce_column(nt_dense columns, int64_t k, double *v, double *update) {
    const int64_t count = columns.rows - k - 1, length = columns.columns - k - 1;
    for (int64_t i = 0; i < count; i++) v[i] = row(columns, k + 1 + i)[k];
    const double scale = make_reflection(v, count), image = v[0];
    v[0] = 1;
    for (int64_t j = 0; j < length; j++) update[j] = 0;
    for (int64_t i = 0; i < count; i++)
        add_scaled(update, row(columns, k + 1 + i) + k + 1, v[i], length);
    for (int64_t i = 0; i < count; i++)
        add_scaled(row(columns, k + 1 + i) + k + 1, update, -scale * v[i], length);
    v[0] = image;
    return scale;
}

static void bidiagonalize(nt_dense columns, bidiagonal b, double *scratch) {
    const int64_t n = columns.rows, length = columns.columns;
    const nt_dense stored = {scratch, n, n};
    double *left_scales = scratch + n * n, *right_scales = left_scales + n;
    for (int64_t k = 0; k < n; k++) {
        left_scales[k] = make_reflection(row(columns, k) + k, length - k);
        b.diagonal[k] = row(columns, k)[k];
        if (k + 1 == n) break;
        for (int64_t j = k + 1; j < n; j++)
            reflect(row(columns, j) + k, row(columns, k) + k, left_scales[k], length - k);
        right_scales[k] = reduce_column(columns, k, row(stored, k) + k + 1, right_scales + n);
        b.beside[k] = row(stored, k)[k + 1];
    }
    multiply_reflections(b.left, columns, left_scales, n, 0);
    multiply_reflections(b.right, stored, right_scales, n - 1, 1);
}

/* One step of Golub and Kahan: implicit QR on B^T B, from row `first` to row `last`. */
static void chase_bulge(bidiagonal b, int64_t first, int64_t last) {
    double *d = b.diagonal, *e = b.beside;
    const double above = last - 1 > first ? e[last - 2] : 0;
    const double shift =
        nearer_eigenvalue(d[last - 1] * d[last - 1] + above * above, d[last - 1] * e[last - 1],
                          d[last] * d[last] + e[last - 1] * e[last - 1]);
    double x = d[first] * d[first] - shift, bulge = d[first] * e[first];
    for (int64_t k = first; k < last; k++) {
        const rotation right = rotation_onto_axis(x, bulge);
        if (k > first) e[k - 1] = right.length;
        const double between = right.c * e[k] - right.s * d[k], lower = right.c * d[k + 1];
        const rotation left =
            rotation_onto_axis(right.c * d[k] + right.s * e[k], right.s * d[k + 1]);
        d[k] = left.length;
        x = e[k] = left.c * between + left.s * lower;
        d[k + 1] = left.c * lower - left.s * between;
        if (k + 1 < last) {
            bulge = left.s * e[k + 1];
            e[k + 1] *= left.c;
        }
        rotate_rows(b.right, k, k + 1, right.c, right.s);
        rotate_rows(b.left, k, k + 1, left.c, left.s);
    }
}

/* Empties a row whose diagonal value counts as zero, which splits the matrix in two. */
static void clear_row(bidiagonal b, int64_t k, int64_t last) {
    double bulge = b.beside[k];
    b.diagonal[k] = b.beside[k] = 0;
    for (int64_t j = k + 1; j <= last; j++) {
        const rotation turn = rotation_onto_axis(b.diagonal[j], bulge);
        b.diagonal[j] = turn.length;
        rotate_rows(b.left, j, k, turn.c, turn.s);
        if (j == last) break;
        bulge = -turn.s * b.beside[j];
        b.beside[j] *= turn.c;
    }
}

static bool remove_superdiagonal(bidiagonal b) {
    const int64_t n = b.right.columns;
    double noise = 0;
    for (int64_t k = 0; k < n; k++)
        noise = fmax(noise, DBL_EPSILON * (fabs(b.diagonal[k]) + fabs(k ? b.beside[k - 1] : 0)));
    int64_t steps_left = MAX_STEPS_PER_EIGENVALUE * n;
    for (int64_t last = n - 1; last > 0;) {
        int64_t first = last;
        while (first > 0 && fabs(b.beside[first - 1]) > noise) first--;
        int64_t vanishing = first;
        while (vanishing < last && fabs(b.diagonal[vanishing]) > noise) vanishing++;
        if (first == last) last--;
        else if (steps_left-- == 0 || (is_large((nt_dense){NULL, n, n}) && nt_interrupted()))
            return false;
        else if (vanishing < last) clear_row(b, vanishing, last);
        else chase_bulge(b, first, last);
    }
    return true;
}

bool nt_dense_svd(nt_dense columns, nt_dense left, double *values, nt_dense right,
                  double *scratch) {
    const int64_t n = columns.rows, count = n * columns.columns;
    double largest = DBL_MIN; /* dividing by it keeps the squares in range */
    for (int64_t i = 0; i < count; i++) {
        if (!isfinite(columns.values[i])) return false;
        largest = fmax(largest, fabs(columns.values[i]));
    }
    for (int64_t i = 0; i < count; i++) columns.values[i] /= largest;
    const bidiagonal b = {values, scratch, left, right};
    begin_work(columns);
    bool converged = false;
    if (!nt_lapack_svd(columns, left, values, right, &converged)) {
        bidiagonalize(columns, b, scratch + n);
        converged = remove_superdiagonal(b);
    }
    end_work(columns);
    for (int64_t k = 0; k < n; k++) {
        if (values[k] < 0 && right.rows) add_scaled(row(right, k), row(right, k), -2, n);
        values[k] = fabs(values[k]) * largest;
    }
    return converged;
}
