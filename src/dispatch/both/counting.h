/* What the back ends of the ops in attrs/counting.h share. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_COUNTING_H
#define NT_DISPATCH_BOTH_COUNTING_H

#include "dispatch/philox.h" /* NT_BOTH */

enum { NT_MASK_TILE = 4096 };

typedef enum {
    NT_BINS_BY_VALUE, /* an integer is the number of its bin */
    NT_BINS_IN_FLOAT32,
    NT_BINS_IN_FLOAT64
} nt_bins_kind;

typedef struct {
    nt_bins_kind kind;
    double low, high; /* the last bin includes its upper edge */
} nt_bins;

/* Each gives the bin of x, or -1. */
NT_BOTH int64_t nt_bin_by_value(int64_t x, int64_t count) { return x >= 0 && x < count ? x : -1; }

#define NT_DEFINE_BIN_IN(type)                                                                   \
    NT_BOTH int64_t nt_bin_in_##type(type x, const nt_bins *bins, int64_t count) {               \
        if (!(x >= (type)bins->low && x <= (type)bins->high)) return -1;                         \
        const type place = (x - (type)bins->low) * (type)count / (type)(bins->high - bins->low); \
        return (int64_t)place < count ? (int64_t)place : count - 1;                              \
    }
NT_DEFINE_BIN_IN(float)
NT_DEFINE_BIN_IN(double)

#endif
