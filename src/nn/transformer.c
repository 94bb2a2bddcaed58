/* The parts of a transformer that have no parameters, for the C decoder and Python's layers. */
#include "nn/transformer.h"

#include <math.h>

#include "novatorch/novatorch.h"

#define SINUSOID_BASE 10000.0 /* Vaswani et al., "Attention Is All You Need" */

#define TWO_PI 6.283185307179586

/* The index of the pair that turns so many times over the original length. */
static double pair_that_turns(double turns, int64_t width, const nt_rotary *r) {
    return (double)width * log(r->original_length / (turns * TWO_PI)) / (2 * log(r->base));
}

/* Peng et al., "YaRN: Efficient Context Window Extension of Large Language Models" */
static nt_tensor *blend_by_yarn(nt_tensor *plain, nt_tensor *slow, int64_t width,
                                const nt_rotary *r) {
    double first = pair_that_turns(r->high_turns, width, r);
    double last = pair_that_turns(r->low_turns, width, r);
    first = fmax(r->yarn_truncates ? floor(first) : first, 0);
    last = fmin(r->yarn_truncates ? ceil(last) : last, (double)width - 1);
    return nt_evaluate("lerp(f, slow, clamp((i - first) / span, 0, 1))", "f slow i first span",
                       NT_LIST(plain, slow, nt_arange(0, nt_numel(plain), 1, nt_options_of(plain)),
                               nt_number(first), nt_number(last == first ? 1e-3 : last - first)));
}

nt_tensor *nt_rotary_frequencies(int64_t width, const nt_rotary *r, bool is_long,
                                 nt_device device) {
    nt_tensor *plain = nt_evaluate("1 / base ** (i / width)", "i base width",
                                   NT_LIST(nt_arange(0, width, 2, (nt_options){NT_FLOAT32, device}),
                                           nt_number(r->base), nt_number((double)width)));
    if (nt_long_text_length(r))
        return nt_div(plain, nt_from_data(r->pair_factors[is_long], NT_SHAPE(width / 2),
                                          (nt_options){NT_FLOAT32, device}));
    if (r->factor == 0) return plain;
    nt_tensor *slow = nt_div(plain, nt_number(r->factor));
    if (r->original_length == 0) return slow;
    if (r->magnitude != 0) return blend_by_yarn(plain, slow, width, r);
    return nt_evaluate("lerp(slow, f, clamp((f * span - low) / (high - low), 0, 1))",
                       "f slow span low high",
                       NT_LIST(plain, slow, nt_number(r->original_length / TWO_PI),
                               nt_number(r->low_turns), nt_number(r->high_turns)));
}

static nt_tensor *angles_at(nt_tensor *positions, int64_t width, const nt_rotary *rotary,
                            bool is_long) {
    return nt_mul(nt_unsqueeze(positions, -1),
                  nt_rotary_frequencies(width, rotary, is_long, nt_device_of(positions)));
}

nt_tensor *nt_sinusoidal_positions(int64_t length, int64_t width, nt_device device) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *positions = nt_arange(0, length, 1, (nt_options){.device = device});
    nt_tensor *angles = angles_at(positions, width, &(nt_rotary){.base = SINUSOID_BASE}, false);
    nt_tensor *pairs = nt_stack(NT_LIST(nt_sin(angles), nt_cos(angles)), -1);
    return nt_scope_end_keeping(scope,
                                nt_contiguous(nt_narrow(nt_flatten(pairs, 1, 2), 1, 0, width)));
}

bool nt_rotary_ok(int64_t depth, const nt_rotary *rotary) {
    const bool is_part = rotary->fraction >= 0 && rotary->fraction <= 1;
    const int64_t width = is_part ? nt_turned_width(depth, rotary) : 1;
    if (nt_long_text_length(rotary) && width / 2 > NT_MAX_ROTARY_PAIRS)
        return nt_fail(NT_ERROR_SHAPE, "rope: LongRoPE takes at most %d pairs",
                       NT_MAX_ROTARY_PAIRS);
    return (width % 2 == 0 && rotary->base > 0) ||
           nt_fail(
               NT_ERROR_SHAPE,
               "rope: got depth %lld and base %g; pass a positive base, and turn an even number "
               "of features",
               (long long)depth, rotary->base);
}

