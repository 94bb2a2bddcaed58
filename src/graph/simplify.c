/* Rewrites that remove work: dead steps, repeated ones, and copies of what could have been made in
 * place. */
#include <stdlib.h>

#include "expr/builder.h"
#include "graph/program.h"

static void rename_operands(nt_program *program, nt_operand *operands, int count, bool are_outputs,
                            const int *names) {
    for (nt_operand *operand = operands; operand < operands + count; operand++) {
        if (operand->buffer < 0 || names[operand->buffer] == operand->buffer) continue;
        nt_buffer *from = &program->buffers[operand->buffer],
                  *to = &program->buffers[names[operand->buffer]];
        if (!are_outputs || operand->also_read) from->reads--, to->reads++;
        if (are_outputs) from->writes--, to->writes++;
        operand->buffer = names[operand->buffer];
    }
}

/* What a buffer held before a step overwrote all of it gets a buffer of its own. In-place ops on
 * intermediate values thereby become ordinary ones, which other rewrites can see through. */
void nt_split_overwritten_buffers(nt_program *program) {
    const size_t count = program->buffer_count;
    int *names = nt_allocate(2 * count, sizeof *names), *writes_left = names ? names + count : NULL;
    for (size_t b = 0; names && b < count; b++)
        names[b] = (int)b, writes_left[b] = program->buffers[b].writes;
    for (int s = program->step_count - 1; s >= 0 && !nt_failed(); s--) {
        nt_step *step = &program->steps[s];
        const int buffer = step->id == &nt_op_pointwise && nt_covers_buffer(program, step->out)
                               ? step->out->buffer
                               : -1;
        for (int i = 0; i < step->out_count; i++)
            if (step->out[i].buffer >= 0) writes_left[step->out[i].buffer]--;
        rename_operands(program, step->out, step->out_count, true, names);
        if (buffer >= 0 && writes_left[buffer] > 0 && !program->buffers[buffer].has_memory)
            names[buffer] = nt_program_new_buffer(program, program->buffers[buffer].bytes);
        if (!nt_failed()) rename_operands(program, step->in, step->in_count, false, names);
    }
    free(names);
}

static void drop_dead_results(nt_program *program, nt_step *step, const bool *live) {
    nt_builder builder;
    int all[NT_EXPR_MAX_RESULTS];
    nt_load_step(&builder, step, all);
    nt_operand in[NT_EXPR_MAX_INPUTS], out[NT_EXPR_MAX_RESULTS];
    int results[NT_EXPR_MAX_RESULTS], count = 0;
    uint8_t sources[NT_EXPR_MAX_INPUTS];
    for (int i = 0; i < step->out_count; i++) {
        if (!live[step->out[i].buffer]) continue;
        results[count] = all[i];
        out[count++] = step->out[i];
    }
    const nt_expr *expr =
        count < step->out_count ? nt_builder_finish(&builder, results, count, sources) : NULL;
    if (!expr) return;
    for (int i = 0; i < expr->input_count; i++) in[i] = step->in[sources[i]];
    step->expr = expr;
    nt_step_set_operands(program, step, in, expr->input_count, out, count);
}

void nt_drop_dead_steps(nt_program *program) {
    bool *live = nt_allocate(program->buffer_count, sizeof *live); /* it may yet be read */
    for (size_t b = 0; live && b < program->buffer_count; b++) live[b] = program->buffers[b].held;
    for (int s = program->step_count - 1; s >= 0 && !nt_failed(); s--) {
        nt_step *step = &program->steps[s];
        bool needed = false;
        for (int i = 0; i < step->out_count; i++)
            needed |= step->out[i].buffer >= 0 && live[step->out[i].buffer];
        if (!needed) nt_step_remove(program, step);
        else if (step->id == &nt_op_pointwise && step->out_count > 1)
            drop_dead_results(program, step, live);
        for (int i = 0; i < step->out_count; i++)
            if (step->out[i].buffer >= 0 &&
                (step->out[i].also_read || nt_covers_buffer(program, &step->out[i])))
                live[step->out[i].buffer] = step->out[i].also_read;
        for (int i = 0; i < step->in_count; i++)
            if (step->in[i].buffer >= 0) live[step->in[i].buffer] = true;
    }
    free(live);
}

