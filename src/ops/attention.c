/* Scaled dot-product attention: the fused op, the shapes that it needs, and its plain form. */
#include <math.h>

#include "dispatch/attrs/attention.h"
#include "ops/batching/rules.h"

#define OP "scaled_dot_product_attention"

enum { QUERY, KEY, VALUE, MASK };
enum { OUTPUT, STATISTICS, OUTPUTS };
enum { GRAIN = NT_ATTENTION_GRAIN, MAX_DEPTH = NT_ATTENTION_MAX_DEPTH };

/* x's shape, laid out as [batch, length, heads, depth]: joining the heads then needs no copy. */
static bool heads_inside(nt_layout *layout, const nt_layout *x) {
    if (!nt_layout_init(layout, OP, x->dtype, nt_layout_shape(x))) return false;
    nt_layout_pack(layout, (const int[]){0, 2, 1, 3});
    return true;
}

static bool infer(nt_invocation *call) {
    const nt_layout *query = &call->in.items[QUERY]->layout;
    return heads_inside(&call->results[OUTPUT], query) &&
           nt_layout_init(&call->results[STATISTICS], OP, NT_FLOAT32,
                          NT_SHAPE(query->shape[0], query->shape[1], query->shape[2], 2));
}

/* x itself if its rows are contiguous and aligned as the kernels need, and otherwise a copy. */
static nt_tensor *aligned(nt_tensor *x) {
    if (!x) return NULL;
    bool fits = x->layout.strides[3] == 1 && nt_address_of(x) % 16 == 0;
    for (int d = 0; d < 3; d++) fits &= x->layout.strides[d] % GRAIN == 0;
    return fits ? x : nt_clone(x, NT_CONTIGUOUS_FORMAT);
}

static void cost(const nt_call *call, nt_cost *total) {
    const double queries = (double)call->in[0].shape[2], keys = (double)call->in[1].shape[2];
    const double diagonal = queries < keys ? queries : keys;
    const bool causal = ((const nt_attention_attrs *)call->attrs)->causal;
    const double scores =
        causal ? diagonal * diagonal / 2 + (queries - diagonal) * keys : queries * keys;
    total->flops = 4 * scores * (double)nt_array_count(&call->in[0]) / queries;
    total->tf32 = true;
}

/* The backward pass has five matmuls to the forward's two. */
static void backward_cost(const nt_call *call, nt_cost *total) {
    cost(call, total);
    total->flops *= 2.5;
}

static bool has_aligned_rows(const nt_layout *layout) {
    bool aligned = layout->strides[3] == 1 && layout->offset % 8 == 0;
    for (int d = 0; d < 3; d++) aligned &= layout->strides[d] % 8 == 0;
    return aligned;
}

/* The samples of vmap are a larger batch. A loop gives them all the same dropout. */
static bool batch(nt_mapped *b) {
    if (((const nt_attention_attrs *)b->call->attrs)->dropout_threshold) return false;
    for (int i = 0; i < b->call->in.count; i++) {
        nt_tensor *x = nt_stacked_samples(b, i);
        b->in[i] = i == MASK ? x : i == MASK + 1 + STATISTICS ? nt_contiguous(x) : aligned(x);
    }
    return nt_apply_batch(b, b->call->attrs, true);
}

const nt_op nt_op_attention_backward = {.name = OP "_backward",
                                        .inputs = "q k v mask? o statistics do",
                                        .outputs = "dq dk dv dmask?",
                                        NT_ATTRS(nt_attention_attrs, causal),
                                        .cost = backward_cost,
                                        .can_write = has_aligned_rows,
                                        .batch = batch,
                                        NT_KERNELS(attention_backward)};

static void differentiable_gradient(nt_gradient *g);

static void gradient(nt_gradient *g) {
    bool is_differentiated = nt_is_differentiated(g->output_gradients[OUTPUT]);
    for (int i = QUERY; i <= MASK; i++) is_differentiated |= nt_is_differentiated(g->in[i]);
    if (is_differentiated) {
        differentiable_gradient(g);
        return;
    }
    nt_layout results[MASK + 1] = {0};
    for (int i = 0; i < MASK; i++) heads_inside(&results[i], &g->in_ports[i].layout);
    const nt_layout *mask = &g->in_ports[MASK].layout;
    if (g->needed[MASK]) nt_layout_init(&results[MASK], OP, mask->dtype, nt_layout_shape(mask));
    nt_apply((nt_invocation){.op = &nt_op_attention_backward,
                             .attrs = g->attrs,
                             .in = NT_LIST(g->in[QUERY], g->in[KEY], g->in[VALUE], g->in[MASK],
                                           g->out[OUTPUT], g->out[STATISTICS],
                                           aligned(g->output_gradients[OUTPUT])),
                             .out = g->input_gradients,
                             .out_count = MASK + 1,
                             .results = results});
}

