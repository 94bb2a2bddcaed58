/* Joins pointwise steps into one kernel. */
#include "graph/program.h"

/* Two steps with their operands in one shape, and the step that they make. */
typedef struct {
    const nt_step *steps[2];
    nt_operand operands[2][NT_POINTWISE_OPERANDS];
    nt_operand in[2 * NT_EXPR_MAX_INPUTS], out[2 * NT_EXPR_MAX_RESULTS];
    int in_count, out_count;
    int results[2 * NT_EXPR_MAX_RESULTS];
    nt_builder builder;
} fusion;

static int find_operand(const nt_operand *operands, int count, const nt_operand *wanted) {
    for (int i = 0; i < count; i++)
        if (nt_same_operand(&operands[i], wanted)) return i;
    return -1;
}

static const nt_operand *outputs_of(const fusion *f, int side) {
    return f->operands[side] + f->steps[side]->in_count;
}

/* Which result of the first step this input of the second is, or -1. */
static int link_of(const fusion *f, int input) {
    return find_operand(outputs_of(f, 0), f->steps[0]->out_count, &f->operands[1][input]);
}

static bool share_a_shape(fusion *f, const nt_layout *made, const nt_layout *used) {
    return (nt_carry_operands(f->steps[0], made, used, f->operands[0]) &&
            nt_carry_operands(f->steps[1], used, used, f->operands[1])) ||
           (nt_carry_operands(f->steps[0], made, made, f->operands[0]) &&
            nt_carry_operands(f->steps[1], used, made, f->operands[1]));
}

/* One kernel visits the elements in any order, so a buffer that it writes is touched one way only.
 */
static bool order_is_free(const fusion *f) {
    for (int side = 0; side < 2; side++) {
        for (const nt_operand *out = outputs_of(f, side);
             out < outputs_of(f, side) + f->steps[side]->out_count; out++) {
            const nt_step *other = f->steps[!side];
            for (const nt_operand *operand = f->operands[!side];
                 operand < f->operands[!side] + other->in_count + other->out_count; operand++)
                if (operand->buffer == out->buffer && !nt_same_operand(operand, out)) return false;
        }
    }
    return true;
}

static void add_results(fusion *f, int side, const int *inputs) {
    int results[NT_EXPR_MAX_RESULTS];
    nt_builder_inline(&f->builder, f->steps[side]->expr, inputs, results);
    for (int i = 0; i < f->steps[side]->out_count; i++) {
        int at = find_operand(f->out, f->out_count, &outputs_of(f, side)[i]);
        if (at < 0) at = f->out_count++;
        f->out[at] = outputs_of(f, side)[i];
        f->results[at] = results[i];
    }
}

static void compose(fusion *f) {
    int inputs[2][NT_EXPR_MAX_INPUTS];
    f->in_count = f->out_count = 0;
    nt_builder_init(&f->builder, "compile");
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < f->steps[side]->in_count; i++) {
            const nt_operand *operand = &f->operands[side][i];
            if (side == 1 && link_of(f, i) >= 0) continue;
            inputs[side][i] = find_operand(f->in, f->in_count, operand);
            if (inputs[side][i] >= 0) continue;
            inputs[side][i] = nt_builder_input(&f->builder, operand->layout.dtype, NT_RANK_TENSOR);
            f->in[f->in_count++] = *operand;
        }
    }
    add_results(f, 0, inputs[0]);
    for (int i = 0; i < f->steps[1]->in_count; i++) {
        const int link = link_of(f, i);
        if (link >= 0)
            inputs[1][i] = nt_as_stored(&f->builder, f->results[link], f->out[link].layout.dtype);
    }
    add_results(f, 1, inputs[1]);
}

/* A result of the first step that only the second read is no longer stored. */
static void drop_inner_results(const nt_program *program, fusion *f) {
    int kept = 0;
    for (int i = 0; i < f->out_count; i++) {
        const nt_buffer *buffer = &program->buffers[f->out[i].buffer];
        int inner_reads = 0;
        for (int k = 0; k < f->steps[1]->in_count; k++) inner_reads += link_of(f, k) == i;
        if (!buffer->held && buffer->writes == 1 && buffer->reads == inner_reads && inner_reads)
            continue;
        f->out[kept] = f->out[i];
        f->results[kept++] = f->results[i];
    }
    f->out_count = kept;
}

static bool fuse_pair(nt_program *program, nt_step *producer, int output, nt_step *consumer,
                      int input) {
    fusion *f = &(fusion){.steps = {producer, consumer}};
    const int nodes =
        producer->expr->node_count + consumer->expr->node_count + 2 * NT_EXPR_MAX_RESULTS;
    if (nodes > NT_EXPR_MAX_NODES ||
        !share_a_shape(f, &producer->out[output].layout, &consumer->in[input].layout) ||
        !order_is_free(f))
        return false;
    compose(f);
    drop_inner_results(program, f);
    nt_step *place = f->in_count <= NT_EXPR_MAX_INPUTS && f->out_count <= NT_EXPR_MAX_RESULTS
                         ? nt_meeting_place(producer, consumer)
                         : NULL;
    const nt_expr *expr =
        place ? nt_builder_finish(&f->builder, f->results, f->out_count, NULL) : NULL;
    if (!expr) return false;
    place->expr = expr;
    nt_step_set_operands(program, place, f->in, f->in_count, f->out, f->out_count);
    nt_step_absorb(program, place, place == producer ? consumer : producer);
    return true;
}

void nt_fuse_pointwise(nt_program *program) {
    for (int s = 0; s < program->step_count && !nt_failed(); s++) {
        nt_step *step = &program->steps[s];
        for (int i = 0; step->id == NT_OP_POINTWISE && i < step->in_count; i++) {
            int output;
            nt_step *producer = nt_last_writer(program, step, step->in[i].buffer, &output);
            if (!producer || producer->id != NT_OP_POINTWISE ||
                !fuse_pair(program, producer, output, step, i))
                continue;
            if (step->id == NT_OP_NONE) step = producer; /* which has new inputs to look at */
            i = -1;
        }
    }
}