/* Both results of a pair come from one formula, by broadcasting the columns of its matrix. */
static nt_tensor *rotate(nt_tensor *x, nt_tensor *positions, const nt_rotary *rotary,
                         bool is_long) {
    nt_tensor *angles = angles_at(positions, nt_size(x, -1), rotary, is_long);
    nt_tensor *cosines = nt_cos(angles), *sines = nt_sin(angles);
    if (rotary->magnitude != 0) {
        cosines = nt_mul(cosines, nt_number(rotary->magnitude));
        sines = nt_mul(sines, nt_number(rotary->magnitude));
    }
    const int dim = rotary->interleaved ? -1 : -2;
    nt_tensor *from_first = nt_stack(NT_LIST(cosines, sines), dim);
    nt_tensor *from_second = nt_stack(NT_LIST(nt_neg(sines), cosines), dim);
    const int64_t half = nt_size(x, -1) / 2;
    nt_tensor *pairs = nt_unflatten(x, -1, dim == -1 ? NT_INTS(half, 2) : NT_INTS(2, half));
    nt_tensor *turned = nt_evaluate(
        "u * from_u + v * from_v", "u v from_u from_v",
        NT_LIST(nt_narrow(pairs, dim, 0, 1), nt_narrow(pairs, dim, 1, 1), from_first, from_second));
    return nt_cast(nt_flatten(turned, -2, -1), nt_dtype_of(x));
}

nt_tensor *nt_rope(nt_tensor *x, const nt_rotary *rotary, int64_t offset) {
    if (!nt_inputs_ok("rope", x)) return NULL;
    if (nt_ndim(x) < 2)
        return nt_fail(NT_ERROR_SHAPE, "rope: got x %s; pass it as [..., length, depth]",
                       nt_shape_text(x).str);
    if (!nt_rotary_ok(nt_size(x, -1), rotary)) return NULL;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *positions =
        nt_arange(offset, offset + nt_size(x, -2), 1, (nt_options){.device = nt_device_of(x)});
    const int64_t depth = nt_size(x, -1), width = nt_turned_width(depth, rotary);
    const bool is_long = offset + nt_size(x, -2) > nt_long_text_length(rotary);
    if (width == depth) return nt_scope_end_keeping(scope, rotate(x, positions, rotary, is_long));
    nt_tensor *turned = rotate(nt_narrow(x, -1, 0, width), positions, rotary, is_long);
    return nt_scope_end_keeping(
        scope, nt_cat(NT_LIST(turned, nt_narrow(x, -1, width, depth - width)), -1));
}

