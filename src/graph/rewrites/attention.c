/* Attention that is written out runs on the fused kernels, so that no score reaches memory. The
 * steps that made the scores are left with no reader, for the next pass to drop.
 *
 * A plan does not know the value of a scale, so that is applied to q and to q's gradient. The mask
 * is what the program's steps make of scores that are all zero. */
#include "graph/rewrites/attention.h"

#include "dispatch/attrs/attention.h"
#include "dispatch/attrs/matmul.h"
#include "expr/builder.h"
#include "graph/bound.h"

/* Below this many queries or keys, most of a kernel's tile would be padding. */
enum { LEAST_LENGTH = 32 };

/* [batch * heads, length, depth] as [batch, heads, length, depth]. */
static nt_operand with_heads(const nt_written_attention *a, nt_operand x) {
    nt_layout_insert_dim(&x.layout, "compile", 0);
    x.layout.shape[0] = a->scores.shape[0];
    x.layout.shape[1] = a->scores.shape[1];
    x.layout.strides[0] = x.layout.strides[1] * x.layout.shape[1];
    return x;
}

static nt_operand new_row_major(nt_graph *graph, nt_dtype dtype, nt_ints shape) {
    nt_layout layout;
    nt_layout_init(&layout, "compile", dtype, shape);
    return nt_new_operand(graph, &layout);
}

static nt_operand new_like(nt_graph *graph, const nt_operand *x) {
    return new_row_major(graph, x->layout.dtype, nt_layout_shape(&x->layout));
}

/* The steps of these kinds, on x, or without it on zeros. A bool result says which stay zero. */
static bool bind_steps(nt_bound *bound, const nt_written_attention *a, unsigned kinds,
                       const nt_operand *x, const nt_operand *out) {
    nt_builder builder;
    nt_builder_init(&builder, "compile");
    int inputs[NT_MOST_SCORE_STEPS][NT_MOST_SCORE_INPUTS], count = 0;
    if (x) bound->in[count++] = *x;
    for (int s = 0; s < a->step_count; s++) {
        const nt_score_step *own = &a->steps[s];
        for (int i = 0; own->kind & kinds && i < own->scores->step->in_count; i++)
            if (own->scores != &own->scores->step->in[i])
                bound->in[inputs[s][i] = count++] = own->in[i];
    }
    for (int i = 0; i < count; i++) {
        nt_builder_input(&builder, bound->in[i].layout.dtype, NT_RANK_TENSOR);
        if (bound->in[i].on_host) continue;
        if (x && i > 0) bound->in[i].layout.ndim = 0; /* a scale is one number */
        nt_expand_to(&bound->in[i].layout, &out->layout);
    }
    const int zero = nt_builder_real(&builder, 0);
    int value = x ? 0 : zero;
    for (int s = a->step_count - 1; s >= 0; s--) {
        const nt_operand *scores = a->steps[s].scores;
        if (!(a->steps[s].kind & kinds)) continue;
        inputs[s][scores - scores->step->in] =
            nt_builder_cast(&builder, value, scores->layout.dtype);
        nt_builder_inline(&builder, nt_expr_of(scores->step), inputs[s], &value);
    }
    value = out->layout.dtype == NT_BOOL
                ? nt_builder_call(&builder, NT_PRIMITIVE_eq, (int[]){value, zero})
                : nt_builder_cast(&builder, value, out->layout.dtype);
    bound->out[0] = *out;
    bound->expr = nt_builder_finish(&builder, &value, 1, NULL);
    return bound->expr != NULL;
}

static void insert_steps(nt_graph *graph, nt_step *next, const nt_written_attention *a,
                         unsigned kinds, const nt_operand *x, const nt_operand *out) {
    nt_bound bound;
    if (!bind_steps(&bound, a, kinds, x, out)) return;
    const nt_step draft = nt_as_pointwise(&bound, !x ? "mask" : kinds ? "mul" : "copy");
    nt_graph_insert(graph, next, &draft);
}

/* Memory from before the graph may be another library's, and aligned otherwise. */
static bool suits_kernels(const nt_operand *x) {
    return !x->buffer->has_memory && nt_op_attention_backward.can_write(&x->layout);
}

/* x as the kernels need it, after the steps of these kinds. A batched matmul has usually copied its
 * operand out of a projection, which the kernels can read in place. */
static nt_operand prepared(nt_graph *graph, nt_step *next, const nt_written_attention *a,
                           unsigned kinds, const nt_operand *given) {
    nt_operand x = with_heads(a, *given), source;
    const nt_operand *copy = nt_is_temporary(given) ? given->buffer->first_use : NULL;
    if (copy && copy->is_output && nt_covers_buffer(copy) && nt_is_plain_copy(copy->step) &&
        nt_across_copy(copy, &x, &source) && suits_kernels(&source) &&
        nt_keeps_value(&source, a->last))
        x = source;
    if (!kinds && suits_kernels(&x)) return x;
    const nt_operand made = new_like(graph, &x);
    insert_steps(graph, next, a, kinds, &x, &made);
    return made;
}

/* It is stored only along the dimensions in which it varies, but those that make up the batch must
 * all be stored or none. */
