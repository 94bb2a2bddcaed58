/* Cross-entropy. With class numbers it reads the logits as they are, and saves two values a row. */
#include "dispatch/attrs/softmax.h"
#include "ops/ops.h"

enum { OUTPUTS = NT_LOSS_STATISTICS + 1 };

static bool infer(nt_invocation *call) {
    const nt_layout *x = &call->in.items[NT_LOSS_X]->layout;
    const nt_dtype wide = nt_compute_dtype(x->dtype);
    return nt_layout_init(&call->results[NT_LOSS_VALUES], call->name, wide,
                          NT_SHAPE(x->shape[0])) &&
           nt_layout_init(&call->results[NT_LOSS_STATISTICS], call->name, wide,
                          NT_SHAPE(x->shape[0], 2));
}

static nt_tensor *gradient_of(const void *attrs, nt_tensor *dloss, nt_tensor *x, nt_tensor *targets,
                              nt_tensor *statistics) {
    nt_layout result;
    nt_layout_init(&result, "cross_entropy", nt_dtype_of(x), nt_shape(x));
    return nt_apply_as(&nt_op_cross_entropy_backward, attrs, NT_LIST(dloss, x, targets, statistics),
                       &result);
}

/* Fills `loss`, and returns the gradient. */
static nt_tensor *in_two_passes(const nt_invocation *call, nt_tensor *dloss, nt_tensor *x,
                                nt_tensor *targets, nt_tensor *loss) {
    nt_tensor *out[OUTPUTS] = {loss};
    nt_apply((nt_invocation){.op = &nt_op_cross_entropy,
                             .attrs = call->attrs,
                             .in = NT_LIST(x, targets),
                             .out = out,
                             .out_count = OUTPUTS});
    return gradient_of(call->attrs, dloss, x, targets, out[NT_LOSS_STATISTICS]);
}

static void decompose_backward(const nt_invocation *call) {
    nt_tensor *const *in = call->in.items;
    nt_convert_into(call->out[0], in_two_passes(call, in[NT_LOSS_DLOSS], in[NT_LOSS_SAVED_X],
                                                in[NT_LOSS_SAVED_TARGETS], call->out[1]));
}

const nt_op nt_op_cross_entropy_backward = {
    .name = "cross_entropy_backward",
    .inputs = "dloss x targets statistics?",
    .outputs = "dx loss?",
    NT_ATTRS(nt_cross_entropy_attrs, ignore_index, label_smoothing),
    .may_coincide = {NT_BIT(NT_LOSS_SAVED_X), NT_BIT(0)},
    NT_KERNELS(cross_entropy_backward),
    .decompose = decompose_backward};

/* Any scale keeps the contract. With one other than 1, a step that leaves it out goes wrong. */
static void decompose_linear(const nt_invocation *call) {
    nt_tensor *const *in = call->in.items, *scale = nt_fill_(call->out[2], 2);
    nt_tensor *logits = nt_linear(in[0], nt_transpose(in[1], 0, 1), in[2]);
    nt_convert_into(call->out[0],
                    in_two_passes(call, nt_reciprocal(scale), logits, in[3], call->out[1]));
}

static void linear_cost(const nt_call *call, nt_cost *cost) {
    cost->flops = 2 * (double)nt_array_count(call->in) * (double)call->in[1].shape[1];
}

const nt_op nt_op_linear_cross_entropy = {.name = "linear_cross_entropy",
                                          .inputs = "a b bias? targets",
                                          .outputs = "excess loss scale",
                                          NT_ATTRS(nt_cross_entropy_attrs, ignore_index),
                                          NT_CUDA_KERNEL(linear_cross_entropy),
                                          .decompose = decompose_linear,
                                          .cost = linear_cost};

/* The gradient in ops that have gradients of their own. */
static nt_tensor *differentiable_gradient(const nt_gradient *g) {
    const nt_cross_entropy_attrs *attrs = g->attrs;
    nt_tensor *logits = g->in[NT_LOSS_X], *targets = nt_unsqueeze(g->in[NT_LOSS_TARGETS], 1);
    nt_tensor *classes = nt_arange(0, nt_size(logits, 1), 1, nt_options_of(targets));
    const nt_tensors operands = NT_LIST(
        nt_softmax(nt_cast(logits, nt_compute_dtype(nt_dtype_of(logits))), -1),
        nt_unsqueeze(g->output_gradients[NT_LOSS_VALUES], 1), nt_eq(classes, targets),
        nt_eq(targets, nt_integer(attrs->ignore_index)), nt_number(1 - attrs->label_smoothing),
        nt_number(attrs->label_smoothing / (double)nt_size(logits, 1)));
    return nt_evaluate("ignored ? 0 : dy * ((is_target ? p - peak : p) - spread)",
                       "p dy is_target ignored peak spread", operands);
}