const nt_op nt_op_attention = {.name = OP,
                               .inputs = "q k v mask?",
                               .outputs = "o statistics",
                               NT_ATTRS(nt_attention_attrs, causal),
                               .infer = infer,
                               .gradient = gradient,
                               .saved = {~0U, ~0U},
                               .constant_outputs = NT_BIT(STATISTICS),
                               .cost = cost,
                               .batch = batch,
                               NT_KERNELS(attention)};

typedef struct {
    nt_tensor *in[MASK + 1];
    nt_layout scores; /* [..., heads, queries, keys] */
    int64_t key_heads;
    nt_attention_attrs attrs;
} problem;

static int64_t heads_of(const nt_layout *x) { return x->ndim > 2 ? x->shape[x->ndim - 3] : 1; }

/* x, broadcast to the batch dimensions of the scores, as [batch, heads, rows, columns]. */
static nt_tensor *as_4d(const problem *p, nt_tensor *x, int64_t heads, int64_t rows,
                        int64_t columns) {
    nt_layout shape = p->scores;
    if (shape.ndim > 2) shape.shape[shape.ndim - 3] = heads;
    shape.shape[shape.ndim - 2] = rows;
    shape.shape[shape.ndim - 1] = columns;
    if (!nt_same_ints(nt_shape(x), nt_layout_shape(&shape)))
        x = nt_expand(x, nt_layout_shape(&shape));
    return shape.ndim == 4 ? x : nt_reshape(x, NT_SHAPE(-1, heads, rows, columns));
}

/* Zeros along the depth change no score. */
static nt_tensor *operand(const problem *p, int which, int64_t depth) {
    nt_tensor *x = p->in[which];
    const int64_t heads = which == QUERY ? heads_of(&p->scores) : p->key_heads;
    const int64_t rows = nt_size(x, -2), own = nt_size(x, -1);
    x = as_4d(p, x, heads, rows, own);
    if (own < depth)
        x = nt_cat(NT_LIST(x, nt_zeros(NT_SHAPE(nt_size(x, 0), heads, rows, depth - own),
                                       nt_options_of(x))),
                   3);
    return aligned(x);
}

static nt_tensor *fused(problem *p, int64_t depth) {
    nt_layout shape = p->scores;
    const int64_t queries = shape.shape[shape.ndim - 2], keys = shape.shape[shape.ndim - 1];
    nt_tensor *mask = p->in[MASK] ? as_4d(p, p->in[MASK], heads_of(&shape), queries, keys) : NULL;
    if (p->attrs.dropout_threshold)
        p->attrs.random = nt_next_random(NULL, nt_device_of(p->in[QUERY]));
    nt_tensor *out[OUTPUTS] = {0};
    nt_apply((nt_invocation){.op = &nt_op_attention,
                             .attrs = &p->attrs,
                             .in = NT_LIST(operand(p, QUERY, depth), operand(p, KEY, depth),
                                           operand(p, VALUE, depth), mask),
                             .out = out,
                             .out_count = OUTPUTS});
    const int64_t width = shape.shape[shape.ndim - 1] = nt_size(p->in[VALUE], -1);
    nt_tensor *result =
        width == depth ? out[OUTPUT] : nt_contiguous(nt_narrow(out[OUTPUT], 3, 0, width));
    return nt_reshape_result(result, nt_layout_shape(&shape));
}

static nt_tensor *widened(const problem *p, int which) {
    nt_tensor *x = nt_cast(p->in[which], nt_compute_dtype(nt_dtype_of(p->in[which])));
    const int64_t own = heads_of(&p->in[which]->layout), heads = heads_of(&p->scores);
    return own > 1 && own < heads ? nt_repeat_interleave(x, heads / own, -3) : x;
}

static nt_tensor *weights_of(const problem *p) {
    nt_tensor *scores = nt_matmul(nt_mul(widened(p, QUERY), nt_number(p->attrs.scale)),
                                  nt_transpose(widened(p, KEY), -1, -2));
    nt_tensor *mask = p->in[MASK], *never = nt_number(-(double)INFINITY);
    if (mask)
        scores =
            nt_dtype_of(mask) == NT_BOOL ? nt_where(mask, scores, never) : nt_add(scores, mask);
    if (p->attrs.causal) {
        const nt_options flags = {NT_BOOL, nt_device_of(scores)};
        scores =
            nt_where(nt_tril(nt_ones(NT_SHAPE(nt_size(scores, -2), nt_size(scores, -1)), flags), 0),
                     scores, never);
    }
    nt_tensor *blind = mask ? nt_all(nt_eq(scores, never), NT_INTS(-1), true) : NULL;
    nt_tensor *weights =
        nt_softmax(blind ? nt_masked_fill(scores, blind, nt_integer(0)) : scores, -1);
    return blind ? nt_masked_fill(weights, blind, nt_integer(0)) : weights;
}

