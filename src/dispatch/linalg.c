#include "dispatch/attrs/linalg.h"

nt_dense_job nt_dense_job_of(const nt_call *call) {
    const nt_dense_attrs *attrs = call->attrs;
    const bool solves = attrs->kind >= NT_DENSE_SOLVE_LU;
    const nt_array *a = solves ? &call->in[1] : &call->out[NT_FACTOR_A],
                   *left = &call->out[solves ? 0 : NT_FACTOR_LEFT];
    nt_dense_job job = {.kind = attrs->kind,
                        .has_vectors = attrs->has_vectors,
                        .unit_diagonal = attrs->unit_diagonal,
                        .element_bytes = (int64_t)nt_dtype_size(a->dtype),
                        .batch = 1,
                        .rows = a->shape[a->ndim - 2],
                        .columns = a->shape[a->ndim - 1],
                        .width = nt_array_present(left) ? left->shape[left->ndim - 1] : 0,
                        .a = a->data,
                        .left = left->data};
    for (int d = 0; d < a->ndim - 2; d++) job.batch *= a->shape[d];
    if (solves) {
        job.pivots = nt_optional(call->in, call->in_count, 2)->data;
        return job;
    }
    job.status = call->out[NT_FACTOR_STATUS].data;
    job.right = call->out[NT_FACTOR_RIGHT].data;
    if (job.kind == NT_DENSE_LU) job.pivots = call->out[NT_FACTOR_VALUES].data;
    else job.values = call->out[NT_FACTOR_VALUES].data;
    return job;
}