static void gradient(nt_gradient *g) {
    if (nt_grad_enabled()) {
        g->input_gradients[NT_LOSS_X] = differentiable_gradient(g);
        return;
    }
    g->input_gradients[NT_LOSS_X] =
        gradient_of(g->attrs, g->output_gradients[NT_LOSS_VALUES], g->in[NT_LOSS_X],
                    g->in[NT_LOSS_TARGETS], g->out[NT_LOSS_STATISTICS]);
}

const nt_op nt_op_cross_entropy = {
    .name = "cross_entropy",
    .inputs = "x targets",
    .outputs = "loss statistics",
    NT_ATTRS(nt_cross_entropy_attrs, ignore_index, label_smoothing),
    .infer = infer,
    .batch = nt_batch_rows,
    .gradient = gradient,
    .saved = {NT_BIT(NT_LOSS_X) | NT_BIT(NT_LOSS_TARGETS), NT_BIT(NT_LOSS_STATISTICS)},
    .constant_outputs = NT_BIT(NT_LOSS_STATISTICS),
    .checks_values = true,
    NT_KERNELS(cross_entropy)};

static nt_tensor *row_losses(nt_tensor *rows, nt_tensor *targets, nt_cross_entropy_attrs attrs) {
    nt_tensor *out[OUTPUTS] = {0};
    const nt_invocation call = {.op = &nt_op_cross_entropy,
                                .attrs = &attrs,
                                .in = NT_LIST(rows, targets),
                                .out = out,
                                .out_count = OUTPUTS};
    return nt_apply(call) ? out[NT_LOSS_VALUES] : NULL;
}

static nt_tensor *sum_of(nt_tensor *x, nt_ints dims) {
    return nt_sum(x, dims, false, NT_DTYPE_DEFAULT);
}

static nt_tensor *wide_log_softmax(nt_tensor *rows) {
    return nt_log_softmax(nt_cast(rows, nt_compute_dtype(nt_dtype_of(rows))), -1);
}

/* The loss of each row. `*shares` gets what each counts for in the mean. */
static nt_tensor *by_class(nt_tensor *rows, nt_tensor *targets,
                           const nt_cross_entropy_options *options, nt_tensor **shares) {
    const double smoothing = options->label_smoothing;
    nt_tensor *weight = options->weight;
    nt_tensor *losses = row_losses(
        rows, targets, (nt_cross_entropy_attrs){options->ignore_index, weight ? 0 : smoothing});
    if (!weight && options->reduction != NT_REDUCTION_MEAN) return losses;
    nt_tensor *counted = *shares = nt_ne(targets, nt_integer(options->ignore_index));
    if (!weight) return losses;
    *shares = nt_mul(nt_index_select(weight, 0, nt_mul(targets, counted)), counted);
    losses = nt_mul(losses, *shares);
    if (smoothing == 0) return losses;
    nt_tensor *spread = sum_of(nt_mul(wide_log_softmax(rows), weight), NT_INTS(1));
    return nt_evaluate(
        "(1 - s) * loss - (counted ? s / classes * spread : 0)", "loss counted spread s classes",
        NT_LIST(losses, counted, spread, nt_number(smoothing), nt_integer(nt_size(rows, 1))));
}

static nt_tensor *by_probability(nt_tensor *rows, nt_tensor *targets,
                                 const nt_cross_entropy_options *options) {
    /* A class that is masked by -inf, and has no share of the target, adds nothing. */
    nt_tensor *terms = nt_evaluate(
        "-(isinf(z) && t == 0 && s == 0 ? 0 : z) * w * (t * (1 - s) + s / classes)",
        "z t w s classes",
        NT_LIST(wide_log_softmax(rows), targets, options->weight ? options->weight : nt_integer(1),
                nt_number(options->label_smoothing), nt_integer(nt_size(rows, 1))));
    return sum_of(terms, NT_INTS(1));
}

