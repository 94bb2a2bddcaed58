/* This file is built also for int64. */
#include "cpu/combine.h"

#include "cpu/vector/runs.h"

static NT_ALWAYS_INLINE real combined(nt_combine combine, real a, real b) {
    if (combine == NT_COMBINE_ADD) return a + b;
    return combine == NT_COMBINE_MULTIPLY ? a * b : nt_extreme(a, b, combine == NT_COMBINE_MAXIMUM);
}

static NT_ALWAYS_INLINE void combine_as(nt_combine combine, real *array, const int64_t *offsets,
                                        nt_tile tile, int64_t count) {
    const real *values = tile.data;
    if (!offsets) {
        NT_VECTOR_LOOP
        for (int64_t i = 0; i < count; i++) array[i] = combined(combine, array[i], values[i]);
        return;
    }
    for (int64_t i = 0; i < count; i++)
        if (offsets[i] != NT_SKIPPED)
            array[offsets[i]] = combined(combine, array[offsets[i]], values[i * tile.across]);
}

void NT_VARIANT(nt_cpu_combine)(nt_combine combine, void *array, const int64_t *offsets,
                                nt_tile values, int64_t count) {
    switch (combine) {
    case NT_COMBINE_ADD: combine_as(NT_COMBINE_ADD, array, offsets, values, count); break;
    case NT_COMBINE_MULTIPLY: combine_as(NT_COMBINE_MULTIPLY, array, offsets, values, count); break;
    case NT_COMBINE_MAXIMUM: combine_as(NT_COMBINE_MAXIMUM, array, offsets, values, count); break;
    default: combine_as(NT_COMBINE_MINIMUM, array, offsets, values, count);
    }
}
