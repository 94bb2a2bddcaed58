/* Joins cross-entropy with its gradient, and where it can with the projection before it and the
 * products after it. attrs/softmax.h has the operands of the joined ops. */
#include "base/compiler.h"
#include "graph/program.h"

enum { X, TARGETS };
enum { LOSS, LOGSUMEXP };
enum { DLOSS, SAVED_X, SAVED_TARGETS, SAVED_LOGSUMEXP };
enum { A, B, BIAS };

/* In elements. Rows that start on whole cache lines suit the products that read them. */
enum { RUN = 8, LINE = 64 };

static nt_step *maker_of(const nt_program *program, const nt_step *reader, const nt_operand *of) {
    int output;
    return nt_last_writer(program, reader, of->buffer, &output);
}

static bool is_temporary_read(const nt_program *program, const nt_operand *operand, int reads) {
    return nt_is_temporary(program, operand) && program->buffers[operand->buffer].reads == reads;
}

static bool is_unchanged(const nt_program *program, const nt_operand *operand, const nt_step *from,
                         const nt_step *until) {
    const nt_step *writer = maker_of(program, until, operand);
    return !writer || writer < from;
}

/* NULL unless the list has it, and only this step needs its log-sum-exp. */
static nt_step *forward_of(const nt_program *program, const nt_step *backward) {
    const nt_operand *in = backward->in;
    nt_step *forward = maker_of(program, backward, &in[SAVED_LOGSUMEXP]);
    if (!forward || forward->id != &nt_op_cross_entropy ||
        !is_temporary_read(program, &in[SAVED_LOGSUMEXP], 1))
        return NULL;
    for (int i = X; i <= TARGETS; i++)
        if (!nt_same_operand(&forward->in[i], &in[SAVED_X + i]) ||
            !is_unchanged(program, &forward->in[i], forward, backward))
            return NULL;
    return forward;
}

/* The operand `side` of a cast, in the shape of `rows`, which is its other operand. */
static bool across_cast(const nt_step *cast, int side, const nt_operand *rows, nt_operand *found) {
    nt_operand operands[2];
    if (!cast || !nt_is_copy(cast) ||
        !nt_carry_operands(cast, &cast->in[!side].layout, &rows->layout, operands))
        return false;
    *found = operands[side];
    return nt_layout_is_contiguous(&found->layout, NT_CONTIGUOUS_FORMAT);
}

/* The kernels compute in float32 anyway, so `logits.float()` and its gradient need not be made. */
static void skip_widening(nt_program *program, nt_step *forward, nt_step *backward) {
    const nt_operand *x = &forward->in[X];
    if (x->layout.dtype != NT_FLOAT32 || !is_temporary_read(program, x, 2) ||
        !is_temporary_read(program, backward->out, 1))
        return;
    nt_step *widening = maker_of(program, forward, x);
    nt_step *narrowing = nt_next_reader(program, backward, backward->out->buffer, &nt_op_pointwise);
    nt_operand narrow, dx;
    if (!across_cast(widening, 0, x, &narrow) || !across_cast(narrowing, 1, backward->out, &dx) ||
        !nt_dtype_is_half(narrow.layout.dtype) || dx.layout.dtype != narrow.layout.dtype ||
        !is_unchanged(program, &narrow, widening, backward) || !nt_can_move(narrowing, backward))
        return;
    const nt_operand *in = backward->in;
    const nt_operand changed[] = {in[DLOSS], narrow, in[SAVED_TARGETS], in[SAVED_LOGSUMEXP]};
    nt_step_set_operands(program, forward, changed + SAVED_X, 2, forward->out, 2);
    nt_step_set_operands(program, backward, changed, 4, &dx, 1);
    nt_step_absorb(program, forward, widening);
    nt_step_absorb(program, backward, narrowing);
}

/* ---- The readers of the gradient ---- */

