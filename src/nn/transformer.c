/* The parts of a transformer that have no parameters, for the C decoder and Python's layers. */
#include "nn/transformer.h"

#include "novatorch/novatorch.h"

#define SINUSOID_BASE 10000.0 /* Vaswani et al., "Attention Is All You Need" */

#define TWO_PI 6.283185307179586

/* float32 [ceil(width / 2)]: the angle by which each pair turns from one position to the next. */
static nt_tensor *frequencies(int64_t width, const nt_rotary *r, nt_device device) {
    nt_tensor *plain = nt_evaluate("1 / base ** (i / width)", "i base width",
                                   NT_LIST(nt_arange(0, width, 2, (nt_options){NT_FLOAT32, device}),
                                           nt_number(r->base), nt_number((double)width)));
    if (r->factor == 0) return plain;
    nt_tensor *slow = nt_div(plain, nt_number(r->factor));
    if (r->original_length == 0) return slow;
    return nt_evaluate("lerp(slow, f, clamp((f * span - low) / (high - low), 0, 1))",
                       "f slow span low high",
                       NT_LIST(plain, slow, nt_number(r->original_length / TWO_PI),
                               nt_number(r->low_turns), nt_number(r->high_turns)));
}

static nt_tensor *angles_at(nt_tensor *positions, int64_t width, const nt_rotary *rotary) {
    return nt_mul(nt_unsqueeze(positions, -1), frequencies(width, rotary, nt_device_of(positions)));
}

nt_tensor *nt_sinusoidal_positions(int64_t length, int64_t width, nt_device device) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *positions = nt_arange(0, length, 1, (nt_options){.device = device});
    nt_tensor *angles = angles_at(positions, width, &(nt_rotary){.base = SINUSOID_BASE});
    nt_tensor *pairs = nt_stack(NT_LIST(nt_sin(angles), nt_cos(angles)), -1);
    return nt_scope_end_keeping(scope,
                                nt_contiguous(nt_narrow(nt_flatten(pairs, 1, 2), 1, 0, width)));
}

nt_rotation nt_rotation_at(nt_tensor *positions, int64_t depth, const nt_rotary *rotary) {
    if (depth % 2 != 0 || !(rotary->base > 0))
        nt_fail(NT_ERROR_SHAPE,
                "rope: got depth %lld and base %g; pass an even depth and a positive base",
                (long long)depth, rotary->base);
    nt_tensor *angles = angles_at(positions, depth, rotary);
    nt_tensor *cosines = nt_cos(angles), *sines = nt_sin(angles);
    const int dim = rotary->interleaved ? -1 : -2;
    return (nt_rotation){nt_stack(NT_LIST(cosines, sines), dim),
                         nt_stack(NT_LIST(nt_neg(sines), cosines), dim), dim};
}

nt_tensor *nt_rotate(nt_tensor *x, nt_rotation rotation) {
    const int dim = rotation.pair_dim;
    const int64_t half = nt_size(x, -1) / 2;
    nt_tensor *pairs = nt_unflatten(x, -1, dim == -1 ? NT_INTS(half, 2) : NT_INTS(2, half));
    nt_tensor *turned =
        nt_evaluate("u * from_u + v * from_v", "u v from_u from_v",
                    NT_LIST(nt_narrow(pairs, dim, 0, 1), nt_narrow(pairs, dim, 1, 1),
                            rotation.from_first, rotation.from_second));
    return nt_cast(nt_flatten(turned, -2, -1), nt_dtype_of(x));
}

nt_tensor *nt_rope(nt_tensor *x, const nt_rotary *rotary, int64_t offset) {
    if (!nt_inputs_ok("rope", x)) return NULL;
    if (nt_ndim(x) < 2)
        return nt_fail(NT_ERROR_SHAPE, "rope: got x %s; pass it as [..., length, depth]",
                       nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *positions =
        nt_arange(offset, offset + nt_size(x, -2), 1, (nt_options){.device = nt_device_of(x)});
    return nt_scope_end_keeping(scope,
                                nt_rotate(x, nt_rotation_at(positions, nt_size(x, -1), rotary)));
}

nt_tensor *nt_swiglu(nt_tensor *x) {
    if (!nt_inputs_ok("swiglu", x)) return NULL;
    if (nt_ndim(x) < 1 || nt_size(x, -1) % 2 != 0)
        return nt_fail(NT_ERROR_SHAPE, "swiglu: got x %s; pass one whose last size is even",
                       nt_shape_text(x).str);
    const nt_scope scope = nt_scope_begin();
    const int64_t half = nt_size(x, -1) / 2;
    const nt_tensors halves = nt_split_with_sizes(x, NT_INTS(half, half), -1);
    return nt_scope_end_keeping(scope, nt_evaluate("silu(gate) * up", "gate up", halves));
}

nt_tensor *nt_split_heads(nt_tensor *x, int64_t depth) {
    return nt_transpose(nt_unflatten(x, 2, NT_INTS(nt_size(x, 2) / depth, depth)), 1, 2);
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
    nt_attention_options settings = options ? *options : (nt_attention_options){0};
    settings.grouped = nt_size(key, 2) != nt_size(query, 2);
    const nt_scope scope = nt_scope_begin();
    nt_tensor *q = nt_split_heads(query, depth), *k = nt_split_heads(key, depth);
    if (rotary) {
        q = nt_rope(q, rotary, 0);
        k = nt_rope(k, rotary, 0);
    }
    nt_tensor *mixed =
        nt_scaled_dot_product_attention(q, k, nt_split_heads(value, depth), &settings);
    return nt_scope_end_keeping(scope, nt_flatten(nt_transpose(mixed, 1, 2), 2, 3));
}

nt_tensor *nt_self_attention(nt_tensor *qkv, int64_t heads, int64_t kv_heads,
                             const nt_rotary *rotary, const nt_attention_options *options) {
    if (!nt_inputs_ok("self_attention", qkv)) return NULL;
    if (nt_ndim(qkv) != 3 || heads < 1 || kv_heads < 1 || nt_size(qkv, 2) % (heads + 2 * kv_heads))
        return nt_fail(NT_ERROR_SHAPE,
                       "self_attention: got qkv %s for %lld heads and %lld key heads; pass it as "
                       "[batch, length, (heads + 2 * kv_heads) * depth]",
                       nt_shape_text(qkv).str, (long long)heads, (long long)kv_heads);
    const int64_t depth = nt_size(qkv, 2) / (heads + 2 * kv_heads);
    const nt_scope scope = nt_scope_begin();
    const nt_tensors parts =
        nt_split_with_sizes(qkv, NT_INTS(heads * depth, kv_heads * depth, kv_heads * depth), 2);
    nt_tensor *y = nt_failed() ? NULL
                               : nt_multi_head_attention(parts.items[0], parts.items[1],
                                                         parts.items[2], heads, rotary, options);
    return nt_scope_end_keeping(scope, y);
}
