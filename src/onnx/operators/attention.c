/* Attention, as the operator and as rewrite.c finds it, and rotary positions. */
#include <math.h>

#include "onnx/operator.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { AFTER_PRODUCT, AFTER_CAP, AFTER_MASK, AFTER_SOFTMAX };

/* [batch, length, heads * depth] -> [batch, heads, length, depth] */
static nt_tensor *by_head(nt_tensor *x, int64_t heads) {
    return nt_ndim(x) == 3 ? nt_transpose(nt_unflatten(x, 2, NT_SHAPE(heads, -1)), 1, 2) : x;
}

/* Undoes by_head, if it changed `original`. */
static nt_tensor *laid_out_like(nt_tensor *y, const nt_tensor *original) {
    return nt_ndim(original) == 3 ? nt_flatten(nt_transpose(y, 1, 2), 2, 3) : y;
}

static nt_tensor *never(void) { return nt_number(-(double)INFINITY); }

static nt_tensor *restricted(nt_tensor *mask, nt_tensor *allowed) {
    if (!mask) return allowed;
    return nt_dtype_of(mask) == NT_BOOL ? nt_logical_and(mask, allowed)
                                        : nt_where(allowed, mask, never());
}

/* The given mask, with all that the other inputs and the attributes hide. NULL if that is nothing.
 */
static nt_tensor *whole_mask(const nt_onnx_call *call, int64_t queries, int64_t keys, bool causal) {
    nt_tensor *mask = IN(MASK);
    if (mask && nt_size(mask, -1) < keys)
        mask = nt_pad(mask, NT_INTS(0, keys - nt_size(mask, -1)), NT_PAD_CONSTANT,
                      nt_dtype_of(mask) == NT_BOOL ? 0 : -(double)INFINITY);
    const int64_t left = INT("left_window_size", -1),
                  right = causal ? 0 : INT("right_window_size", -1);
    if (left < 0 && right < 0 && !IN(KEY_COUNTS)) return mask;
    const nt_options integers = {NT_INT64, call->device};
    nt_tensor *key_at = nt_arange(0, keys, 1, integers),
              *offset = nt_integer(nt_size(IN(PAST_KEY), 2));
    if (IN(KEY_COUNTS)) {
        nt_tensor *counts = nt_reshape(IN(KEY_COUNTS), NT_SHAPE(-1, 1, 1, 1));
        mask = restricted(mask, nt_lt(key_at, counts));
        offset = nt_sub(counts, nt_integer(queries));
    }
    nt_tensor *query_at = nt_add(nt_unsqueeze(nt_arange(0, queries, 1, integers), 1), offset);
    if (left >= 0) mask = restricted(mask, nt_le(nt_sub(query_at, key_at), nt_integer(left)));
    return right >= 0 ? restricted(mask, nt_le(nt_sub(key_at, query_at), nt_integer(right))) : mask;
}

/* For capped scores, or scores that are an output. */
static nt_tensor *step_by_step(nt_onnx_call *call, nt_tensor *query, nt_tensor *key,
                               nt_tensor *value, const nt_attention_options *options) {
    const nt_dtype dtype = nt_dtype_of(query), wide = nt_compute_dtype(dtype);
    const int64_t sharing = nt_size(query, 1) / nt_max64(nt_size(key, 1), 1);
    key = nt_repeat_interleave(nt_cast(key, wide), sharing, 1);
    value = nt_repeat_interleave(nt_cast(value, wide), sharing, 1);
    nt_tensor *stages[AFTER_SOFTMAX + 1], *cap = nt_number(REAL("softcap", 0)),
                                          *mask = options->mask;
    nt_tensor *x =
        nt_mul(nt_matmul(nt_cast(query, wide), nt_transpose(key, 2, 3)), nt_number(options->scale));
    stages[AFTER_PRODUCT] = x;
    stages[AFTER_CAP] = x = REAL("softcap", 0) > 0 ? nt_mul(nt_tanh(nt_div(x, cap)), cap) : x;
    stages[AFTER_MASK] = x = !mask                          ? x
                             : nt_dtype_of(mask) == NT_BOOL ? nt_where(mask, x, never())
                                                            : nt_add(x, mask);
    nt_tensor *blind = nt_all(nt_eq(x, never()), NT_INTS(-1), true);
    stages[AFTER_SOFTMAX] = x = nt_masked_fill(
        nt_softmax(nt_masked_fill(x, blind, nt_integer(0)), -1), blind, nt_integer(0));
    const int64_t shown = INT("qk_matmul_output_mode", 0);
    if (nt_onnx_require(shown >= 0 && shown <= AFTER_SOFTMAX,
                        "a qk_matmul_output_mode from 0 to 3"))
        call->out[3] = nt_cast(stages[shown], dtype);
    return nt_cast(nt_matmul(x, value), dtype);
}

static nt_tensor *attention(nt_onnx_call *call) {
    nt_tensor *query = by_head(IN(QUERY), INT("q_num_heads", 0));
    for (int i = KEY; i <= VALUE; i++) {
        nt_tensor *x = by_head(IN(i), INT("kv_num_heads", 0)), *past = IN(PAST_KEY + i - KEY);
        call->out[i] = past ? nt_cat(NT_LIST(past, x), 2) : x;
    }
    nt_tensor *key = call->out[KEY], *value = call->out[VALUE];
    const bool is_fused = !WANTS(3) && REAL("softcap", 0) <= 0, causal = INT("is_causal", 0);
    nt_attention_options options = {.causal =
                                        causal && is_fused && !IN(PAST_KEY) && !IN(KEY_COUNTS),
                                    .grouped = true,
                                    .has_scale = true,
                                    .scale = REAL("scale", 1 / sqrt((double)nt_size(query, 3)))};
    options.mask = whole_mask(call, nt_size(query, 2), nt_size(key, 2), causal && !options.causal);
    if (options.mask && nt_dtype_of(options.mask) != NT_BOOL &&
        !nt_dtype_is_float(nt_dtype_of(options.mask)))
        options.mask = nt_cast(options.mask, nt_dtype_of(query));
    return laid_out_like(is_fused ? nt_scaled_dot_product_attention(
                                        query, key, nt_cast(value, nt_dtype_of(query)), &options)
                                  : step_by_step(call, query, key, value, &options),
                         IN(QUERY));
}

