// Where a key or a value lies in the paged cache. A head's part of a page is [token][feature].
//
// Defines: HEAD_DIM.
#pragma once

#include "cuda/decode/decode_args.h"

constexpr int PADDED = NT_PADDED_DEPTH(HEAD_DIM);

NT_DEVICE int page_of(const nt_paged_attention_args &args, int table, uint32_t position) {
    return args.pages[table + position / NT_PAGE_TOKENS];
}

// `head` counts through the keys and then the values.
NT_DEVICE int64_t place_in_page(const nt_paged_attention_args &args, int64_t page, int head,
                                uint32_t position) {
    return ((page * 2 * args.kv_heads + head) * NT_PAGE_TOKENS + position % NT_PAGE_TOKENS) *
           PADDED;
}

NT_DEVICE int64_t place_in_cache(const nt_paged_attention_args &args, int table, int head,
                                 uint32_t position) {
    return place_in_page(args, page_of(args, table, position), head, position);
}
