#include "cuda/runtime/walk.h"

#include "base/compiler.h"

_Static_assert(NT_WALK_MAX_DIMS == NT_MAX_DIMS, "a walk holds any loop");

void nt_walk_fill(nt_walk *walk, nt_walker *operands, const nt_loop *loop) {
    walk->count = loop->count;
    walk->ndim = loop->ndim;
    for (int d = 0; d < loop->ndim; d++) {
        walk->sizes[d] = nt_divisor_of(loop->shape[d]);
        for (int o = 0; o < loop->operand_count; o++) operands[o].strides[d] = loop->strides[o][d];
    }
}

bool nt_walk_is_wide(const nt_loop *loop) {
    for (int o = 0; o < loop->operand_count; o++) {
        int64_t last = 0;
        for (int d = 0; d < loop->ndim; d++) last += (loop->shape[d] - 1) * loop->strides[o][d];
        if (last > INT32_MAX) return true;
    }
    return loop->count > INT32_MAX;
}

bool nt_walk_has_packets(const nt_loop *loop, int o, const nt_array *array, int along, int vector) {
    if (loop->strides[o][along] != 1) return false;
    const size_t item_bytes = nt_dtype_size(array->dtype);
    uint64_t starts = (uintptr_t)array->data;
    for (int d = 0; d < loop->ndim; d++)
        if (d != along) starts |= (uint64_t)loop->strides[o][d] * item_bytes;
    const uint64_t alignment = (uint64_t)nt_min64(16, vector * (int64_t)item_bytes);
    return (starts & (alignment - 1)) == 0;
}

uint64_t *nt_group_table_add(nt_group_table *table, int64_t length, int64_t blocks,
                             int address_count) {
    const int group = table->group_count, first_word = group * (1 + address_count);
    if (group == 0) table->first_blocks[0] = 0;
    if (group == NT_TABLE_MAX_GROUPS || first_word + 1 + address_count > NT_TABLE_MAX_WORDS)
        return NULL;
    table->first_blocks[++table->group_count] = table->first_blocks[group] + (uint32_t)blocks;
    table->words[first_word] = (uint64_t)length;
    return &table->words[first_word + 1];
}
