/* Sums and cross-entropy compute in float32 anyway, so they can read the 16-bit values that were
 * widened for them, as by `logits.float()`. */
#include "graph/rewrites/cross_entropy.h"

/* What was widened into this input, which has so many readers. */
static bool source_of(const nt_operand *input, int readers, nt_operand *source) {
    return nt_is_temporary_read(input, readers) && input->layout.dtype == NT_FLOAT32 &&
           nt_across_copy(nt_last_write(input), input, source) &&
           nt_dtype_is_half(source->layout.dtype);
}

nt_step *nt_skip_widening_before_sum(nt_graph *graph, nt_step *sum) {
    nt_operand source;
    if (nt_divisor_of_sum(sum) == 0 || !source_of(sum->in, 1, &source)) return NULL;
    nt_step draft = *sum;
    draft.in = &source;
    return nt_replace(graph, NT_STEPS(source.step, sum), &draft);
}

static bool is_contiguous(const nt_operand *operand) {
    return nt_layout_is_contiguous(&operand->layout, NT_CONTIGUOUS_FORMAT);
}

nt_step *nt_skip_widening_of_logits(nt_graph *graph, nt_step *backward) {
    nt_step *forward = nt_cross_entropy_behind(backward);
    nt_operand logits, dx;
    if (!forward || !source_of(&forward->in[NT_LOSS_X], 2, &logits) ||
        !nt_across_copy(nt_next_consumer(backward->out), backward->out, &dx) ||
        dx.layout.dtype != logits.layout.dtype || !is_contiguous(&logits) || !is_contiguous(&dx))
        return NULL;
    const nt_operand *in = backward->in;
    nt_step draft = *backward;
    draft.in = (nt_operand[]){in[NT_LOSS_DLOSS], logits, in[NT_LOSS_SAVED_TARGETS],
                              in[NT_LOSS_SAVED_STATISTICS]};
    draft.out = &dx;
    if (!nt_replace(graph, NT_STEPS(backward, dx.step), &draft)) return NULL;
    draft = *forward;
    draft.in = (nt_operand[]){logits, forward->in[NT_LOSS_TARGETS]};
    return nt_replace(graph, NT_STEPS(logits.step, forward), &draft);
}