nt_tensor *nt_gated(const char *op, nt_tensor *x, const char *formula) {
    if (!nt_inputs_ok(op, x)) return NULL;
    if (nt_ndim(x) < 1 || nt_size(x, -1) % 2 != 0)
        return nt_fail(NT_ERROR_SHAPE, "%s: got x %s; pass one whose last size is even", op,
                       nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    const int64_t half = nt_size(x, -1) / 2;
    const nt_tensors halves = nt_split_with_sizes(x, NT_INTS(half, half), -1);
    return nt_scope_end_keeping(scope, nt_evaluate(formula, "gate up", halves));
}

nt_tensor *nt_swiglu(nt_tensor *x) { return nt_gated("swiglu", x, "silu(gate) * up"); }

nt_tensor *nt_soft_cap(nt_tensor *x, double cap) {
    return cap == 0 ? x : nt_evaluate("cap * tanh(x / cap)", "x cap", NT_LIST(x, nt_number(cap)));
}

/* [batch, length, heads * depth] -> [batch, heads, length, depth] */
static nt_tensor *split_heads(nt_tensor *x, int64_t depth) {
    return nt_transpose(nt_unflatten(x, 2, NT_INTS(nt_size(x, 2) / depth, depth)), 1, 2);
}

/* The mask, which may be NULL, with only the keys from `behind` before each query to `ahead` after
 * it left. */
static nt_tensor *banded(nt_tensor *mask, nt_tensor *q, int64_t behind, int64_t ahead) {
    const int64_t length = nt_size(q, 2);
    nt_tensor *all = nt_ones(NT_SHAPE(length, length), (nt_options){NT_BOOL, nt_device_of(q)});
    nt_tensor *band = nt_triu(nt_tril(all, ahead), -behind);
    if (!mask) return band;
    return nt_dtype_of(mask) == NT_BOOL ? nt_logical_and(mask, band)
                                        : nt_where(band, mask, nt_number(-HUGE_VAL));
}

static nt_tensor *attend_with_cap(nt_tensor *q, nt_tensor *k, nt_tensor *v,
                                  const nt_attention_options *options, double cap) {
    const double scale = options->has_scale ? options->scale : 1 / sqrt((double)nt_size(q, 3));
    nt_tensor *groups = nt_unflatten(q, 1, NT_INTS(nt_size(k, 1), -1));
    nt_tensor *scores = nt_flatten(nt_matmul(groups, nt_unsqueeze(nt_transpose(k, 2, 3), 2)), 1, 2);
    scores = nt_soft_cap(nt_mul(nt_cast(scores, nt_promote_types(nt_dtype_of(scores), NT_FLOAT32)),
                                nt_number(scale)),
                         cap);
    if (options->mask && nt_dtype_of(options->mask) == NT_BOOL)
        scores = nt_where(options->mask, scores, nt_number(-HUGE_VAL));
    else if (options->mask) scores = nt_add(scores, options->mask);
    nt_tensor *weights =
        nt_dropout(nt_cast(nt_softmax(scores, -1), nt_dtype_of(v)), options->dropout, true);
    weights = nt_unflatten(weights, 1, NT_INTS(nt_size(k, 1), -1));
    return nt_flatten(nt_matmul(weights, nt_unsqueeze(v, 2)), 1, 2);
}

static nt_tensor *attend(nt_tensor *query, nt_tensor *key, nt_tensor *value, int64_t depth,
                         const nt_attention_design *design, const nt_attention_options *options) {
    nt_attention_options settings = options ? *options : (nt_attention_options){0};
    settings.grouped = nt_size(key, 2) != nt_size(query, 2);
    if (design->scale != 0) settings.has_scale = true, settings.scale = design->scale;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *q = split_heads(query, depth), *k = split_heads(key, depth);
    if (design->rotary) {
        q = nt_rope(q, design->rotary, 0);
        k = nt_rope(k, design->rotary, 0);
    }
    const int64_t length = nt_size(query, 1), window = design->window ? design->window : length;
    if (window < length || design->softcap != 0) {
        settings.mask = banded(settings.mask, q, window - 1, settings.causal ? 0 : length);
        settings.causal = false;
    }
    nt_tensor *v = split_heads(value, depth);
    nt_tensor *mixed = design->softcap != 0 ? attend_with_cap(q, k, v, &settings, design->softcap)
                                            : nt_scaled_dot_product_attention(q, k, v, &settings);
    return nt_scope_end_keeping(scope, nt_flatten(nt_transpose(mixed, 1, 2), 2, 3));
}

nt_tensor *nt_multi_head_attention(nt_tensor *query, nt_tensor *key, nt_tensor *value,
                                   int64_t heads, const nt_rotary *rotary,
                                   const nt_attention_options *options) {
    if (!nt_inputs_ok("multi_head_attention", query, key, value)) return NULL;
    const int64_t depth = nt_ndim(query) == 3 && heads > 0 ? nt_size(query, 2) / heads : 0;
    if (depth == 0 || depth * heads != nt_size(query, 2) || nt_ndim(key) != 3 ||
        nt_size(key, 2) % depth != 0 || !nt_same_shape(key, value))
        return nt_fail(NT_ERROR_SHAPE,
                       "multi_head_attention: got query %s, key %s and value %s for %lld heads; "
                       "pass each as [batch, length, heads * depth]",
                       nt_shape_text(query).str, nt_shape_text(key).str, nt_shape_text(value).str,
                       (long long)heads);
    return attend(query, key, value, depth, &(nt_attention_design){.rotary = rotary}, options);
}

int64_t nt_depth_of_qkv(nt_tensor *qkv, const nt_attention_design *design) {
    if (!nt_inputs_ok("self_attention", qkv)) return 0;
    const int64_t heads = design->heads, kv_heads = design->kv_heads;
    if (nt_ndim(qkv) != 3 || heads < 1 || kv_heads < 1 || heads % kv_heads != 0 ||
        nt_size(qkv, 2) == 0 || nt_size(qkv, 2) % (heads + 2 * kv_heads))
        nt_fail(NT_ERROR_SHAPE,
                "self_attention: got qkv %s for %lld heads and %lld key heads; pass it as "
                "[batch, length, (heads + 2 * kv_heads) * depth]",
                nt_shape_text(qkv).str, (long long)heads, (long long)kv_heads);
    if (design->window < 0 || !(design->softcap >= 0) || !(design->scale >= 0))
        nt_fail(NT_ERROR_VALUE,
                "self_attention: got window %lld, scale %g and soft cap %g; none may be negative",
                (long long)design->window, design->scale, design->softcap);
    return nt_failed() ? 0 : nt_size(qkv, 2) / (heads + 2 * kv_heads);
}

nt_tensor *nt_decoder_attention(nt_tensor *qkv, const nt_attention_design *design,
                                const nt_attention_options *options) {
    const int64_t depth = nt_depth_of_qkv(qkv, design), kv_width = design->kv_heads * depth;
    if (depth == 0) return NULL;
    const nt_scope scope = nt_scope_begin();
    const nt_tensors parts =
        nt_split_with_sizes(qkv, NT_INTS(design->heads * depth, kv_width, kv_width), 2);
    if (nt_failed()) return nt_scope_end_keeping(scope, NULL);
    return nt_scope_end_keeping(
        scope, attend(parts.items[0], parts.items[1], parts.items[2], depth, design, options));
}

nt_tensor *nt_self_attention(nt_tensor *qkv, int64_t heads, int64_t kv_heads,
                             const nt_rotary *rotary, const nt_attention_options *options) {
    const nt_attention_design design = {.heads = heads, .kv_heads = kv_heads, .rotary = rotary};
    return nt_decoder_attention(qkv, &design, options);
}
