#include "llm/cache.h"

#include <string.h>

#include "nn/transformer.h"
#include "ops/ops.h"

/* With more key heads than this in a step, they fill the GPU without being split. */
#define MOST_SPLIT_HEADS 256

#define ATTENTION_INPUTS "qkv tokens pages frequencies? query_norm? key_norm?"
#define ATTENTION_ATTRS \
    NT_ATTRS(nt_paged_attention_attrs, heads, kv_heads, depth, window, singles, interleaved)

const nt_op nt_op_cache_append = {.name = "cache_append",
                                  .inputs = ATTENTION_INPUTS,
                                  .outputs = "queries cache",
                                  ATTENTION_ATTRS,
                                  NT_KERNELS(cache_append)};
const nt_op nt_op_paged_attention = {.name = "paged_attention",
                                     .inputs = ATTENTION_INPUTS " cache",
                                     .outputs = "result",
                                     ATTENTION_ATTRS,
                                     NT_KERNELS(paged_attention)};
const nt_op nt_op_decode_attention = {.name = "decode_attention",
                                      .inputs = ATTENTION_INPUTS,
                                      .outputs = "result cache scratch",
                                      ATTENTION_ATTRS,
                                      NT_CUDA_KERNEL(decode_attention)};

bool nt_can_cache(const nt_decoder_config *config, nt_options options) {
    return nt_head_dim_of(config) <= NT_DECODE_MAX_DEPTH &&
           (options.dtype == NT_FLOAT32 || nt_dtype_is_half(options.dtype));
}

size_t nt_page_bytes(const nt_decoder_config *c, nt_dtype dtype) {
    const int64_t heads = c->num_layers * 2 * c->num_kv_heads;
    return (size_t)(heads * NT_PAGE_TOKENS * NT_PADDED_DEPTH(nt_head_dim_of(c))) *
           nt_dtype_size(dtype);
}

void nt_kv_cache_init(nt_kv_cache *cache, const nt_decoder_config *c, nt_options options,
                      int64_t pages, int64_t max_length, int64_t max_rows) {
    cache->depth = nt_head_dim_of(c);
    cache->max_length = max_length;
    const int64_t padded = NT_PADDED_DEPTH(cache->depth);
    cache->entries = nt_retain(nt_empty(
        NT_SHAPE(c->num_layers, pages + 1, 2 * c->num_kv_heads, NT_PAGE_TOKENS * padded), options));
    if (options.device.type != NT_DEVICE_CUDA) return;
    const int64_t rows = nt_min64(max_rows, MOST_SPLIT_HEADS / c->num_kv_heads);
    cache->scratch =
        nt_retain(nt_zeros(NT_SHAPE(rows * c->num_heads * NT_ATTEND_SCRATCH_WORDS(padded)),
                           (nt_options){NT_INT32, options.device}));
}

void nt_kv_cache_free(nt_kv_cache *cache) {
    nt_release(cache->entries);
    nt_release(cache->scratch);
    nt_map_clear(&cache->frequencies, nt_release);
}

/* They are made on the host, since a kernel may read them before the preceding one has ended. */
static nt_tensor *frequencies_for(nt_kv_cache *cache, const nt_rotary *r) {
    if (!r || !nt_rotary_ok(cache->depth, r)) return NULL;
    struct {
        double numbers[8];
        float pair_factors[2][NT_MAX_ROTARY_PAIRS];
    } key = {.numbers = {r->base, r->factor, r->low_turns, r->high_turns, r->original_length,
                         r->magnitude, r->yarn_truncates, r->fraction}};
    memcpy(key.pair_factors, r->pair_factors, sizeof key.pair_factors);
    nt_tensor *known = nt_map_get(&cache->frequencies, &key, sizeof key);
    if (known) return known;
    const int64_t width = nt_turned_width(cache->depth, r);
    nt_tensor *made = nt_stack(NT_LIST(nt_rotary_frequencies(width, r, false, NT_CPU),
                                       nt_rotary_frequencies(width, r, true, NT_CPU)),
                               0);
    made = nt_to(made, (nt_options){.device = nt_device_of(cache->entries)}, NT_CONTIGUOUS_FORMAT,
                 false);
    return made && nt_map_put(&cache->frequencies, &key, sizeof key, made) ? nt_retain(made) : NULL;
}

static nt_paged_attention_attrs attributes_of(const nt_kv_cache *cache, const nt_batch *batch,
                                              const nt_cached_attention *how) {
    const nt_attention_design *d = how->design;
    return (nt_paged_attention_attrs){
        .heads = (int)d->heads,
        .kv_heads = (int)d->kv_heads,
        .depth = (int)cache->depth,
        .window = (int)nt_min64(d->window ? d->window : INT32_MAX, cache->max_length),
        .singles = (int)batch->singles,
        .scale = (float)(d->scale != 0 ? d->scale : 1 / sqrt((double)cache->depth)),
        .softcap = (float)d->softcap,
        .magnitude = d->rotary && d->rotary->magnitude != 0 ? (float)d->rotary->magnitude : 1,
        .eps = (float)how->eps,
        .norm_offset = (float)how->norm_offset,
        .interleaved = d->rotary && d->rotary->interleaved};
}

static nt_tensor *like_cache(const nt_kv_cache *cache, nt_tensor *norm) {
    return norm ? nt_contiguous(nt_cast(norm, nt_dtype_of(cache->entries))) : NULL;
}

void nt_kv_cache_attend(nt_kv_cache *cache, const nt_batch *batch, const nt_cached_attention *how,
                        nt_tensor *qkv, nt_tensor *result, nt_tensor *queries) {
    const nt_paged_attention_attrs attrs = attributes_of(cache, batch, how);
    const int64_t rows = nt_size(batch->tokens, 0), padded = NT_PADDED_DEPTH(cache->depth);
    nt_tensor *entries = nt_select(cache->entries, 0, how->layer);
    const nt_tensors in =
        NT_LIST(nt_contiguous(qkv), batch->tokens, batch->pages,
                frequencies_for(cache, how->design->rotary), like_cache(cache, how->query_norm),
                like_cache(cache, how->key_norm));
    if (cache->scratch && batch->singles == rows && !batch->is_invariant &&
        rows * attrs.heads * NT_ATTEND_SCRATCH_WORDS(padded) <= nt_numel(cache->scratch)) {
        nt_apply_into(&nt_op_decode_attention, NULL, &attrs, in,
                      NT_LIST(result, entries, cache->scratch));
        return;
    }
    if (!queries) queries = nt_empty(NT_SHAPE(rows, attrs.heads * padded), nt_options_of(entries));
    nt_apply_into(&nt_op_cache_append, NULL, &attrs, in, NT_LIST(queries, entries));
    nt_apply_into(&nt_op_paged_attention, NULL, &attrs,
                  NT_LIST(queries, batch->tokens, batch->pages, NULL, NULL, NULL, entries),
                  NT_LIST(result));
}
