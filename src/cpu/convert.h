/* Moving elements: between layouts, and between dtypes. */
#ifndef NT_CPU_CONVERT_H
#define NT_CPU_CONVERT_H

#include "cpu/variant.h"

/* The address of element `index` of an array. */
static inline void *nt_element(const void *data, nt_dtype dtype, int64_t index) {
    return (char *)data + index * (int64_t)nt_dtype_size(dtype);
}

/* A two-dimensional window on memory. The strides count elements. */
typedef struct {
    void *data;
    int64_t down, across;
} nt_tile;

/* Copies rows x columns elements of 1, 2, 4 or 8 bytes. The tiles are the same, or do not overlap.
 * `from` may have strides of 0, or negative ones. */
void nt_copy_tile(nt_tile to, nt_tile from, int64_t rows, int64_t columns, size_t element_bytes);

/* Converts a contiguous run between any two real dtypes. Integers wrap. A float is cut towards
 * zero; NaN, and what int64 cannot hold (int32, for a narrower signed dtype), count as its least
 * value, as they do in PyTorch on x86. */
void nt_convert(void *to, nt_dtype to_dtype, const void *from, nt_dtype from_dtype, int64_t count);

/* The same, to and from the variant's own type. */
typedef void nt_load_function(void *to, const void *from, nt_dtype from_dtype, int64_t count);
typedef void nt_store_function(void *to, nt_dtype to_dtype, const void *from, int64_t count);
NT_DECLARE_VARIANTS(nt_load_function, nt_cpu_load);
NT_DECLARE_VARIANTS(nt_store_function, nt_cpu_store);

/* nt_copy_tile for elements as wide as the variant's type. */
typedef void nt_copy_function(nt_tile to, nt_tile from, int64_t rows, int64_t columns);
NT_DECLARE_VARIANTS(nt_copy_function, nt_cpu_copy);
/* The same for elements of 1 or 2 bytes. Only the float32 variants have it. */
typedef void nt_narrow_copy_function(nt_tile to, nt_tile from, int64_t rows, int64_t columns,
                                     size_t element_bytes);
NT_DECLARE_VARIANTS(nt_narrow_copy_function, nt_cpu_copy_narrow);

#endif
