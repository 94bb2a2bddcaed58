/* LayerNorm and RMSNorm. */
#include "dispatch/attrs/norm.h"
#include "ops/ops.h"

enum { INPUTS = NT_NORM_BIAS + 1, OUTPUTS = NT_NORM_RSTD + 1 };

static bool infer(nt_invocation *call) {
    const nt_layout *x = &call->in.items[NT_NORM_X]->layout;
    const nt_ints rows = {x->shape, x->ndim - 1};
    const nt_dtype wide = nt_compute_dtype(x->dtype);
    if (!((const nt_norm_attrs *)call->attrs)->rms)
        nt_layout_init(&call->results[NT_NORM_MEAN], call->name, wide, rows);
    return nt_infer_like_first(call) &&
           nt_layout_init(&call->results[NT_NORM_RSTD], call->name, wide, rows);
}

static nt_tensor *forward_result(const nt_invocation *backward) {
    nt_tensor *const *in = backward->in.items, *y = in[NT_SAVED_X];
    if (in[NT_SAVED_MEAN]) y = nt_sub(y, nt_unsqueeze(in[NT_SAVED_MEAN], -1));
    y = nt_mul(y, nt_unsqueeze(in[NT_SAVED_RSTD], -1));
    if (in[NT_SAVED_WEIGHT]) y = nt_mul(y, in[NT_SAVED_WEIGHT]);
    if (backward->in.count > NT_SAVED_BIAS && in[NT_SAVED_BIAS]) y = nt_add(y, in[NT_SAVED_BIAS]);
    return nt_cast(y, nt_dtype_of(in[NT_SAVED_X]));
}

const nt_op nt_op_norm_backward = {.name = "norm_backward",
                                   .inputs = "dy x weight? mean? rstd bias?",
                                   .outputs = "dx? dweight? dbias?",
                                   NT_ATTRS(nt_norm_attrs, rms),
                                   .takes_prologue = true,
                                   .takes_epilogue = true,
                                   .forward_result = forward_result,
                                   NT_KERNELS(norm_backward)};

static nt_tensor *row_mean(nt_tensor *x) { return nt_mean(x, NT_INTS(-1), true, NT_DTYPE_DEFAULT); }

/* The gradient in ops that have gradients of their own. The backward pass sums over the rows. */
static void differentiable_gradient(nt_gradient *g) {
    const nt_norm_attrs *attrs = g->attrs;
    nt_tensor *x = nt_cast(g->in[NT_NORM_X], nt_compute_dtype(nt_dtype_of(g->in[NT_NORM_X])));
    nt_tensor *dy = nt_cast(g->output_gradients[NT_NORM_Y], nt_dtype_of(x));
    if (!attrs->rms) x = nt_sub(x, row_mean(x));
    nt_tensor *scale = nt_rsqrt(nt_add(row_mean(nt_square(x)), nt_number(attrs->eps)));
    nt_tensor *normalized = nt_mul(x, scale);
    g->input_gradients[NT_NORM_BIAS] = dy;
    g->input_gradients[NT_NORM_WEIGHT] = g->needed[NT_NORM_WEIGHT] ? nt_mul(dy, normalized) : NULL;
    if (g->in[NT_NORM_WEIGHT]) dy = nt_mul(dy, g->in[NT_NORM_WEIGHT]);
    nt_tensor *along = row_mean(nt_mul(dy, normalized));
    if (!attrs->rms) dy = nt_sub(dy, row_mean(dy));
    g->input_gradients[NT_NORM_X] = nt_mul(nt_sub(dy, nt_mul(normalized, along)), scale);
}

static void gradient(nt_gradient *g) {
    if (nt_grad_enabled()) {
        differentiable_gradient(g);
        return;
    }
    nt_layout results[INPUTS];
    for (int i = 0; i < INPUTS; i++) {
        results[i] = g->in_ports[i].layout;
        if (g->needed[i])
            nt_layout_init(&results[i], g->name, results[i].dtype,
                           nt_layout_shape(&g->in_ports[i].layout));
        else results[i].dtype = NT_DTYPE_DEFAULT;
    }
    nt_apply((nt_invocation){.op = &nt_op_norm_backward,
                             .attrs = g->attrs,
                             .in = NT_LIST(nt_contiguous(g->output_gradients[NT_NORM_Y]),
                                           g->in[NT_NORM_X], g->in[NT_NORM_WEIGHT],
                                           g->out[NT_NORM_MEAN], g->out[NT_NORM_RSTD]),
                             .out = g->input_gradients,
                             .out_count = INPUTS,
                             .results = results});
}

