#include "cuda/linalg/cusolver.h"

#include <stdio.h>

#include "base/compiler.h"
#include "base/object.h"
#include "base/system.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/launch.h"
#include "cuda/runtime/libraries.h"

/* The values of cublas_api.h that we use. */
enum { LOWER = 0, UPPER = 1, FROM_LEFT = 0, UNTRANSPOSED = 0 };
enum { LARGEST_BATCHED_SIDE = 32, ALIGNMENT = 256 };

/* Each has a form for float32 and one for float64, takes a handle first, and returns 0 for
 * success. The last parameters of a _bufferSize lead to a count of elements. */
#define ANY void *
#define ROUTINES(X)                                                                              \
    X(getrf_bufferSize, int, int, ANY, int, ANY)                                                 \
    X(getrf, int, int, ANY, int, ANY, ANY, ANY)                                                  \
    X(getrs, int, int, int, ANY, int, ANY, ANY, int, ANY)                                        \
    X(potrf_bufferSize, int, int, ANY, int, ANY)                                                 \
    X(potrf, int, int, ANY, int, ANY, int, ANY)                                                  \
    X(geqrf_bufferSize, int, int, ANY, int, ANY)                                                 \
    X(geqrf, int, int, ANY, int, ANY, ANY, int, ANY)                                             \
    X(orgqr_bufferSize, int, int, int, ANY, int, ANY, ANY)                                       \
    X(orgqr, int, int, int, ANY, int, ANY, ANY, int, ANY)                                        \
    X(syevd_bufferSize, int, int, int, ANY, int, ANY, ANY)                                       \
    X(syevd, int, int, int, ANY, int, ANY, ANY, int, ANY)                                        \
    X(syevjBatched_bufferSize, int, int, int, ANY, int, ANY, ANY, ANY, int)                      \
    X(syevjBatched, int, int, int, ANY, int, ANY, ANY, int, ANY, ANY, int)                       \
    X(gesvdj_bufferSize, int, int, int, int, ANY, int, ANY, ANY, int, ANY, int, ANY, ANY)        \
    X(gesvdj, int, int, int, int, ANY, int, ANY, ANY, int, ANY, int, ANY, int, ANY, ANY)         \
    X(gesvdjBatched_bufferSize, int, int, int, ANY, int, ANY, ANY, int, ANY, int, ANY, ANY, int) \
    X(gesvdjBatched, int, int, int, ANY, int, ANY, ANY, int, ANY, int, ANY, int, ANY, ANY, int)

#define MEMBER(name, ...) int (*name)(ANY, __VA_ARGS__);
typedef struct {
    ROUTINES(MEMBER)
    MEMBER(trsm, int, int, int, int, int, int, const void *, ANY, int, ANY, int)
} routines;

typedef int creator(void **made);
typedef int stream_setter(void *handle, void *stream);

static struct {
    routines of[2]; /* by whether they are for float64 */
    creator *create_solver, *create_blas, *create_eigh_settings, *create_svd_settings;
    stream_setter *set_solver_stream, *set_blas_stream;
    bool is_complete;
} library;

typedef struct {
    nt_mutex lock; /* held through a call, since the stream is set in the handles */
    void *solver, *blas, *eigh_settings, *svd_settings;
} handles;

static handles of_gpu[NT_MAX_GPUS];

static nt_symbol find(void *opened, const char *format, const char *letter) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s%s", letter, format);
    const nt_symbol symbol = opened ? nt_library_symbol(opened, name) : NULL;
    library.is_complete &= symbol != NULL;
    return symbol;
}

