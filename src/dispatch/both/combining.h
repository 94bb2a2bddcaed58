/* How nt_op_index_put joins values that go to one element. This file is C and CUDA. */
#ifndef NT_DISPATCH_BOTH_COMBINING_H
#define NT_DISPATCH_BOTH_COMBINING_H

#include "dispatch/philox.h" /* NT_BOTH */

typedef enum {
    NT_COMBINE_REPLACE,
    NT_COMBINE_ADD,
    NT_COMBINE_MULTIPLY,
    NT_COMBINE_MAXIMUM, /* NaN wins, here and in the next */
    NT_COMBINE_MINIMUM
} nt_combine;

/* Float sums for the elements of a 16-bit array, by their offsets. Where few elements of a large
 * array get any, it is a hash table with open addressing. It starts as zeros. */
typedef struct {
    int64_t *keys; /* 1 + the offset that has each slot. NULL: the slot is the offset itself */
    float *sums;
    int64_t capacity; /* with keys, a power of two */
} nt_sum_table;

/* A run of 32 offsets gets neighbouring slots, and so shares cache lines. */
NT_BOTH int64_t nt_first_slot(const nt_sum_table *table, int64_t offset) {
    const uint64_t hash = (uint64_t)(offset / 32) * 0x9E3779B97F4A7C15ULL;
    return (int64_t)(((hash ^ hash >> 32) + (uint64_t)(offset % 32)) &
                     (uint64_t)(table->capacity - 1));
}

/* The step is odd, so it reaches every slot, and it takes a run that collides past the other. */
NT_BOTH int64_t nt_next_slot(const nt_sum_table *table, int64_t slot) {
    return (slot + 33) & (table->capacity - 1);
}

#endif
