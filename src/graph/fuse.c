/* Joins pointwise steps into one kernel: each with those that feed it, then those that
 * read alike. */
#include "graph/join.h"

/* Steps that only share an input must be this near, since one's results then live longer. */
enum { SIBLING_REACH = 16 };

/* The two layouts are those of the same elements, as each step sees them. */
static bool fuse_pair(nt_program *program, nt_step *first, const nt_layout *in_first,
                      nt_step *second, const nt_layout *in_second) {
    nt_formula a, b;
    const bool share_a_shape = (nt_formula_of(first, in_first, in_second, &a) &&
                                nt_formula_of(second, in_second, in_second, &b)) ||
                               (nt_formula_of(first, in_first, in_first, &a) &&
                                nt_formula_of(second, in_second, in_first, &b));
    return share_a_shape && nt_join(program, &a, &b);
}

static void fuse_producers(nt_program *program, nt_step *step) {
    for (int i = 0; step->id == &nt_op_pointwise && i < step->in_count; i++) {
        int output;
        nt_step *producer = nt_last_writer(program, step, step->in[i].buffer, &output);
        if (!producer || producer->id != &nt_op_pointwise ||
            !fuse_pair(program, producer, &producer->out[output].layout, step, &step->in[i].layout))
            continue;
        if (step->id == NULL) step = producer; /* which has new inputs to look at */
        i = -1;
    }
}

static bool fuse_siblings(nt_program *program, nt_step *first, nt_step *second) {
    for (const nt_operand *a = first->in; a < first->out; a++)
        for (const nt_operand *b = second->in; b < second->out; b++)
            if (a->buffer == b->buffer && !a->on_host && !nt_layout_is_expanded(&a->layout) &&
                !nt_layout_is_expanded(&b->layout) &&
                fuse_pair(program, first, &a->layout, second, &b->layout))
                return true;
    return false;
}

void nt_fuse_pointwise(nt_program *program) {
    nt_step *const steps = program->steps;
    for (int s = 0; s < program->step_count && !nt_failed(); s++)
        fuse_producers(program, &steps[s]);
    for (int s = 0; s < program->step_count && !nt_failed(); s++) {
        nt_step *step = &steps[s];
        for (int t = s - 1, seen = 0; step->id == &nt_op_pointwise && t >= 0; t--) {
            seen += steps[t].id != NULL;
            if (seen > SIBLING_REACH || s - t > NT_REACH) break;
            if (steps[t].id == &nt_op_pointwise && fuse_siblings(program, &steps[t], step) &&
                step->id == NULL)
                step = &steps[t];
        }
    }
}
