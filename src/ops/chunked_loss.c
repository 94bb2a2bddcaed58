/* The output projection with its loss in chunks. Only the compiler makes this op. */
#include "dispatch/attrs/chunked_loss.h"
#include "ops/decompose.h"
#include "ops/ops.h"

static nt_tensor *rows_of(nt_tensor *x, int64_t first, int64_t count) {
    return x ? nt_narrow(x, 0, first, count) : NULL;
}

static void run_chunk(const nt_invocation *call, int64_t first, int64_t count, nt_tensor *sum) {
    nt_tensor *const *in = call->in.items;
    const void *attrs = &((const nt_chunked_loss_attrs *)call->attrs)->loss;
    nt_tensor *x = nt_linear(rows_of(in[NT_CHUNKED_A], first, count),
                             nt_transpose(in[NT_CHUNKED_B], 0, 1), in[NT_CHUNKED_BIAS]);
    /* Their kernels may count on aligned arrays, which a chunk of a vector is not. */
    nt_tensor *targets =
        nt_clone(rows_of(in[NT_CHUNKED_TARGETS], first, count), NT_CONTIGUOUS_FORMAT);
    nt_tensor *out[NT_LOSS_STATISTICS + 1] = {0};
    nt_apply((nt_invocation){.op = &nt_op_cross_entropy,
                             .attrs = attrs,
                             .in = NT_LIST(x, targets),
                             .out = out,
                             .out_count = NT_LOSS_STATISTICS + 1});
    nt_copy_(rows_of(call->out[NT_CHUNKED_LOSS], first, count), out[NT_LOSS_VALUES], false);
    if (!in[NT_CHUNKED_DLOSS]) return;
    nt_apply((nt_invocation){.op = &nt_op_cross_entropy_backward,
                             .attrs = attrs,
                             .in = NT_LIST(rows_of(in[NT_CHUNKED_DLOSS], first, count), x, targets,
                                           out[NT_LOSS_STATISTICS]),
                             .out = &x,
                             .out_count = 1});
    if (in[NT_CHUNKED_RIGHT])
        nt_copy_(rows_of(call->out[NT_CHUNKED_PRODUCT], first, count),
                 nt_matmul(x, in[NT_CHUNKED_RIGHT]), false);
    if (sum)
        nt_add_(sum, nt_matmul(nt_transpose(x, 0, 1), rows_of(in[NT_CHUNKED_LEFT], first, count)));
}

static void decompose(const nt_invocation *call) {
    const int64_t rows = nt_size(call->in.items[NT_CHUNKED_A], 0);
    const int64_t chunk_rows = ((const nt_chunked_loss_attrs *)call->attrs)->chunk_rows;
    nt_tensor *result = call->out[NT_CHUNKED_SUM];
    nt_tensor *sum =
        result ? nt_zeros(nt_shape(result),
                          (nt_options){nt_compute_dtype(nt_dtype_of(result)), call->device})
               : NULL;
    for (int64_t first = 0; first < rows && !nt_failed(); first += chunk_rows) {
        const nt_scope scope = nt_scope_begin();
        run_chunk(call, first, nt_min64(chunk_rows, rows - first), sum);
        nt_scope_end(scope);
    }
    if (sum) nt_copy_(result, sum, false);
}

/* Each chunk's matmuls are tuned and fused as any others are, so no back end has more to add. */
static void run(const nt_call *call) { nt_run_decomposed(&nt_op_chunked_loss, call); }

static const nt_kernel nt_cpu_chunked_loss = {.run = run}, nt_cuda_chunked_loss = {.run = run};

const nt_op nt_op_chunked_loss = {.name = "chunked_loss",
                                  .inputs = "a b bias? targets dloss? right? left?",
                                  .outputs = "loss product? sum?",
                                  NT_ATTRS(nt_chunked_loss_attrs, loss, chunk_rows),
                                  NT_KERNELS(chunked_loss),
                                  .decompose = decompose};
