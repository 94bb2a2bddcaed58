#include "nn/sampler.h"

#include <float.h>

#include "ops/ops.h"

const nt_op nt_op_sample = {.name = "sample",
                            .inputs = "logits",
                            .outputs = "tokens columns scratch",
                            .attrs_bytes = sizeof(nt_sample_rule),
                            NT_KERNELS(sample)};

static bool sampling_ok(const nt_sampling *s) {
    if (s->temperature >= 0 && s->top_k >= 0 && s->top_p >= 0 && s->top_p <= 1) return true;
    return nt_fail(NT_ERROR_VALUE,
                   "sample: got temperature %g, top_k %lld and top_p %g; none may be negative, and "
                   "top_p is at most 1",
                   s->temperature, (long long)s->top_k, s->top_p);
}

nt_sampler nt_sampler_new(const nt_sampling *sampling, nt_ints logits_shape, nt_device device,
                          int64_t column, int64_t draws) {
    const int64_t rows = logits_shape.items[0], vocabulary = logits_shape.items[1];
    if (vocabulary < 1 || vocabulary > INT32_MAX / 2)
        nt_fail(NT_ERROR_SHAPE, "sample: got %lld logits a row; pass from 1 to %d",
                (long long)vocabulary, INT32_MAX / 2);
    if (nt_failed() || !sampling_ok(sampling)) return (nt_sampler){0};
    const nt_random_state random = sampling->temperature > 0
                                       ? nt_take_random(sampling->generator, device, draws)
                                       : (nt_random_state){0};
    const double top_p = sampling->top_p;
    const nt_options ids = {NT_INT64, device};
    return (nt_sampler){/* The cap keeps the noise finite. */
                        {.temperature = (float)fmin(sampling->temperature, 1e30),
                         .top_p = top_p > 0 && top_p < 1 ? fmaxf((float)top_p, FLT_MIN) : 0,
                         .top_k = sampling->top_k < vocabulary ? (uint32_t)sampling->top_k : 0,
                         .seed = random.seed,
                         .offset = random.offset - (uint64_t)column},
                        {[NT_SAMPLE_TOKENS] = nt_empty(NT_SHAPE(rows), ids),
                         [NT_SAMPLE_COLUMNS] = nt_full(NT_SHAPE(rows), nt_integer(column), ids),
                         [NT_SAMPLE_SCRATCH] = nt_zeros(NT_SHAPE(rows, NT_SAMPLE_SCRATCH_WORDS),
                                                        (nt_options){NT_INT32, device})}};
}

void nt_sampler_draw(const nt_sampler *sampler, nt_tensor *logits) {
    nt_sampler own = *sampler;
    logits = nt_to(logits, (nt_options){.dtype = NT_FLOAT32}, NT_CONTIGUOUS_FORMAT, false);
    nt_apply((nt_invocation){.op = &nt_op_sample,
                             .attrs = &own.rule,
                             .in = NT_LIST(logits),
                             .out = own.state,
                             .out_count = NT_SAMPLE_OUTPUTS});
}

bool nt_drawn_token_ok(int64_t token) {
    return token >= 0 ||
           nt_fail(NT_ERROR_RUNTIME, "sample: the logits hold NaN or infinity, or all are minus "
                                     "infinity; check the weights, or use a wider dtype");
}

static nt_tensor *draw_once(nt_tensor *logits, const nt_sampling *sampling) {
    const nt_device device = nt_device_of(logits);
    const nt_sampler sampler = nt_sampler_new(sampling, nt_shape(logits), device, 0, 1);
    nt_sampler_draw(&sampler, logits);
    nt_tensor *tokens = sampler.state[NT_SAMPLE_TOKENS];
    if (device.type != NT_DEVICE_META && nt_size(logits, 0) > 0)
        nt_drawn_token_ok(nt_item_integer(nt_amin(tokens, NT_NO_INTS, false)));
    return nt_unwritten(nt_unsqueeze(tokens, 1));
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
