/* Folds the residual add and the ReLU after a batch, group or instance norm into its kernels, and
 * backwards the ReLU's gate and the sum of two gradients before it. attrs/norm.h has the
 * operands of the wider ops. */
#include <string.h>

#include "dispatch/attrs/norm.h"
#include "graph/program.h"

enum { Y, MEAN };
enum { MOST_OPERANDS = NT_GATE_ADDEND + 1 };

/* What a norm's step is to become. */
typedef struct {
    const nt_op *id;
    nt_operand in[MOST_OPERANDS], out[MOST_OPERANDS];
    int in_count, out_count;
} draft;

static draft draft_of(const nt_step *step, const nt_op *id) {
    const bool backward = id == &nt_op_channel_norm_relu_backward;
    draft d = {.id = id,
               .in_count = 1 + (backward ? NT_GATE_ADDEND : NT_NORM_ADDEND),
               .out_count = 1 + (backward ? NT_GATED_DY : NT_BATCHES)};
    for (int i = 0; i < MOST_OPERANDS; i++) d.in[i] = d.out[i] = NT_ABSENT;
    memcpy(d.in, step->in, (size_t)step->in_count * sizeof *d.in);
    memcpy(d.out, step->out, (size_t)step->out_count * sizeof *d.out);
    return d;
}

/* Whether the buffer of this output is also that of another operand. */
static bool overlaps(const draft *d, const nt_operand *written) {
    int uses = 0;
    for (int i = 0; i < MOST_OPERANDS; i++)
        uses += (d->in[i].buffer == written->buffer) + (d->out[i].buffer == written->buffer);
    return written->buffer >= 0 && uses > 1;
}

/* Puts the draft in place of the norm and the pointwise step. Returns the norm, changed or not. */
static nt_step *join(nt_program *program, nt_step *norm, nt_step *pointwise, const draft *d) {
    const bool backward = d->id == &nt_op_channel_norm_relu_backward;
    if (overlaps(d, &d->out[Y]) || (backward && overlaps(d, &d->out[NT_GATED_DY]))) return norm;
    nt_step *place =
        backward ? nt_meeting_place(pointwise, norm) : nt_meeting_place(norm, pointwise);
    if (!place) return norm;
    place->source = norm->source;
    place->id = d->id;
    place->expr = NULL;
    nt_step_set_operands(program, place, d->in, d->in_count, d->out, d->out_count);
    nt_step_absorb(program, place, place == norm ? pointwise : norm);
    return place;
}

/* The step's one call, if it is this form of this row on operands that are all laid out
 * as `like`. */
static const nt_expr_node *lone_call(const nt_step *step, nt_row row, int form,
                                     const nt_operand *like) {
    if (!step || step->id != &nt_op_pointwise || step->out_count != 1 ||
        step->expr->node_count != step->in_count + 1)
        return NULL;
    for (int i = 0; i <= step->in_count; i++) {
        const nt_operand *operand = &step->in[i];
        if (operand->on_host || operand->layout.dtype != like->layout.dtype ||
            !nt_same_strides(&operand->layout, &like->layout))
            return NULL;
    }
    const nt_expr_node *node = &step->expr->nodes[step->in_count];
    const bool matches = node->kind == NT_NODE_CALL && node->row == row && node->form == form;
    return matches && node->dtype == like->layout.dtype ? node : NULL;
}

static bool is_sum_of_two(const nt_step *step, const nt_operand *like) {
    const nt_expr_node *node = lone_call(step, NT_ROW_add, 0, like);
    return node && step->in_count == 2 && node->arguments[NT_SLOT_A] != node->arguments[NT_SLOT_B];
}

static bool is_private(const nt_program *program, const nt_operand *operand) {
    return nt_is_temporary(program, operand) && program->buffers[operand->buffer].reads == 1;
}

/* ---- Forward ---- */

static nt_step *only_reader(const nt_program *program, const nt_step *norm) {
    if (!is_private(program, norm->out)) return NULL;
    return nt_next_reader(program, norm, norm->out->buffer, &nt_op_pointwise);
}

