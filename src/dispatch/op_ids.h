/* Every op that has kernels. The header of its family has its attributes and the
 * kernel's contract. */
#ifndef NT_DISPATCH_OP_IDS_H
#define NT_DISPATCH_OP_IDS_H

typedef enum {
    NT_OP_NONE, /* views, and ops that always decompose */

    /* attrs/elementwise.h */
    NT_OP_POINTWISE,
    NT_OP_FOREACH,
    NT_OP_FOREACH_NORM,
    NT_OP_TRANSFER,
    NT_OP_ARANGE,
    NT_OP_RANDOM,
    NT_OP_DROPOUT,

    /* attrs/reduce.h */
    NT_OP_REDUCE,
    NT_OP_POINTWISE_SUM,
    NT_OP_ROW_FORMULA,
    NT_OP_SCAN,
    NT_OP_SORT,

    /* attrs/indexing.h */
    NT_OP_INDEX,
    NT_OP_INDEX_PUT,
    NT_OP_EMBEDDING,
    NT_OP_EMBEDDING_BACKWARD,

    /* attrs/rows.h */
    NT_OP_SOFTMAX,
    NT_OP_SOFTMAX_BACKWARD,
    NT_OP_NORM,
    NT_OP_NORM_BACKWARD,
    NT_OP_ADD_NORM,
    NT_OP_ADD_NORM_BACKWARD,
    NT_OP_CROSS_ENTROPY,
    NT_OP_CROSS_ENTROPY_BACKWARD,
    NT_OP_CROSS_ENTROPY_BOTH,
    NT_OP_MATMUL_CROSS_ENTROPY,

    /* attrs/products.h */
    NT_OP_MATMUL,
    NT_OP_SCALED_MATMUL,
    NT_OP_MATMUL_POINTWISE,
    NT_OP_MATMUL_AND_SUMS,
    NT_OP_FLOAT8_CAST,
    NT_OP_ATTENTION,
    NT_OP_ATTENTION_BACKWARD,

    /* attrs/conv.h */
    NT_OP_CONV,

    /* attrs/packed.h */
    NT_OP_PACK,
    NT_OP_UNPACK,
    NT_OP_PACKED_LINEAR,

    /* attrs/spatial.h */
    NT_OP_MAX_POOL,
    NT_OP_MAX_POOL_BACKWARD,
    NT_OP_RESAMPLE,
    NT_OP_BOX_SUM,
    NT_OP_CHANNEL_NORM,
    NT_OP_CHANNEL_NORM_BACKWARD,
    NT_OP_CHANNEL_NORM_ADD,
    NT_OP_CHANNEL_NORM_RELU,
    NT_OP_CHANNEL_NORM_RELU_BACKWARD,

    /* attrs/custom.h */
    NT_OP_CUSTOM,

    /* attrs/decode.h */
    NT_OP_DECODE_EMBED,
    NT_OP_DECODE_LINEAR,
    NT_OP_DECODE_ATTENTION,
    NT_OP_SAMPLE,

    /* dist/transport.h; a process group registers its kernels */
    NT_OP_COLLECTIVE,

    NT_OP_COUNT
} nt_op_id;

#endif