static bool repeats(const nt_program *program, const nt_step *step, const nt_step *earlier) {
    if (earlier->id != &nt_op_pointwise || earlier->expr != step->expr) return false;
    nt_operand moved = *step->out;
    moved.buffer = earlier->out->buffer;
    bool same = program->buffers[moved.buffer].writes == 1 && nt_same_operand(&moved, earlier->out);
    for (int i = 0, output; same && i < step->in_count; i++) {
        const nt_step *writer = nt_last_writer(program, step, step->in[i].buffer, &output);
        same = nt_same_operand(&step->in[i], &earlier->in[i]) && (!writer || writer < earlier);
    }
    return same;
}

/* Under autocast, for one, each of three projections casts the same input. */
void nt_share_repeated_steps(nt_program *program) {
    int *names = nt_allocate(program->buffer_count, sizeof *names);
    for (size_t b = 0; names && b < program->buffer_count; b++) names[b] = (int)b;
    for (int s = 0; names && s < program->step_count; s++) {
        nt_step *step = &program->steps[s];
        rename_operands(program, step->in, step->in_count, false, names);
        if (step->id != &nt_op_pointwise || !nt_is_temporary(program, step->out)) continue;
        for (int earlier = s - 1; earlier >= 0 && s - earlier <= NT_REACH; earlier--) {
            if (!repeats(program, step, &program->steps[earlier])) continue;
            names[step->out->buffer] = program->steps[earlier].out->buffer;
            nt_step_remove(program, step);
            break;
        }
    }
    free(names);
}

/* Whether the kernel's contract lets that output have this layout. */
static bool may_write(const nt_step *step, const nt_layout *old, const nt_layout *layout) {
    if (step->id == &nt_op_attention_backward) {
        bool aligned = layout->strides[3] == 1 && layout->offset % 8 == 0;
        for (int d = 0; d < 3; d++) aligned &= layout->strides[d] % 8 == 0;
        return aligned;
    }
    return layout->offset == 0 && nt_same_strides(old, layout);
}

/* Whether `target` can be written as early as `writer`, and not only at `copy`. */
static bool free_from(const nt_step *writer, const nt_step *copy, const nt_operand *target) {
    for (const nt_step *step = writer; step < copy; step++)
        for (int i = 0; i < step->in_count + step->out_count; i++)
            if (step->in[i].buffer == target->buffer &&
                !nt_layouts_apart(&step->in[i].layout, &target->layout))
                return false;
    return true;
}

/* A step whose result is only copied somewhere writes it there. That is how attention comes to put
 * its gradients straight into those of a packed projection. */
void nt_forward_copies(nt_program *program) {
    for (nt_step *copy = program->steps;
         copy < program->steps + program->step_count && !nt_failed(); copy++) {
        if (!nt_is_copy(copy) || copy->in->layout.dtype != copy->out->layout.dtype) continue;
        const nt_buffer *source = &program->buffers[copy->in->buffer];
        if (!nt_is_temporary(program, copy->in) || source->reads != 1 ||
            program->buffers[copy->out->buffer].has_memory)
            continue;
        int index;
        nt_step *writer = nt_last_writer(program, copy, copy->in->buffer, &index);
        nt_operand target = *copy->out;
        if (!writer ||
            !nt_carry_layout(&target.layout, &copy->in->layout, &writer->out[index].layout) ||
            !may_write(writer, &writer->out[index].layout, &target.layout) ||
            !free_from(writer, copy, &target))
            continue;
        program->buffers[writer->out[index].buffer].writes--;
        program->buffers[target.buffer].writes++;
        writer->out[index] = target;
        nt_step_absorb(program, writer, copy);
    }
}