/* `items` is the logits' shape without the classes. */
static bool arguments_ok(const nt_tensor *logits, const nt_tensor *targets,
                         const nt_cross_entropy_options *options, nt_ints items, int64_t classes) {
    if (!(options->label_smoothing >= 0 && options->label_smoothing <= 1))
        return nt_fail(NT_ERROR_RUNTIME,
                       "cross_entropy: label_smoothing must be between 0 and 1, but got %g",
                       options->label_smoothing);
    if (options->weight && !nt_same_ints(nt_shape(options->weight), NT_SHAPE(classes)))
        return nt_fail(NT_ERROR_SHAPE,
                       "cross_entropy: got a weight %s for %lld classes; pass one for each",
                       nt_shape_text(options->weight).str, (long long)classes);
    if (nt_same_shape(targets, logits) && nt_dtype_is_float(targets->layout.dtype)) return true;
    if (!nt_same_ints(nt_shape(targets), items) &&
        !(logits->layout.ndim == 1 && nt_numel(targets) == 1))
        return nt_fail(NT_ERROR_VALUE,
                       "cross_entropy: got logits %s and targets %s; pass the logits as [batch, "
                       "classes, ...], and the targets as class numbers %s or as probabilities "
                       "shaped like the logits",
                       nt_shape_text(logits).str, nt_shape_text(targets).str,
                       nt_ints_text(items).str);
    return nt_kind_of(targets->layout.dtype) == NT_KIND_INTEGER ||
           nt_fail(NT_ERROR_DTYPE,
                   "cross_entropy: got class numbers of %s; pass int64, for instance with .long()",
                   nt_dtype_name(targets->layout.dtype));
}

static nt_tensor *as_rows(nt_tensor *x, int class_dim, int64_t count) {
    if (x->layout.ndim != 2)
        x = nt_reshape(nt_movedim(x, class_dim, -1), NT_SHAPE(count, nt_size(x, class_dim)));
    return nt_contiguous(x);
}

nt_tensor *nt_cross_entropy(nt_tensor *logits, nt_tensor *targets,
                            const nt_cross_entropy_options *options) {
    const nt_cross_entropy_options chosen = options ? *options : NT_CROSS_ENTROPY_DEFAULTS;
    if (!nt_inputs_ok("cross_entropy", logits, targets) ||
        !nt_check_float("cross_entropy", "logits", logits))
        return NULL;
    const int class_dim = logits->layout.ndim > 1;
    if (!logits->layout.ndim || !logits->layout.shape[class_dim])
        return nt_fail(NT_ERROR_SHAPE, "cross_entropy: got logits %s, which have no classes",
                       nt_shape_text(logits).str);
    nt_layout items = logits->layout;
    nt_layout_remove_dim(&items, class_dim);
    if (!arguments_ok(logits, targets, &chosen, nt_layout_shape(&items),
                      nt_size(logits, class_dim)))
        return NULL;

    const nt_scope scope = nt_scope_begin();
    const int64_t count = nt_layout_count(&items);
    nt_tensor *rows = as_rows(logits, class_dim, count), *shares = NULL, *loss;
    if (nt_dtype_is_float(targets->layout.dtype)) {
        loss = by_probability(rows, as_rows(targets, class_dim, count), &chosen);
    } else {
        nt_tensor *classes =
            nt_to(targets, (nt_options){.dtype = NT_INT64}, NT_CONTIGUOUS_FORMAT, false);
        loss = by_class(rows, nt_flatten(classes, 0, -1), &chosen, &shares);
    }
    if (chosen.reduction == NT_REDUCTION_NONE)
        loss = nt_reshape_result(loss, nt_layout_shape(&items));
    else loss = sum_of(loss, NT_NO_INTS);
    if (chosen.reduction == NT_REDUCTION_MEAN)
        loss = nt_div(loss, shares ? sum_of(shares, NT_NO_INTS) : nt_integer(count));
    const bool stays_wide = nt_autocast_widens(logits, NT_AUTOCAST_FLOAT32);
    return nt_scope_end_keeping(scope,
                                nt_cast(loss, stays_wide ? NT_FLOAT32 : logits->layout.dtype));
}
