/* The ops of a language model's step from one token to the next, for a few rows.
 *
 * What changes between steps stands in device memory, so that the same launches serve every step.
 * All operands are contiguous and aligned to 16 bytes, and every output is given. Activations are
 * float32; parameters, the cache and rotations share one float dtype of at most 32 bits. `columns`
 * and `padding` are int64 [rows]: the column of the cache that each row's newest token takes, and
 * that of its first. A GPU may read both, the parameters and the cache's earlier columns before the
 * preceding op has ended: within a step, only the last op may write `columns`. */
#ifndef NT_DISPATCH_ATTRS_DECODE_H
#define NT_DISPATCH_ATTRS_DECODE_H

#include "dispatch/attrs/packed.h"
#include "dispatch/both/decode.h"
#include "dispatch/both/sampling.h"
#include "dispatch/kernel.h"

NT_DECLARE_OP(decode_embed);
NT_DECLARE_OP(decode_linear);
NT_DECLARE_OP(decode_attention);
NT_DECLARE_OP(sample);

/* nt_op_decode_embed starts a step. out: x [rows, width]
 * Ids and positions beyond their tables are clamped. */
enum {
    NT_EMBED_TOKENS, /* int64 [rows] */
    NT_EMBED_TABLE,
    NT_EMBED_POSITION_TABLE, /* optional */
    NT_EMBED_COLUMNS,
    NT_EMBED_PADDING,
    NT_EMBED_INPUTS
};

/* nt_op_decode_linear: activation(norm(x) weight^T + bias).
 * A GPU uses its tensor cores for 16-bit parameters if x has their dtype and no norm, or if it gets
 * NT_LINEAR_ROUNDED. Then y may have that dtype too, unless it is added to. */
enum {
    NT_LINEAR_X,      /* [rows, k], where k is a multiple of NT_DECODE_RUN */
    NT_LINEAR_WEIGHT, /* [n, k]; on the CPU of any of those dtypes */
    NT_LINEAR_SCALES, /* optional, as are the rest */
    NT_LINEAR_BIAS,
    NT_LINEAR_NORM_WEIGHT,
    NT_LINEAR_NORM_BIAS,
    NT_LINEAR_INPUTS
};

enum {
    NT_LINEAR_Y,      /* [rows, n], or [rows, n / 2] with a gate */
    NT_LINEAR_ROUNDED /* may be left out: room for the norm's result, in the parameters' dtype */
};

typedef struct {
    nt_decode_norm norm;
    float eps;
    nt_decode_ending ending;
    /* Unless none, the weight is the codes of attrs/packed.h, and k is whole runs of them. */
    nt_packed_format format;
} nt_decode_linear_attrs;

/* nt_op_decode_attention rotates the newest queries and keys, puts keys and values into the cache,
 * and attends to each row's columns so far. Depth is a multiple of NT_DECODE_RUN. */
enum {
    NT_ATTEND_QKV, /* [rows, (heads + 2 * kv_heads) * depth] */
    /* Optional, [rows or 1, capacity, depth]: feature i becomes the first of its pair times
     * from_first[i], plus the second times from_second[i]. */
    NT_ATTEND_FROM_FIRST,
    NT_ATTEND_FROM_SECOND,
    NT_ATTEND_COLUMNS,
    NT_ATTEND_PADDING,
    NT_ATTEND_INPUTS
};

enum {
    NT_ATTEND_RESULT,  /* [rows, heads * depth]; on a GPU it may have the cache's dtype */
    NT_ATTEND_CACHE,   /* [rows, 2 * kv_heads, capacity, depth]: keys, then values */
    NT_ATTEND_SCRATCH, /* int32 [rows, heads, NT_ATTEND_SCRATCH_WORDS(depth)]; zeros at first */
    NT_ATTEND_OUTPUTS
};

typedef struct {
    bool interleaved; /* pairs are neighbours, and not features i and i + depth / 2 */
} nt_decode_attention_attrs;

/* nt_op_sample ends a step. Its attributes are an nt_sample_rule.
 * in: float32 logits [rows, vocabulary]
 * both/sampling.h has the method. A row whose best logit is NaN or infinite gets the token -1. */
enum {
    NT_SAMPLE_TOKENS,  /* int64 [rows] */
    NT_SAMPLE_COLUMNS, /* each is added to the random offset of its row, and then grows by one */
    NT_SAMPLE_SCRATCH, /* int32 [rows, NT_SAMPLE_SCRATCH_WORDS]; zeros at first */
    NT_SAMPLE_OUTPUTS
};

#endif
