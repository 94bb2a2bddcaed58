/* Cross-entropy makes its loss and its gradient in one pass over the logits. */
#include "graph/rewrites/cross_entropy.h"

#include "base/compiler.h"
#include "dispatch/attrs/matmul.h"

/* In elements. Rows that start on whole cache lines suit the matmuls that read them. */
enum { PACKET = 8, LINE = 64 };

nt_step *nt_cross_entropy_behind(const nt_step *backward) {
    const nt_operand *statistics =
        nt_input(backward, &nt_op_cross_entropy_backward, NT_LOSS_SAVED_STATISTICS);
    nt_step *forward = nt_step_of(nt_last_write(statistics), &nt_op_cross_entropy);
    if (!forward || !nt_is_temporary_read(statistics, 1)) return NULL;
    for (int i = NT_LOSS_X; i <= NT_LOSS_TARGETS; i++) {
        const nt_operand *saved = &backward->in[NT_LOSS_SAVED_X + i];
        if (!nt_same_operand(&forward->in[i], saved) || !nt_is_unchanged_since(saved, forward))
            return NULL;
    }
    return forward;
}

int nt_row_dimension(const nt_operand *operand, const nt_operand *whole) {
    const nt_layout *layout = &operand->layout, *matrix = &whole->layout;
    for (int d = 0; layout->ndim == 2 && layout->dtype == matrix->dtype && d < 2; d++)
        if (layout->shape[d] == matrix->shape[0] && layout->strides[d] == matrix->strides[0] &&
            layout->shape[!d] == matrix->shape[1] && layout->strides[!d] == 1)
            return d;
    return -1;
}

bool nt_feeds_matmuls(const nt_operand *dx, bool or_sums) {
    bool feeds = nt_is_temporary(dx) && dx->layout.shape[0] > 1 && dx->layout.shape[1] > 1;
    for (const nt_operand *use = dx->next_use; feeds && use; use = use->next_use) {
        const nt_step *step = use->step;
        const bool multiplies = step->op == &nt_op_matmul &&
                                !nt_input(step, &nt_op_matmul, NT_MATMUL_BIAS) &&
                                step->in[NT_MATMUL_A].buffer != step->in[NT_MATMUL_B].buffer;
        feeds = (multiplies || (or_sums && nt_divisor_of_sum(step) != 0)) &&
                nt_row_dimension(use, dx) >= 0;
    }
    return feeds;
}

void nt_pad_rows(const nt_operand *dx) {
    const nt_operand packed = *dx;
    const int64_t width = dx->layout.shape[1];
    if (width % PACKET == 0) return;
    const int64_t pitch = nt_round_up(width, width > 4 * (int64_t)LINE ? LINE : PACKET);
    for (nt_operand *use = dx->buffer->first_use; use; use = use->next_use)
        use->layout.strides[nt_row_dimension(use, &packed)] = pitch;
    dx->buffer->bytes = (size_t)(dx->layout.shape[0] * pitch) * nt_dtype_size(dx->layout.dtype);
}

/* The arithmetic on the loss then follows that on its gradient, unless the second needs the first.
 */
nt_step *nt_fuse_cross_entropy_with_gradient(nt_graph *graph, nt_step *backward) {
    nt_step *forward = nt_cross_entropy_behind(backward);
    if (!forward || !nt_are_within(forward, backward, NT_REACH)) return NULL;
    nt_step draft = *backward;
    draft.in_count = NT_LOSS_SAVED_STATISTICS;
    draft.out = (nt_operand[]){*backward->out, forward->out[NT_LOSS_VALUES]};
    draft.out_count = 2;
    nt_step *both = nt_replace(graph, NT_STEPS(forward, backward), &draft);
    if (both && nt_feeds_matmuls(both->out, true)) nt_pad_rows(both->out);
    return both;
}
