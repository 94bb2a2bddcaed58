#include "graph/bound.h"

#include <string.h>

#include "expr/builder.h"

bool nt_bind(nt_bound *bound, const nt_expr *expr, const nt_operand *in, const nt_operand *out) {
    if (!expr) return false;
    bound->expr = expr;
    memcpy(bound->in, in, (size_t)expr->input_count * sizeof *in);
    memcpy(bound->out, out, (size_t)expr->result_count * sizeof *out);
    return true;
}

nt_step nt_as_step(nt_bound *bound, const nt_op *op, const char *name, const void *attrs) {
    return (nt_step){.op = op,
                     .name = name,
                     .attrs = attrs,
                     .in = bound->in,
                     .out = bound->out,
                     .in_count = bound->expr->input_count,
                     .out_count = bound->expr->result_count};
}

nt_step nt_as_pointwise(nt_bound *bound, const char *name) {
    bound->attrs = (nt_pointwise_attrs){.expr = bound->expr};
    return nt_as_step(bound, &nt_op_pointwise, name, &bound->attrs);
}

static bool carry(nt_bound *bound, const nt_layout *from, const nt_layout *to) {
    const int inputs = bound->expr->input_count;
    for (int o = 0; o < inputs + bound->expr->result_count; o++) {
        nt_operand *operand = o < inputs ? &bound->in[o] : &bound->out[o - inputs];
        if (!operand->on_host && !nt_carry_layout(&operand->layout, from, to)) return false;
    }
    return true;
}

bool nt_bind_pointwise(nt_bound *bound, const nt_operand *operand, const nt_layout *like) {
    const nt_step *step = nt_step_of(operand, &nt_op_pointwise);
    return step && nt_bind(bound, nt_expr_of(step), step->in, step->out) &&
           carry(bound, &operand->layout, like);
}

static bool bind_identity(nt_bound *bound, nt_operand in, nt_operand out) {
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    const int value = nt_builder_input(&builder, in.layout.dtype, NT_RANK_TENSOR);
    return nt_bind(bound, nt_builder_finish(&builder, &value, 1, NULL), &in, &out);
}

void nt_insert_copy(nt_graph *graph, nt_step *next, const nt_operand *from, const nt_operand *to) {
    nt_bound copy;
    if (!bind_identity(&copy, *from, *to)) return;
    const nt_step draft = nt_as_pointwise(&copy, "copy");
    nt_graph_insert(graph, next, &draft);
}

void nt_make_copy(nt_step *step, const nt_operand *input) {
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    const int given = nt_builder_input(&builder, input->layout.dtype, NT_RANK_TENSOR);
    const int result = nt_builder_cast(&builder, given, step->out->layout.dtype);
    nt_bound copy;
    if (!nt_bind(&copy, nt_builder_finish(&builder, &result, 1, NULL), input, step->out)) return;
    const nt_step draft = nt_as_pointwise(&copy, "copy");
    nt_step_assign(step, &draft);
}

bool nt_bind_sum(nt_bound *bound, const nt_operand *input, const nt_layout *like) {
    if (!input || nt_divisor_of_sum(input->step) == 0) return false;
    nt_operand totals = *input->step->out;
    totals.divisor = nt_divisor_of_sum(input->step);
    nt_expand_to(&totals.layout, &input->layout);
    return nt_compute_dtype(input->layout.dtype) == NT_FLOAT32 &&
           nt_compute_dtype(totals.layout.dtype) == NT_FLOAT32 &&
           nt_layout_count(&input->layout) > 0 && nt_layout_is_expanded(&totals.layout) &&
           bind_identity(bound, *input, totals) && carry(bound, &input->layout, like);
}

static nt_operand in_registers(const nt_operand *operand) {
    return (nt_operand){.layout = operand->layout};
}

bool nt_bind_prologue(nt_bound *bound, const nt_step *step) {
    if (!step || !step->op->takes_prologue) return false;
    const nt_step_stage *stage = &step->prologue;
    return nt_bind(bound, stage->expr, stage->in, stage->out) ||
           bind_identity(bound, *step->in, in_registers(step->in));
}

bool nt_bind_epilogue(nt_bound *bound, const nt_step *step) {
    if (!step || !step->op->takes_epilogue) return false;
    const nt_step_stage *stage = &step->epilogue;
    return nt_bind(bound, stage->expr, stage->in, stage->out) ||
           (step->out->buffer && bind_identity(bound, in_registers(step->out), *step->out));
}

bool nt_keep_results(nt_bound *bound, uint32_t results) {
    nt_builder builder;
    int inputs[NT_EXPR_MAX_INPUTS], nodes[NT_EXPR_MAX_RESULTS], count = 0;
    nt_builder_init(&builder, "compile");
    for (int i = 0; i < bound->expr->input_count; i++)
        inputs[i] = nt_builder_input(&builder, bound->in[i].layout.dtype, NT_RANK_TENSOR);
    nt_builder_inline(&builder, bound->expr, inputs, nodes);
    for (int j = 0; j < bound->expr->result_count; j++) {
        if (!(results >> j & 1)) continue;
        bound->out[count] = bound->out[j];
        nodes[count++] = nodes[j];
    }
    uint8_t sources[NT_EXPR_MAX_INPUTS];
    bound->expr = nt_builder_finish(&builder, nodes, count, sources);
    for (int i = 0; bound->expr && i < bound->expr->input_count; i++)
        bound->in[i] = bound->in[sources[i]];
    return bound->expr != NULL;
}

/* ---- Joining ---- */

typedef struct {
    const nt_bound *first, *second;
    const nt_operand *in[2 * NT_EXPR_MAX_INPUTS], *out[2 * NT_EXPR_MAX_RESULTS];
    int in_count, out_count, results[2 * NT_EXPR_MAX_RESULTS];
    nt_builder builder;
} fusion;

