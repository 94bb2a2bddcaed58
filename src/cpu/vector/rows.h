/* For kernels that take a contiguous array one row at a time, whatever its float dtype. */
#ifndef NT_CPU_VECTOR_ROWS_H
#define NT_CPU_VECTOR_ROWS_H

#include "cpu/parallel.h"
#include "cpu/variant.h"
#include "cpu/vector/runs.h"

static inline int64_t nt_row_width(const nt_array *array) {
    return array->ndim ? array->shape[array->ndim - 1] : 1;
}

static inline int64_t nt_row_count(const nt_array *array) {
    int64_t count = 1;
    for (int d = 0; d < array->ndim - 1; d++) count *= array->shape[d];
    return count;
}

/* A loop over the rows of `x`, with scratch for `buffers` rows. A 16-bit row needs one to be read
 * into or computed in. */
static inline nt_work nt_row_work(const nt_array *x, int64_t element_cost, int buffers) {
    const int64_t width = nt_row_width(x);
    return (nt_work){nt_row_count(x), width * element_cost + 32,
                     (size_t)(buffers * width) * sizeof(real)};
}

static inline real *nt_row_buffer(nt_share share, const nt_array *x, int index) {
    return share.scratch ? (real *)share.scratch + index * nt_row_width(x) : NULL;
}

static inline const real *nt_read_row(const nt_array *array, int64_t row, real *buffer) {
    const int64_t width = nt_row_width(array);
    return nt_read_run(array->data, array->dtype, row * width, width, buffer);
}

static inline real *nt_row_target(const nt_array *array, int64_t row, real *buffer) {
    return nt_run_target(array->data, array->dtype, row * nt_row_width(array), buffer);
}

static inline void nt_write_row(const nt_array *array, int64_t row, const real *values) {
    const int64_t width = nt_row_width(array);
    nt_write_run(array->data, array->dtype, row * width, width, values);
}

#endif
