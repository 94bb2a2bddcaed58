/* This file is built also for int64. */
/* Running sums and products. */
#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/real.h"
#include "dispatch/attrs/reduce.h"

#define RUN 512

static real_total step(real_total total, real value, bool product) {
    return product ? total * (real_total)value : total + (real_total)value;
}

static void scan_line(const nt_call *call, int64_t offset, int64_t length, bool product) {
    const nt_dtype dtype = call->in->dtype;
    real buffer[RUN];
    real_total total = product;
    for (int64_t at = offset; at < offset + length; at += RUN) {
        const int64_t count = nt_min64(RUN, offset + length - at);
        const real *x = nt_read_run(call->in->data, dtype, at, count, buffer);
        real *y = nt_run_target(call->out->data, dtype, at, buffer);
        for (int64_t i = 0; i < count; i++) y[i] = (real)(total = step(total, x[i], product));
        nt_write_run(call->out->data, dtype, at, count, y);
    }
}

/* Scans `width` neighbouring lines at once. */
static void scan_strip(const nt_call *call, int64_t offset, int64_t width, bool product) {
    const nt_dtype dtype = call->in->dtype;
    real buffer[RUN];
    real_total totals[RUN];
    for (int64_t j = 0; j < width; j++) totals[j] = product;
    for (int64_t i = 0; i < call->in->shape[1]; i++, offset += call->in->shape[2]) {
        const real *x = nt_read_run(call->in->data, dtype, offset, width, buffer);
        real *y = nt_run_target(call->out->data, dtype, offset, buffer);
        NT_VECTOR_LOOP
        for (int64_t j = 0; j < width; j++)
            y[j] = (real)(totals[j] = step(totals[j], x[j], product));
        nt_write_run(call->out->data, dtype, offset, width, y);
    }
}

static void scan_share(const void *context, nt_share share) {
    const nt_call *call = context;
    const bool product = ((const nt_scan_attrs *)call->attrs)->kind == NT_REDUCE_PROD;
    const int64_t length = call->in->shape[1], inner = call->in->shape[2];
    const int64_t strips = nt_ceil_div(inner, RUN);
    for (int64_t task = share.begin; task < share.end; task++) {
        const int64_t column = task % strips * RUN,
                      offset = task / strips * length * inner + column;
        if (inner == 1) scan_line(call, offset, length, product);
        else scan_strip(call, offset, nt_min64(RUN, inner - column), product);
    }
}

void NT_VARIANT(nt_cpu_scan)(const nt_call *call) {
    const int64_t *shape = call->in->shape;
    const nt_work work = {shape[0] * nt_ceil_div(shape[2], RUN),
                          shape[1] * nt_min64(shape[2] + 3, RUN), 0};
    nt_parallel_for(work, scan_share, call);
}

NT_CPU_KERNEL(scan, NT_ANY_VARIANT, call->in->dtype)