static nt_step *take_residual(nt_program *program, nt_step *norm) {
    nt_step *add = only_reader(program, norm);
    if (!is_sum_of_two(add, norm->out)) return norm;
    draft d = draft_of(norm, &nt_op_channel_norm_add);
    d.in[NT_NORM_ADDEND] = add->in[add->in->buffer == norm->out->buffer];
    d.out[Y] = *add->out;
    return join(program, norm, add, &d);
}

static void take_relu(nt_program *program, nt_step *norm) {
    nt_step *relu = only_reader(program, norm);
    if (!lone_call(relu, NT_ROW_relu, 0, norm->out) || relu->in_count != 1) return;
    draft d = draft_of(norm, &nt_op_channel_norm_relu);
    d.out[Y] = *relu->out;
    join(program, norm, relu, &d);
}

/* ---- Backward ---- */

static nt_step *writer_of(const nt_program *program, const nt_step *step,
                          const nt_operand *operand) {
    int output;
    nt_step *writer = nt_last_writer(program, step, operand->buffer, &output);
    return writer && nt_same_operand(&writer->out[output], operand) ? writer : NULL;
}

/* The forward step of `backward`, if it made `y` from x alone and its operands still stand. */
static const nt_step *repeatable_forward(const nt_program *program, const nt_step *backward,
                                         const nt_step *gate, const nt_operand *y) {
    const nt_step *forward = writer_of(program, gate, y);
    if (!forward || forward->id != &nt_op_channel_norm_relu ||
        forward->in[NT_NORM_ADDEND].buffer >= 0 ||
        forward->out[MEAN].buffer != backward->in[NT_SAVED_MEAN].buffer)
        return NULL;
    for (int i = NT_NORM_X; i <= NT_NORM_BIAS; i++) {
        int output;
        const nt_step *writer = nt_last_writer(program, backward, forward->in[i].buffer, &output);
        if (writer && writer > forward) return NULL;
    }
    return forward;
}

/* The step that adds two gradients into `dy`, and serves nothing else. */
static nt_step *sum_behind(const nt_program *program, const nt_step *step, const nt_operand *dy) {
    nt_step *add = is_private(program, dy) ? writer_of(program, step, dy) : NULL;
    return is_sum_of_two(add, dy) ? add : NULL;
}

static nt_step *take_gate(nt_program *program, nt_step *norm) {
    nt_step *gate = writer_of(program, norm, &norm->in[NT_DY]);
    const nt_expr_node *node = lone_call(gate, NT_ROW_relu, 1, &norm->in[NT_DY]);
    if (!node) return norm;
    const nt_operand *y = &gate->in[node->arguments[NT_SLOT_Y]];
    draft d = draft_of(norm, &nt_op_channel_norm_relu_backward);
    d.in[NT_DY] = gate->in[node->arguments[NT_SLOT_G]];
    /* Where dy is a sum, storing it once is cheaper than reading both terms twice. */
    const bool stores = !is_private(program, gate->out) || sum_behind(program, gate, &d.in[NT_DY]);
    const nt_step *forward = stores ? NULL : repeatable_forward(program, norm, gate, y);
    if (forward) {
        d.in[NT_GATE_BIAS] = forward->in[NT_NORM_BIAS];
    } else {
        d.in[NT_GATE_Y] = *y;
        d.out[NT_GATED_DY] = *gate->out;
    }
    return join(program, norm, gate, &d);
}

static void take_gradient_sum(nt_program *program, nt_step *norm) {
    if (norm->id != &nt_op_channel_norm_relu_backward || norm->in[NT_GATE_Y].buffer < 0) return;
    nt_step *add = sum_behind(program, norm, &norm->in[NT_DY]);
    if (!add) return;
    draft d = draft_of(norm, norm->id);
    d.in[NT_DY] = add->in[0];
    d.in[NT_GATE_ADDEND] = add->in[1];
    join(program, norm, add, &d);
}

void nt_fuse_channel_norms(nt_program *program) {
    if (!nt_op_channel_norm_relu.kernels[program->device.type]) return;
    for (int s = 0; s < program->step_count && !nt_failed(); s++) {
        nt_step *step = &program->steps[s];
        if (step->id == &nt_op_channel_norm) take_relu(program, take_residual(program, step));
        else if (step->id == &nt_op_channel_norm_backward)
            take_gradient_sum(program, take_gate(program, step));
    }
}
