/* The memory of the paged KV cache, and attention on it. */
#ifndef NT_LLM_CACHE_H
#define NT_LLM_CACHE_H

#include "llm/batch.h"
#include "nn/decoder.h"

/* Start from {0}. */
typedef struct {
    nt_tensor *entries; /* [layers, pages, 2 * kv_heads, NT_PAGE_TOKENS * padded depth] */
    int64_t depth, max_length;
    nt_tensor *scratch; /* of nt_op_decode_attention */
    nt_map frequencies; /* by nt_rotary */
} nt_kv_cache;

bool nt_can_cache(const nt_decoder_config *config, nt_options options);
size_t nt_page_bytes(const nt_decoder_config *config, nt_dtype dtype);
/* `pages` does not count NT_NO_PAGE. `max_rows` is that of a decoding step. */
void nt_kv_cache_init(nt_kv_cache *cache, const nt_decoder_config *config, nt_options options,
                      int64_t pages, int64_t max_length, int64_t max_rows);
void nt_kv_cache_free(nt_kv_cache *cache);

typedef struct {
    int layer;
    const nt_attention_design *design;
    nt_tensor *query_norm, *key_norm; /* may be NULL */
    double eps, norm_offset;
} nt_cached_attention;

/* Puts the batch's keys and values into the cache, and writes its attention to `result`
 * [tokens, heads * depth]. The last argument is room for the queries, or NULL for new memory. A
 * rotary design makes a tensor when it is first met; nothing else does if there is that room. */
void nt_kv_cache_attend(nt_kv_cache *cache, const nt_batch *batch, const nt_cached_attention *how,
                        nt_tensor *qkv, nt_tensor *result, nt_tensor *queries);

#endif
