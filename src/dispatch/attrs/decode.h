/* The ops of a language model's step, on the new tokens of any number of texts.
 *
 * What changes between steps stands in device memory, so that the same launches serve every step.
 * All operands are contiguous and aligned to 16 bytes, and every output is given. Parameters and
 * the cache share one float dtype of at most 32 bits. A struct is held as int32 [rows, its words].
 * `tokens` has an nt_batch_token for each row, and those of one text are neighbours, in order.
 * No op's result for a row depends on the other rows, unless it says so.
 *
 * A GPU may read `tokens`, `pages`, the parameters and what earlier steps put into the cache before
 * the preceding op has ended. */
#ifndef NT_DISPATCH_ATTRS_DECODE_H
#define NT_DISPATCH_ATTRS_DECODE_H

#include "dispatch/attrs/packed.h"
#include "dispatch/both/decode.h"
#include "dispatch/both/sampling.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(decode_embed);
NT_DECLARE_OP(decode_linear);
NT_DECLARE_OP(decode_add_norm);
NT_DECLARE_OP(decode_route);
NT_DECLARE_OP(decode_combine);
NT_DECLARE_OP(round_rows);
NT_DECLARE_OP(cache_append);
NT_DECLARE_OP(paged_attention);
NT_DECLARE_OP(decode_attention);
NT_DECLARE_OP(sample);

/* nt_op_decode_embed starts a step. out: x [rows, width], float32 or like the table
 * Ids and positions beyond their tables are clamped. */
enum {
    NT_EMBED_TOKENS,
    NT_EMBED_OUTCOMES, /* of the last step's nt_op_sample */
    NT_EMBED_TABLE,
    NT_EMBED_POSITION_TABLE, /* optional */
    NT_EMBED_INPUTS
};

typedef struct {
    float scale; /* of the token's embedding */
} nt_decode_embed_attrs;

/* nt_op_decode_linear: ending(norm(x) weight^T + bias), for float32 x and y.
 * A GPU uses its tensor cores for 16-bit parameters if x has their dtype and no norm, or if it gets
 * NT_LINEAR_ROUNDED. Then y may have that dtype too, unless it is added to. */
enum {
    NT_LINEAR_X,      /* [rows, k], where k is a multiple of NT_DECODE_RUN */
    NT_LINEAR_WEIGHT, /* [n, k]; on the CPU of any of those dtypes */
    NT_LINEAR_SCALES, /* optional, as are the rest */
    NT_LINEAR_BIAS,
    NT_LINEAR_NORM_WEIGHT,
    NT_LINEAR_NORM_BIAS,
    /* int32, with the index of a matrix for each row of y. The weight is then [experts, n, k] and
     * not packed, there is no bias, and each row of x serves equally many rows of y. */
    NT_LINEAR_EXPERTS,
    NT_LINEAR_INPUTS
};

enum {
    NT_LINEAR_Y,      /* [rows, n], or [rows, n / 2] with a gate */
    NT_LINEAR_ROUNDED /* may be left out: room for the norm's result, in the parameters' dtype */
};

typedef struct {
    nt_decode_norm norm;
    bool offsets_norm; /* the norm multiplies by one plus its weight */
    float eps, cap;
    nt_decode_ending ending;
    /* Unless none, the weight is the codes of attrs/packed.h, and k is whole runs of them. */
    nt_packed_format format;
    bool is_invariant; /* otherwise the order of a sum may depend on the number of rows */
} nt_decode_linear_attrs;

/* nt_op_decode_add_norm: y += norm(x). It has the operands of nt_op_decode_linear, but no weight.
 *
 * nt_op_decode_route chooses each row's experts.
 * in: float32 logits [rows, experts]; out: int32 experts and float32 shares, both [rows, chosen]
 *
 * nt_op_decode_combine: y += the sum of each row's results, times their shares.
 * in: float32 results [rows * chosen, width], shares; out: y */
typedef struct {
    bool normalize; /* the shares of a row add up to one */
} nt_decode_route_attrs;

/* nt_op_round_rows, on a GPU: each row of x as float8 values times a scale that fits it.
 * in: 16-bit x [rows, k], where k is a multiple of NT_DECODE_RUN
 * out: float8_e4m3fn values [rows, k], float32 scales [rows, 1] */

/* Attention on a paged cache [pages, 2 * kv_heads, NT_PAGE_TOKENS * padded depth], with keys and
 * then values. How a head's part of a page is laid out is the back end's business.
 *
 * nt_op_cache_append normalizes and rotates queries and keys, and stores keys and values.
 * out: queries [rows, heads * padded depth] in the cache's dtype, cache
 *
 * nt_op_paged_attention lets those queries, in place of qkv, attend to their texts so far.
 * in: also the cache, last; out: result [rows, heads * depth] of any float dtype
 *
 * nt_op_decode_attention does both on a GPU, where each text has one row. It splits long texts by
 * the number of rows. out: result, cache,
 * scratch int32 [rows, heads * NT_ATTEND_SCRATCH_WORDS(padded depth)] with zeros at first */
enum {
    NT_ATTEND_QKV, /* [rows, (heads + 2 * kv_heads) * depth], of any float dtype */
    NT_ATTEND_TOKENS,
    NT_ATTEND_PAGES,       /* int32 */
    NT_ATTEND_FREQUENCIES, /* float32 [2, pairs that turn]; optional, as are the RMS norms' weights
                            */
    NT_ATTEND_QUERY_NORM,
    NT_ATTEND_KEY_NORM,
    NT_ATTEND_READ_CACHE
};

enum { NT_ATTEND_RESULT, NT_ATTEND_CACHE, NT_ATTEND_SCRATCH };

typedef struct {
    int heads, kv_heads, depth;
    int window;  /* the most keys that a query sees */
    int singles; /* so many rows at the start are each the only one of their text */
    float scale, softcap;
    float magnitude; /* of the rotation */
    float eps, norm_offset;
    bool interleaved; /* pairs are neighbours, and not features i and i + pairs */
} nt_paged_attention_attrs;

/* nt_op_sample ends a step, by the method of both/sampling.h. A row whose best logit is NaN or
 * infinite gets the token -1. It counts each token in its row's adjustments. */
enum {
    NT_SAMPLE_LOGITS, /* [rows, vocabulary], of a float dtype of at most 32 bits */
    NT_SAMPLE_RULES   /* an nt_sample_rule for each row */
};

enum {
    NT_SAMPLE_OUTCOMES, /* an nt_sample_outcome for each row */
    NT_SAMPLE_SCRATCH   /* an nt_sample_scratch for each row; zeros at first */
};

typedef struct {
    bool filters, scores; /* some row does */
} nt_sample_attrs;

#endif