static int find(const nt_operand *const *operands, int count, const nt_operand *wanted) {
    for (int i = 0; wanted->buffer && i < count; i++)
        if (nt_same_operand(operands[i], wanted)) return i;
    return -1;
}

/* Which result of the first expression this input of the second is, or -1. A sum stays an input. */
static int link_of(const fusion *f, int input) {
    const nt_operand *wanted = &f->second->in[input];
    for (int j = 0; wanted->buffer && j < f->first->expr->result_count; j++)
        if (nt_same_operand(&f->first->out[j], wanted) && f->first->out[j].divisor == 0) return j;
    return -1;
}

/* One kernel visits the elements in any order, so those that it writes are touched one way only.
 * Of a sum, only that of a row is known within the kernel, and only once it is made. */
static bool may_both_touch(const nt_operand *out, const nt_operand *other, bool is_later_read) {
    if (!nt_may_overlap(out, other)) return true;
    if (out->divisor != 0 || other->divisor != 0)
        return is_later_read && out->layout.strides[out->layout.ndim - 1] == 0 &&
               nt_same_operand(out, other);
    return nt_same_operand(out, other);
}

static bool order_is_free(const nt_bound *writer, const nt_bound *other, bool writes_first) {
    for (const nt_operand *out = writer->out; out < writer->out + writer->expr->result_count;
         out++) {
        for (int i = 0; i < other->expr->input_count; i++)
            if (!may_both_touch(out, &other->in[i], writes_first)) return false;
        for (int j = 0; j < other->expr->result_count; j++)
            if (!may_both_touch(out, &other->out[j], false)) return false;
    }
    return true;
}

static int add_input(fusion *f, const nt_operand *operand) {
    const int known = find(f->in, f->in_count, operand);
    if (known >= 0) return known;
    f->in[f->in_count++] = operand;
    return nt_builder_input(&f->builder, operand->layout.dtype, NT_RANK_TENSOR);
}

static void add_result(fusion *f, const nt_operand *operand, int node) {
    int at = find(f->out, f->out_count, operand);
    if (at < 0) at = f->out_count++;
    for (; at > 0 && !operand->buffer; at--)
        f->out[at] = f->out[at - 1], f->results[at] = f->results[at - 1];
    f->out[at] = operand;
    f->results[at] = node;
}

/* The value that a later step would have loaded: rounded to its dtype, as the store did. */
static int as_stored(nt_builder *builder, int node, nt_dtype dtype) {
    if (builder->nodes[node].dtype != dtype) return nt_builder_cast(builder, node, dtype);
    const bool exact = builder->nodes[node].kind != NT_NODE_CALL ||
                       builder->nodes[node].primitive == NT_PRIMITIVE_identity;
    if (exact || !nt_dtype_is_float(dtype) || nt_dtype_size(dtype) > 2) return node;
    return nt_builder_cast(builder, nt_builder_cast(builder, node, NT_FLOAT32), dtype);
}

static void compose(fusion *f) {
    const nt_expr *first = f->first->expr, *second = f->second->expr;
    int inputs[2][NT_EXPR_MAX_INPUTS], results[2][NT_EXPR_MAX_RESULTS];
    int inner_reads[NT_EXPR_MAX_RESULTS] = {0};
    for (int i = 0; i < first->input_count; i++) inputs[0][i] = add_input(f, &f->first->in[i]);
    for (int i = 0; i < second->input_count; i++)
        if (link_of(f, i) < 0) inputs[1][i] = add_input(f, &f->second->in[i]);
    nt_builder_inline(&f->builder, first, inputs[0], results[0]);
    for (int i = 0; i < second->input_count; i++) {
        const int link = link_of(f, i);
        if (link < 0) continue;
        inputs[1][i] = as_stored(&f->builder, results[0][link], f->second->in[i].layout.dtype);
        inner_reads[link]++;
    }
    nt_builder_inline(&f->builder, second, inputs[1], results[1]);
    for (int j = 0; j < first->result_count; j++) {
        const nt_buffer *buffer = f->first->out[j].buffer;
        if (!inner_reads[j] || buffer->held || buffer->writes > 1 || buffer->reads > inner_reads[j])
            add_result(f, &f->first->out[j], results[0][j]);
    }
    for (int j = 0; j < second->result_count; j++) {
        /* What passes through is rounded on its way out, so it can be the very same node. */
        const int link =
            second->results[j] < second->input_count ? link_of(f, second->results[j]) : -1;
        const bool passes = link >= 0 && f->second->out[j].divisor == 0 &&
                            f->second->out[j].layout.dtype == f->first->out[link].layout.dtype;
        add_result(f, &f->second->out[j], passes ? results[0][link] : results[1][j]);
    }
}

bool nt_join(nt_bound *joined, const nt_bound *first, const nt_bound *second) {
    const int nodes = first->expr->node_count + second->expr->node_count + 2 * NT_EXPR_MAX_RESULTS;
    if (nodes > NT_EXPR_MAX_NODES || !order_is_free(first, second, true) ||
        !order_is_free(second, first, false))
        return false;
    fusion *f = &(fusion){.first = first, .second = second};
    nt_builder_init(&f->builder, "compile");
    compose(f);
    if (f->in_count > NT_EXPR_MAX_INPUTS || f->out_count > NT_EXPR_MAX_RESULTS) return false;
    for (int i = 0; i < f->in_count; i++) joined->in[i] = *f->in[i];
    for (int j = 0; j < f->out_count; j++) joined->out[j] = *f->out[j];
    joined->expr = nt_builder_finish(&f->builder, f->results, f->out_count, NULL);
    return joined->expr != NULL;
}
