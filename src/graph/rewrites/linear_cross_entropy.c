/* The output projection is fused with cross-entropy and its gradient, so that the logits never
 * reach memory. What does is the gradient but for a factor for each row. */
#include "dispatch/attrs/matmul.h"
#include "expr/builder.h"
#include "graph/bound.h"
#include "graph/rewrites/cross_entropy.h"

/* out = in * factors, with a factor for each position of dimension `dim`. */
static bool bind_scaling(nt_bound *bound, nt_operand in, nt_operand factors, int dim,
                         nt_operand out) {
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    int inputs[2];
    inputs[0] = nt_builder_input(&builder, in.layout.dtype, NT_RANK_TENSOR);
    inputs[1] = nt_builder_input(&builder, factors.layout.dtype, NT_RANK_TENSOR);
    const int result = nt_builder_cast(
        &builder, nt_builder_call(&builder, NT_PRIMITIVE_mul, inputs), out.layout.dtype);
    factors.layout.ndim = in.layout.ndim;
    for (int d = 0; d < in.layout.ndim; d++) {
        factors.layout.shape[d] = in.layout.shape[d];
        factors.layout.strides[d] = d == dim;
    }
    return nt_bind(bound, nt_builder_finish(&builder, &result, 1, NULL),
                   (nt_operand[]){in, factors}, &out);
}

/* The rows of this operand of a matmul lack their factors. Those go to the other operand if the
 * matmul sums over the rows, and else to the result: both are far smaller. A sum, which makes the
 * bias's gradient, will take them in as a prologue. */
static void scale_around(nt_graph *graph, nt_operand *use, int row_dim, nt_operand factors) {
    nt_step *reader = use->step;
    const bool is_sum = reader->op != &nt_op_matmul;
    const int side = is_sum ? row_dim : (int)(use - reader->in);
    const bool scales_input = is_sum || row_dim != side;
    nt_operand *scaled = is_sum ? use : scales_input ? &reader->in[!side] : reader->out;
    const nt_operand fresh = nt_new_operand(graph, &scaled->layout);
    nt_bound scaling;
    if (!bind_scaling(&scaling, scales_input ? *scaled : fresh, factors, side,
                      scales_input ? fresh : *scaled))
        return;
    scaled->layout = fresh.layout;
    nt_operand_set_buffer(scaled, fresh.buffer);
    const nt_step draft = nt_as_pointwise(&scaling, "mul");
    nt_graph_insert(graph, scales_input ? reader : reader->next, &draft);
}

nt_step *nt_fuse_linear_cross_entropy(nt_graph *graph, nt_step *backward) {
    nt_step *forward = nt_cross_entropy_behind(backward);
    const nt_operand *logits = nt_input(forward, &nt_op_cross_entropy, NT_LOSS_X);
    nt_step *matmul = nt_step_of(nt_last_write(logits), &nt_op_matmul);
    const nt_operand *bias = nt_input(matmul, &nt_op_matmul, NT_MATMUL_BIAS);
    if (!matmul || !nt_same_operand(matmul->out, logits) ||
        !nt_feeds_matmuls(backward->out, true) ||
        ((const nt_cross_entropy_attrs *)forward->attrs)->label_smoothing != 0)
        return NULL;
    const nt_operand loss = forward->out[NT_LOSS_VALUES], excess = *backward->out;
    const nt_operand scale = nt_new_operand(graph, &loss.layout);
    const nt_operand factors = nt_new_operand(graph, &loss.layout);
    const nt_step draft = {.op = &nt_op_linear_cross_entropy,
                           .name = nt_op_linear_cross_entropy.name,
                           .attrs = forward->attrs,
                           NT_OPERANDS(in, matmul->in[NT_MATMUL_A], matmul->in[NT_MATMUL_B],
                                       bias ? *bias : (nt_operand){0},
                                       forward->in[NT_LOSS_TARGETS]),
                           NT_OPERANDS(out, excess, loss, scale)};

    /* The backward step must let go of the logits first, and is put back if that was in vain. */
    nt_bound scaling;
    nt_step original;
    if (!bind_scaling(&scaling, backward->in[NT_LOSS_DLOSS], scale, 0, factors) ||
        !nt_step_copy(&original, backward))
        return NULL;
    const nt_step of_factors = nt_as_pointwise(&scaling, backward->name);
    nt_step_assign(backward, &of_factors);
    const nt_step *fused = nt_replace(graph, NT_STEPS(matmul, forward), &draft);
    if (!fused) nt_step_assign(backward, &original);
    nt_step_free_copy(&original);
    if (!fused) return NULL;
    nt_pad_rows(fused->out);
    for (nt_operand *use = fused->out->next_use, *next; use; use = next) {
        next = use->next_use;
        scale_around(graph, use, nt_row_dimension(use, fused->out), factors);
    }
    return NULL;
}
