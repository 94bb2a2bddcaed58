/* Folds the work around a norm into its kernels: the residual add and the casts, and backwards also
 * the bias gradient of the layer before. attrs/norm.h has the operands of the wider ops. */
#include "graph/program.h"

enum { X, ADDEND = 3, FORWARD_INPUTS };
enum { Y, SUM = 3, FORWARD_OUTPUTS };
enum { DY, DX_ADDEND = 5, BACKWARD_INPUTS };
enum { DX, NARROW = 3, NARROW_SUM, BACKWARD_OUTPUTS };

/* A norm's step with room for every operand of the wider op. */
typedef struct {
    nt_program *program;
    nt_step *step;
    const nt_op *id;
    nt_operand in[BACKWARD_INPUTS], out[BACKWARD_OUTPUTS];
    int in_count, out_count;
} norm;

static norm widened(nt_program *program, nt_step *step, const nt_op *id, int in_count,
                    int out_count) {
    norm n = {
        .program = program, .step = step, .id = id, .in_count = in_count, .out_count = out_count};
    for (int i = 0; i < in_count; i++) n.in[i] = i < step->in_count ? step->in[i] : NT_ABSENT;
    for (int i = 0; i < out_count; i++) n.out[i] = i < step->out_count ? step->out[i] : NT_ABSENT;
    return n;
}

/* Makes `changed` the norm, if it and `other` can meet, and no output overlaps another operand. */
static void merge(norm *n, norm changed, nt_step *other) {
    for (int i = 0; i < changed.out_count; i++)
        for (int k = 0; changed.out[i].buffer >= 0 && k < changed.in_count + i; k++)
            if (changed.out[i].buffer ==
                (k < changed.in_count ? changed.in[k] : changed.out[k - changed.in_count]).buffer)
                return;
    nt_step *place =
        other < n->step ? nt_meeting_place(other, n->step) : nt_meeting_place(n->step, other);
    if (!place) return;
    place->id = n->id;
    place->source = n->step->source;
    place->expr = NULL;
    nt_step_set_operands(n->program, place, changed.in, changed.in_count, changed.out,
                         changed.out_count);
    nt_step_absorb(n->program, place, place == other ? n->step : other);
    *n = changed;
    n->step = place;
}

/* The operands of a pointwise step in the shape of `rows`, which is its operand `link` as the norm
 * sees it. False unless all are then contiguous floats. */
static bool as_rows(const nt_step *step, const nt_operand *link, const nt_operand *rows,
                    nt_operand *operands) {
    if (!nt_carry_operands(step, &link->layout, &rows->layout, operands)) return false;
    for (int i = 0; i < step->in_count + step->out_count; i++)
        if (operands[i].on_host || !nt_dtype_is_float(operands[i].layout.dtype) ||
            nt_dtype_is_float8(operands[i].layout.dtype) ||
            !nt_layout_is_contiguous(&operands[i].layout, NT_CONTIGUOUS_FORMAT))
            return false;
    return true;
}

static bool is_add(const nt_step *step) {
    if (!step || step->id != &nt_op_pointwise || step->in_count != 2 || step->expr->node_count != 3)
        return false;
    const nt_expr_node *node = &step->expr->nodes[2];
    return node->row == NT_ROW_add && node->form == 0 && node->arguments[0] != node->arguments[1];
}

static bool used_once(const norm *n, const nt_operand *operand) {
    return nt_is_temporary(n->program, operand) && n->program->buffers[operand->buffer].reads == 1;
}

static nt_step *maker_of(const norm *n, const nt_operand *operand) {
    int output;
    return nt_last_writer(n->program, n->step, operand->buffer, &output);
}

static void take_residual(norm *n) {
    nt_step *add = maker_of(n, &n->in[X]);
    nt_operand operands[3];
    if (!is_add(add) || !as_rows(add, add->out, &n->in[X], operands)) return;
    const nt_dtype dtype = n->in[X].layout.dtype;
    const int like_x = operands[0].layout.dtype != dtype;
    if (operands[like_x].layout.dtype != dtype) return;
    norm changed = *n;
    changed.in[X] = operands[like_x];
    changed.in[ADDEND] = operands[!like_x];
    if (!used_once(n, &n->in[X])) changed.out[SUM] = operands[2];
    merge(n, changed, add);
}

