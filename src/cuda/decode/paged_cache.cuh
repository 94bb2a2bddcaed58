// Where a key or a value lies in the paged cache. A head's part of a page is [token][feature].
//
// Defines: HEAD_DIM.
#pragma once

#include "cuda/decode/decode_args.h"

constexpr int PADDED = NT_PADDED_DEPTH(HEAD_DIM);

// `head` counts through the keys and then the values.
NT_DEVICE int64_t place_in_cache(const nt_paged_attention_args &args, int table, int head,
                                 uint32_t position) {
    const int64_t page = args.pages[table + position / NT_PAGE_TOKENS];
    return ((page * 2 * args.kv_heads + head) * NT_PAGE_TOKENS + position % NT_PAGE_TOKENS) *
           PADDED;
}
