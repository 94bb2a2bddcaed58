#include "cpu/lapack.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/compiler.h"
#include "cpu/blas.h"
#include "cpu/parallel.h"

/* The largest side keeps every size of a workspace within 32 bits. */
enum { LEAST_VALUES = 24 * 24, LARGEST_SIDE = 20000 };

typedef union {
    int32_t narrow;
    int64_t wide;
} integer;

typedef union {
    float narrow;
    double wide, parts[2];
} number;

static integer integer_of(int64_t value) {
    return nt_blas_has_wide_integers() ? (integer){.wide = value}
                                       : (integer){.narrow = (int32_t)value};
}

static int32_t integer_at(const void *integers, int64_t i) {
    return nt_blas_has_wide_integers() ? (int32_t)((const int64_t *)integers)[i]
                                       : ((const int32_t *)integers)[i];
}

static bool is_double(const nt_dense_job *job) { return job->element_bytes != sizeof(float); }
static bool is_complex(const nt_dense_job *job) { return job->element_bytes == sizeof(number); }

static double number_at(const nt_dense_job *job, const void *numbers, int64_t i) {
    if (is_complex(job)) i *= 2;
    return is_double(job) ? ((const double *)numbers)[i] : (double)((const float *)numbers)[i];
}

/* Fortran takes every argument by address, and then the length of each text. */
#define INT(value) ((integer[]){integer_of(value)})
#define ANY void *
typedef void getrf_type(ANY, ANY, ANY, ANY, ANY, ANY);
typedef void getrs_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, size_t);
typedef void trsm_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, size_t, size_t,
                       size_t, size_t);
typedef void potrf_type(ANY, ANY, ANY, ANY, ANY, size_t);
typedef void geqrf_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY);
typedef void orgqr_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY);
typedef void syevd_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, size_t, size_t);
typedef void gesdd_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY,
                        size_t);
typedef void heevd_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, size_t,
                        size_t);
typedef void zgesdd_type(ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY, ANY,
                         size_t);

static nt_symbol routine(const nt_dense_job *job, const char *name) {
    char full_name[16];
    (void)snprintf(full_name, sizeof full_name, "%c%s_",
                   is_complex(job)  ? 'z'
                   : is_double(job) ? 'd'
                                    : 's',
                   name);
    return nt_blas_routine(full_name);
}
#define ROUTINE(name) ((name##_type *)routine(job, #name))

bool nt_lapack_begin(const nt_dense_job *job) {
    const int64_t values = job->rows * (job->columns + job->width), rank = nt_dense_rank(job);
    if (rank == 0 || rank > LARGEST_SIDE || values < LEAST_VALUES || values > INT32_MAX / 4 ||
        !nt_blas_begin_with(job->batch > 1 ? 1 : nt_threads_for((double)(values * rank) / 64)))
        return false;
    if (routine(job, "gesdd")) return true;
    nt_blas_end();
    return false;
}

void nt_lapack_end(void) { nt_blas_end(); }

/* What a routine asked for when it was called with a size of -1, which float32 may round down. */
static int64_t size_asked(const nt_dense_job *job, number answer) {
    return (int64_t)(number_at(job, &answer, 0) * (1 + 0x1p-22)) + 1;
}

/* Room for some integers, and then for some numbers. */
static integer *workspace(const nt_dense_job *job, int64_t integers, int64_t numbers) {
    return malloc((size_t)integers * sizeof(integer) + (size_t)(numbers * job->element_bytes));
}

static bool solve_triangle(const nt_dense_job *job) {
    number one = is_double(job) ? (number){.parts = {1, 0}} : (number){.narrow = 1};
    trsm_type *trsm = ROUTINE(trsm);
    trsm("L", job->kind == NT_DENSE_SOLVE_UPPER ? "U" : "L", "N", job->unit_diagonal ? "U" : "N",
         INT(job->rows), INT(job->width), &one, job->a, INT(job->rows), job->left, INT(job->rows),
         1, 1, 1, 1);
    return true;
}

static bool solve_lu(const nt_dense_job *job) {
    getrs_type *getrs = ROUTINE(getrs);
    integer *wide = workspace(job, job->rows, 0);
    if (!wide) return false;
    for (int64_t i = 0; i < job->rows; i++) wide[i].wide = job->pivots[i];
    getrs("N", INT(job->rows), INT(job->width), job->a, INT(job->rows),
          nt_blas_has_wide_integers() ? (void *)wide : job->pivots, job->left, INT(job->rows),
          INT(0), 1);
    free(wide);
    return true;
}

