/* Textbook algorithms (Golub and Van Loan), arranged so that inner loops run along rows. */
#include "ops/linalg/dense.h"

#include <float.h>
#include <math.h>

#include "base/object.h"

enum { MAX_STEPS_PER_EIGENVALUE = 30, MAX_SWEEPS = 60, LONG_WORK_VALUES = 128 * 128 };

/* The host's other threads run during the work on a large matrix. */
static bool is_large(nt_dense a) { return a.rows * a.columns >= LONG_WORK_VALUES; }

static void begin_work(nt_dense a) {
    if (is_large(a)) nt_blocking_begin();
}

static void end_work(nt_dense a) {
    if (is_large(a)) nt_blocking_end();
}

static double *row(nt_dense a, int64_t i) { return a.values + i * a.columns; }

static double dot(const double *x, const double *y, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += x[i] * y[i];
    return sum;
}

static void add_scaled(double *y, const double *x, double scale, int64_t count) {
    for (int64_t i = 0; i < count; i++) y[i] += scale * x[i];
}

/* Row i becomes c * (row i) + s * (row j), and row j becomes c * (row j) - s * (row i). */
static void rotate_rows(nt_dense a, int64_t i, int64_t j, double c, double s) {
    double *x = row(a, i), *y = row(a, j);
    for (int64_t k = 0; k < a.columns; k++) {
        const double first = x[k];
        x[k] = c * first + s * y[k];
        y[k] = c * y[k] - s * first;
    }
}

static void swap_rows(nt_dense a, int64_t i, int64_t j) {
    for (int64_t k = 0; k < a.columns; k++) {
        const double first = row(a, i)[k];
        row(a, i)[k] = row(a, j)[k];
        row(a, j)[k] = first;
    }
}

static void set_identity(nt_dense a) {
    for (int64_t i = 0; i < a.rows; i++)
        for (int64_t j = 0; j < a.columns; j++) row(a, i)[j] = i == j;
}

int nt_dense_eliminate(nt_dense a, nt_dense b) {
    int sign = 1;
    begin_work(a);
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
    end_work(a);
    return sign;
}

void nt_dense_substitute(nt_dense a, nt_dense b, bool upper, bool unit_diagonal) {
    begin_work(a);
    for (int64_t step = 0; step < a.rows; step++) {
        const int64_t i = upper ? a.rows - 1 - step : step, first_known = upper ? i + 1 : 0;
        for (int64_t j = first_known; j < first_known + step; j++)
            add_scaled(row(b, i), row(b, j), -row(a, i)[j], b.columns);
        for (int64_t k = 0; k < b.columns && !unit_diagonal; k++) row(b, i)[k] /= row(a, i)[i];
    }
    end_work(a);
}

int64_t nt_dense_cholesky(nt_dense a) {
    int64_t failed_order = 0;
    begin_work(a);
    for (int64_t i = 0; i < a.rows && !failed_order; i++) {
        double *x = row(a, i);
        for (int64_t j = 0; j < i; j++) x[j] = (x[j] - dot(x, row(a, j), j)) / row(a, j)[j];
        const double square = x[i] - dot(x, x, i);
        if (!(square > 0)) failed_order = i + 1;
        x[i] = sqrt(square);
        for (int64_t j = i + 1; j < a.columns; j++) x[j] = 0;
    }
    end_work(a);
    return failed_order;
}

/* Finds the reflection I - scale * v v^T that maps x onto its first axis, with v[0] = 1. Leaves
 * the image in x[0] and the rest of v in the rest of x, and returns the scale. */
static double make_reflection(double *x, int64_t count) {
    const double tail = sqrt(dot(x + 1, x + 1, count - 1));
    if (tail == 0) return 0;
    const double image = -copysign(hypot(x[0], tail), x[0]), first = x[0] - image;
    for (int64_t i = 1; i < count; i++) x[i] /= first;
    x[0] = image;
    return -first / image;
}

