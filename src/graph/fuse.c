/* Joins pointwise steps into one kernel, and into the matrix product that feeds them. */
#include <string.h>

#include "base/system.h"
#include "dispatch/attrs/products.h"
#include "dispatch/builder.h"
#include "graph/program.h"

enum { MAX_OPERANDS = NT_EXPR_MAX_INPUTS + NT_EXPR_MAX_RESULTS };

/* Two steps with their operands in one shape, and the step that they make. */
typedef struct {
    const nt_step *steps[2];
    nt_operand operands[2][MAX_OPERANDS];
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

/* The value that the second step would have loaded: rounded to its dtype, as the store did. */
static int as_stored(nt_builder *builder, int node, nt_dtype dtype) {
    if (builder->nodes[node].dtype != dtype) return nt_builder_cast(builder, node, dtype);
    const bool exact =
        builder->nodes[node].kind != NT_NODE_CALL || builder->nodes[node].row == NT_ROW_identity;
    if (exact || (dtype != NT_FLOAT16 && dtype != NT_BFLOAT16)) return node;
    return nt_builder_cast(builder, nt_builder_cast(builder, node, NT_FLOAT32), dtype);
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
            inputs[1][i] = as_stored(&f->builder, f->results[link], f->out[link].layout.dtype);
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

/* Small products are not worth a kernel of their own for each epilogue. */
static bool suits_an_epilogue(const nt_step *product) {
    const nt_layout *out = &product->out->layout;
    return product->id == NT_OP_MATMUL && nt_dtype_size(out->dtype) == 2 && out->ndim == 2 &&
           nt_layout_count(out) >= nt_env_integer("NOVATORCH_EPILOGUE_FROM", 1 << 22);
}

static void fuse_epilogue(nt_program *program, nt_step *product, nt_step *step, int link) {
    enum { MATRICES = 3 };
    nt_operand operands[MAX_OPERANDS], in[MATRICES + NT_EXPR_MAX_INPUTS];
    const bool stored =
        !nt_is_temporary(program, product->out) || program->buffers[product->out->buffer].reads > 1;
    if (step->in_count > NT_MATMUL_MAX_OPERANDS ||
        step->out_count + stored > NT_MATMUL_MAX_RESULTS ||
        !nt_carry_operands(step, &step->in[link].layout, &product->out->layout, operands))
        return;
    nt_operand *out = operands + step->in_count;
    for (int i = 0; i < step->out_count; i++)
        if (!nt_layout_is_contiguous(&out[i].layout, NT_CONTIGUOUS_FORMAT) ||
            program->buffers[out[i].buffer].writes > 1 ||
            program->buffers[out[i].buffer].has_memory)
            return;
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    memcpy(in, product->in, MATRICES * sizeof *in);
    int inputs[NT_EXPR_MAX_INPUTS], results[NT_EXPR_MAX_RESULTS + 1] = {0}, in_count = MATRICES;
    inputs[link] = nt_builder_input(&builder, product->out->layout.dtype, NT_RANK_TENSOR);
    for (int i = 0; i < step->in_count; i++) {
        if (i == link) continue;
        if (operands[i].buffer == product->out->buffer) return;
        inputs[i] = nt_builder_input(&builder, operands[i].layout.dtype, NT_RANK_TENSOR);
        in[in_count++] = operands[i];
    }
    nt_builder_inline(&builder, step->expr, inputs, results);
    out[step->out_count] = *product->out; /* with node 0, the product, as its result */
    nt_step *place = nt_meeting_place(product, step);
    const nt_expr *expr =
        place ? nt_builder_finish(&builder, results, step->out_count + stored, NULL) : NULL;
    if (!expr) return;
    place->source = product->source;
    place->id = NT_OP_MATMUL_POINTWISE;
    place->expr = expr;
    nt_step_set_operands(program, place, in, in_count, out, expr->result_count);
    nt_step_absorb(program, place, place == product ? step : product);
}

void nt_fuse_epilogues(nt_program *program) {
    if (!nt_kernel_for(program->device, NT_OP_MATMUL_POINTWISE)) return;
    for (nt_step *step = program->steps;
         step < program->steps + program->step_count && !nt_failed(); step++) {
        if (nt_is_copy(step)) continue; /* the casts of gradients are batched instead */
        for (int i = 0; step->id == NT_OP_POINTWISE && i < step->in_count; i++) {
            int output;
            nt_step *product = nt_last_writer(program, step, step->in[i].buffer, &output);
            if (product && suits_an_epilogue(product)) fuse_epilogue(program, product, step, i);
        }
    }
}