static bool factor_lu(const nt_dense_job *job, integer *info) {
    getrf_type *getrf = ROUTINE(getrf);
    integer *pivots = workspace(job, nt_dense_rank(job), 0);
    if (!pivots) return false;
    getrf(INT(job->rows), INT(job->columns), job->a, INT(job->rows), pivots, info);
    for (int64_t i = 0; i < nt_dense_rank(job); i++) job->pivots[i] = integer_at(pivots, i);
    free(pivots);
    return true;
}

static bool factor_cholesky(const nt_dense_job *job, integer *info) {
    potrf_type *potrf = ROUTINE(potrf);
    potrf("L", INT(job->rows), job->a, INT(job->rows), info, 1);
    for (int64_t i = 0; i < job->rows && !integer_at(info, 0); i++) /* OpenBLAS lets NaN pass */
        if (isnan(number_at(job, job->a, i * (job->rows + 1)))) *info = integer_of(i + 1);
    return true;
}

static bool factor_qr(const nt_dense_job *job) {
    geqrf_type *geqrf = ROUTINE(geqrf);
    orgqr_type *orgqr = (orgqr_type *)routine(job, is_complex(job) ? "ungqr" : "orgqr");
    const int64_t m = job->rows, n = job->columns;
    number answer;
    geqrf(INT(m), INT(nt_max64(n, job->width)), job->a, INT(m), job->values, &answer, INT(-1),
          INT(0));
    const int64_t size = size_asked(job, answer);
    void *work = workspace(job, 0, size);
    if (!work) return false;
    geqrf(INT(m), INT(n), job->a, INT(m), job->values, work, INT(size), INT(0));
    if (job->left) {
        if (n > 0) memcpy(job->left, job->a, (size_t)(m * n * job->element_bytes));
        orgqr(INT(m), INT(job->width), INT(n), job->left, INT(m), job->values, work, INT(size),
              INT(0));
    }
    free(work);
    return true;
}

static bool factor_eigh(const nt_dense_job *job, integer *info) {
    syevd_type *syevd = ROUTINE(syevd);
    char *wanted = job->has_vectors ? "V" : "N";
    const int64_t n = job->rows;
    number answer;
    integer indices = {.wide = 0};
    syevd(wanted, "L", INT(n), job->a, INT(n), job->values, &answer, INT(-1), &indices, INT(-1),
          info, 1, 1);
    const int64_t size = size_asked(job, answer), index_count = integer_at(&indices, 0);
    integer *work = workspace(job, index_count, size);
    if (!work) return false;
    syevd(wanted, "L", INT(n), job->a, INT(n), job->values, work + index_count, INT(size), work,
          &indices, info, 1, 1);
    free(work);
    return true;
}

static void transpose(char *square, int64_t side, size_t bytes) {
    for (int64_t i = 0; i < side; i++) {
        for (int64_t j = 0; j < i; j++) {
            char *below = square + (size_t)(j * side + i) * bytes,
                 *above = square + (size_t)(i * side + j) * bytes;
            number held;
            memcpy(&held, below, bytes);
            memcpy(below, above, bytes);
            memcpy(above, &held, bytes);
        }
    }
}

static bool factor_svd(const nt_dense_job *job, integer *info) {
    gesdd_type *gesdd = ROUTINE(gesdd);
    const int64_t m = job->rows, n = job->columns;
    char *wanted = !job->has_vectors ? "N" : job->width == m ? "A" : "S";
    number answer;
    gesdd(wanted, INT(m), INT(n), job->a, INT(m), job->values, job->left, INT(m), job->right,
          INT(n), &answer, INT(-1), INT(0), info, 1);
    const int64_t size = size_asked(job, answer);
    integer *work = workspace(job, 8 * n, size);
    if (!work) return false;
    gesdd(wanted, INT(m), INT(n), job->a, INT(m), job->values, job->left, INT(m), job->right,
          INT(n), work + 8 * n, INT(size), work, info, 1);
    if (job->has_vectors) transpose(job->right, n, (size_t)job->element_bytes);
    free(work);
    return true;
}

