/* How one launch serves many tensors: a table, in the kernel's arguments, of groups of flat arrays.
 * Each group has a run of consecutive blocks. This file is C and CUDA. */
#ifndef NT_CUDA_DEVICE_GROUP_TABLE_H
#define NT_CUDA_DEVICE_GROUP_TABLE_H

#ifndef __CUDACC_RTC__
#include <stdint.h>
#endif

/* With a few more arguments, these fill the 4 KB that every driver allows. */
#define NT_TABLE_MAX_GROUPS 126
#define NT_TABLE_MAX_WORDS 416

typedef struct {
    int32_t group_count;
    uint32_t first_blocks[NT_TABLE_MAX_GROUPS + 1]; /* the last is the number of blocks */
    uint64_t words[NT_TABLE_MAX_WORDS]; /* for each group, its length and then its addresses */
} nt_group_table;

#ifdef __CUDACC_RTC__
/* The last group that starts at or before `block`, so never an empty one. */
NT_DEVICE int group_of_block(const nt_group_table &table, uint32_t block) {
    int low = 0, high = table.group_count;
    while (high - low > 1) {
        const int middle = (low + high) / 2;
        if (table.first_blocks[middle] <= block) low = middle;
        else high = middle;
    }
    return low;
}
#endif

#endif
