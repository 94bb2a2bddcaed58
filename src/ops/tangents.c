/* The rules for forward mode. Any other op gets its tangents by transposing its gradient. */
#include "dispatch/attrs/elementwise.h"
#include "dispatch/attrs/reduce.h"
#include "dispatch/transforms.h"
#include "expr/builder.h"
#include "ops/ops.h"

static nt_tensor *apply_to(const nt_invocation *call, nt_tensor *const *in) {
    nt_layout result = call->results[0];
    return nt_apply_as(call->op, call->attrs, (nt_tensors){in, call->in.count}, &result);
}

static nt_tensor *plus(nt_tensor *sum, nt_tensor *term) { return sum ? nt_add(sum, term) : term; }

bool nt_tangents_of_linear(nt_tangents *t) {
    nt_tensor **in = nt_scope_alloc((size_t)t->call->in.count, sizeof(nt_tensor *));
    if (!in || t->writes_in_place) return false;
    for (int i = 0; i < t->call->in.count; i++) {
        nt_tensor *x = t->call->in.items[i];
        const bool is_index = !x || nt_kind_of(nt_dtype_of(x)) < NT_KIND_FLOAT;
        in[i] = t->in[i] ? t->in[i] : is_index ? x : nt_zeros_like(x);
    }
    t->out[0] = apply_to(t->call, in);
    return true;
}

bool nt_tangents_of_reduction(nt_tangents *t) {
    const nt_reduce_attrs *attrs = t->call->attrs;
    return attrs->kind == NT_REDUCE_SUM && nt_tangents_of_linear(t);
}

bool nt_tangents_of_product(nt_tangents *t) {
    enum { BIAS = 2, MOST_INPUTS = 4 };
    if ((!t->in[0] && !t->in[1]) || t->call->in.count > MOST_INPUTS) return false;
    for (int i = 0; i < BIAS; i++) {
        if (!t->in[i]) continue;
        nt_tensor *in[MOST_INPUTS] = {t->call->in.items[0], t->call->in.items[1]};
        in[i] = t->in[i];
        if (!t->out[0]) in[BIAS] = t->in[BIAS];
        t->out[0] = plus(t->out[0], apply_to(t->call, in));
    }
    return true;
}

/* A gradient is rounded to its input's dtype, so a narrower input than the result is widened. */
static const nt_expr *widened(const nt_expr *expr, nt_tensor **in, int which, nt_dtype dtype) {
    if (nt_promote_types(nt_dtype_of(in[which]), dtype) == nt_dtype_of(in[which])) return expr;
    in[which] = nt_cast(in[which], dtype);
    nt_builder builder;
    nt_builder_init(&builder, "tangent");
    int inputs[NT_EXPR_MAX_INPUTS], result;
    for (int i = 0; i < expr->input_count; i++)
        inputs[i] = nt_builder_input(&builder, nt_dtype_of(in[i]), NT_RANK_TENSOR);
    nt_builder_inline(&builder, expr, inputs, &result);
    return nt_builder_finish(&builder, &result, 1, NULL);
}

/* The Jacobian for each input is diagonal, so the gradient's formula gives the tangent too. */
bool nt_tangents_of_pointwise(nt_tangents *t) {
    const nt_invocation *call = t->call;
    const nt_dtype dtype = nt_dtype_of(call->out[0]);
    for (int i = 0; i < call->in.count; i++) {
        if (!t->in[i]) continue;
        nt_tensor *in[NT_EXPR_MAX_INPUTS], *terms[NT_EXPR_MAX_INPUTS] = {0};
        for (int k = 0; k < call->in.count; k++) in[k] = call->in.items[k];
        bool needed[NT_EXPR_MAX_INPUTS] = {0};
        needed[i] = true;
        const nt_pointwise_attrs attrs = {
            .expr = widened(nt_expr_among(call->op, call->attrs), in, i, dtype)};
        nt_tensor *tangent = nt_cast(t->in[i], dtype);
        if (nt_failed()) break;
        call->op->gradient(&(nt_gradient){.name = call->name,
                                          .attrs = &attrs,
                                          .in_count = call->in.count,
                                          .out_count = 1,
                                          .in = in,
                                          .out = call->out,
                                          .output_gradients = &tangent,
                                          .needed = needed,
                                          .input_gradients = terms});
        t->out[0] = plus(t->out[0], terms[i]);
    }
    return true;
}