static bool factor_hermitian(const nt_dense_job *job, integer *info) {
    heevd_type *heevd = ROUTINE(heevd);
    char *wanted = job->has_vectors ? "V" : "N";
    const int64_t n = job->rows;
    number answer, reals;
    integer indices = {.wide = 0};
    heevd(wanted, "L", INT(n), job->a, INT(n), job->values, &answer, INT(-1), &reals, INT(-1),
          &indices, INT(-1), info, 1, 1);
    const int64_t size = size_asked(job, answer), real_count = size_asked(job, reals),
                  index_count = integer_at(&indices, 0);
    integer *work = workspace(job, index_count + real_count, size);
    if (!work) return false;
    heevd(wanted, "L", INT(n), job->a, INT(n), job->values, work + index_count + real_count,
          INT(size), work + index_count, INT(real_count), work, &indices, info, 1, 1);
    free(work);
    return true;
}

static bool factor_complex_svd(const nt_dense_job *job, integer *info) {
    zgesdd_type *gesdd = (zgesdd_type *)routine(job, "gesdd");
    const int64_t m = job->rows, n = job->columns;
    char *wanted = !job->has_vectors ? "N" : job->width == m ? "A" : "S";
    number answer;
    gesdd(wanted, INT(m), INT(n), job->a, INT(m), job->values, job->left, INT(m), job->right,
          INT(n), &answer, INT(-1), &(double){0}, INT(0), info, 1);
    /* LAPACK's manual gives the count of real numbers, for which there is no query. */
    const int64_t size = size_asked(job, answer),
                  real_count = job->has_vectors ? n * nt_max64(5 * n + 7, 2 * (m + n) + 1) : 7 * n;
    integer *work = workspace(job, 8 * n + real_count, size);
    if (!work) return false;
    gesdd(wanted, INT(m), INT(n), job->a, INT(m), job->values, job->left, INT(m), job->right,
          INT(n), work + 8 * n + real_count, INT(size), work + 8 * n, work, info, 1);
    if (job->has_vectors) transpose(job->right, n, sizeof(number));
    for (int64_t i = 0; job->has_vectors && i < n * n; i++) ((double *)job->right)[2 * i + 1] *= -1;
    free(work);
    return true;
}

static bool run(const nt_dense_job *job, integer *info) {
    switch (job->kind) {
    case NT_DENSE_LU: return factor_lu(job, info);
    case NT_DENSE_CHOLESKY: return factor_cholesky(job, info);
    case NT_DENSE_QR: return factor_qr(job);
    case NT_DENSE_EIGH: return (is_complex(job) ? factor_hermitian : factor_eigh)(job, info);
    case NT_DENSE_SVD: return (is_complex(job) ? factor_complex_svd : factor_svd)(job, info);
    case NT_DENSE_SOLVE_LU: return solve_lu(job);
    default: return solve_triangle(job);
    }
}

bool nt_lapack_run(const nt_dense_job *job) {
    integer info = {.wide = 0};
    const bool is_done = run(job, &info);
    if (job->status) *job->status = integer_at(&info, 0);
    return is_done;
}

void nt_lapack_run_complex(const nt_dense_job *job) {
    const int64_t values = job->rows * (job->columns + job->width), rank = nt_dense_rank(job);
    if (rank > LARGEST_SIDE || values > INT32_MAX / 4) {
        nt_fail(NT_ERROR_UNSUPPORTED, "linalg: a complex matrix of %lld by %lld is too large",
                (long long)job->rows, (long long)job->columns);
        return;
    }
    const bool has_blas = nt_blas_begin_with(nt_threads_for((double)(values * rank) / 16));
    if (!has_blas || !routine(job, "gesdd"))
        nt_fail(NT_ERROR_UNSUPPORTED, "linalg: complex matrices need the LAPACK in OpenBLAS, which "
                                      "was not found; pip install scipy-openblas32");
    for (int64_t i = 0; i < job->batch && !nt_failed(); i++) {
        nt_dense_job one = nt_dense_job_at(*job, i);
        if (nt_dense_is_spectral(job->kind) && rank) one.values = (double *)job->values + i * rank;
        if (one.status) *one.status = 0;
        /* With no columns, all that is asked for is a square basis, and QR gives that. */
        if (rank == 0) one.kind = NT_DENSE_QR;
        const bool has_work = rank > 0 || (job->rows > 0 && job->width > 0);
        if (has_work && !nt_lapack_run(&one))
            nt_fail(NT_ERROR_MEMORY, "linalg: there is no memory for LAPACK's workspace");
    }
    if (has_blas) nt_blas_end();
}
