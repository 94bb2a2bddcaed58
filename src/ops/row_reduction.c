/* An expression with sums among its results. */
#include "dispatch/attrs/row_reduction.h"

#include "dispatch/attrs/elementwise.h"
#include "ops/ops.h"

static void evaluate(const nt_invocation *call, nt_tensor **results) {
    const nt_expr *expr = ((const nt_row_reduction_attrs *)call->attrs)->expr;
    for (int j = 0; j < call->out_count; j++) {
        const nt_options options = {expr->nodes[expr->results[j]].dtype,
                                    nt_device_of(call->out[j])};
        results[j] = nt_empty(nt_shape(call->out[j]), options);
    }
    nt_apply((nt_invocation){.op = &nt_op_pointwise,
                             .attrs = &(nt_pointwise_attrs){expr, 0},
                             .in = call->in,
                             .out = results,
                             .out_count = call->out_count});
}

/* Where `out` is expanded, it gets the sum or, with a divisor of 0, the first value. */
static void store(nt_tensor *out, nt_tensor *values, double divisor) {
    if (divisor != 0) values = nt_cast(values, NT_FLOAT32);
    for (int d = 0; !nt_failed() && d < nt_ndim(out); d++) {
        if (nt_stride(out, d) != 0) continue;
        out = nt_narrow(out, d, 0, 1);
        values = divisor != 0 ? nt_sum(values, NT_INTS(d), true, NT_FLOAT32)
                              : nt_narrow(values, d, 0, 1);
    }
    nt_convert_into(out, divisor != 0 ? nt_div(values, nt_number(divisor)) : values);
}

/* It takes operands of any rank, so that prologues and epilogues can use it too. */
static void decompose(const nt_invocation *call) {
    const double *divisors = ((const nt_row_reduction_attrs *)call->attrs)->divisors;
    nt_tensor *results[NT_EXPR_MAX_RESULTS];
    for (int round = 0; round < 2; round++) { /* the sums of columns may need those of rows */
        for (int j = 0; j < call->out_count && !nt_failed(); j++) {
            if (divisors[j] == 0 || (nt_stride(call->out[j], -1) != 0) != round) continue;
            evaluate(call, results);
            store(call->out[j], results[j], divisors[j]);
        }
    }
    evaluate(call, results);
    for (int j = 0; j < call->out_count && !nt_failed(); j++)
        if (divisors[j] == 0) store(call->out[j], results[j], 0);
}

const nt_op nt_op_row_reduction = {.name = "row_reduction",
                                   .inputs = "input...",
                                   .outputs = "result...",
                                   NT_ATTRS(nt_row_reduction_attrs, expr, divisors),
                                   .may_coincide = {~0U, ~0U},
                                   NT_CUDA_KERNEL(row_reduction),
                                   .decompose = decompose};
