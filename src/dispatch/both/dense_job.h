/* A call of nt_op_factor or nt_op_substitute, as every implementation takes it. This file is C and
 * CUDA. */
#ifndef NT_DISPATCH_BOTH_DENSE_JOB_H
#define NT_DISPATCH_BOTH_DENSE_JOB_H

#include "dispatch/philox.h" /* NT_BOTH */

typedef enum {
    NT_DENSE_LU,
    NT_DENSE_CHOLESKY,
    NT_DENSE_QR,
    NT_DENSE_EIGH,
    NT_DENSE_SVD,
    /* The kinds of nt_op_substitute. */
    NT_DENSE_SOLVE_LU,
    NT_DENSE_SOLVE_LOWER,
    NT_DENSE_SOLVE_UPPER
} nt_dense_kind;

/* Matrices are column-major, and follow one another. What a kind does not have is NULL. */
typedef struct {
    nt_dense_kind kind;
    int has_vectors, unit_diagonal;
    int64_t element_bytes, batch, rows, columns;
    int64_t width; /* the columns of `left` */
    void *a, *values;
    void *left, *right; /* Q, U or the right-hand sides; V */
    int32_t *pivots, *status;
} nt_dense_job;

NT_BOTH int64_t nt_dense_rank(const nt_dense_job *job) {
    return job->rows < job->columns ? job->rows : job->columns;
}

NT_BOTH int nt_dense_is_spectral(nt_dense_kind kind) {
    return kind == NT_DENSE_EIGH || kind == NT_DENSE_SVD;
}

/* The elements of scratch memory that spectral.h needs for one matrix. */
NT_BOTH int64_t nt_dense_scratch(const nt_dense_job *job) {
    return nt_dense_is_spectral(job->kind) ? job->columns * (job->columns + 3) + job->rows : 0;
}

NT_BOTH void *nt_dense_skip(void *data, int64_t bytes) {
    return data ? (char *)data + bytes : data;
}

/* The part of the job that is matrix `index`. */
NT_BOTH nt_dense_job nt_dense_job_at(nt_dense_job job, int64_t index) {
    const int64_t step = index * job.element_bytes, rank = nt_dense_rank(&job);
    job.batch = 1;
    job.a = nt_dense_skip(job.a, step * job.rows * job.columns);
    job.values = nt_dense_skip(job.values, step * rank);
    job.left = nt_dense_skip(job.left, step * job.rows * job.width);
    job.right = nt_dense_skip(job.right, step * job.columns * job.columns);
    if (job.pivots) job.pivots += index * rank;
    if (job.status) job.status += index;
    return job;
}

#endif
