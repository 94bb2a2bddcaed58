#include "dispatch/flops.h"

#include "novatorch/profiler.h"

static _Thread_local nt_flop_counter counter;

nt_flop_counter nt_set_flop_counter(nt_flop_counter new_counter) {
    const nt_flop_counter old = counter;
    counter = new_counter;
    return old;
}

void nt_count_flops(const nt_invocation *call) {
    const nt_op *op = call->op;
    /* The parts of a decomposition count for themselves. */
    const bool is_whole = op->kernels[call->device.type] || call->device.type == NT_DEVICE_META;
    if (!counter.count || !op->cost || !is_whole) return;
    const int in_count = call->in.count, count = in_count + call->out_count;
    nt_array *arrays = nt_scope_alloc((size_t)count, sizeof *arrays);
    if (!arrays) return;
    for (int i = 0; i < count; i++) {
        const nt_tensor *x = i < in_count ? call->in.items[i] : call->out[i - in_count];
        if (x) arrays[i] = nt_array_like(&x->layout, false);
    }
    const nt_call shapes = {.name = call->name,
                            .attrs = call->attrs,
                            .in = arrays,
                            .out = arrays + in_count,
                            .in_count = in_count,
                            .out_count = call->out_count,
                            .device = call->device};
    const double flops = nt_cost_of(op, &shapes).flops;
    if (flops > 0) counter.count(counter.context, op->name, flops);
}