static void open_library(void) {
    char path[NT_PATH_BYTES];
    void *solver = nt_cuda_open_math_library("cusolver", path);
    void *blas = solver ? nt_cuda_open_library("cublas", "cublas", path) : NULL;
    library.is_complete = true;
    for (int wide = 0; wide < 2; wide++) {
#define FIND(name, ...)     \
    library.of[wide].name = \
        (int (*)(ANY, __VA_ARGS__))find(solver, #name, wide ? "cusolverDnD" : "cusolverDnS");
        ROUTINES(FIND)
        library.of[wide].trsm =
            (int (*)(ANY, int, int, int, int, int, int, const void *, ANY, int, ANY, int))find(
                blas, "trsm_v2", wide ? "cublasD" : "cublasS");
    }
    library.create_solver = (creator *)find(solver, "Create", "cusolverDn");
    library.create_eigh_settings = (creator *)find(solver, "CreateSyevjInfo", "cusolverDn");
    library.create_svd_settings = (creator *)find(solver, "CreateGesvdjInfo", "cusolverDn");
    library.set_solver_stream = (stream_setter *)find(solver, "SetStream", "cusolverDn");
    library.create_blas = (creator *)find(blas, "Create_v2", "cublas");
    library.set_blas_stream = (stream_setter *)find(blas, "SetStream_v2", "cublas");
}

bool nt_cusolver_takes(const nt_dense_job *job) {
    static nt_once once;
    if (!nt_cuda_vendor_allowed() || job->rows * nt_max64(job->columns, job->width) > INT32_MAX / 4)
        return false;
    if (!once.done) {
        nt_blocking_begin();
        nt_run_once(&once, open_library);
        nt_blocking_end();
    }
    return library.is_complete;
}

bool nt_cusolver_batches(const nt_dense_job *job) {
    const bool has_reduced_u = job->width > 0 && job->width < job->rows;
    return nt_dense_is_spectral(job->kind) && job->batch > 1 && job->rows <= LARGEST_BATCHED_SIDE &&
           job->batch * job->rows * job->rows <= INT32_MAX / 4 && !has_reduced_u &&
           nt_cusolver_takes(job);
}

/* One call of the library. Without `work`, it only learns `size`. */
typedef struct {
    const nt_call *call;
    const handles *gpu;
    void *work;
    int size;
} attempt;

static int factor_qr(attempt *at, const routines *r, const nt_dense_job *job) {
    const int m = (int)job->rows, n = (int)job->columns, width = (int)job->width;
    void *solver = at->gpu->solver;
    if (!at->work) {
        int more = 0;
        int status = r->geqrf_bufferSize(solver, m, n, job->a, m, &at->size);
        if (width)
            status |= r->orgqr_bufferSize(solver, m, width, n, job->left, m, job->values, &more);
        if (more > at->size) at->size = more;
        return status;
    }
    const int status =
        r->geqrf(solver, m, n, job->a, m, job->values, at->work, at->size, job->status);
    if (status || !width) return status;
    const size_t bytes = (size_t)(job->rows * n * job->element_bytes);
    if (nt_cu.cuMemcpyDtoDAsync_v2(job->left, job->a, bytes, at->call->stream->handle)) return -1;
    return r->orgqr(solver, m, width, n, job->left, m, job->values, at->work, at->size,
                    job->status);
}

static int factor_eigh(attempt *at, const routines *r, const nt_dense_job *job) {
    const int n = (int)job->rows, batch = (int)job->batch, vectors = job->has_vectors;
    void *solver = at->gpu->solver, *settings = at->gpu->eigh_settings;
    if (batch > 1)
        return at->work ? r->syevjBatched(solver, vectors, LOWER, n, job->a, n, job->values,
                                          at->work, at->size, job->status, settings, batch)
                        : r->syevjBatched_bufferSize(solver, vectors, LOWER, n, job->a, n,
                                                     job->values, &at->size, settings, batch);
    return at->work
               ? r->syevd(solver, vectors, LOWER, n, job->a, n, job->values, at->work, at->size,
                          job->status)
               : r->syevd_bufferSize(solver, vectors, LOWER, n, job->a, n, job->values, &at->size);
}

static int factor_svd(attempt *at, const routines *r, const nt_dense_job *job) {
    const int m = (int)job->rows, n = (int)job->columns, batch = (int)job->batch,
              vectors = job->has_vectors, reduced = job->width < m;
    void *solver = at->gpu->solver, *settings = at->gpu->svd_settings, *u = job->left,
         *v = job->right;
    if (batch > 1)
        return at->work ? r->gesvdjBatched(solver, vectors, m, n, job->a, m, job->values, u, m, v,
                                           n, at->work, at->size, job->status, settings, batch)
                        : r->gesvdjBatched_bufferSize(solver, vectors, m, n, job->a, m, job->values,
                                                      u, m, v, n, &at->size, settings, batch);
    return at->work ? r->gesvdj(solver, vectors, reduced, m, n, job->a, m, job->values, u, m, v, n,
                                at->work, at->size, job->status, settings)
                    : r->gesvdj_bufferSize(solver, vectors, reduced, m, n, job->a, m, job->values,
                                           u, m, v, n, &at->size, settings);
}

static int perform(attempt *at, const nt_dense_job *job) {
    static const float single_one = 1;
    static const double double_one = 1;
    const bool is_wide = job->element_bytes == sizeof(double);
    const routines *r = &library.of[is_wide];
    const int m = (int)job->rows, n = (int)job->columns, width = (int)job->width;
    void *solver = at->gpu->solver;
    switch (job->kind) {
    case NT_DENSE_LU:
        return at->work ? r->getrf(solver, m, n, job->a, m, at->work, job->pivots, job->status)
                        : r->getrf_bufferSize(solver, m, n, job->a, m, &at->size);
    case NT_DENSE_CHOLESKY:
        return at->work ? r->potrf(solver, LOWER, n, job->a, n, at->work, at->size, job->status)
                        : r->potrf_bufferSize(solver, LOWER, n, job->a, n, &at->size);
    case NT_DENSE_QR: return factor_qr(at, r, job);
    case NT_DENSE_EIGH: return factor_eigh(at, r, job);
    case NT_DENSE_SVD: return factor_svd(at, r, job);
    case NT_DENSE_SOLVE_LU: /* its status is only about the arguments, and goes to the workspace */
        return at->work ? r->getrs(solver, UNTRANSPOSED, n, width, job->a, n, job->pivots,
                                   job->left, n, at->work)
                        : 0;
    default:
        return at->work ? r->trsm(at->gpu->blas, FROM_LEFT,
                                  job->kind == NT_DENSE_SOLVE_UPPER ? UPPER : LOWER, UNTRANSPOSED,
                                  job->unit_diagonal, n, width,
                                  is_wide ? (const void *)&double_one : &single_one, job->a, n,
                                  job->left, n)
                        : 0;
    }
}

static int prepare(handles *gpu, const nt_dense_job *job, void *stream) {
    if (job->kind > NT_DENSE_SOLVE_LU) {
        const int status = gpu->blas ? 0 : library.create_blas(&gpu->blas);
        return status ? status : library.set_blas_stream(gpu->blas, stream);
    }
    int status = gpu->solver ? 0 : library.create_solver(&gpu->solver);
    if (!status && !gpu->eigh_settings) status = library.create_eigh_settings(&gpu->eigh_settings);
    if (!status && !gpu->svd_settings) status = library.create_svd_settings(&gpu->svd_settings);
    return status ? status : library.set_solver_stream(gpu->solver, stream);
}

/* Returns the bytes of workspace that the job needs, and does it if `workspace` is given. */
static size_t size_or_run(const nt_call *call, const nt_dense_job *job, char *workspace) {
    if (!nt_cuda_flush(call)) return 0;
    const int64_t together = nt_cusolver_batches(job) ? job->batch : 1;
    /* The Jacobi SVD wants room for the vectors even where it does not give them. */
    const bool lends_vectors = job->kind == NT_DENSE_SVD && !job->has_vectors;
    const int64_t u_values = together * job->rows * (together > 1 ? job->rows : job->columns),
                  v_values = together * job->columns * job->columns;
    const int64_t v_at = lends_vectors ? nt_round_up(u_values * job->element_bytes, ALIGNMENT) : 0,
                  work_at = lends_vectors
                                ? v_at + nt_round_up(v_values * job->element_bytes, ALIGNMENT)
                                : 0;
    handles *gpu = &of_gpu[call->device.index];
    attempt at = {.call = call, .gpu = gpu};
    nt_blocking_begin(); /* the iterative routines wait for the GPU */
    nt_lock(&gpu->lock);
    int status = prepare(gpu, job, call->stream->handle);
    for (int64_t i = 0; !status && i < job->batch; i += together) {
        nt_dense_job part = nt_dense_job_at(*job, i);
        part.batch = together;
        if (lends_vectors) {
            part.left = workspace ? workspace : job->a;
            part.right = workspace ? workspace + v_at : job->a;
        }
        if (i == 0) status = perform(&at, &part);
        if (status || !workspace) break;
        at.work = workspace + work_at;
        status = perform(&at, &part);
    }
    nt_unlock(&gpu->lock);
    nt_blocking_end();
    if (status)
        nt_fail(NT_ERROR_DEVICE,
                "%s: cuSOLVER failed with status %d; NOVATORCH_VENDOR=0 does without it",
                call->name, status);
    return (size_t)(work_at + (at.size + 1) * job->element_bytes);
}

size_t nt_cusolver_workspace_bytes(const nt_call *call, const nt_dense_job *job) {
    return size_or_run(call, job, NULL);
}

void nt_cusolver_run(const nt_call *call, const nt_dense_job *job) {
    size_or_run(call, job, call->workspace);
}