/* A cast of output `from` becomes output `to`, which may replace it. */
static void take_output_cast(norm *n, int from, int to) {
    nt_step *cast = nt_next_reader(n->program, n->step, n->out[from].buffer, &nt_op_pointwise);
    nt_operand operands[2];
    if (!cast || !nt_is_copy(cast) || !as_rows(cast, cast->in, &n->out[from], operands) ||
        (from == to && !used_once(n, &n->out[from])))
        return;
    norm changed = *n;
    changed.out[to] = operands[1];
    merge(n, changed, cast);
}

static void take_gradient_cast(norm *n) {
    nt_step *cast = used_once(n, &n->in[DY]) ? maker_of(n, &n->in[DY]) : NULL;
    nt_operand operands[2];
    if (!cast || !nt_is_copy(cast) || !as_rows(cast, cast->out, &n->in[DY], operands)) return;
    norm changed = *n;
    changed.in[DY] = operands[0];
    merge(n, changed, cast);
}

static void take_residual_gradient(norm *n) {
    nt_step *add = used_once(n, &n->out[DX])
                       ? nt_next_reader(n->program, n->step, n->out[DX].buffer, &nt_op_pointwise)
                       : NULL;
    nt_operand operands[3];
    if (!is_add(add)) return;
    const int link = add->in[1].buffer == n->out[DX].buffer;
    const nt_dtype dtype = n->out[DX].layout.dtype;
    if (!as_rows(add, &add->in[link], &n->out[DX], operands) ||
        operands[!link].layout.dtype != dtype || operands[2].layout.dtype != dtype)
        return;
    norm changed = *n;
    changed.in[DX_ADDEND] = operands[!link];
    changed.out[DX] = operands[2];
    merge(n, changed, add);
}

static void take_bias_gradient(norm *n) {
    const nt_operand *rows = &n->out[n->out[NARROW].buffer >= 0 ? NARROW : DX];
    nt_step *sum = nt_next_reader(n->program, n->step, rows->buffer, &nt_op_reduce);
    if (!sum || sum->sum != NT_PLAIN_SUM || !sum->in->layout.ndim) return;
    const nt_layout *in = &sum->in->layout, *out = &sum->out->layout;
    const int64_t width = rows->layout.shape[rows->layout.ndim - 1];
    if (in->dtype != rows->layout.dtype || in->offset != rows->layout.offset ||
        nt_layout_count(in) != nt_layout_count(&rows->layout) ||
        !nt_layout_is_contiguous(in, NT_CONTIGUOUS_FORMAT) || out->shape[out->ndim - 1] != width ||
        nt_layout_count(out) != width)
        return;
    norm changed = *n;
    changed.out[NARROW_SUM] = *sum->out;
    nt_layout_init(&changed.out[NARROW_SUM].layout, "compile", out->dtype, NT_SHAPE(width));
    merge(n, changed, sum);
}

void nt_fuse_norms(nt_program *program) {
    if (!nt_op_add_norm.kernels[program->device.type]) return;
    for (nt_step *step = program->steps;
         step < program->steps + program->step_count && !nt_failed(); step++) {
        if (step->id == &nt_op_norm) {
            norm n = widened(program, step, &nt_op_add_norm, FORWARD_INPUTS, FORWARD_OUTPUTS);
            take_residual(&n);
            take_output_cast(&n, Y, Y);
        } else if (step->id == &nt_op_norm_backward) {
            norm n =
                widened(program, step, &nt_op_add_norm_backward, BACKWARD_INPUTS, BACKWARD_OUTPUTS);
            take_gradient_cast(&n);
            take_residual_gradient(&n);
            take_output_cast(&n, DX, NARROW);
            take_bias_gradient(&n);
        }
    }
}