static void reflect(double *y, const double *v, double scale, int64_t count) {
    const double amount = scale * (y[0] + dot(y + 1, v + 1, count - 1));
    y[0] -= amount;
    add_scaled(y + 1, v + 1, -amount, count - 1);
}

/* The rows of `basis` become the columns of the product of the reflections. Reflection k lies in
 * row k of `stored`, from column k + shift on. */
static void multiply_reflections(nt_dense basis, nt_dense stored, const double *scales,
                                 int64_t count, int64_t shift) {
    set_identity(basis);
    for (int64_t k = count - 1; k >= 0; k--)
        for (int64_t start = k + shift, i = start; i < basis.rows; i++)
            reflect(row(basis, i) + start, row(stored, k) + start, scales[k],
                    basis.columns - start);
}

void nt_dense_qr(nt_dense columns, nt_dense basis, double *scales) {
    const int64_t length = columns.columns, count = columns.rows < length ? columns.rows : length;
    begin_work(columns);
    for (int64_t k = 0; k < count; k++) {
        scales[k] = make_reflection(row(columns, k) + k, length - k);
        for (int64_t j = k + 1; j < columns.rows; j++)
            reflect(row(columns, j) + k, row(columns, k) + k, scales[k], length - k);
    }
    multiply_reflections(basis, columns, scales, count, 0);
    for (int64_t k = 0; k < count; k++)
        for (int64_t i = k + 1; i < length; i++) row(columns, k)[i] = 0;
    end_work(columns);
}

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

/* One implicit QR step with Wilkinson's shift, on rows `first` to `last` of a tridiagonal matrix.
 */
static void shifted_step(double *diagonal, double *beside, int64_t first, int64_t last,
                         nt_dense vectors) {
    const double gap = (diagonal[last - 1] - diagonal[last]) / 2, link = beside[last - 1];
    const double shift = diagonal[last] - link * (link / (gap + copysign(hypot(gap, link), gap)));
    double x = diagonal[first] - shift, bulge = beside[first];
    for (int64_t k = first; k < last; k++) {
        const double length = hypot(x, bulge);
        const double c = length > 0 ? x / length : 1, s = length > 0 ? bulge / length : 0;
        if (k > first) beside[k - 1] = length;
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
    begin_work(a);
    const bool converged = diagonalize(a, values, vectors, scratch);
    end_work(a);
    return converged;
}

/* Returns whether the rows needed a rotation. A row shorter than `noise`, squared, counts as 0. */
static bool orthogonalize_pair(nt_dense a, nt_dense rotations, int64_t i, int64_t j, double noise) {
    const double *x = row(a, i), *y = row(a, j);
    const double xx = dot(x, x, a.columns), yy = dot(y, y, a.columns), xy = dot(x, y, a.columns);
    if (xx <= noise || yy <= noise ||
        fabs(xy) <= DBL_EPSILON * sqrt((double)a.columns * xx) * sqrt(yy))
        return false;
    const double ratio = (xx - yy) / (2 * xy);
    const double tangent = copysign(1, ratio) / (fabs(ratio) + hypot(1, ratio));
    const double c = 1 / hypot(1, tangent);
    rotate_rows(a, i, j, c, c * tangent);
    rotate_rows(rotations, i, j, c, c * tangent);
    return true;
}

bool nt_dense_orthogonalize(nt_dense a, nt_dense rotations) {
    set_identity(rotations);
    const double noise = DBL_EPSILON * DBL_EPSILON * dot(a.values, a.values, a.rows * a.columns);
    bool rotated = true;
    begin_work(a);
    for (int sweep = 0; sweep < MAX_SWEEPS && rotated && isfinite(noise); sweep++) {
        if (is_large(a) && nt_interrupted()) break;
        rotated = false;
        for (int64_t i = 0; i < a.rows; i++)
            for (int64_t j = i + 1; j < a.rows; j++)
                rotated |= orthogonalize_pair(a, rotations, i, j, noise);
    }
    end_work(a);
    return !rotated;
}