/* Which dimension of `operand` is the rows of the matrix `whole`, if it is all of that. Else -1. */
static int row_dimension(const nt_operand *operand, const nt_operand *whole) {
    const nt_layout *layout = &operand->layout, *matrix = &whole->layout;
    if (operand->buffer != whole->buffer || layout->ndim != 2 || layout->dtype != matrix->dtype)
        return -1;
    for (int d = 0; d < 2; d++)
        if (layout->shape[d] == matrix->shape[0] && layout->strides[d] == matrix->strides[0] &&
            layout->shape[!d] == matrix->shape[1] && layout->strides[!d] == 1)
            return d;
    return -1;
}

/* Whether only products read dx, and with `or_sums` sums, each of them once and whole. */
static bool feeds_products(const nt_program *program, const nt_step *backward, bool or_sums) {
    const nt_operand *dx = backward->out;
    if (!nt_is_temporary(program, dx) || dx->layout.shape[0] < 2 || dx->layout.shape[1] < 2)
        return false;
    int reads = 0;
    for (const nt_step *step = backward + 1; step < program->steps + program->step_count; step++) {
        if (step->id == &nt_op_matmul && step->in[BIAS].buffer < 0)
            reads += row_dimension(&step->in[A], dx) >= 0 || row_dimension(&step->in[B], dx) >= 0;
        else if (or_sums && step->id == &nt_op_reduce && step->sum)
            reads += row_dimension(step->in, dx) >= 0;
    }
    return reads == program->buffers[dx->buffer].reads;
}

/* Moves dx, which feeds products, to aligned rows. They then need no copy of an odd width. */
static void pad_rows(nt_program *program, nt_step *backward) {
    const nt_operand dx = *backward->out;
    const int64_t width = dx.layout.shape[1];
    if (width % RUN == 0) return;
    const int64_t pitch = nt_round_up(width, width > 4 * (int64_t)LINE ? LINE : RUN);
    for (nt_step *step = backward; step < program->steps + program->step_count; step++) {
        for (int i = 0; i < step->in_count + step->out_count; i++) {
            const int d = row_dimension(&step->in[i], &dx);
            if (d >= 0) step->in[i].layout.strides[d] = pitch;
        }
    }
    program->buffers[dx.buffer].bytes =
        (size_t)(dx.layout.shape[0] * pitch) * nt_dtype_size(dx.layout.dtype);
}

/* ---- With the projection ---- */

/* A packed array like `model`, which nobody holds. */
static nt_operand new_like(nt_program *program, const nt_layout *model) {
    nt_operand fresh = {0};
    nt_layout_init(&fresh.layout, "compile", model->dtype, nt_layout_shape(model));
    nt_layout_pack_like(&fresh.layout, &model, 1);
    fresh.buffer = nt_program_new_buffer(program, (size_t)nt_layout_count(model) *
                                                      nt_dtype_size(model->dtype));
    return fresh;
}

/* Makes `step` out = in * factors, with a float32 factor for each position of dimension `dim`. */
static void make_scaling(nt_program *program, nt_step *step, nt_operand in, nt_operand factors,
                         int dim, nt_operand out) {
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    int inputs[2];
    inputs[0] = nt_builder_input(&builder, in.layout.dtype, NT_RANK_TENSOR);
    inputs[1] = nt_builder_input(&builder, NT_FLOAT32, NT_RANK_TENSOR);
    const int result =
        nt_builder_cast(&builder, nt_builder_call(&builder, NT_ROW_mul, inputs), out.layout.dtype);
    if (!step || nt_failed()) return;
    step->id = &nt_op_pointwise;
    step->name = "mul";
    step->expr = nt_builder_finish(&builder, &result, 1, NULL);
    factors.layout.ndim = in.layout.ndim;
    for (int d = 0; d < in.layout.ndim; d++) {
        factors.layout.shape[d] = in.layout.shape[d];
        factors.layout.strides[d] = d == dim;
    }
    nt_step_set_operands(program, step, (nt_operand[]){in, factors}, 2, &out, 1);
}

/* The product at `at` has `excess` as operand `side`, and its rows lack `factors`. They go to the
 * other operand if the product sums over the rows, and else to the result: both are far smaller. */
