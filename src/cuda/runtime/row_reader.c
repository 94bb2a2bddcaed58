#include "cuda/runtime/row_reader.h"

enum {
    SMALL_BLOCK = 128,     /* teams smaller than this share a block */
    RESERVED_BYTES = 2048, /* of an SM's shared memory, for each block, beside its cache */
};

nt_row_shape nt_row_shape_of(const nt_array *x) {
    nt_row_shape shape = {.rows = 1, .width = x->ndim ? x->shape[x->ndim - 1] : 1};
    for (int d = 0; d < x->ndim - 1; d++) shape.rows *= x->shape[d];
    return shape;
}

/* Single elements need a longer batch to keep as many loads in flight. */
nt_row_reader nt_reader_for(const nt_array *x, bool packets, int operands) {
    return (nt_row_reader){.vector = packets ? nt_packet_elements(x->dtype) : 1,
                           .batch = (packets ? 4 : 8) / operands,
                           .operands = operands,
                           .ragged = packets,
                           .revisits = true};
}

nt_cuda_grid nt_reader_grid(const nt_call *call, nt_row_reader how, nt_row_shape *shape) {
    const nt_cuda_device *device = nt_cuda_device_of(call);
    if (!device) return (nt_cuda_grid){0};
    const int64_t packets = nt_max64(1, shape->width / how.vector);
    const int64_t batches = nt_ceil_div(packets, (int64_t)how.batch * NT_ROW_MAX_THREADS);
    const int strays = how.ragged ? 2 * (how.vector - 1) : 0;
    const int team = nt_team_for(nt_max64(strays, nt_ceil_div(packets, how.batch * batches)));
    const int teams = team < SMALL_BLOCK ? SMALL_BLOCK / team : 1;

    /* Two blocks an SM, so that one loads while the other stores. */
    const size_t budget = device->shared_bytes / 2 - RESERVED_BYTES;
    const size_t batch_bytes = (size_t)team * (size_t)(how.batch * how.operands * how.vector) *
                               nt_dtype_size(call->in[0].dtype);
    shape->cached_batches =
        how.revisits ? (int)nt_min64(batches - 1, (int64_t)(budget / batch_bytes)) : 0;
    return (nt_cuda_grid){.blocks = {nt_ceil_div(shape->rows, teams)},
                          .threads = {team, teams},
                          .shared_bytes = (size_t)shape->cached_batches * batch_bytes};
}
