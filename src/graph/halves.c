/* Cuts pointwise steps in two where their neighbours see a value as two halves, as around the `cat`
 * and the `chunk` of rotary positions. Each half is then a value of its own, which
 * fusion removes. */
#include "graph/program.h"

/* A temporary, and the dimension of its layout that is cut. */
typedef struct {
    int buffer, dim;
    nt_layout whole;
} cut;

enum { NEITHER = -1, WHOLE = 2 };

static nt_layout half_of(nt_layout layout, int dim, int half) {
    layout.shape[dim] /= 2;
    layout.offset += half * layout.shape[dim] * layout.strides[dim];
    return layout;
}

/* 0 or 1 for a half. */
static int part_of(const cut *c, const nt_operand *operand) {
    for (int part = 0; part <= WHOLE; part++) {
        const nt_operand wanted = {
            c->buffer, .layout = part == WHOLE ? c->whole : half_of(c->whole, c->dim, part)};
        if (nt_same_operand(operand, &wanted)) return part;
    }
    return NEITHER;
}

/* The cut of which this operand is a half. */
static bool cut_from(const nt_program *program, const nt_operand *half, cut *c) {
    const nt_buffer *buffer = &program->buffers[half->buffer];
    if (half->on_host || buffer->held || buffer->has_memory || buffer->writes > 2) return false;
    for (int d = 0; d < half->layout.ndim; d++) {
        nt_operand whole = *half;
        whole.layout.offset = 0;
        whole.layout.shape[d] *= 2;
        *c = (cut){half->buffer, d, whole.layout};
        if (nt_covers_buffer(program, &whole) && part_of(c, half) != NEITHER) return true;
    }
    return false;
}

static bool touches_whole(const cut *c, const nt_step *step) {
    for (int o = 0; o < step->in_count + step->out_count; o++)
        if (part_of(c, &step->in[o]) == WHOLE) return true;
    return false;
}

/* Whether only pointwise steps from `first` to `last` touch the buffer, whole or by halves. */
static bool is_private(const nt_program *program, const cut *c, int first, int last) {
    int uses = 0;
    for (const nt_step *step = program->steps + first; step <= program->steps + last; step++) {
        for (int o = 0; o < step->in_count + step->out_count; o++) {
            if (step->in[o].buffer != c->buffer) continue;
            if (step->id != &nt_op_pointwise || part_of(c, &step->in[o]) == NEITHER) return false;
            uses++;
        }
    }
    return uses == program->buffers[c->buffer].reads + program->buffers[c->buffer].writes;
}

static void cut_step(nt_program *program, int at, int dim) {
    nt_step *second = nt_program_insert(program, at + 1), *first = &program->steps[at];
    if (!second) return;
    *second = (nt_step){.id = first->id, .name = first->name, .expr = first->expr};
    nt_step_set_operands(program, second, first->in, first->in_count, first->out, first->out_count);
    for (int half = 0; half < 2 && !nt_failed(); half++)
        for (nt_operand *operand = first[half].in; operand < first[half].out + first->out_count;
             operand++)
            if (!operand->on_host) operand->layout = half_of(operand->layout, dim, half);
}

static void separate_halves(nt_program *program, const cut *c, int first, int last) {
    const nt_layout model = half_of(c->whole, c->dim, 0), *models = &model;
    nt_layout packed = model;
    nt_layout_pack_like(&packed, &models, 1);
    int buffers[2];
    for (int half = 0; half < 2; half++)
        buffers[half] = nt_program_new_buffer(program, program->buffers[c->buffer].bytes / 2);
    for (nt_step *step = program->steps + first; step <= program->steps + last && !nt_failed();
         step++) {
        nt_operand operands[NT_POINTWISE_OPERANDS];
        if (step->id != &nt_op_pointwise) continue;
        for (int o = 0; o < step->in_count + step->out_count; o++) {
            const int half = part_of(c, &step->in[o]);
            operands[o] =
                half == NEITHER ? step->in[o] : (nt_operand){buffers[half], .layout = packed};
        }
        nt_step_set_operands(program, step, operands, step->in_count, operands + step->in_count,
                             step->out_count);
    }
}

/* Returns the first step that may have changed, or -1 if none did. */
static int cut_around(nt_program *program, int at) {
    const nt_step *step = &program->steps[at];
    const int first = at > NT_REACH ? at - NT_REACH : 0;
    int last = at + NT_REACH < program->step_count ? at + NT_REACH : program->step_count - 1;
    for (int o = 0; step->id == &nt_op_pointwise && o < step->in_count + step->out_count; o++) {
        cut c;
        if (!cut_from(program, &step->in[o], &c) || !is_private(program, &c, first, last)) continue;
        for (int s = last; s >= first && !nt_failed(); s--)
            if (touches_whole(&c, &program->steps[s])) cut_step(program, s, c.dim), last++;
        if (!nt_failed()) separate_halves(program, &c, first, last);
        return first;
    }
    return -1;
}

/* A step that is cut shows halves to its other neighbours, so the search goes back. It ends,
 * since each cut leaves smaller values, and there is a budget for new steps. */
void nt_cut_into_halves(nt_program *program) {
    const int most_steps = 2 * program->step_count;
    for (int s = 0; s < program->step_count && program->step_count < most_steps && !nt_failed();) {
        const int changed_from = cut_around(program, s);
        s = changed_from < 0 ? s + 1 : changed_from;
    }
}