static nt_operand mask_for(nt_graph *graph, const nt_written_attention *a) {
    if (!(a->kinds & (NT_SCORES_ADDED | NT_SCORES_FILLED))) return (nt_operand){0};
    const int ndim = a->unfolded.ndim, heads = ndim - 3;
    bool varies[NT_MAX_DIMS] = {0};
    for (const nt_score_step *own = a->steps; own < a->steps + a->step_count; own++)
        for (int i = 0; i < own->scores->step->in_count; i++) {
            if (own->scores == &own->scores->step->in[i] || own->in[i].on_host) continue;
            for (int d = 0; d < ndim; d++)
                varies[d < heads ? 0 : d] |=
                    own->in[i].layout.strides[d] != 0 && a->unfolded.shape[d] > 1;
        }
    int64_t shape[NT_MAX_DIMS];
    for (int d = 0; d < ndim; d++) shape[d] = varies[d < heads ? 0 : d] ? a->unfolded.shape[d] : 1;
    nt_operand mask = new_row_major(graph, a->kinds & NT_SCORES_FILLED ? NT_BOOL : NT_FLOAT32,
                                    (nt_ints){shape, ndim});
    insert_steps(graph, a->output.step, a, a->kinds, NULL, &mask);
    shape[heads - 1] = varies[0] ? a->scores.shape[0] : 1;
    nt_layout_init(&mask.layout, "compile", mask.layout.dtype, (nt_ints){shape + heads - 1, 4});
    nt_expand_to(&mask.layout, &a->scores);
    return mask;
}

/* The step becomes a copy of what a kernel has made. */
static void deliver_to(nt_step *step, nt_operand out, const nt_written_attention *a, unsigned kinds,
                       const nt_operand *made) {
    nt_bound bound;
    if (!bind_steps(&bound, a, kinds, made, &out)) return;
    const nt_step draft = nt_as_pointwise(&bound, kinds ? "mul" : "copy");
    nt_step_assign(step, &draft);
}

static void deliver(const nt_written_attention *a, const nt_score_product *product, unsigned kinds,
                    const nt_operand *made) {
    if (product->step) deliver_to(product->step, with_heads(a, product->out), a, kinds, made);
}

static bool is_wanted(const nt_graph *graph, const nt_written_attention *a) {
    const nt_layout *q = &a->q.layout, *v = &a->output.right.layout;
    const int64_t depth = q->shape[2];
    if (q->dtype == NT_FLOAT64 || v->dtype != q->dtype || v->shape[2] != depth ||
        depth % NT_ATTENTION_GRAIN || depth > NT_ATTENTION_MAX_DEPTH ||
        (a->softmax_backward && a->output_gradient.layout.dtype != q->dtype))
        return false;
    /* An added -inf would let a NaN through that the program's fill removes. */
    if (a->kinds & NT_SCORES_ADDED && a->kinds & NT_SCORES_FILLED) return false;
    /* The kernels give the scores' gradient as that of an added mask. It pays for a bias alone. */
    if (a->shows_gradient && (!(a->kinds & NT_SCORES_ADDED) || !(a->dq.step || a->dk.step)))
        return false;
    if (graph->forced) return true;
    /* On the CPU, computing the scores again for the backward pass costs what the fusion saves. A
     * GPU's kernels keep float32's accuracy, with three matmuls where TF32 needs one. */
    const bool pays = graph->device.type == NT_DEVICE_CPU
                          ? !a->softmax_backward
                          : !((const nt_matmul_attrs *)a->output.step->attrs)->tf32;
    return pays && nt_min64(q->shape[1], v->shape[1]) >= LEAST_LENGTH;
}

nt_step *nt_fuse_attention(nt_graph *graph, nt_step *softmax) {
    nt_written_attention found;
    const nt_written_attention *a = &found;
    if (!nt_find_attention(&found, softmax) || !is_wanted(graph, a)) return NULL;
    const unsigned scaled = a->kinds & NT_SCORES_SCALED;
    nt_step *place = a->output.step;
    const nt_operand q = prepared(graph, place, a, scaled, &a->q);
    const nt_operand k = prepared(graph, place, a, 0, &a->k);
    const nt_operand v = prepared(graph, place, a, 0, &a->output.right), mask = mask_for(graph, a);
    const int64_t *shape = a->scores.shape;
    const nt_operand statistics =
        new_row_major(graph, NT_FLOAT32, NT_SHAPE(shape[0], shape[1], shape[2], 2));
    nt_operand o = new_like(graph, &q);
    nt_layout_pack(&o.layout, (const int[]){0, 2, 1, 3}); /* in which programs join the heads */
    const nt_attention_attrs attrs = {.scale = 1, .dropout_scale = 1};
    if (nt_failed()) return NULL;
    nt_graph_insert(graph, place,
                    &(nt_step){.op = &nt_op_attention,
                               .name = nt_op_attention.name,
                               .attrs = &attrs,
                               NT_OPERANDS(in, q, k, v, mask),
                               NT_OPERANDS(out, o, statistics)});
    if (a->softmax_backward) {
        const nt_operand dy = prepared(graph, a->first_backward, a, 0, &a->output_gradient);
        const nt_operand dq = new_like(graph, &q), dk = new_like(graph, &k);
        const nt_operand dv = new_like(graph, &v);
        nt_operand dmask = a->shows_gradient ? new_like(graph, &mask) : (nt_operand){0};
        if (nt_failed()) return NULL;
        nt_graph_insert(graph, a->first_backward,
                        &(nt_step){.op = &nt_op_attention_backward,
                                   .name = nt_op_attention_backward.name,
                                   .attrs = &attrs,
                                   NT_OPERANDS(in, q, k, v, mask, o, statistics, dy),
                                   NT_OPERANDS(out, dq, dk, dv, dmask)});
        if (a->shows_gradient) {
            const nt_operand out = *a->softmax_backward->out;
            nt_layout_init(&dmask.layout, "compile", NT_FLOAT32, nt_layout_shape(&out.layout));
            deliver_to(a->softmax_backward, out, a, 0, &dmask);
        }
        deliver(a, &a->dq, scaled, &dq);
        deliver(a, &a->dk, 0, &dk);
        deliver(a, &a->dv, 0, &dv);
    }
    deliver(a, &a->output, 0, &o);
    return NULL;
}
