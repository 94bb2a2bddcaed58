/* Moves a pointwise step into the matrix product that feeds it. */
#include <string.h>

#include "base/system.h"
#include "dispatch/attrs/matmul.h"
#include "graph/program.h"

bool nt_repays_a_product_kernel(const nt_layout *matrix) {
    return nt_dtype_size(matrix->dtype) == 2 && matrix->ndim == 2 &&
           nt_layout_count(matrix) >= nt_env_integer("NOVATORCH_EPILOGUE_FROM", 1 << 22);
}

bool nt_suits_an_epilogue(const nt_step *product) {
    return (product->id == &nt_op_matmul || product->id == &nt_op_scaled_matmul) &&
           nt_repays_a_product_kernel(&product->out->layout);
}

static void fuse_epilogue(nt_program *program, nt_step *product, nt_step *step, int link) {
    nt_operand operands[NT_POINTWISE_OPERANDS], in[NT_MATMUL_INPUTS + NT_EXPR_MAX_INPUTS];
    const bool stored =
        !nt_is_temporary(program, product->out) || program->buffers[product->out->buffer].reads > 1;
    if (step->in_count > NT_MATMUL_MAX_OPERANDS ||
        step->out_count + stored > NT_MATMUL_MAX_RESULTS ||
        !nt_carry_operands(step, &step->in[link].layout, &product->out->layout, operands))
        return;
    nt_operand *out = operands + step->in_count;
    for (int i = 0; i < step->out_count; i++)
        if (!nt_layout_is_contiguous(&out[i].layout, NT_CONTIGUOUS_FORMAT) ||
            program->buffers[out[i].buffer].writes > 1 ||
            program->buffers[out[i].buffer].has_memory)
            return;
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    memcpy(in, product->in, (size_t)product->in_count * sizeof *in);
    int inputs[NT_EXPR_MAX_INPUTS], results[NT_EXPR_MAX_RESULTS + 1] = {0};
    int in_count = product->in_count;
    inputs[link] = nt_builder_input(&builder, product->out->layout.dtype, NT_RANK_TENSOR);
    for (int i = 0; i < step->in_count; i++) {
        if (i == link) continue;
        if (operands[i].buffer == product->out->buffer) return;
        inputs[i] = nt_builder_input(&builder, operands[i].layout.dtype, NT_RANK_TENSOR);
        in[in_count++] = operands[i];
    }
    nt_builder_inline(&builder, step->expr, inputs, results);
    out[step->out_count] = *product->out; /* with node 0, the product, as its result */
    nt_step *place = nt_meeting_place(product, step);
    const nt_expr *expr =
        place ? nt_builder_finish(&builder, results, step->out_count + stored, NULL) : NULL;
    if (!expr) return;
    place->source = product->source;
    place->id = &nt_op_matmul_pointwise;
    place->expr = expr;
    nt_step_set_operands(program, place, in, in_count, out, expr->result_count);
    nt_step_absorb(program, place, place == product ? step : product);
}

void nt_fuse_epilogues(nt_program *program) {
    if (!nt_op_matmul_pointwise.kernels[program->device.type]) return;
    for (nt_step *step = program->steps;
         step < program->steps + program->step_count && !nt_failed(); step++) {
        if (nt_is_copy(step)) continue; /* the casts of gradients are batched instead */
        for (int i = 0; step->id == &nt_op_pointwise && i < step->in_count; i++) {
            int output;
            nt_step *product = nt_last_writer(program, step, step->in[i].buffer, &output);
            if (product && nt_suits_an_epilogue(product)) fuse_epilogue(program, product, step, i);
        }
    }
}
