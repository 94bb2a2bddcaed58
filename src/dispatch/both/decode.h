/* What both back ends know of the ops of attrs/decode.h. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_DECODE_H
#define NT_DISPATCH_BOTH_DECODE_H

#define NT_DECODE_RUN 8 /* elements that are read together */
#define NT_DECODE_MAX_DEPTH 256
#define NT_DECODE_MAX_SPLITS 32 /* of one head's keys */

/* A count of finished splits, then each one's sums of values, top score and sum of weights. */
#define NT_ATTEND_SCRATCH_WORDS(depth) (1 + NT_DECODE_MAX_SPLITS * ((depth) + 2))

/* The tanh form of GELU is x times the sigmoid of this. */
#define NT_GELU_LOGIT(x) ((x) * (1.5957691216F + 0.0713548163F * (x) * (x)))

typedef enum { NT_DECODE_NO_NORM, NT_DECODE_LAYER_NORM, NT_DECODE_RMS_NORM } nt_decode_norm;

typedef enum {
    NT_DECODE_STORE,
    NT_DECODE_ADD, /* to what the output holds */
    NT_DECODE_GELU,
    NT_DECODE_SWIGLU /* silu of the first half of the results, times the second */
} nt_decode_ending;

#endif
