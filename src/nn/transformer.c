/* The parts of a transformer that have no parameters, for the C decoder and Python's layers. */
#include <math.h>

#include "novatorch/novatorch.h"

#define SINUSOID_BASE 10000.0 /* Vaswani et al., "Attention Is All You Need" */

/* float32 [length, ceil(width / 2)]: position * base^(-2i / width). */
static nt_tensor *position_angles(int64_t offset, int64_t length, int64_t width, double base,
                                  nt_device device) {
    const nt_options options = {NT_FLOAT32, device};
    nt_tensor *positions = nt_unsqueeze(nt_arange(offset, offset + length, 1, options), 1);
    return nt_evaluate("position * (1 / base ** (i / width))", "position i base width",
                       NT_LIST(positions, nt_arange(0, width, 2, options), nt_number(base),
                               nt_number((double)width)));
}

static nt_tensor *interleave(nt_tensor *even, nt_tensor *odd) {
    return nt_flatten(nt_stack(NT_LIST(even, odd), -1), -2, -1);
}

nt_tensor *nt_sinusoidal_positions(int64_t length, int64_t width, nt_device device) {
    const nt_scope scope = nt_scope_begin();
    nt_tensor *angles = position_angles(0, length, width, SINUSOID_BASE, device);
    nt_tensor *table = nt_narrow(interleave(nt_sin(angles), nt_cos(angles)), 1, 0, width);
    return nt_scope_end_keeping(scope, nt_contiguous(table));
}

nt_tensor *nt_rope(nt_tensor *x, double base, int64_t offset, bool interleaved) {
    if (!nt_inputs_ok("rope", x)) return NULL;
    if (nt_ndim(x) < 2 || nt_size(x, -1) % 2 != 0 || !(base > 0))
        return nt_fail(NT_ERROR_SHAPE,
                       "rope: got x %s and base %g; pass x as [..., length, depth] with an even "
                       "depth, and a positive base",
                       nt_shape_text(x).str, base);
    const int64_t depth = nt_size(x, -1), half = depth / 2;
    const nt_scope scope = nt_scope_begin();
    nt_tensor *angles = position_angles(offset, nt_size(x, -2), depth, base, nt_device_of(x));
    const nt_tensors operands =
        NT_LIST(interleaved ? nt_slice(x, -1, 0, depth, 2) : nt_narrow(x, -1, 0, half),
                interleaved ? nt_slice(x, -1, 1, depth, 2) : nt_narrow(x, -1, half, half),
                nt_cos(angles), nt_sin(angles));
    nt_tensor *first = nt_evaluate("u * c - v * s", "u v c s", operands);
    nt_tensor *second = nt_evaluate("v * c + u * s", "u v c s", operands);
    nt_tensor *y = interleaved ? interleave(first, second) : nt_cat(NT_LIST(first, second), -1);
    return nt_scope_end_keeping(scope, nt_cast(y, nt_dtype_of(x)));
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

/* [batch, length, heads * depth] -> [batch, heads, length, depth] */
static nt_tensor *split_heads(nt_tensor *x, int64_t depth) {
    return nt_transpose(nt_unflatten(x, 2, NT_INTS(nt_size(x, 2) / depth, depth)), 1, 2);
}

nt_tensor *nt_multi_head_attention(nt_tensor *query, nt_tensor *key, nt_tensor *value,
                                   int64_t heads, double rope_base,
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
    nt_tensor *q = split_heads(query, depth), *k = split_heads(key, depth);
    if (rope_base != 0) {
        q = nt_rope(q, rope_base, 0, false);
        k = nt_rope(k, rope_base, 0, false);
    }
    nt_tensor *mixed = nt_scaled_dot_product_attention(q, k, split_heads(value, depth), &settings);
    return nt_scope_end_keeping(scope, nt_flatten(nt_transpose(mixed, 1, 2), 2, 3));
}

nt_tensor *nt_self_attention(nt_tensor *qkv, int64_t heads, int64_t kv_heads, double rope_base,
                             const nt_attention_options *options) {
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
                                                         parts.items[2], heads, rope_base, options);
    return nt_scope_end_keeping(scope, y);
}