/* The inputs of the joined nodes. The key is transposed, and the node has the softmax's axis. */
enum { QUERY_FACTOR = MASK + 1, KEY_FACTOR, FACTOR, DIVISOR };

static bool is_plain_attention(const nt_onnx_call *call) {
    const int ndim = nt_ndim(IN(QUERY));
    const int64_t axis = INT("axis", call->node->opset >= 13 ? -1 : 1);
    if (ndim < 3 || nt_ndim(IN(KEY)) != ndim || nt_ndim(IN(VALUE)) != ndim ||
        (axis != -1 && axis != ndim - 1) || !nt_dtype_is_float(nt_dtype_of(IN(QUERY))) ||
        nt_dtype_of(IN(MASK)) == NT_BOOL)
        return false;
    for (int i = QUERY_FACTOR; i <= DIVISOR; i++)
        if (IN(i) && (nt_ndim(IN(i)) > 0 || nt_device_of(IN(i)).type != NT_DEVICE_CPU))
            return false;
    nt_layout scores = nt_onnx_layout(IN(QUERY));
    scores.shape[ndim - 1] = nt_size(IN(KEY), -1);
    return !IN(MASK) || nt_broadcasts_to(nt_shape(IN(MASK)), nt_layout_shape(&scores));
}

static nt_tensor *times(nt_tensor *x, nt_tensor *factor) { return factor ? nt_mul(x, factor) : x; }

static nt_tensor *fused_attention(nt_onnx_call *call) {
    if (is_plain_attention(call)) {
        nt_attention_options options = {.mask = IN(MASK),
                                        .has_scale = true,
                                        .scale = IN(DIVISOR) ? 1 / nt_item(IN(DIVISOR)) : 1};
        for (int i = QUERY_FACTOR; i <= FACTOR; i++) options.scale *= IN(i) ? nt_item(IN(i)) : 1;
        return nt_scaled_dot_product_attention(IN(QUERY), nt_transpose(IN(KEY), -1, -2), IN(VALUE),
                                               &options);
    }
    nt_tensor *x = times(
        nt_matmul(times(IN(QUERY), IN(QUERY_FACTOR)), times(IN(KEY), IN(KEY_FACTOR))), IN(FACTOR));
    if (IN(DIVISOR)) x = nt_div(x, IN(DIVISOR));
    x = nt_onnx_softmax(call->node, IN(MASK) ? nt_add(x, IN(MASK)) : x, nt_softmax);
    return nt_matmul(call->node->op->variant ? nt_masked_fill(x, nt_isnan(x), nt_integer(0)) : x,
                     IN(VALUE));
}

const nt_onnx_operator nt_onnx_fused_attention[] = {
    OPERATOR(MatMul + Softmax + MatMul, fused_attention, "ttt|teeee", "axis"),
    OPERATOR(MatMul + Softmax + Where + MatMul, fused_attention, "ttt|teeee", "axis",
             .variant = true)};

static nt_tensor *rotary_embedding(nt_onnx_call *call) {
    nt_tensor *x = by_head(IN(0), INT("num_heads", 0)), *turns[2];
    const int64_t given = INT("rotary_embedding_dim", 0), depth = given ? given : nt_size(x, 3);
    for (int i = 0; i < 2; i++) {
        nt_tensor *table = IN(3) ? nt_embedding(IN(3), IN(1 + i), NT_NO_PADDING_INDEX) : IN(1 + i);
        turns[i] = nt_unsqueeze(nt_narrow(table, -1, 0, depth / 2), 1);
    }
    const int64_t pair_axis = INT("interleaved", 0) ? 4 : 3;
    nt_tensor *pairs = nt_unflatten(nt_narrow(x, 3, 0, depth), 3,
                                    pair_axis == 4 ? NT_SHAPE(-1, 2) : NT_SHAPE(2, -1));
    const nt_tensors operands =
        NT_LIST(nt_select(pairs, pair_axis, 0), nt_select(pairs, pair_axis, 1), turns[0], turns[1]);
    nt_tensor *y = nt_stack(NT_LIST(nt_evaluate("a * c - b * s", "a b c s", operands),
                                    nt_evaluate("a * s + b * c", "a b c s", operands)),
                            pair_axis);
    y = nt_flatten(y, 3, 4);
    if (depth < nt_size(x, 3)) y = nt_cat(NT_LIST(y, nt_slice(x, 3, depth, INT64_MAX, 1)), 3);
    return laid_out_like(y, IN(0));
}

const nt_onnx_operator nt_onnx_attention[] = {
    OPERATOR(
        Attention, attention, "ttt|sttt",
        "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision "
        "left_window_size right_window_size",
        .outputs = 4),
    OPERATOR(RotaryEmbedding, rotary_embedding, "tss|t",
             "interleaved num_heads rotary_embedding_dim"),
    {0}};
