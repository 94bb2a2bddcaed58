/* LAPACK is column-major, so to it each of our matrices is its transpose. */
#include "ops/linalg/lapack.h"

#include <stdlib.h>
#include <string.h>

#include "cpu/blas.h"
#include "cpu/parallel.h"
#include "ops/linalg/steps.h"

/* The largest side keeps every size of a workspace within 32 bits. */
enum { LEAST_VALUES = 24 * 24, LARGEST_SIDE = 20000 };

typedef union {
    int32_t narrow;
    int64_t wide;
} integer;

static integer integer_of(int64_t value) {
    return nt_blas_has_wide_integers() ? (integer){.wide = value}
                                       : (integer){.narrow = (int32_t)value};
}

static int64_t integer_at(const void *integers, int64_t i) {
    return nt_blas_has_wide_integers() ? ((const int64_t *)integers)[i]
                                       : ((const int32_t *)integers)[i];
}

/* Fortran takes every argument by address, and then the length of each text. */
#define INT(value) ((integer[]){integer_of(value)})
#define ANY void *
typedef void getrf_type(ANY, ANY, ANY, ANY, ANY, ANY);
typedef void trsm_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, size_t, size_t,
                       size_t, size_t);
typedef void potrf_type(ANY, ANY, ANY, ANY, ANY, size_t);
typedef void geqrf_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY);
typedef void orgqr_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY);
typedef void syevd_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, size_t, size_t);
typedef void gesdd_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY,
                        size_t);

/* The routine for work on `a` that also touches `more` values. Unless it is NULL, call `end`. */
static nt_symbol begin(const char *name, nt_dense a, nt_dense more) {
    const int64_t values = a.rows * a.columns + more.rows * more.columns;
    if (a.rows == 0 || a.rows > LARGEST_SIDE || values < LEAST_VALUES || values > INT32_MAX / 4 ||
        !nt_blas_begin_with(nt_threads_for((double)values * (double)a.rows / 64)))
        return NULL;
    const nt_symbol routine = nt_blas_routine(name);
    if (!routine) nt_blas_end();
    return routine;
}

static bool end(void) {
    nt_blas_end();
    return true;
}

/* Room for what a routine has asked for, when called with a size of -1. */
static void *workspace(double count) {
    return nt_reallocate(NULL, (size_t)count + 1, sizeof(double));
}

bool nt_lapack_substitute(nt_dense a, nt_dense b, bool upper, bool unit_diagonal) {
    trsm_type *trsm = b.columns ? (trsm_type *)begin("dtrsm_", a, b) : NULL;
    if (!trsm) return false;
    trsm("R", upper ? "L" : "U", "N", unit_diagonal ? "U" : "N", INT(b.columns), INT(b.rows),
         (double[]){1}, a.values, INT(a.rows), b.values, INT(b.columns), 1, 1, 1, 1);
    return end();
}

/* A^T = P L U, so the lower triangle that is left is U^T, and the upper one L^T. */
bool nt_lapack_solve(nt_dense a, nt_dense b, int *sign) {
    getrf_type *getrf = (getrf_type *)begin("dgetrf_", a, b);
    if (!getrf) return false;
    integer *pivots = workspace((double)a.rows);
    if (!pivots) return end();
    getrf(INT(a.rows), INT(a.rows), a.values, INT(a.rows), pivots, INT(0));
    nt_dense_substitute(a, b, false, false);
    nt_dense_substitute(a, b, true, true);
    for (int64_t i = a.rows - 1; i >= 0; i--) {
        const int64_t other = integer_at(pivots, i) - 1;
        if (other != i) swap_rows(b, i, other), *sign = -*sign;
    }
    free(pivots);
    return end();
}

bool nt_lapack_cholesky(nt_dense a, int64_t *failed_order) {
    potrf_type *potrf = (potrf_type *)begin("dpotrf_", a, (nt_dense){0});
    if (!potrf) return false;
    integer info = {.wide = 0};
    potrf("U", INT(a.rows), a.values, INT(a.rows), &info, 1);
    *failed_order = integer_at(&info, 0);
    for (int64_t i = 0; i < a.rows && !*failed_order; i++) /* OpenBLAS lets NaN pass */
        if (isnan(row(a, i)[i])) *failed_order = i + 1;
    return end();
}

bool nt_lapack_qr(nt_dense columns, nt_dense basis, double *scales) {
    geqrf_type *geqrf = (geqrf_type *)begin("dgeqrf_", columns, basis);
    if (!geqrf) return false;
    orgqr_type *orgqr = (orgqr_type *)nt_blas_routine("dorgqr_");
    const int64_t m = columns.columns, n = columns.rows;
    double room;
    orgqr(INT(m), INT(basis.rows), INT(n), basis.values, INT(m), scales, &room, INT(-1), INT(0));
    double *work = workspace(room);
    if (!work) return end();
    geqrf(INT(m), INT(n), columns.values, INT(m), scales, work, INT((int64_t)room), INT(0));
    memcpy(basis.values, columns.values, (size_t)(m * n) * sizeof(double));
    orgqr(INT(m), INT(basis.rows), INT(n), basis.values, INT(m), scales, work, INT((int64_t)room),
          INT(0));
    free(work);
    return end();
}

bool nt_lapack_eigh(nt_dense a, double *values, nt_dense vectors, bool *converged) {
    syevd_type *syevd = (syevd_type *)begin("dsyevd_", a, (nt_dense){0});
    if (!syevd) return false;
    char *job = vectors.rows ? "V" : "N";
    const int64_t n = a.rows;
    double room;
    integer indices = {.wide = 0}, info = {.wide = 0};
    syevd(job, "L", INT(n), a.values, INT(n), values, &room, INT(-1), &indices, INT(-1), &info, 1,
          1);
    double *work = workspace(room + (double)integer_at(&indices, 0));
    if (work)
        syevd(job, "L", INT(n), a.values, INT(n), values, work, INT((int64_t)room),
              work + (size_t)room, &indices, &info, 1, 1);
    memcpy(vectors.values, a.values, (size_t)(vectors.rows * n) * sizeof(double));
    *converged = integer_at(&info, 0) == 0;
    free(work);
    return end();
}

static void transpose(nt_dense square) {
    for (int64_t i = 0; i < square.rows; i++) {
        for (int64_t j = 0; j < i; j++) {
            const double below = row(square, i)[j];
            row(square, i)[j] = row(square, j)[i];
            row(square, j)[i] = below;
        }
    }
}

bool nt_lapack_svd(nt_dense columns, nt_dense left, double *values, nt_dense right,
                   bool *converged) {
    gesdd_type *gesdd = (gesdd_type *)begin("dgesdd_", columns, left);
    if (!gesdd) return false;
    const int64_t m = columns.columns, n = columns.rows;
    char *job = left.rows == 0 ? "N" : left.rows == m ? "A" : "S";
    double room;
    integer info = {.wide = 0};
    gesdd(job, INT(m), INT(n), columns.values, INT(m), values, left.values, INT(m), right.values,
          INT(n), &room, INT(-1), INT(0), &info, 1);
    double *work = workspace(room + 8 * (double)n);
    if (work)
        gesdd(job, INT(m), INT(n), columns.values, INT(m), values, left.values, INT(m),
              right.values, INT(n), work, INT((int64_t)room), work + (size_t)room, &info, 1);
    transpose(right);
    *converged = integer_at(&info, 0) == 0;
    free(work);
    return end();
}
