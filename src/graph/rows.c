/* Grows a sum along rows into one kernel with the pointwise steps and the other sums around it.
 * That is how a norm or a softmax that was written by hand, or its gradient, reads its
 * rows once. */
#include "dispatch/attrs/reduce.h"
#include "graph/join.h"

/* A narrower row would leave the lanes of a warp without full loads. */
enum { LEAST_WIDTH = 16 };

typedef struct {
    int64_t rows, width;
} extents;

static void broadcast_to(nt_layout *layout, extents matrix) {
    const int64_t shape[] = {matrix.rows, matrix.width};
    for (int d = 0; d < 2; d++) {
        if (layout->shape[d] == 1) layout->strides[d] = 0;
        layout->shape[d] = shape[d];
    }
}

static bool sum_as_formula(nt_step *sum, nt_formula *formula) {
    nt_operand *in = formula->operands, *out = in + 1;
    *in = *sum->in;
    *out = *sum->out;
    if (!nt_sum_as_matrix(sum, &in->layout, &out->layout) || nt_layout_count(&out->layout) == 1 ||
        nt_layout_count(&out->layout) == nt_layout_count(&in->layout))
        return false;
    broadcast_to(&out->layout, (extents){in->layout.shape[0], in->layout.shape[1]});
    out->summed_by = 1 + sum->source;
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    const int value = nt_builder_input(&builder, in->layout.dtype, NT_RANK_TENSOR);
    formula->step = sum;
    formula->expr = nt_builder_finish(&builder, &value, 1, NULL);
    return formula->expr != NULL;
}

/* Its results are either the whole matrix or one value a row. */
static bool pointwise_as_formula(nt_step *step, extents matrix, nt_formula *formula) {
    const nt_layout *from = &step->out->layout;
    const int64_t width = nt_layout_count(from) == matrix.rows ? 1 : matrix.width;
    nt_layout to;
    nt_layout_init(&to, "compile", from->dtype, NT_SHAPE(matrix.rows, width));
    to.offset = from->offset;
    if (!nt_formula_of(step, from, &to, formula)) return false;
    for (int o = 0; o < step->in_count + step->out_count; o++) {
        nt_operand *operand = &formula->operands[o];
        if (operand->on_host) continue;
        broadcast_to(&operand->layout, matrix);
        if (operand->layout.strides[1] > 1) return false;
    }
    return true;
}

static bool as_formula(const nt_program *program, nt_step *step, extents matrix,
                       nt_formula *formula) {
    const bool fits = step->id == &nt_op_pointwise ? pointwise_as_formula(step, matrix, formula)
                      : step->id == &nt_op_reduce  ? step->sum && sum_as_formula(step, formula)
                                                   : false;
    for (int j = 0; fits && j < step->out_count; j++) {
        const nt_operand *out = &formula->operands[step->in_count + j];
        const nt_buffer *buffer = &program->buffers[out->buffer];
        if (!nt_same_ints(nt_layout_shape(&out->layout), NT_SHAPE(matrix.rows, matrix.width)))
            return false;
        /* One thread writes it, and must not overtake the others that read the old value. */
        if (nt_layout_is_expanded(&out->layout) && (buffer->has_memory || buffer->writes > 1))
            return false;
    }
    return fits;
}

static bool feeds(const nt_step *writer, const nt_step *reader) {
    for (int j = 0; j < writer->out_count; j++)
        for (int i = 0; i < reader->in_count; i++)
            if (writer->out[j].buffer == reader->in[i].buffer) return true;
    return false;
}

/* Returns where the group is afterwards, or NULL if it has taken no more. */
static nt_step *grow(nt_program *program, const nt_formula *group, extents matrix) {
    const int at = (int)(group->step - program->steps);
    for (int distance = 1; distance <= NT_REACH; distance++) {
        for (int s = at - distance; s <= at + distance; s += 2 * distance) {
            if (s < 0 || s >= program->step_count) continue;
            nt_step *step = &program->steps[s];
            nt_formula other;
            if (!(s < at ? feeds(step, group->step) : feeds(group->step, step)) ||
                !as_formula(program, step, matrix, &other))
                continue;
            nt_step *joined =
                s < at ? nt_join(program, &other, group) : nt_join(program, group, &other);
            if (joined) return joined;
        }
    }
    return NULL;
}

void nt_fuse_rows(nt_program *program) {
    if (!nt_op_row_formula.kernels[program->device.type]) return;
    for (int s = 0; s < program->step_count && !nt_failed(); s++) {
        nt_step *step = &program->steps[s];
        nt_formula group;
        if (step->id != &nt_op_reduce || !step->sum || !sum_as_formula(step, &group)) continue;
        const nt_layout *sums = &group.operands[1].layout;
        const extents matrix = {sums->shape[0], sums->shape[1]};
        if (sums->strides[1] != 0 || matrix.width < LEAST_WIDTH ||
            matrix.width > NT_ROW_FORMULA_MAX_WIDTH || !as_formula(program, step, matrix, &group))
            continue;
        while (!nt_failed() && (step = grow(program, &group, matrix))) {
            step->id = &nt_op_row_formula;
            nt_formula_of(step, &step->out->layout, &step->out->layout, &group);
        }
    }
}
