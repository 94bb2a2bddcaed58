/* An expression with sums among its results. */
#include "dispatch/attrs/row_reduction.h"

#include "dispatch/attrs/elementwise.h"
#include "ops/index.h"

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
static void decompose_plain(const nt_invocation *call) {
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

static nt_selection rows_of(const nt_invocation *call, int index, const nt_tensor *table) {
    const nt_row_reduction_attrs *attrs = call->attrs;
    nt_tensor *rows = call->in.items[attrs->expr->input_count + index - 1];
    return (nt_selection){
        "index",
        {.index_count = 1, .walks = {-1, 1}, .wrap = attrs->wraps >> (index - 1) & 1},
        {.ndim = 2, .shape = {nt_numel(rows), nt_size(table, 1)}},
        {nt_unsqueeze(rows, 1)}};
}

static void decompose(const nt_invocation *call) {
    const nt_row_reduction_attrs *attrs = call->attrs;
    const uint8_t *scatters = attrs->indices + NT_EXPR_MAX_INPUTS;
    nt_tensor *in[NT_EXPR_MAX_INPUTS], *out[NT_EXPR_MAX_RESULTS];
    nt_invocation plain = *call;
    plain.in = (nt_tensors){in, attrs->expr->input_count}, plain.out = out;
    for (int i = 0; i < plain.in.count; i++) {
        in[i] = call->in.items[i];
        if (attrs->indices[i])
            in[i] = nt_pick(nt_select(in[i], 2, 0), rows_of(call, attrs->indices[i], in[i]));
    }
    for (int j = 0; j < call->out_count; j++) {
        out[j] = call->out[j];
        if (scatters[j])
            out[j] =
                nt_empty(NT_SHAPE(nt_numel(call->in.items[plain.in.count]), nt_size(out[j], 1)),
                         nt_options_of(out[j]));
    }
    if (!nt_failed()) decompose_plain(&plain);
    for (int j = 0; j < call->out_count && !nt_failed(); j++) {
        if (!scatters[j]) continue;
        nt_selection selection = rows_of(call, scatters[j], out[j]);
        selection.map.combine = NT_COMBINE_ADD;
        nt_place(nt_select(call->out[j], 2, 0), selection, out[j]);
    }
}

const nt_op nt_op_row_reduction = {.name = "row_reduction",
                                   .inputs = "input...",
                                   .outputs = "result...",
                                   NT_ATTRS(nt_row_reduction_attrs, expr, divisors, indices, wraps),
                                   .may_coincide = {~0U, ~0U},
                                   NT_CUDA_KERNEL(row_reduction),
                                   .decompose = decompose};