static nt_tensor *plain(const problem *p, double dropout) {
    const nt_modes modes = nt_suspend_modes(nt_grad_enabled());
    nt_tensor *result = nt_matmul(nt_dropout(weights_of(p), dropout, true), widened(p, VALUE));
    nt_thread_modes = modes;
    return nt_cast(result, nt_dtype_of(p->in[QUERY]));
}

/* What the kernel's dropout multiplied each weight by. With equal scores and unit vectors as the
 * values, its result is those factors over the count of keys. */
static nt_tensor *dropout_factors(const problem *p) {
    const int64_t *shape = p->scores.shape, keys = shape[3];
    const int64_t depth = nt_min64(nt_round_up(keys, GRAIN), MAX_DEPTH);
    const nt_options floats = {NT_FLOAT32, nt_device_of(p->in[QUERY])};
    const nt_attention_attrs attrs = {.scale = 1,
                                      .dropout_threshold = p->attrs.dropout_threshold,
                                      .dropout_scale = 1,
                                      .random = p->attrs.random};
    nt_tensor *queries = nt_zeros(NT_SHAPE(shape[0], shape[1], shape[2], depth), floats);
    nt_tensor *factors = nt_empty(nt_layout_shape(&p->scores), floats);
    for (int64_t first = 0; first < keys && !nt_failed(); first += depth) {
        const nt_scope scope = nt_scope_begin();
        nt_tensor *units = nt_zeros(NT_SHAPE(shape[0], 1, keys, depth), floats),
                  *out[OUTPUTS] = {0};
        nt_fill_(nt_diagonal(units, -first, 2, 3), 1);
        nt_apply((nt_invocation){.op = &nt_op_attention,
                                 .attrs = &attrs,
                                 .in = NT_LIST(queries, units, units, NULL),
                                 .out = out,
                                 .out_count = OUTPUTS});
        const int64_t count = nt_min64(depth, keys - first);
        nt_copy_(nt_narrow(factors, 3, first, count),
                 nt_gt(nt_narrow(out[OUTPUT], 3, 0, count), nt_integer(0)), false);
        nt_scope_end(scope);
    }
    return nt_mul_(factors, nt_number(p->attrs.dropout_scale));
}

/* The gradient in ops that have gradients of their own. It keeps all the scores. */
static void differentiable_gradient(nt_gradient *g) {
    problem p = {.in = {g->in[QUERY], g->in[KEY], g->in[VALUE], g->in[MASK]},
                 .scores = g->in_ports[QUERY].layout,
                 .attrs = *(const nt_attention_attrs *)g->attrs};
    const nt_ints key = nt_layout_shape(&g->in_ports[KEY].layout);
    p.scores.shape[3] = key.items[2];
    nt_tensor *weights = weights_of(&p), **results = g->input_gradients;
    nt_tensor *dy = nt_cast(g->output_gradients[OUTPUT], nt_dtype_of(weights));
    nt_tensor *kept = p.attrs.dropout_threshold ? nt_mul(weights, dropout_factors(&p)) : weights;
    nt_tensor *terms = nt_mul(kept, nt_matmul(dy, nt_transpose(widened(&p, VALUE), -1, -2)));
    results[MASK] =
        nt_evaluate("t - w * sum", "t w sum",
                    NT_LIST(terms, weights, nt_sum(terms, NT_INTS(-1), true, NT_DTYPE_DEFAULT)));
    nt_tensor *scaled = nt_mul(results[MASK], nt_number(p.attrs.scale));
    if (g->needed[QUERY]) results[QUERY] = nt_matmul(scaled, widened(&p, KEY));
    if (g->needed[KEY]) results[KEY] = nt_matmul(nt_transpose(scaled, -1, -2), widened(&p, QUERY));
    if (g->needed[VALUE]) results[VALUE] = nt_matmul(nt_transpose(kept, -1, -2), dy);
    for (int i = KEY; i <= VALUE; i++)
        if (results[i] && nt_size(results[i], 1) != key.items[1])
            results[i] = nt_sum(nt_unflatten(results[i], 1, NT_SHAPE(key.items[1], -1)), NT_INTS(2),
                                false, NT_DTYPE_DEFAULT);
}

