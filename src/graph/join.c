#include "graph/join.h"

typedef struct {
    const nt_formula *sides[2];
    nt_operand in[2 * NT_EXPR_MAX_INPUTS], out[2 * NT_EXPR_MAX_RESULTS];
    int in_count, out_count;
    int results[2 * NT_EXPR_MAX_RESULTS];
    nt_builder builder;
} fusion;

bool nt_formula_of(nt_step *step, const nt_layout *from, const nt_layout *to, nt_formula *formula) {
    formula->step = step;
    formula->expr = step->expr;
    return nt_carry_operands(step, from, to, formula->operands);
}

static int find_operand(const nt_operand *operands, int count, const nt_operand *wanted) {
    for (int i = 0; i < count; i++)
        if (nt_same_operand(&operands[i], wanted)) return i;
    return -1;
}

static const nt_operand *outputs_of(const nt_formula *formula) {
    return formula->operands + formula->expr->input_count;
}

/* Which result of the first step this input of the second is, or -1. A sum stays an input. */
static int link_of(const fusion *f, int input) {
    const nt_operand *outputs = outputs_of(f->sides[0]);
    const int link =
        find_operand(outputs, f->sides[0]->expr->result_count, &f->sides[1]->operands[input]);
    return link >= 0 && outputs[link].summed_by ? -1 : link;
}

/* One kernel visits the elements in any order, so those that it writes are touched one way only.
 * Of a sum, only that of a row is known within the kernel, and only once it is made. */
static bool may_both_touch(const nt_operand *out, const nt_operand *other, bool is_later_read) {
    if (other->buffer != out->buffer) return true;
    if (out->summed_by || other->summed_by)
        return is_later_read && out->layout.strides[1] == 0 && nt_same_operand(out, other);
    return nt_same_operand(out, other) || nt_layouts_apart(&out->layout, &other->layout);
}

static bool order_is_free(const fusion *f) {
    for (int side = 0; side < 2; side++) {
        const nt_formula *writer = f->sides[side], *other = f->sides[!side];
        for (int j = 0; j < writer->expr->result_count; j++)
            for (int o = 0; o < other->expr->input_count + other->expr->result_count; o++)
                if (!may_both_touch(&outputs_of(writer)[j], &other->operands[o],
                                    side == 0 && o < other->expr->input_count))
                    return false;
    }
    return true;
}

static void add_results(fusion *f, const nt_formula *formula, const int *inputs) {
    int results[NT_EXPR_MAX_RESULTS];
    nt_builder_inline(&f->builder, formula->expr, inputs, results);
    for (int i = 0; i < formula->expr->result_count; i++) {
        int at = find_operand(f->out, f->out_count, &outputs_of(formula)[i]);
        if (at < 0) at = f->out_count++;
        f->out[at] = outputs_of(formula)[i];
        f->results[at] = results[i];
    }
}

static void compose(fusion *f) {
    int inputs[2][NT_EXPR_MAX_INPUTS];
    f->in_count = f->out_count = 0;
    nt_builder_init(&f->builder, "compile");
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < f->sides[side]->expr->input_count; i++) {
            const nt_operand *operand = &f->sides[side]->operands[i];
            if (side == 1 && link_of(f, i) >= 0) continue;
            inputs[side][i] = find_operand(f->in, f->in_count, operand);
            if (inputs[side][i] >= 0) continue;
            inputs[side][i] = nt_builder_input(&f->builder, operand->layout.dtype, NT_RANK_TENSOR);
            f->in[f->in_count++] = *operand;
        }
    }
    add_results(f, f->sides[0], inputs[0]);
    for (int i = 0; i < f->sides[1]->expr->input_count; i++) {
        const int link = link_of(f, i);
        if (link >= 0)
            inputs[1][i] = nt_as_stored(&f->builder, f->results[link], f->out[link].layout.dtype);
    }
    add_results(f, f->sides[1], inputs[1]);
}

/* A result of the first step that only the second read is no longer stored. */
static void drop_inner_results(const nt_program *program, fusion *f) {
    int kept = 0;
    for (int i = 0; i < f->out_count; i++) {
        const nt_buffer *buffer = &program->buffers[f->out[i].buffer];
        int inner_reads = 0;
        for (int k = 0; k < f->sides[1]->expr->input_count; k++) inner_reads += link_of(f, k) == i;
        if (!buffer->held && buffer->writes == 1 && buffer->reads == inner_reads && inner_reads)
            continue;
        f->out[kept] = f->out[i];
        f->results[kept++] = f->results[i];
    }
    f->out_count = kept;
}

nt_step *nt_join(nt_program *program, const nt_formula *first, const nt_formula *second) {
    fusion *f = &(fusion){.sides = {first, second}};
    const int nodes = first->expr->node_count + second->expr->node_count + 2 * NT_EXPR_MAX_RESULTS;
    if (nodes > NT_EXPR_MAX_NODES || !order_is_free(f)) return NULL;
    compose(f);
    drop_inner_results(program, f);
    nt_step *place = f->in_count <= NT_EXPR_MAX_INPUTS && f->out_count <= NT_EXPR_MAX_RESULTS
                         ? nt_meeting_place(first->step, second->step)
                         : NULL;
    const nt_expr *expr =
        place ? nt_builder_finish(&f->builder, f->results, f->out_count, NULL) : NULL;
    if (!expr) return NULL;
    place->expr = expr;
    nt_step_set_operands(program, place, f->in, f->in_count, f->out, f->out_count);
    nt_step_absorb(program, place, place == first->step ? second->step : first->step);
    return place;
}
