#include "llm/cache.h"

#include <stdlib.h>

#include "base/compiler.h"
#include "nn/decoder.h"
#include "novatorch/novatorch.h"

/* What all layers of one pass share. */
typedef struct {
    const nt_kv_cache *cache;
    int64_t column;
    nt_rotation rotation;
    nt_attention_options options;
} pass_state;

static void destroy(void *object) {
    nt_kv_cache *cache = object;
    void *held[] = {cache->decoder,
                    cache->entries,
                    cache->padding,
                    cache->positions,
                    cache->is_token,
                    cache->rotation.from_first,
                    cache->rotation.from_second};
    for (int i = 0; i < NT_COUNT_OF(held); i++) nt_release(held[i]);
    free(cache);
}

static void prepare(nt_kv_cache *cache, nt_ints padding, int64_t capacity) {
    const nt_decoder_config *c = nt_decoder_config_of(cache->decoder);
    const nt_options options = nt_decoder_options(cache->decoder), ids = {NT_INT64, options.device};
    const int64_t rows = padding.count, depth = c->d_model / c->num_heads;
    cache->padding = nt_retain(nt_from_data(padding.items, NT_SHAPE(rows), ids));
    nt_tensor *positions = nt_unsqueeze(nt_arange(0, capacity, 1, ids), 0);
    bool any_padding = false;
    for (int row = 0; row < rows; row++) any_padding |= padding.items[row] > 0;
    if (any_padding) {
        nt_tensor *first = nt_unsqueeze(cache->padding, 1);
        cache->is_token =
            nt_retain(nt_view(nt_ge(positions, first), NT_SHAPE(rows, 1, 1, capacity)));
        /* A row that has ended is carried along, and must stay within the table of positions. */
        positions =
            nt_clamp(nt_sub(positions, first), nt_integer(0), nt_integer(c->max_seq_len - 1));
    }
    cache->positions = nt_retain(positions);
    cache->entries = nt_retain(
        nt_empty(NT_SHAPE(c->num_layers, rows, 2 * c->num_kv_heads, capacity, depth), options));
    if (c->positions != NT_POSITIONS_ROTARY) return;
    const nt_rotation exact = nt_rotation_at(nt_unsqueeze(positions, 1), depth, &c->rotary);
    cache->rotation =
        (nt_rotation){nt_retain(nt_cast(exact.from_first, options.dtype)),
                      nt_retain(nt_cast(exact.from_second, options.dtype)), exact.pair_dim};
}

nt_kv_cache *nt_kv_cache_new(nt_decoder *decoder, nt_ints padding, int64_t capacity) {
    nt_kv_cache *cache = nt_failed() ? NULL : nt_object_new(sizeof *cache, destroy);
    if (!cache) return NULL;
    cache->decoder = nt_retain(decoder);
    const nt_scope scope = nt_scope_begin();
    if (nt_scope_adopt(cache)) prepare(cache, padding, capacity);
    return nt_scope_end_keeping(scope, cache);
}

/* The heads that share a key are as good as more queries for it, and so it is read once. */
static nt_tensor *attend_to_cache(nt_tensor *query, nt_tensor *keys, nt_tensor *values,
                                  const nt_attention_options *options) {
    const int64_t rows = nt_size(query, 0);
    if (nt_size(query, 2) == 1) {
        query = nt_reshape(query, NT_SHAPE(rows, nt_size(keys, 1), -1, nt_size(query, 3)));
        return nt_reshape(nt_scaled_dot_product_attention(query, keys, values, options),
                          NT_SHAPE(rows, 1, -1));
    }
    return nt_flatten(
        nt_transpose(nt_scaled_dot_product_attention(query, keys, values, options), 1, 2), 2, 3);
}

static nt_tensor *attend(void *context, int layer, nt_tensor *qkv) {
    const pass_state *now = context;
    const nt_decoder_config *c = nt_decoder_config_of(now->cache->decoder);
    const int64_t heads = c->num_heads, kv_heads = c->num_kv_heads;
    const int64_t length = nt_size(qkv, 1);
    nt_tensor *all = nt_split_heads(qkv, c->d_model / heads);
    nt_tensor *known =
        nt_narrow(nt_select(now->cache->entries, 0, layer), 2, 0, now->column + length);
    nt_tensor *fresh = nt_narrow(known, 2, now->column, length);
    nt_copy_(fresh, nt_narrow(all, 1, heads, 2 * kv_heads), false);
    if (now->rotation.from_first) {
        all = nt_rotate(nt_narrow(all, 1, 0, heads + kv_heads), now->rotation);
        nt_copy_(nt_narrow(fresh, 1, 0, kv_heads), nt_narrow(all, 1, heads, kv_heads), false);
    }
    return attend_to_cache(nt_narrow(all, 1, 0, heads), nt_narrow(known, 1, 0, kv_heads),
                           nt_narrow(known, 1, kv_heads, kv_heads), &now->options);
}

static pass_state plan_pass(const nt_kv_cache *cache, int64_t column, int64_t length) {
    pass_state now = {cache, column, cache->rotation, {.causal = length > 1, .grouped = true}};
    if (cache->rotation.from_first) {
        now.rotation.from_first = nt_narrow(cache->rotation.from_first, 2, column, length);
        now.rotation.from_second = nt_narrow(cache->rotation.from_second, 2, column, length);
    }
    if (!cache->is_token) return now;
    now.options.mask = nt_narrow(cache->is_token, 3, 0, column + length);
    if (now.options.causal)
        now.options.mask = nt_tril(
            nt_expand(now.options.mask, NT_SHAPE(nt_size(cache->entries, 1), 1, length, length)),
            0);
    now.options.causal = false;
    return now;
}

nt_tensor *nt_kv_cache_extend(const nt_kv_cache *cache, nt_tensor *tokens, int64_t column) {
    const int64_t length = nt_size(tokens, 1);
    const nt_scope scope = nt_scope_begin();
    pass_state now = plan_pass(cache, column, length);
    const nt_decoder_pass pass = {.last_only = true,
                                  .positions = nt_narrow(cache->positions, 1, column, length),
                                  .attend = attend,
                                  .context = &now};
    return nt_scope_end_keeping(scope, nt_decoder_run(cache->decoder, tokens, &pass));
}
