/* What both back ends know of the ops of attrs/decode.h. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_DECODE_H
#define NT_DISPATCH_BOTH_DECODE_H

#define NT_DECODE_RUN 8 /* elements that are read together */
#define NT_DECODE_MAX_DEPTH 256
#define NT_DECODE_MAX_SPLITS 32 /* of one head's keys */
#define NT_PAGE_TOKENS 16

/* The room that a head takes in the cache. Features beyond its depth are zero. */
#define NT_PADDED_DEPTH(depth) (((depth) + 15) / 16 * 16)

typedef struct {
    int32_t id;       /* or -1 - i for the token that row i of the last step drew */
    int32_t position; /* in its text */
    int32_t table;    /* where its text's page numbers start among those of the step */
    int32_t is_long;  /* 1 if its text turns by the second row of frequencies */
} nt_batch_token;

/* A count of finished splits, then each one's sums of values, top score and sum of weights. */
#define NT_ATTEND_SCRATCH_WORDS(depth) (1 + NT_DECODE_MAX_SPLITS * ((depth) + 2))

/* The tanh form of GELU is x times the sigmoid of this. */
#define NT_GELU_LOGIT(x) ((x) * (1.5957691216F + 0.0713548163F * (x) * (x)))

typedef enum { NT_DECODE_NO_NORM, NT_DECODE_LAYER_NORM, NT_DECODE_RMS_NORM } nt_decode_norm;

typedef enum {
    NT_DECODE_STORE,
    NT_DECODE_ADD, /* to what the output holds */
    NT_DECODE_GELU,
    NT_DECODE_SWIGLU, /* silu of the first half of the results, times the second */
    NT_DECODE_GEGLU,  /* the same with GELU */
    NT_DECODE_SOFTCAP /* cap * tanh(result / cap) */
} nt_decode_ending;

#define NT_IS_GATED(ending) ((ending) == NT_DECODE_SWIGLU || (ending) == NT_DECODE_GEGLU)

#endif