const nt_op nt_op_norm = {.name = "norm",
                          .inputs = "x weight? bias?",
                          .outputs = "y mean? rstd",
                          NT_ATTRS(nt_norm_attrs, rms, eps),
                          .autocast = NT_AUTOCAST_GPU_FLOAT32,
                          .infer = infer,
                          .batch = nt_batch_norm_of_rows,
                          .gradient = gradient,
                          .saved = {NT_BIT(NT_NORM_X) | NT_BIT(NT_NORM_WEIGHT),
                                    NT_BIT(NT_NORM_MEAN) | NT_BIT(NT_NORM_RSTD)},
                          .constant_outputs = NT_BIT(NT_NORM_MEAN) | NT_BIT(NT_NORM_RSTD),
                          .takes_prologue = true,
                          .takes_epilogue = true,
                          NT_KERNELS(norm)};

static bool shapes_ok(const char *op, const nt_tensor *x, nt_ints shape, const nt_tensor *weight,
                      const nt_tensor *bias) {
    const int leading = x->layout.ndim - shape.count;
    if (shape.count < 1 || leading < 0 ||
        !nt_same_ints(shape, (nt_ints){x->layout.shape + leading, shape.count}))
        return nt_fail(
            NT_ERROR_SHAPE,
            "%s: got normalized_shape %s for an input %s; it must be the input's last sizes", op,
            nt_ints_text(shape).str, nt_shape_text(x).str);
    const nt_tensor *wrong = weight && !nt_same_ints(shape, nt_shape(weight)) ? weight
                             : bias && !nt_same_ints(shape, nt_shape(bias))   ? bias
                                                                              : NULL;
    return !wrong ||
           nt_fail(NT_ERROR_SHAPE, "%s: got a %s %s; it must have the normalized_shape %s", op,
                   wrong == weight ? "weight" : "bias", nt_shape_text(wrong).str,
                   nt_ints_text(shape).str);
}

static nt_tensor *as_vector(nt_tensor *parameter, nt_dtype dtype) {
    if (!parameter) return NULL;
    return nt_flatten(nt_to(parameter, (nt_options){.dtype = dtype}, NT_CONTIGUOUS_FORMAT, false),
                      0, -1);
}

static nt_tensor *normalize(const char *op, nt_tensor *x, nt_ints shape, nt_tensor *weight,
                            nt_tensor *bias, nt_norm_attrs attrs) {
    if (!nt_inputs_ok(op, x) || !nt_check_float(op, "an input", x) ||
        !shapes_ok(op, x, shape, weight, bias))
        return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_dtype dtype = x->layout.dtype; /* of the parameters: x's, or else what x computes in */
    if ((weight && nt_dtype_of(weight) != dtype) || (bias && nt_dtype_of(bias) != dtype))
        dtype = nt_compute_dtype(dtype);
    nt_tensor *out[OUTPUTS] = {0};
    nt_apply((nt_invocation){.op = &nt_op_norm,
                             .name = op,
                             .attrs = &attrs,
                             .in = NT_LIST(nt_flatten(nt_contiguous(x), -shape.count, -1),
                                           as_vector(weight, dtype), as_vector(bias, dtype)),
                             .out = out,
                             .out_count = OUTPUTS});
    return nt_scope_end_keeping(scope, nt_reshape_result(out[NT_NORM_Y], nt_shape(x)));
}

nt_tensor *nt_layer_norm(nt_tensor *x, nt_ints shape, nt_tensor *weight, nt_tensor *bias,
                         double eps) {
    return normalize("layer_norm", x, shape, weight, bias, (nt_norm_attrs){false, eps});
}

nt_tensor *nt_rms_norm(nt_tensor *x, nt_ints shape, nt_tensor *weight, double eps) {
    return normalize("rms_norm", x, shape, weight, NULL, (nt_norm_attrs){true, eps});
}
