/* Cuts pointwise steps in two where their neighbours see a value as two halves, as around the `cat`
 * and the `chunk` of rotary positions. Each half is then a value of its own, which fusion removes.
 */
#include "graph/rewrite.h"

/* A temporary, and the dimension of its layout that is cut. */
typedef struct {
    nt_operand whole;
    int dim;
} cut;

enum { NEITHER = -1, WHOLE = 2 };
/* A cut shows halves to further neighbours. This bounds how far that spreads, and the new steps. */
enum { MOST_CUTS = 32 };

static nt_layout half_of(nt_layout layout, int dim, int half) {
    layout.shape[dim] /= 2;
    layout.offset += half * layout.shape[dim] * layout.strides[dim];
    return layout;
}

/* 0 or 1 for a half. */
static int part_of(const cut *c, const nt_operand *operand) {
    for (int part = 0; part <= WHOLE; part++) {
        nt_operand wanted = c->whole;
        if (part != WHOLE) wanted.layout = half_of(wanted.layout, c->dim, part);
        if (nt_same_operand(operand, &wanted)) return part;
    }
    return NEITHER;
}

/* The cut of which this is a half, if only near pointwise steps use it, whole or by halves. */
static bool cut_from(const nt_operand *half, cut *c) {
    const nt_buffer *buffer = half->buffer;
    if (half->on_host || buffer->held || buffer->has_memory || buffer->writes > 2) return false;
    for (c->dim = 0; c->dim < half->layout.ndim; c->dim++) {
        c->whole = *half;
        c->whole.layout.offset = 0;
        c->whole.layout.shape[c->dim] *= 2;
        bool fits = nt_covers_buffer(&c->whole) && part_of(c, half) != NEITHER;
        for (const nt_operand *use = buffer->first_use; fits && use; use = use->next_use)
            fits = nt_is_pointwise(use->step) && nt_are_within(use->step, half->step, NT_REACH) &&
                   part_of(c, use) != NEITHER;
        if (fits) return true;
    }
    return false;
}

/* Returns the step of the second half. */
static nt_step *cut_step(nt_graph *graph, nt_step *step, int dim) {
    nt_step *halves[] = {step, nt_graph_insert(graph, step->next, step)};
    for (int half = 0; halves[1] && half < 2; half++)
        for (int o = 0; o < step->operand_count; o++) {
            nt_operand *operand = &halves[half]->operands[o];
            if (!operand->on_host) operand->layout = half_of(operand->layout, dim, half);
        }
    return halves[1];
}

static void separate_halves(nt_graph *graph, const cut *c) {
    const nt_layout model = half_of(c->whole.layout, c->dim, 0);
    const nt_operand halves[] = {nt_new_operand(graph, &model), nt_new_operand(graph, &model)};
    for (nt_operand *use; !nt_failed() && (use = c->whole.buffer->first_use);) {
        const nt_operand *half = &halves[part_of(c, use)];
        use->layout = half->layout;
        nt_operand_set_buffer(use, half->buffer);
    }
}

nt_step *nt_cut_into_halves(nt_graph *graph, nt_step *start) {
    nt_step *pending[2 * MOST_CUTS + 1] = {start};
    for (int next = 0, count = nt_is_pointwise(start); next < count && !nt_failed(); next++) {
        for (int o = 0; o < pending[next]->operand_count; o++) {
            cut c;
            if (!cut_from(&pending[next]->operands[o], &c)) continue;
            const nt_buffer *buffer = c.whole.buffer;
            if (count + 2 * (buffer->reads + buffer->writes) > 2 * MOST_CUTS + 1) return NULL;
            for (nt_operand *use = buffer->first_use; use && !nt_failed(); use = use->next_use) {
                if (part_of(&c, use) != WHOLE) continue;
                pending[count++] = use->step;
                pending[count++] = cut_step(graph, use->step, c.dim);
            }
            separate_halves(graph, &c);
        }
    }
    return NULL;
}