static bool find_shape(problem *p, bool grouped) {
    const nt_tensor *query = p->in[QUERY], *key = p->in[KEY], *value = p->in[VALUE];
    bool fits = nt_ndim(query) > 1 && nt_ndim(key) > 1 && nt_ndim(value) > 1 &&
                nt_size(query, -1) == nt_size(key, -1) && nt_size(key, -2) == nt_size(value, -2);
    const int64_t heads = heads_of(&query->layout);
    p->key_heads = heads_of(&key->layout) == 1 ? heads_of(&value->layout) : heads_of(&key->layout);
    grouped = grouped && p->key_heads > 0 && heads % p->key_heads == 0;
    for (int i = QUERY; fits && i <= VALUE; i++) {
        nt_layout batch = p->in[i]->layout;
        if (grouped && i != QUERY && batch.ndim > 2 && heads_of(&batch) == p->key_heads)
            batch.shape[batch.ndim - 3] = heads;
        else if (grouped && i != QUERY) fits = heads_of(&batch) == 1;
        fits = fits && nt_layout_broadcast(&p->scores, (nt_ints){batch.shape, batch.ndim - 2});
    }
    if (!fits)
        return nt_fail(NT_ERROR_SHAPE,
                       OP ": got query %s, key %s and value %s; pass [..., heads, queries, depth], "
                          "[..., heads, keys, depth] and [..., heads, keys, width]. For fewer key "
                          "heads, a divisor of the query's, set enable_gqa",
                       nt_shape_text(query).str, nt_shape_text(key).str, nt_shape_text(value).str);
    p->scores.shape[p->scores.ndim++] = nt_size(query, -2);
    p->scores.shape[p->scores.ndim++] = nt_size(key, -2);
    return !p->in[MASK] || nt_broadcasts_to(nt_shape(p->in[MASK]), nt_layout_shape(&p->scores)) ||
           nt_fail(NT_ERROR_SHAPE, OP ": got a mask %s, which does not broadcast to the scores %s",
                   nt_shape_text(p->in[MASK]).str, nt_ints_text(nt_layout_shape(&p->scores)).str);
}

static nt_tensor *attend(problem *p, const nt_attention_options *options) {
    for (int i = QUERY; i <= VALUE; i++) p->in[i] = nt_autocast_input(p->in[i], NT_AUTOCAST_LOWER);
    const nt_tensor *query = p->in[QUERY];
    if (nt_failed() || !nt_check_float(OP, "a query", query) ||
        !nt_check_same_dtype(OP, "a query", query, "a key", p->in[KEY]) ||
        !nt_check_same_dtype(OP, "a query", query, "a value", p->in[VALUE]) ||
        !find_shape(p, options->grouped) ||
        !nt_dropout_terms(OP, options->dropout, &p->attrs.dropout_threshold,
                          &p->attrs.dropout_scale))
        return NULL;
    /* A mask of another dtype is widened: in 16 bits, float32's lowest value would be -inf. */
    const nt_dtype mask_dtype = p->in[MASK] ? nt_dtype_of(p->in[MASK]) : NT_BOOL;
    if (mask_dtype != NT_BOOL && mask_dtype != query->layout.dtype &&
        nt_check_float(OP, "a mask that is not bool, but", p->in[MASK]))
        p->in[MASK] = nt_cast(p->in[MASK], nt_compute_dtype(query->layout.dtype));
    p->attrs.causal = options->causal;
    p->attrs.scale =
        options->has_scale ? options->scale : 1 / sqrt((double)nt_max64(nt_size(query, -1), 1));
    const int64_t depth =
        nt_round_up(nt_max64(nt_size(query, -1), nt_size(p->in[VALUE], -1)), GRAIN);
    const bool learns_mask = nt_grad_enabled() && nt_needs_grad(p->in[MASK]);
    const bool can_fuse = !options->decompose && query->layout.dtype != NT_FLOAT64 &&
                          depth <= MAX_DEPTH && nt_layout_count(&p->scores) && nt_numel(query) &&
                          nt_numel(p->in[VALUE]) && !(options->dropout > 0 && nt_is_in_vmap()) &&
                          !(learns_mask && options->causal);
    return can_fuse ? fused(p, depth) : plain(p, options->dropout);
}

nt_tensor *nt_scaled_dot_product_attention(nt_tensor *query, nt_tensor *key, nt_tensor *value,
                                           const nt_attention_options *options) {
    static const nt_attention_options defaults;
    if (!nt_inputs_ok(OP, query, key, value)) return NULL;
    if (!options) options = &defaults;
    const nt_scope scope = nt_scope_begin();
    problem p = {.in = {query, key, value, options->mask}};
    return nt_scope_end_keeping(scope, attend(&p, options));
}
