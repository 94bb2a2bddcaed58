/* Moves the column sums of a matrix into a product that reads its transpose, as the gradient of a
 * linear layer's bias into that of its weight. */
#include "base/compiler.h"
#include "dispatch/attrs/matmul.h"
#include "graph/program.h"
#include "tensor/backend.h"

/* `matrix` is the sum's input. */
static bool can_take_sum(const nt_step *product, const nt_step *sum, const nt_layout *matrix) {
    if (product->id != &nt_op_matmul || product->in->buffer != sum->in->buffer) return false;
    const nt_layout *a = &product->in->layout;
    return a->ndim == 2 && a->dtype == matrix->dtype && a->offset == matrix->offset &&
           a->shape[0] == matrix->shape[1] && a->shape[1] == matrix->shape[0] &&
           a->strides[0] == 1 && a->strides[1] == a->shape[0] &&
           nt_max64(nt_max64(a->shape[0], a->shape[1]), product->out->layout.shape[1]) <=
               NT_MAX_SUMMED_SIZE &&
           !nt_must_keep_order(product, sum);
}

static void join_a_product(nt_program *program, nt_step *sum, const nt_layout *matrix) {
    const int64_t at = sum - program->steps, end = nt_min64(at + NT_REACH, program->step_count);
    for (int64_t s = nt_max64(at - NT_REACH, 0); s < end; s++) {
        nt_step *product = &program->steps[s];
        if (!can_take_sum(product, sum, matrix)) continue;
        nt_step *place = s < at ? nt_meeting_place(product, sum) : nt_meeting_place(sum, product);
        if (!place) continue;
        place->source = product->source;
        place->id = &nt_op_matmul_and_sums;
        nt_step_set_operands(program, place, product->in, product->in_count,
                             (nt_operand[]){*product->out, *sum->out}, 2);
        nt_step_absorb(program, place, place == sum ? product : sum);
        return;
    }
}

void nt_sum_inside_products(nt_program *program) {
    if (program->device.type != NT_DEVICE_CUDA ||
        !nt_gpu->has_hopper_products(program->device.index))
        return;
    for (nt_step *sum = program->steps; sum < program->steps + program->step_count && !nt_failed();
         sum++) {
        nt_layout matrix, totals;
        if (sum->id == &nt_op_reduce && sum->sum == NT_PLAIN_SUM &&
            nt_sum_as_matrix(sum, &matrix, &totals) && totals.shape[0] == 1 &&
            totals.shape[1] == matrix.shape[1] && nt_repays_a_product_kernel(&matrix) &&
            nt_layout_is_contiguous(&sum->out->layout, NT_CONTIGUOUS_FORMAT))
            join_a_product(program, sum, &matrix);
    }
}
