#include "nn/sampler.h"

#include <float.h>

#include "ops/ops.h"

const nt_op nt_op_sample = {.name = "sample",
                            .inputs = "logits rules",
                            .outputs = "outcomes scratch",
                            NT_ATTRS(nt_sample_attrs, filters, scores),
                            NT_KERNELS(sample)};

static bool sampling_ok(const nt_sampling *s) {
    if (s->temperature >= 0 && s->top_k >= 0 && s->top_p >= 0 && s->top_p <= 1 && s->min_p >= 0 &&
        s->min_p <= 1)
        return true;
    return nt_fail(NT_ERROR_VALUE,
                   "sample: got temperature %g, top_k %lld, top_p %g and min_p %g; none may be "
                   "negative, and the last two are at most 1",
                   s->temperature, (long long)s->top_k, s->top_p, s->min_p);
}

nt_sample_rule nt_sample_rule_for(const nt_sampling *sampling, int64_t vocabulary, nt_device device,
                                  int64_t draws) {
    if (vocabulary < 1 || vocabulary > INT32_MAX / 4)
        nt_fail(NT_ERROR_SHAPE, "sample: got %lld logits a row; pass from 1 to %d",
                (long long)vocabulary, INT32_MAX / 4);
    if (nt_failed() || !sampling_ok(sampling)) return (nt_sample_rule){0};
    const nt_random_state random = sampling->temperature > 0
                                       ? nt_take_random(sampling->generator, device, draws)
                                       : (nt_random_state){0};
    const double top_p = sampling->top_p;
    return (nt_sample_rule){
        .seed = random.seed,
        .offset = random.offset,
        .temperature = (float)fmin(sampling->temperature, 1e30), /* so that the noise is finite */
        .top_p = top_p > 0 && top_p < 1 ? fmaxf((float)top_p, FLT_MIN) : 0,
        .min_p = (float)sampling->min_p,
        .top_k = sampling->top_k < vocabulary ? (uint32_t)sampling->top_k : 0,
        .repetition_penalty = 1,
        .given = -1,
        .alternatives = -1};
}

nt_tensor *nt_sample_outcomes(int64_t rows, nt_device device) {
    return nt_zeros(NT_SHAPE(rows, NT_WORDS_OF(nt_sample_outcome)), (nt_options){NT_INT32, device});
}

nt_tensor *nt_sample_scratch_for(int64_t rows, nt_device device) {
    return nt_zeros(NT_SHAPE(rows, NT_WORDS_OF(nt_sample_scratch)), (nt_options){NT_INT32, device});
}

void nt_draw_tokens(nt_tensor *logits, nt_tensor *rules, nt_sample_attrs attrs, nt_tensor *outcomes,
                    nt_tensor *scratch) {
    const nt_dtype dtype = nt_dtype_is_half(nt_dtype_of(logits)) ? NT_DTYPE_DEFAULT : NT_FLOAT32;
    logits = nt_contiguous(dtype ? nt_cast(logits, dtype) : logits);
    nt_tensor *out[] = {[NT_SAMPLE_OUTCOMES] = outcomes, [NT_SAMPLE_SCRATCH] = scratch};
    nt_apply((nt_invocation){.op = &nt_op_sample,
                             .attrs = &attrs,
                             .in = NT_LIST(logits, rules),
                             .out = out,
                             .out_count = NT_COUNT_OF(out)});
}

void nt_fail_drawing(void) {
    nt_fail(NT_ERROR_RUNTIME, "sample: the logits hold NaN or infinity, or all are minus infinity; "
                              "check the weights, or use a wider dtype");
}

static nt_tensor *draw_once(nt_tensor *logits, const nt_sampling *sampling) {
    const nt_device device = nt_device_of(logits);
    const int64_t rows = nt_size(logits, 0);
    const nt_sample_rule rule = nt_sample_rule_for(sampling, nt_size(logits, 1), device, 1);
    nt_sample_rule *rules = nt_scope_alloc((size_t)rows + 1, sizeof rule);
    for (int64_t row = 0; rules && row < rows; row++) {
        rules[row] = rule;
        rules[row].stream = (uint32_t)row;
    }
    nt_tensor *outcomes = nt_sample_outcomes(rows, device);
    nt_draw_tokens(
        logits,
        nt_from_data(rules, NT_SHAPE(rows, NT_WORDS_OF(rule)), (nt_options){NT_INT32, device}),
        (nt_sample_attrs){.filters = nt_sample_filters(rule)}, outcomes,
        nt_sample_scratch_for(rows, device));
    nt_tensor *tokens = nt_cast(nt_narrow(outcomes, 1, 0, 1), NT_INT64);
    if (device.type != NT_DEVICE_META && rows > 0 &&
        nt_item_integer(nt_amin(tokens, NT_NO_INTS, false)) < 0)
        nt_fail_drawing();
    return tokens;
}

nt_tensor *nt_sample(nt_tensor *logits, const nt_sampling *sampling) {
    if (!nt_inputs_ok("sample", logits) || !sampling_ok(sampling)) return NULL;
    if (nt_ndim(logits) != 2)
        return nt_fail(NT_ERROR_SHAPE, "sample: got logits %s; pass them as [batch, vocabulary]",
                       nt_shape_text(logits).str);
    const nt_scope scope = nt_scope_begin();
    logits = nt_detach(logits);
    return nt_scope_end_keeping(scope, sampling->temperature == 0
                                           ? nt_argmax(logits, NT_INTS(-1), true)
                                           : draw_once(logits, sampling));
}