static void scale_around(nt_program *program, int at, int side, int dim, nt_operand factors) {
    nt_step *product = &program->steps[at];
    nt_operand in[] = {product->in[A], product->in[B], NT_ABSENT};
    const nt_operand other = in[!side], out = *product->out;
    const bool sums_rows = dim != side;
    const nt_operand fresh = new_like(program, sums_rows ? &other.layout : &out.layout);
    if (nt_failed()) return;
    if (sums_rows) in[!side] = fresh;
    nt_step_set_operands(program, product, in, 3, sums_rows ? &out : &fresh, 1);
    nt_step *scaling = nt_program_insert(program, sums_rows ? at : at + 1);
    if (sums_rows) make_scaling(program, scaling, other, factors, side, fresh);
    else make_scaling(program, scaling, fresh, factors, side, out);
}

static nt_step *projection_of(const nt_program *program, const nt_step *forward) {
    const nt_operand *x = &forward->in[X];
    nt_step *product = is_temporary_read(program, x, 2) ? maker_of(program, forward, x) : NULL;
    const bool suits = product && product->id == &nt_op_matmul && nt_suits_an_epilogue(product) &&
                       !forward->smoothed && product->in[BIAS].buffer < 0 &&
                       x->layout.dtype == NT_BFLOAT16 && nt_same_operand(product->out, x) &&
                       nt_can_move(product, forward);
    return suits && nt_gpu->has_hopper_products(program->device.index) ? product : NULL;
}

static void join_projection(nt_program *program, nt_step *product, nt_step *forward,
                            nt_step *backward) {
    pad_rows(program, backward);
    const nt_operand excess = *backward->out, loss = forward->out[LOSS];
    const nt_operand scale = new_like(program, &loss.layout),
                     factors = new_like(program, &loss.layout);
    if (nt_failed()) return;
    forward->id = &nt_op_matmul_cross_entropy;
    nt_step_set_operands(program, forward,
                         (nt_operand[]){product->in[A], product->in[B], forward->in[TARGETS]}, 3,
                         (nt_operand[]){excess, loss, scale}, 3);
    nt_step_absorb(program, forward, product);
    nt_text_printf(&forward->parts, " + %s", backward->name);
    nt_text_free(&backward->parts);
    make_scaling(program, backward, backward->in[DLOSS], scale, 0, factors);
    const int first = (int)(backward - program->steps);
    for (int at = program->step_count - 1; at > first && !nt_failed(); at--) {
        for (int side = A; program->steps[at].id == &nt_op_matmul && side <= B; side++) {
            const int dim = row_dimension(&program->steps[at].in[side], &excess);
            if (dim >= 0) scale_around(program, at, side, dim, factors);
        }
    }
}

/* ---- Without it ---- */

/* The arithmetic on the loss then follows that on its gradient, unless the second needs
 * the first. */
static void join_directions(nt_program *program, nt_step *forward, nt_step *backward) {
    const bool pads = feeds_products(program, backward, true);
    if (backward->in[DLOSS].buffer == forward->out[LOSS].buffer) return;
    forward = nt_sink_to(forward, backward);
    if (!forward) return;
    backward = forward + 1;
    if (pads) pad_rows(program, backward);
    forward->id = &nt_op_cross_entropy_both;
    nt_step_set_operands(program, forward, backward->in, 3,
                         (nt_operand[]){*backward->out, forward->out[LOSS]}, 2);
    nt_step_absorb(program, forward, backward);
}

void nt_fuse_losses(nt_program *program) {
    if (!nt_op_cross_entropy_both.kernels[program->device.type]) return;
    for (int s = 0; s < program->step_count && !nt_failed(); s++) {
        nt_step *backward = &program->steps[s];
        nt_step *forward =
            backward->id == &nt_op_cross_entropy_backward ? forward_of(program, backward) : NULL;
        if (!forward) continue;
        skip_widening(program, forward, backward);
        nt_step *product = nt_failed() ? NULL : projection_of(program, forward);
        if (product && feeds_products(program, backward, false))
            join_projection(program, product, forward, backward);
        else if (!nt_failed()) join_directions(program, forward, backward);
    }
}
