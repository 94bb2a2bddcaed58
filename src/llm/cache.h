/* The KV cache, and the decoder's pass over new tokens that reads and extends it. Shorter prompts
 * are padded on the left, so that all rows grow at one column. */
#ifndef NT_LLM_CACHE_H
#define NT_LLM_CACHE_H

#include "base/object.h"
#include "nn/transformer.h"

typedef struct {
    nt_object object;
    nt_decoder *decoder;
    nt_tensor *entries;   /* [layers, rows, 2 * kv_heads, capacity, depth]: keys, then values */
    nt_tensor *padding;   /* int64 [rows] */
    nt_tensor *positions; /* [rows or 1, capacity]: of each column in its own row */
    nt_tensor *is_token;  /* bool [rows, 1, 1, capacity]; NULL if no row is padded */
    nt_rotation rotation; /* for each column, if positions are rotary */
} nt_kv_cache;

/* `padding` has each row's first column. The cache keeps the decoder alive. */
nt_kv_cache *nt_kv_cache_new(nt_decoder *decoder, nt_ints padding, int64_t capacity);
/* tokens [rows, length], from `column` on -> the last one's logits, [rows, vocab_size]. Several
 * tokens must start at column 0. Gradients and autocast must be off. */
nt_tensor *nt_kv_cache_extend(const nt_kv_cache *cache, nt_tensor *tokens, int64_t column);

#endif
