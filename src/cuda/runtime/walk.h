/* Fills the structs of device/walk.h and device/group_table.h. */
#ifndef NT_CUDA_RUNTIME_WALK_H
#define NT_CUDA_RUNTIME_WALK_H

#include <string.h>

#include "cuda/device/group_table.h"
#include "cuda/device/walk.h"
#include "dispatch/loop.h"

/* The operand's address, or its value if it is on the host. */
static inline uint64_t nt_operand_word(const nt_array *array) {
    if (!array->on_host) return (uint64_t)(uintptr_t)array->data;
    uint64_t word = 0;
    memcpy(&word, array->data, nt_dtype_size(array->dtype));
    return word;
}

/* Sets the walk and each operand's strides; the words are left to the caller. */
void nt_walk_fill(nt_walk *walk, nt_walker *operands, const nt_loop *loop);

/* Whether a position or an offset of the loop may reach 2^31. */
bool nt_walk_is_wide(const nt_loop *loop);

/* Whether, at each start of dimension `along`, operand `o` can be read in aligned packets of
 * `vector` elements. Packets need no alignment beyond 16 bytes. */
bool nt_walk_has_packets(const nt_loop *loop, int o, const nt_array *array, int along, int vector);

/* Appends a group. Returns where its `address_count` addresses go, or NULL if the table is full. */
uint64_t *nt_group_table_add(nt_group_table *table, int64_t length, int64_t blocks,
                             int address_count);

#endif
