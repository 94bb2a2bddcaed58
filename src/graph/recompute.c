/* Computes a pointwise result again where it is needed much later, typically by the backward pass,
 * if that reads less than storing it would write. The new step then joins its reader. */
#include "graph/program.h"

/* Within this many steps a reader counts as near. An input is small at this part of the result. */
enum { NEAR = 16, SMALL = 8 };

static bool reads(const nt_step *step, int buffer) {
    for (int i = 0; i < step->in_count + step->out_count; i++)
        if (step->in[i].buffer == buffer && (i < step->in_count || step->in[i].also_read))
            return true;
    return false;
}

static bool is_read_near(const nt_program *program, int at, int buffer) {
    for (int s = at > NEAR ? at - NEAR : 0; s < program->step_count && s <= at + NEAR; s++)
        if (program->steps[s].id == &nt_op_pointwise && reads(&program->steps[s], buffer))
            return true;
    return false;
}

/* The first of the last readers of the step's result, if they are pointwise, near each other, and
 * far from the step and from its other readers. Else -1. */
static int late_reader(const nt_program *program, int at) {
    const int buffer = program->steps[at].out->buffer;
    int late = -1, previous = at, left = program->buffers[buffer].reads;
    for (int s = at + 1; s < program->step_count && left > 0; s++) {
        const nt_step *step = &program->steps[s];
        if (!reads(step, buffer)) continue;
        if (step->id != &nt_op_pointwise) return -1; /* it has to be stored anyway */
        if (s - previous > 2 * NEAR) late = s;
        previous = s;
        for (int i = 0; i < step->in_count; i++) left -= step->in[i].buffer == buffer;
    }
    return late;
}

static bool pays(const nt_program *program, const nt_step *step, int late) {
    const size_t bytes = program->buffers[step->out->buffer].bytes;
    size_t more_bytes = 0;
    for (const nt_operand *in = step->in; in < step->out; in++) {
        int output;
        const nt_step *writer = nt_last_writer(program, &program->steps[late], in->buffer, &output);
        if (writer && writer >= step) return false;
        const size_t in_bytes = program->buffers[in->buffer].bytes;
        if (in_bytes > bytes / SMALL && !is_read_near(program, late, in->buffer))
            more_bytes += in_bytes;
    }
    return more_bytes < bytes;
}

static void repeat_before(nt_program *program, int at, int late) {
    const int old = program->steps[at].out->buffer;
    nt_operand out = *program->steps[at].out;
    out.buffer = nt_program_new_buffer(program, program->buffers[old].bytes);
    nt_step *again = nt_failed() ? NULL : nt_program_insert(program, late);
    if (!again) return;
    const nt_step *step = &program->steps[at];
    *again = (nt_step){.id = step->id, .name = step->name, .expr = step->expr};
    nt_step_set_operands(program, again, step->in, step->in_count, &out, 1);
    for (nt_step *reader = again + 1; reader < program->steps + program->step_count; reader++) {
        for (nt_operand *in = reader->in; in < reader->out; in++) {
            if (in->buffer != old) continue;
            in->buffer = out.buffer;
            program->buffers[old].reads--;
            program->buffers[out.buffer].reads++;
        }
    }
}

/* Backwards, so that a repeated step is in turn a late reader of those that feed it. */
void nt_recompute_cheap_steps(nt_program *program) {
    if (program->device.type == NT_DEVICE_CPU) return; /* where arithmetic is not free */
    for (int s = program->step_count - 1; s >= 0 && !nt_failed(); s--) {
        const nt_step *step = &program->steps[s];
        if (step->id != &nt_op_pointwise || step->out_count != 1 ||
            !nt_is_temporary(program, step->out) || program->buffers[step->out->buffer].has_memory)
            continue;
        const int late = late_reader(program, s);
        if (late >= 0 && pays(program, step, late)) repeat_before(program, s, late);
    }
}
