/* Softmax along the middle of [outer, length, inner]. A task is some neighbouring lines, and loops
 * run across them. */
#include "cpu/parallel.h"
#include "cpu/vector/real_math.h"
#include "dispatch/attrs/softmax.h"

enum { LINES = 128, EXP_COST = 4 };

typedef struct {
    const nt_call *call;
    int64_t start, length, inner, width;
    bool log;
} lines;

static const real *read_step(const lines *l, int operand, int64_t i, real *buffer) {
    const nt_array *array = &l->call->in[operand];
    return nt_read_run(array->data, array->dtype, l->start + i * l->inner, l->width, buffer);
}

static void write_step(const lines *l, int64_t i, const real *values) {
    nt_write_run(l->call->out->data, l->call->out->dtype, l->start + i * l->inner, l->width,
                 values);
}

static void forward(const lines *l) {
    real buffer[LINES], y[LINES], tops[LINES], sums[LINES] = {0};
    for (int64_t k = 0; k < l->width; k++) tops[k] = REAL_LOWEST;
    for (int64_t i = 0; i < l->length; i++) {
        const real *x = read_step(l, 0, i, buffer);
        for (int64_t k = 0; k < l->width; k++) tops[k] = x[k] > tops[k] ? x[k] : tops[k];
    }
    for (int64_t i = 0; i < l->length; i++) {
        const real *x = read_step(l, 0, i, buffer);
        NT_VECTOR_LOOP
        for (int64_t k = 0; k < l->width; k++) sums[k] += real_exp_flushed(x[k] - tops[k]);
    }
    for (int64_t k = 0; k < l->width; k++) sums[k] = l->log ? real_log(sums[k]) : 1 / sums[k];
    for (int64_t i = 0; i < l->length; i++) {
        const real *x = read_step(l, 0, i, buffer);
        if (l->log) {
            for (int64_t k = 0; k < l->width; k++) y[k] = (x[k] - tops[k]) - sums[k];
        } else {
            NT_VECTOR_LOOP
            for (int64_t k = 0; k < l->width; k++)
                y[k] = real_exp_flushed(x[k] - tops[k]) * sums[k];
        }
        write_step(l, i, y);
    }
}

static void backward(const lines *l) {
    real buffers[2][LINES], dx[LINES], sums[LINES] = {0};
    for (int64_t i = 0; i < l->length; i++) {
        const real *dy = read_step(l, 0, i, buffers[0]), *y = read_step(l, 1, i, buffers[1]);
        for (int64_t k = 0; k < l->width; k++) sums[k] += l->log ? dy[k] : dy[k] * y[k];
    }
    for (int64_t i = 0; i < l->length; i++) {
        const real *dy = read_step(l, 0, i, buffers[0]), *y = read_step(l, 1, i, buffers[1]);
        if (l->log) {
            NT_VECTOR_LOOP
            for (int64_t k = 0; k < l->width; k++) dx[k] = dy[k] - real_exp_flushed(y[k]) * sums[k];
        } else {
            for (int64_t k = 0; k < l->width; k++) dx[k] = y[k] * (dy[k] - sums[k]);
        }
        write_step(l, i, dx);
    }
}

static void run_share(const void *context, nt_share share) {
    const nt_call *call = context;
    const int64_t length = call->in->shape[1], inner = call->in->shape[2],
                  groups = nt_ceil_div(inner, LINES);
    for (int64_t task = share.begin; task < share.end; task++) {
        const int64_t first = task % groups * LINES;
        const lines l = {.call = call,
                         .start = task / groups * length * inner + first,
                         .length = length,
                         .inner = inner,
                         .width = nt_min64(LINES, inner - first),
                         .log = ((const nt_softmax_attrs *)call->attrs)->log};
        (call->in_count == 1 ? forward : backward)(&l);
    }
}

void NT_VARIANT(nt_cpu_softmax_columns)(const nt_call *call) {
    const int64_t *shape = call->in->shape;
    const nt_work work = {shape[0] * nt_ceil_div(shape[2], LINES),
                          EXP_COST * shape[1] * nt_min64(shape[2], LINES), 0};
    nt_parallel_for(work, run_share, call);
}

void NT_VARIANT(nt_cpu_softmax_columns_backward)(const nt_call *call) {
    NT_VARIANT(nt_cpu_softmax_columns)(call);
}

NT_CPU_KERNEL(softmax_columns, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(softmax_columns_backward, NT_FLOAT_VARIANT, call->in->dtype)
