/* Random draws, and dropout. */
#include <math.h>

#include "dispatch/attrs/elementwise.h"
#include "ops/ops.h"

static const nt_op random_op = {
    .name = "random", .id = NT_OP_RANDOM, .attrs_bytes = sizeof(nt_random_attrs)};

static nt_tensor *draw(const char *op, nt_tensor *x, nt_random_attrs attrs,
                       nt_generator *generator) {
    if (!nt_inputs_ok(op, x) || !nt_check_real(op, x)) return NULL;
    if (attrs.distribution != NT_DRAW_INTEGER && !nt_check_float(op, "a tensor", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    /* The copy knows strides, and what overwriting means to autograd. */
    const bool direct =
        nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT) && !(nt_grad_enabled() && nt_needs_grad(x));
    nt_tensor *out = direct ? x : nt_empty(nt_shape(x), nt_options_of(x));
    attrs.random = nt_next_random(generator, nt_device_of(x));
    nt_apply((nt_invocation){
        .op = &random_op, .name = op, .attrs = &attrs, .out = &out, .out_count = 1});
    if (!direct) nt_copy_(x, out, false);
    nt_scope_end(scope);
    return nt_failed() ? NULL : x;
}

nt_tensor *nt_uniform_(nt_tensor *x, double low, double high, nt_generator *generator) {
    if (!(low <= high) || !isfinite(high - low))
        return nt_fail(NT_ERROR_RUNTIME,
                       "uniform_: got the range from %g to %g; it must be finite and not descend",
                       low, high);
    return draw(
        "uniform_", x,
        (nt_random_attrs){.distribution = NT_DRAW_UNIFORM, .shift = low, .scale = high - low},
        generator);
}

nt_tensor *nt_normal_(nt_tensor *x, double mean, double std, nt_generator *generator) {
    if (!(std >= 0)) return nt_fail(NT_ERROR_RUNTIME, "normal_: got std %g; pass 0 or more", std);
    return draw("normal_", x,
                (nt_random_attrs){.distribution = NT_DRAW_NORMAL, .shift = mean, .scale = std},
                generator);
}

static bool holds(nt_dtype dtype, int64_t low, int64_t high) {
    const size_t bits = dtype == NT_BOOL ? 1 : 8 * nt_dtype_size(dtype);
    if (nt_kind_of(dtype) > NT_KIND_INTEGER || bits == 64) return true;
    const bool is_signed = dtype == NT_INT8 || dtype == NT_INT16 || dtype == NT_INT32;
    const int64_t least = is_signed ? -((int64_t)1 << (bits - 1)) : 0;
    return low >= least && high <= least + ((int64_t)1 << bits);
}

nt_tensor *nt_random_(nt_tensor *x, int64_t low, int64_t high, nt_generator *generator) {
    if (low >= high || (x && !holds(x->layout.dtype, low, high)))
        return nt_fail(
            NT_ERROR_RUNTIME,
            "random_: got the range from %lld up to %lld; it must not be empty, and must fit %s",
            (long long)low, (long long)high, nt_dtype_name(nt_dtype_of(x)));
    const nt_random_attrs attrs = {
        .distribution = NT_DRAW_INTEGER, .low = low, .span = (uint64_t)high - (uint64_t)low};
    return draw("random_", x, attrs, generator);
}

static nt_tensor *unit_draws_for(const nt_tensor *x, nt_generator *generator) {
    const nt_dtype dtype = nt_dtype_of(x) == NT_FLOAT64 ? NT_FLOAT64 : NT_FLOAT32;
    return nt_rand(nt_shape(x), (nt_options){dtype, nt_device_of(x)}, generator);
}

nt_tensor *nt_exponential_(nt_tensor *x, double rate, nt_generator *generator) {
    if (!nt_inputs_ok("exponential_", x) || !nt_check_float("exponential_", "a tensor", x))
        return NULL;
    if (!(rate > 0))
        return nt_fail(NT_ERROR_RUNTIME, "exponential_: got the rate %g; pass a positive one",
                       rate);
    const nt_scope scope = nt_scope_begin();
    /* A draw of 0 counts as half a step, since programs divide by the result. */
    nt_tensor *least = nt_number(x->layout.dtype == NT_FLOAT64 ? 0x1p-54 : 0x1p-25);
    nt_tensor *values = nt_evaluate("-log1p(-clamp_min(u, least)) / rate", "u least rate",
                                    NT_LIST(unit_draws_for(x, generator), least, nt_number(rate)));
    x = nt_copy_(x, values, false);
    nt_scope_end(scope);
    return x;
}

static bool probability_ok(const char *op, double p, nt_error_kind kind) {
    return (p >= 0 && p <= 1) ||
           nt_fail(kind, "%s: the probability has to be between 0 and 1, but got %g", op, p);
}

nt_tensor *nt_bernoulli_(nt_tensor *x, nt_tensor *probability, nt_generator *generator) {
    if (!nt_inputs_ok("bernoulli_", x, probability) ||
        (probability->is_number &&
         !probability_ok("bernoulli_", nt_item(probability), NT_ERROR_RUNTIME)))
        return NULL;
    const nt_scope scope = nt_scope_begin();
    x = nt_copy_(x, nt_lt(unit_draws_for(x, generator), probability), false);
    nt_scope_end(scope);
    return x;
}

nt_tensor *nt_rand(nt_ints shape, nt_options options, nt_generator *generator) {
    return nt_unwritten(nt_uniform_(nt_empty(shape, options), 0, 1, generator));
}

nt_tensor *nt_randn(nt_ints shape, nt_options options, nt_generator *generator) {
    return nt_unwritten(nt_normal_(nt_empty(shape, options), 0, 1, generator));
}

nt_tensor *nt_randint(int64_t low, int64_t high, nt_ints shape, nt_options options,
                      nt_generator *generator) {
    return nt_unwritten(
        nt_random_(nt_empty(shape, nt_options_resolve(options, NT_INT64)), low, high, generator));
}

nt_tensor *nt_randperm(int64_t count, nt_options options, nt_generator *generator) {
    const nt_scope scope = nt_scope_begin();
    options = nt_options_resolve(options, NT_INT64);
    nt_tensor *keys = nt_randint(0, INT64_MAX, NT_SHAPE(count),
                                 (nt_options){NT_INT64, options.device}, generator);
    return nt_scope_end_keeping(scope, nt_cast(nt_sort(keys, 0, false).indices, options.dtype));
}

/* For each draw, the first class whose running total passes it, by bisection. */
static nt_tensor *draw_with_replacement(nt_tensor *weights, int64_t samples,
                                        nt_generator *generator) {
    const int64_t classes = nt_size(weights, 1);
    nt_tensor *totals = nt_cumsum(weights, 1, NT_FLOAT64);
    nt_tensor *draws =
        nt_rand(NT_SHAPE(nt_size(weights, 0), samples), nt_options_of(totals), generator);
    draws = nt_mul(draws, nt_narrow(totals, 1, classes - 1, 1));
    nt_tensor *passed = nt_zeros(nt_shape(draws), (nt_options){NT_INT64, nt_device_of(weights)});
    int64_t step = 1;
    while (2 * step < classes) step *= 2;
    for (; step > 0; step /= 2) {
        nt_tensor *probe =
            nt_clamp_max(nt_add(passed, nt_integer(step - 1)), nt_integer(classes - 1));
        passed = nt_evaluate("total <= draw ? probe + 1 : passed", "total draw probe passed",
                             NT_LIST(nt_gather(totals, 1, probe), draws, probe, passed));
    }
    return nt_clamp_max(passed, nt_integer(classes - 1));
}

/* Each class runs a race of exponential length, at its weight as the rate. The first home win. */
static nt_tensor *draw_by_race(nt_tensor *weights, int64_t samples, nt_generator *generator) {
    const nt_options wide = {nt_compute_dtype(nt_dtype_of(weights)), nt_device_of(weights)};
    nt_tensor *speeds =
        nt_div(weights, nt_exponential_(nt_empty(nt_shape(weights), wide), 1, generator));
    return samples == 1 ? nt_argmax(speeds, NT_INTS(1), true)
                        : nt_topk(speeds, samples, 1, true).indices;
}

static void check_weights(nt_tensor *weights) {
    if (nt_device_of(weights).type == NT_DEVICE_META) return;
    nt_tensor *sound = nt_evaluate(
        "least >= 0 && most > 0 && isfinite(most)", "least most",
        NT_LIST(nt_amin(weights, NT_INTS(1), false), nt_amax(weights, NT_INTS(1), false)));
    if (nt_item(nt_all(sound, NT_NO_INTS, false)) == 0)
        nt_fail(NT_ERROR_RUNTIME, "multinomial: the probability tensor contains inf, nan or an "
                                  "element < 0, or a row of zeros alone");
}

nt_tensor *nt_multinomial(nt_tensor *weights, int64_t samples, bool replacement,
                          nt_generator *generator) {
    if (!nt_inputs_ok("multinomial", weights) || !nt_check_float("multinomial", "weights", weights))
        return NULL;
    const int ndim = weights->layout.ndim;
    if (ndim < 1 || ndim > 2 || samples < 1 || nt_size(weights, -1) < (replacement ? 1 : samples))
        return nt_fail(NT_ERROR_RUNTIME,
                       "multinomial: cannot draw %lld samples from weights %s; pass a vector or a "
                       "matrix, and without replacement no more samples than classes",
                       (long long)samples, nt_shape_text(weights).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *rows = ndim == 1 ? nt_unsqueeze(nt_detach(weights), 0) : nt_detach(weights);
    check_weights(rows);
    nt_tensor *drawn = replacement && samples > 1 ? draw_with_replacement(rows, samples, generator)
                                                  : draw_by_race(rows, samples, generator);
    return nt_scope_end_keeping(scope,
                                ndim == 1 ? nt_reshape_result(drawn, NT_SHAPE(samples)) : drawn);
}

bool nt_dropout_terms(const char *op, double p, uint32_t *threshold, double *scale) {
    if (!probability_ok(op, p, NT_ERROR_VALUE)) return false;
    *threshold = (uint32_t)lround(p * 65536);
    *scale = p < 1 ? 1 / (1 - p) : 0;
    return true;
}

static void dropout_gradient(nt_gradient *g);

static const nt_op dropout_op = {.name = "dropout",
                                 .id = NT_OP_DROPOUT,
                                 .attrs_bytes = sizeof(nt_dropout_attrs),
                                 .infer = nt_infer_like_first,
                                 .gradient = dropout_gradient};

/* The mask is not saved: the same seed and offset give it again. */
static void dropout_gradient(nt_gradient *g) {
    g->input_gradients[0] =
        nt_apply_one(&dropout_op, g->attrs, NT_LIST(nt_contiguous(g->output_gradients[0])));
}

nt_tensor *nt_dropout(nt_tensor *x, double p, bool training) {
    nt_dropout_attrs attrs = {0};
    if (!nt_inputs_ok("dropout", x) ||
        !nt_dropout_terms("dropout", p, &attrs.threshold, &attrs.scale))
        return NULL;
    if (!training || p == 0) return nt_scope_hold(x);
    if (!nt_check_float("dropout", "an input", x)) return NULL;
    const nt_scope scope = nt_scope_begin();
    attrs.random = nt_next_random(NULL, nt_device_of(x));
    return nt_scope_end_keeping(scope,
                                nt_apply_one(&dropout_op, &attrs, NT_LIST(nt_contiguous(x))));
}
