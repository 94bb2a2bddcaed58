/* Moves a sum or a mean over the leading or the last dimensions into the pointwise step before it,
 * as in a norm written by hand or the gradient of a broadcast. */
#include "graph/program.h"

/* With fewer rows, summing each in one block would leave most of a GPU idle. */
enum { LEAST_ROWS = 128 };

bool nt_sum_as_matrix(const nt_step *sum, nt_layout *matrix, nt_layout *totals) {
    const nt_layout *in = &sum->in->layout, *out = &sum->out->layout;
    int64_t sizes[2] = {1, 1};
    bool reduced[2] = {false, false};
    for (int d = 0, side = 0; d < in->ndim; d++) {
        if (in->shape[d] == 1) continue;
        const bool gone = out->shape[d] == 1;
        if (sizes[side] > 1 && gone != reduced[side] && side++ == 1) return false;
        sizes[side] *= in->shape[d];
        reduced[side] = gone;
    }
    if (sizes[0] < LEAST_ROWS || sizes[1] < 2 || nt_compute_dtype(in->dtype) != NT_FLOAT32 ||
        nt_compute_dtype(out->dtype) != NT_FLOAT32 ||
        !nt_layout_is_contiguous(in, NT_CONTIGUOUS_FORMAT))
        return false;
    nt_layout_init(matrix, "compile", in->dtype, (nt_ints){sizes, 2});
    matrix->offset = in->offset;
    return nt_layout_init(totals, "compile", out->dtype,
                          NT_SHAPE(reduced[0] ? 1 : sizes[0], reduced[1] ? 1 : sizes[1]));
}

static void fuse_sum(nt_program *program, nt_step *step, int output, nt_step *sum) {
    nt_operand operands[NT_POINTWISE_OPERANDS + 1], totals = *sum->out;
    nt_layout matrix;
    if (step->out_count == NT_EXPR_MAX_RESULTS || step->expr->node_count + 2 > NT_EXPR_MAX_NODES ||
        !nt_sum_as_matrix(sum, &matrix, &totals.layout) ||
        !nt_carry_operands(step, &step->out[output].layout, &matrix, operands))
        return;
    bool has_array = false;
    for (int i = 0; i < step->in_count; i++) has_array |= !operands[i].on_host;
    if (!has_array) return;
    for (int i = 0; i < step->in_count + step->out_count; i++) /* a transposed one needs tiles */
        if (operands[i].buffer == totals.buffer ||
            (!operands[i].on_host && operands[i].layout.strides[1] > 1))
            return;
    nt_builder builder;
    int results[NT_EXPR_MAX_RESULTS], count = step->out_count;
    nt_load_step(&builder, step, results);
    const int summed = nt_as_stored(&builder, results[output], matrix.dtype);
    nt_operand *out = operands + step->in_count;
    if (nt_is_temporary(program, &out[output]) && program->buffers[out[output].buffer].reads == 1) {
        out[output] = out[--count];
        results[output] = results[count];
    }
    out[count] = totals;
    results[count++] = summed;
    nt_step *place = nt_meeting_place(step, sum);
    const nt_expr *expr = place ? nt_builder_finish(&builder, results, count, NULL) : NULL;
    if (!expr) return;
    place->source = sum->source;
    place->id = &nt_op_pointwise_sum;
    place->expr = expr;
    nt_step_set_operands(program, place, operands, expr->input_count, out, count);
    nt_step_absorb(program, place, place == sum ? step : sum);
}

/* A sum accumulates in float32, so it can read the 16-bit values that were widened for it. */
void nt_skip_casts_before_sums(nt_program *program) {
    for (nt_step *sum = program->steps; sum < program->steps + program->step_count && !nt_failed();
         sum++) {
        if (sum->id != &nt_op_reduce || !sum->sum || sum->in->layout.dtype != NT_FLOAT32 ||
            !nt_is_temporary(program, sum->in) || program->buffers[sum->in->buffer].reads != 1)
            continue;
        int output;
        nt_step *cast = nt_last_writer(program, sum, sum->in->buffer, &output);
        nt_operand operands[2];
        if (!cast || !nt_is_copy(cast) || program->device.type == NT_DEVICE_CPU ||
            nt_compute_dtype(cast->in->layout.dtype) != NT_FLOAT32 || !nt_can_move(cast, sum) ||
            !nt_carry_operands(cast, &cast->out->layout, &sum->in->layout, operands))
            continue;
        nt_step_set_operands(program, sum, operands, 1, sum->out, 1);
        nt_step_absorb(program, sum, cast);
    }
}

void nt_fuse_sums(nt_program *program) {
    if (!nt_op_pointwise_sum.kernels[program->device.type]) return;
    for (nt_step *sum = program->steps; sum < program->steps + program->step_count && !nt_failed();
         sum++) {
        int output;
        nt_step *step = sum->id == &nt_op_reduce && sum->sum
                            ? nt_last_writer(program, sum, sum->in->buffer, &output)
                            : NULL;
        if (step && step->id == &nt_op_pointwise) fuse_sum(program, step, output, sum);
    }
}
