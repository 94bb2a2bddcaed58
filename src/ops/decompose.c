/* Runs a call that no kernel takes, such as one with a prologue, through other ops. */
#include "ops/decompose.h"
#include "dispatch/attrs/row_reduction.h"
#include "ops/ops.h"

/* An array that is in registers gets memory of its own. */
static nt_tensor *tensor_of(const nt_call *call, const nt_array *array) {
    if (!nt_array_present(array)) return NULL;
    const nt_ints shape = {array->shape, array->ndim}, strides = {array->strides, array->ndim};
    const nt_options options = {array->dtype, call->device};
    return array->data ? nt_wrap(array->data, shape, strides, options, NULL, NULL)
                       : nt_empty_strided(shape, strides, options);
}

static nt_tensor **tensors_of(const nt_call *call, const nt_array *arrays, int count) {
    nt_tensor **tensors = nt_scope_alloc((size_t)count + 1, sizeof(nt_tensor *));
    for (int i = 0; tensors && i < count; i++) tensors[i] = tensor_of(call, &arrays[i]);
    return tensors;
}

/* `given` stands for its inputs in registers, and `wanted` for such a result. */
static void run_stage(const nt_call *call, const nt_stage *stage, nt_tensor *given,
                      nt_tensor *wanted) {
    const nt_expr *expr = stage->expr;
    nt_tensor **in = tensors_of(call, stage->in, expr->input_count);
    nt_tensor **out = tensors_of(call, stage->out, expr->result_count);
    nt_row_reduction_attrs attrs = {.expr = expr};
    if (nt_failed()) return;
    for (int i = 0; i < expr->input_count; i++)
        if (!stage->in[i].data) in[i] = given;
    if (wanted) out[0] = wanted;
    for (int j = 0; j < expr->result_count; j++)
        attrs.divisors[j] = nt_layout_is_expanded(&out[j]->layout);
    nt_op_row_reduction.decompose(&(nt_invocation){.attrs = &attrs,
                                                   .in = {in, expr->input_count},
                                                   .out = out,
                                                   .out_count = expr->result_count});
}

static void run_in_stages(const nt_op *op, const nt_call *call, const nt_invocation *own) {
    const int count = call->in_count + call->out_count;
    nt_array *arrays = nt_scope_alloc((size_t)count, sizeof *arrays);
    for (int i = 0; arrays && i < count; i++) {
        const bool is_input = i < call->in_count;
        nt_tensor *x = is_input ? own->in.items[i] : own->out[i - call->in_count];
        arrays[i] = is_input ? call->in[i] : call->out[i - call->in_count];
        if (x && !arrays[i].data) arrays[i].data = nt_data(x);
    }
    if (call->prologue.expr)
        run_stage(call, &call->prologue, op->forward_result ? op->forward_result(own) : NULL,
                  own->in.items[0]);
    nt_call plain = *call;
    plain.in = arrays;
    plain.out = arrays + call->in_count;
    plain.prologue = plain.epilogue = (nt_stage){0};
    if (!nt_failed() && op->kernels[call->device.type]) nt_run_kernel(op, &plain);
    else if (!nt_failed()) op->decompose(own);
    if (call->epilogue.expr) run_stage(call, &call->epilogue, own->out[0], NULL);
}

void nt_run_decomposed(const nt_op *op, const nt_call *call) {
    const nt_scope scope = nt_scope_begin();
    const nt_modes modes = nt_suspend_modes(false);
    const nt_invocation own = {.op = op,
                               .name = call->name,
                               .attrs = call->attrs,
                               .in = {tensors_of(call, call->in, call->in_count), call->in_count},
                               .out = tensors_of(call, call->out, call->out_count),
                               .out_count = call->out_count,
                               .device = call->device};
    if (!nt_failed() && (call->prologue.expr || call->epilogue.expr)) run_in_stages(op, call, &own);
    else if (!nt_failed()) op->decompose(&own);
    nt_thread_modes = modes;
    nt_scope_end(scope);
}
