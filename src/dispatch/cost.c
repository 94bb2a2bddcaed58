/* The least that a call must move and compute, from its shapes. */
#include "dispatch/attrs/matmul.h"
#include "dispatch/op.h"

/* A dimension that is broadcast counts once. */
static double bytes_of(const nt_array *arrays, int count) {
    double total = 0;
    for (int i = 0; i < count; i++) {
        const nt_array *array = &arrays[i];
        if (!nt_array_present(array) || array->on_host) continue;
        double bytes = (double)nt_dtype_size(array->dtype);
        for (int d = 0; d < array->ndim; d++)
            if (array->strides[d] != 0 || array->shape[d] == 0) bytes *= (double)array->shape[d];
        total += bytes;
    }
    return total;
}

static double bytes_of_stage(const nt_stage *stage) {
    if (!stage->expr) return 0;
    return bytes_of(stage->in, stage->expr->input_count) +
           bytes_of(stage->out, stage->expr->result_count);
}

nt_cost nt_cost_of(const nt_op *op, const nt_call *call) {
    nt_cost cost = {.bytes =
                        bytes_of(call->in, call->in_count) + bytes_of(call->out, call->out_count)};
    if (op->cost) op->cost(call, &cost);
    cost.bytes += bytes_of_stage(&call->prologue) + bytes_of_stage(&call->epilogue);
    /* What passes between the op and a stage stays in registers. */
    if (call->prologue.expr) cost.bytes -= bytes_of(&call->in[0], 1);
    if (call->epilogue.expr) cost.bytes -= 2 * bytes_of(call->epilogue.in, 1);
    return cost;
}

void nt_cost_of_lookup(const nt_call *call, nt_cost *cost) {
    cost->bytes += bytes_of(call->out, call->out_count) - bytes_of(call->in, 1);
}

void nt_cost_of_transfer(const nt_call *call, nt_cost *cost) {
    *cost = (nt_cost){.bytes = bytes_of(call->out, call->out_count), .off_chip = true};
}

void nt_cost_of_matmul(const nt_call *call, nt_cost *cost) {
    const nt_array *a = &call->in[NT_MATMUL_A], *b = &call->in[NT_MATMUL_B];
    cost->flops = 2 * (double)nt_array_count(a) * (double)b->shape[b->ndim - 1];
    cost->tf32 = a->dtype == NT_FLOAT32 && ((const nt_matmul_attrs *)call->attrs)->tf32;
}
