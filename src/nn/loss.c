#include "ops/ops.h"

/* Losses are computed in float32 at least, and of integers in a dtype where they do not wrap. */
static nt_tensor *widened(nt_tensor *x) {
    const nt_dtype dtype = nt_dtype_of(x);
    if (nt_dtype_is_half(dtype)) return nt_cast(x, NT_FLOAT32);
    return dtype == NT_UINT8 || dtype == NT_INT8 || dtype == NT_INT16 ? nt_cast(x, NT_INT32) : x;
}

/* Ends the scope, keeping the loss in its operands' 16-bit dtype unless autocast gave them that. */
static nt_tensor *finish(nt_scope scope, nt_tensor *loss, nt_tensors operands) {
    if (nt_is_complex(loss))
        nt_fail(NT_ERROR_UNSUPPORTED, "this loss takes no complex inputs; pass their view_as_real");
    const nt_dtype dtype = nt_failed() ? NT_DTYPE_DEFAULT : nt_result_type(operands);
    if (nt_dtype_is_half(dtype) && !nt_autocast_get(nt_device_of(loss).type).enabled)
        loss = nt_cast(loss, dtype);
    return nt_scope_end_keeping(scope, loss);
}

static nt_tensor *total(nt_tensor *x) { return nt_sum(x, NT_NO_INTS, false, NT_DTYPE_DEFAULT); }

nt_tensor *nt_reduce_loss(nt_tensor *losses, nt_reduction reduction) {
    if (!nt_inputs_ok("reduce_loss", losses)) return NULL;
    if (reduction == NT_REDUCTION_NONE) return nt_scope_hold(losses);
    if (reduction == NT_REDUCTION_SUM) return total(losses);
    return nt_mean(losses, NT_NO_INTS, false, NT_DTYPE_DEFAULT);
}

