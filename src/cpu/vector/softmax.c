/* Softmax and cross-entropy. */
#include "dispatch/attrs/softmax.h"
#include "cpu/vector/rows.h"

#define EXP_COST 4

/* Writes e^(x - shift), where `shift` is at least x's greatest, and returns the sum. */
static real exponentiate(real *y, const real *x, real shift, int64_t width) {
    NT_VECTOR_LOOP
    for (int64_t i = 0; i < width; i++) y[i] = real_exp_flushed(x[i] - shift);
    return (real)nt_run_sum(y, width);
}

static void softmax_rows(const void *context, nt_share share) {
    const nt_call *call = context;
    const bool log = ((const nt_softmax_attrs *)call->attrs)->log;
    const int64_t width = nt_row_width(call->in);
    for (int64_t row = share.begin; row < share.end; row++) {
        const real *x = nt_read_row(call->in, row, nt_row_buffer(share, call->in, 0));
        real *y = nt_row_target(call->out, row, nt_row_buffer(share, call->in, 1));
        const real greatest = nt_run_max(x, width), sum = exponentiate(y, x, greatest, width);
        const real log_sum = log ? real_log(sum) : 0, share_of_one = 1 / sum;
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < width; i++)
            y[i] = log ? (x[i] - greatest) - log_sum : y[i] * share_of_one;
        nt_write_row(call->out, row, y);
    }
}

void NT_VARIANT(nt_cpu_softmax)(const nt_call *call) {
    const int buffers = call->in->dtype == NT_REAL ? 0 : 2;
    nt_parallel_for(nt_row_work(call->in, EXP_COST, buffers), softmax_rows, call);
}

static void softmax_backward_rows(const void *context, nt_share share) {
    const nt_call *call = context;
    const bool log = ((const nt_softmax_attrs *)call->attrs)->log;
    const int64_t width = nt_row_width(call->in);
    for (int64_t row = share.begin; row < share.end; row++) {
        const real *dy = nt_read_row(&call->in[0], row, nt_row_buffer(share, call->in, 0));
        const real *y = nt_read_row(&call->in[1], row, nt_row_buffer(share, call->in, 1));
        real *dx = nt_row_target(call->out, row, nt_row_buffer(share, call->in, 0));
        const real total = (real)(log ? nt_run_sum(dy, width) : nt_run_dot(dy, y, width));
        if (log) {
            NT_VECTOR_LOOP
            for (int64_t i = 0; i < width; i++) dx[i] = dy[i] - real_exp_flushed(y[i]) * total;
        } else {
            NT_VECTOR_LOOP
            for (int64_t i = 0; i < width; i++) dx[i] = y[i] * (dy[i] - total);
        }
        nt_write_row(call->out, row, dx);
    }
}

void NT_VARIANT(nt_cpu_softmax_backward)(const nt_call *call) {
    const int buffers = call->in->dtype == NT_REAL ? 0 : 2;
    nt_parallel_for(nt_row_work(call->in, EXP_COST, buffers), softmax_backward_rows, call);
}

static bool counts(const nt_cross_entropy_attrs *attrs, int64_t target, int64_t width) {
    return target != attrs->ignore_index && target >= 0 && target < width;
}

static void cross_entropy_rows(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_cross_entropy_attrs *attrs = call->attrs;
    const real smoothing = (real)attrs->label_smoothing;
    const int64_t width = nt_row_width(call->in), *targets = call->in[1].data;
    real *losses = call->out[0].data, *statistics = call->out[1].data;
    for (int64_t row = share.begin; row < share.end; row++) {
        const real *x = nt_read_row(call->in, row, nt_row_buffer(share, call->in, 1));
        const real greatest = nt_run_max(x, width);
        const real log_sum = real_log(exponentiate(share.scratch, x, greatest, width));
        statistics[2 * row] = greatest;
        statistics[2 * row + 1] = log_sum;
        losses[row] = 0;
        if (!counts(attrs, targets[row], width)) continue;
        losses[row] = (1 - smoothing) * (log_sum - (x[targets[row]] - greatest));
        if (smoothing == 0) continue;
        real *gaps = share.scratch;
        const real fraction = 1 / (real)width;
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < width; i++) gaps[i] = (greatest - x[i]) * fraction;
        losses[row] += smoothing * (log_sum + (real)nt_run_sum(gaps, width));
    }
}

void NT_VARIANT(nt_cpu_cross_entropy)(const nt_call *call) {
    const nt_cross_entropy_attrs *attrs = call->attrs;
    const nt_work work = nt_row_work(call->in, EXP_COST, 2);
    nt_parallel_for(work, cross_entropy_rows, call);
    const int64_t width = nt_row_width(call->in), *targets = call->in[1].data;
    for (int64_t row = 0; row < work.count; row++) {
        if (targets[row] == attrs->ignore_index || counts(attrs, targets[row], width)) continue;
        nt_fail_index(call->name, targets[row], width);
        return;
    }
}

static void cross_entropy_backward_rows(const void *context, nt_share share) {
    const nt_call *call = context;
    const nt_cross_entropy_attrs *attrs = call->attrs;
    const nt_array *dloss = &call->in[0], *logits = &call->in[1];
    const int64_t width = nt_row_width(logits), *targets = call->in[2].data;
    const real smoothing = (real)attrs->label_smoothing, floor_share = smoothing / (real)width;
    real *buffer = nt_row_buffer(share, logits, 0);
    for (int64_t row = share.begin; row < share.end; row++) {
        real *dx = nt_row_target(call->out, row, buffer);
        if (counts(attrs, targets[row], width)) {
            const real *x = nt_read_row(logits, row, buffer);
            const real g = ((const real *)dloss->data)[dloss->ndim ? row * dloss->strides[0] : 0];
            const real *statistics = (const real *)call->in[3].data + 2 * row;
            const real greatest = statistics[0], log_sum = statistics[1];
            NT_VECTOR_LOOP
            for (int64_t i = 0; i < width; i++)
                dx[i] = g * (real_exp_flushed((x[i] - greatest) - log_sum) - floor_share);
            dx[targets[row]] -= g * (1 - smoothing);
        } else {
            memset(dx, 0, (size_t)width * sizeof *dx);
        }
        nt_write_row(call->out, row, dx);
    }
}

void NT_VARIANT(nt_cpu_cross_entropy_backward)(const nt_call *call) {
    const int buffers = call->out->dtype == NT_REAL ? 0 : 1;
    nt_parallel_for(nt_row_work(call->out, EXP_COST, buffers), cross_entropy_backward_rows, call);
}

NT_CPU_KERNEL(softmax, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(softmax_backward, NT_FLOAT_VARIANT, call->in->dtype)
NT_CPU_KERNEL(cross_entropy, NT_FLOAT_VARIANT, call->in->dtype)

#ifdef NT_BUILDING_BASELINE
static nt_fit needs_statistics(const nt_call *call) {
    return call->out_count == 1 ? NT_RUNS_FASTER : NT_CANNOT_RUN;
}
#endif
NT_CPU_KERNEL(cross_entropy_backward, NT_FLOAT_VARIANT, call->out->dtype, .fit = needs_statistics)