/* A loss that is one formula of the input x, the target t and a number k. */
static nt_tensor *formula_loss(const char *op, const char *formula, nt_tensor *input,
                               nt_tensor *target, double k, nt_reduction reduction) {
    if (!nt_inputs_ok(op, input, target)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *losses =
        nt_evaluate(formula, "x t k", NT_LIST(widened(input), widened(target), nt_number(k)));
    return finish(scope, nt_reduce_loss(losses, reduction), NT_LIST(input, target));
}

nt_tensor *nt_mse_loss(nt_tensor *input, nt_tensor *target, nt_reduction reduction) {
    return formula_loss("mse_loss", "square(x - t)", input, target, 0, reduction);
}

nt_tensor *nt_l1_loss(nt_tensor *input, nt_tensor *target, nt_reduction reduction) {
    return formula_loss("l1_loss", "abs(x - t)", input, target, 0, reduction);
}

nt_tensor *nt_smooth_l1_loss(nt_tensor *input, nt_tensor *target, double beta,
                             nt_reduction reduction) {
    if (!(beta >= 0))
        return nt_fail(NT_ERROR_RUNTIME, "smooth_l1_loss: got beta %g; pass 0 or more", beta);
    if (beta == 0) return nt_l1_loss(input, target, reduction);
    return formula_loss(
        "smooth_l1_loss",
        "abs(x - t) < k ? 0.5 * square(clamp(x - t, -k, k)) / k : abs(x - t) - 0.5 * k", input,
        target, beta, reduction);
}

nt_tensor *nt_huber_loss(nt_tensor *input, nt_tensor *target, double delta,
                         nt_reduction reduction) {
    if (!(delta > 0))
        return nt_fail(NT_ERROR_RUNTIME, "huber_loss: got delta %g; pass a positive one", delta);
    return formula_loss(
        "huber_loss",
        "abs(x - t) < k ? 0.5 * square(clamp(x - t, -k, k)) : k * (abs(x - t) - 0.5 * k)", input,
        target, delta, reduction);
}

nt_tensor *nt_kl_div(nt_tensor *input, nt_tensor *target, bool log_target, nt_reduction reduction) {
    /* A class of probability 0 adds nothing, even where the input is -infinity too. */
    const char *formula =
        log_target ? "exp(t) * (isinf(t) && t < 0 ? 0 : t - (exp(t) == 0 && isinf(x) ? 0 : x))"
                   : "t * (log(t == 0 ? 1 : t) - (t == 0 && isinf(x) ? 0 : x))";
    return formula_loss("kl_div", formula, input, target, 0, reduction);
}

static bool binary_inputs_ok(const char *op, nt_tensor *input, nt_tensor *target) {
    if (nt_inputs_ok(op, input, target) && !nt_same_shape(input, target))
        nt_fail(NT_ERROR_VALUE, "%s: got input %s and target %s; pass two of one shape", op,
                nt_shape_text(input).str, nt_shape_text(target).str);
    return !nt_failed();
}

static nt_tensor *weighted(nt_tensor *losses, nt_tensor *weight) {
    return weight ? nt_mul(losses, nt_expand(weight, nt_shape(losses))) : losses;
}

/* Logarithms stop at -100, as PyTorch's do, so that a sure and wrong answer has a finite loss. */
#define LOG_P "clamp_min(log(p), -100)"
#define LOG_NOT_P "clamp_min(log1p(-p), -100)"

/* Written out, since the chain rule through those logarithms gives 0 / 0 at p = 0 and p = 1. */
static void binary_cross_entropy_backward(void *context, nt_tensors output_gradients,
                                          nt_tensors saved, nt_tensor **input_gradients) {
    (void)context;
    if (!output_gradients.items[0]) return;
    const nt_tensors operands = NT_LIST(saved.items[0], saved.items[1], output_gradients.items[0]);
    input_gradients[0] =
        nt_evaluate("g * (p - t) / clamp_min(p * (1 - p), 1e-12)", "p t g", operands);
    input_gradients[1] = nt_evaluate("g * (" LOG_NOT_P " - " LOG_P ")", "p t g", operands);
}

static void check_probabilities(nt_tensor *x, const char *message) {
    nt_assert_all(nt_evaluate("p >= 0 && p <= 1", "p", NT_LIST(x)), message);
}

nt_tensor *nt_binary_cross_entropy(nt_tensor *input, nt_tensor *target, nt_tensor *weight,
                                   nt_reduction reduction) {
    if (!binary_inputs_ok("binary_cross_entropy", input, target)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_tensors inputs = NT_LIST(widened(input), widened(target));
    const bool grad_was_on = nt_set_grad_enabled(false);
    check_probabilities(input, "binary_cross_entropy: all elements of input should be between 0 "
                               "and 1; for logits, use binary_cross_entropy_with_logits");
    check_probabilities(target, "binary_cross_entropy: all elements of target should be between 0 "
                                "and 1; divide a mask of 0 and 255 by 255");
    nt_tensor *losses = nt_evaluate("(t - 1) * " LOG_NOT_P " - t * " LOG_P, "p t", inputs);
    nt_set_grad_enabled(grad_was_on);
    const nt_function function = {
        .name = "BinaryCrossEntropy", .backward = binary_cross_entropy_backward, .saved = inputs};
    const nt_tensors recorded = nt_record_function(&function, inputs, NT_LIST(losses));
    losses = nt_failed() ? NULL : recorded.items[0];
    return finish(scope, nt_reduce_loss(weighted(losses, weight), reduction),
                  NT_LIST(input, target));
}

nt_tensor *nt_binary_cross_entropy_with_logits(nt_tensor *input, nt_tensor *target,
                                               nt_tensor *weight, nt_tensor *pos_weight,
                                               nt_reduction reduction) {
    if (!binary_inputs_ok("binary_cross_entropy_with_logits", input, target)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *losses = nt_evaluate(
        "(t - 1) * logsigmoid(t == 1 && isinf(x) ? 0 : -x) - "
        "w * t * logsigmoid(t == 0 && isinf(x) ? 0 : x)",
        "x t w", NT_LIST(widened(input), widened(target), pos_weight ? pos_weight : nt_number(1)));
    return finish(scope, nt_reduce_loss(weighted(losses, weight), reduction),
                  NT_LIST(input, target));
}

/* What a classifier's loss needs of each target. All are shaped like the targets. */
typedef struct {
    nt_tensor *value;   /* the input at the target's class */
    nt_tensor *counted; /* bool: it is not ignored */
    nt_tensor *weight;  /* of its class; a number if all weigh the same */
} picks;

static int class_dim(const nt_tensor *input) { return nt_ndim(input) > 1; }

static bool classes_ok(const char *op, nt_tensor *input, nt_tensor *target, nt_tensor *weight) {
    if (!nt_inputs_ok(op, input, target)) return false;
    bool fits = nt_ndim(input) == nt_ndim(target) + 1;
    for (int dim = 0; fits && dim < nt_ndim(target); dim++)
        fits = nt_size(target, dim) == nt_size(input, dim ? dim + 1 : 0);
    /* PyTorch raises a ValueError only for a wrong batch size. */
    const bool same_batch =
        nt_ndim(input) > 1 && nt_ndim(target) && nt_size(input, 0) == nt_size(target, 0);
    if (!fits)
        nt_fail(
            same_batch ? NT_ERROR_SHAPE : NT_ERROR_VALUE,
            "%s: got input %s and target %s; pass them as [batch, classes, ...] and [batch, ...]",
            op, nt_shape_text(input).str, nt_shape_text(target).str);
    else if (nt_dtype_is_float(nt_dtype_of(target)))
        nt_fail(NT_ERROR_DTYPE, "%s: got a %s target; pass class numbers as int64", op,
                nt_dtype_name(nt_dtype_of(target)));
    else if (nt_ndim(weight) > 1 ||
             (nt_ndim(weight) == 1 && nt_numel(weight) != nt_size(input, class_dim(input))))
        nt_fail(NT_ERROR_SHAPE, "%s: got input %s and weights %s; pass one for each class", op,
                nt_shape_text(input).str, nt_shape_text(weight).str);
    return !nt_failed();
}

static picks pick(nt_tensor *input, nt_tensor *target, nt_tensor *weight, int64_t ignore_index) {
    const int dim = class_dim(input);
    nt_tensor *ids = nt_cast(target, NT_INT64), *counted = nt_ne(ids, nt_integer(ignore_index));
    ids = nt_mul(ids, counted);
    if (nt_ndim(weight) > 0)
        weight = nt_view(nt_index_select(weight, 0, nt_flatten(ids, 0, -1)), nt_shape(ids));
    return (picks){nt_squeeze(nt_gather(input, dim, nt_unsqueeze(ids, dim)), NT_INTS(dim)), counted,
                   weight ? weight : nt_number(1)};
}

/* The mean divides by the sum of `shares`. */
static nt_tensor *reduce_picks(nt_tensor *losses, nt_tensor *shares, nt_reduction reduction) {
    if (reduction != NT_REDUCTION_MEAN) return nt_reduce_loss(losses, reduction);
    return nt_div(total(losses), nt_sum(shares, NT_NO_INTS, false, nt_dtype_of(losses)));
}

nt_tensor *nt_nll_loss(nt_tensor *input, nt_tensor *target, nt_tensor *weight, int64_t ignore_index,
                       nt_reduction reduction) {
    if (!classes_ok("nll_loss", input, target, weight)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const picks p = pick(input, target, weight, ignore_index);
    nt_tensor *losses = nt_evaluate("counted ? -x * w : 0", "x w counted",
                                    NT_LIST(widened(p.value), p.weight, p.counted));
    nt_tensor *shares = weight ? nt_where(p.counted, p.weight, nt_integer(0)) : p.counted;
    return finish(scope, reduce_picks(losses, shares, reduction), NT_LIST(input));
}

nt_tensor *nt_focal_loss(nt_tensor *input, nt_tensor *target, nt_tensor *alpha, double gamma,
                         int64_t ignore_index, nt_reduction reduction) {
    if (!(gamma >= 0)) nt_fail(NT_ERROR_VALUE, "focal_loss: got gamma %g; pass 0 or more", gamma);
    if (!classes_ok("focal_loss", input, target, alpha)) return NULL;
    const nt_scope scope = nt_scope_begin();
    const picks p =
        pick(nt_log_softmax(widened(input), class_dim(input)), target, alpha, ignore_index);
    /* With gamma below 1, the power's slope at 0 would be infinite. */
    nt_tensor *losses =
        nt_evaluate("counted ? -x * w * clamp_min(-expm1(x), 1e-30) ** gamma : 0",
                    "x w counted gamma", NT_LIST(p.value, p.weight, p.counted, nt_number(gamma)));
    return finish(scope, reduce_picks(losses, p.counted, reduction), NT_LIST(input));
}
