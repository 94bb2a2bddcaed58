/* How max pooling and resampling walk an array. A "line" is the last axis with its channels inside
 * it, and loops are vectorised over those. Where `inner` is 1, a bundle of slices takes their
 * place, and lines are transposed as they are read and written. */
#ifndef NT_CPU_VECTOR_LINES_H
#define NT_CPU_VECTOR_LINES_H

#include "cpu/parallel.h"
#include "cpu/vector/real_math.h"
#include "dispatch/attrs/spatial.h"

enum { NT_DEPTH, NT_HEIGHT, NT_WIDTH };

enum { NT_BUNDLE = 16 };

static inline int64_t nt_lanes_of(const nt_spatial_attrs *attrs) {
    return attrs->inner > 1 ? attrs->inner : NT_BUNDLE;
}

/* Lines [slices, depth, height] of an array whose axes have these lengths. */
typedef struct {
    const nt_array *array;
    const nt_spatial_attrs *attrs;
    int32_t lengths[NT_MAX_AXES];
} nt_lines;

static inline nt_lines nt_lines_of(const nt_array *array, const nt_spatial_attrs *attrs,
                                   bool of_outputs) {
    nt_lines result = {array, attrs, {0}};
    for (int a = 0; a < NT_MAX_AXES; a++)
        result.lengths[a] = of_outputs ? attrs->axes[a].outputs : attrs->axes[a].inputs;
    return result;
}

static inline int64_t nt_line_count(const nt_lines *all) {
    const int64_t outer = all->attrs->outer;
    const int64_t slices = all->attrs->inner > 1 ? outer : nt_ceil_div(outer, NT_BUNDLE);
    return slices * all->lengths[NT_DEPTH] * all->lengths[NT_HEIGHT];
}

static inline int64_t nt_line_length(const nt_lines *all) {
    return all->lengths[NT_WIDTH] * nt_lanes_of(all->attrs);
}

typedef struct {
    int64_t slice; /* or bundle */
    int32_t z, y;
} nt_line_place;

static inline nt_line_place nt_line_at(const nt_lines *all, int64_t line) {
    const int32_t depth = all->lengths[NT_DEPTH], height = all->lengths[NT_HEIGHT];
    return (nt_line_place){line / height / depth, (int32_t)(line / height % depth),
                           (int32_t)(line % height)};
}

static inline int64_t nt_line_start(const nt_lines *all, nt_line_place at) {
    const int32_t *lengths = all->lengths;
    const int64_t inner = all->attrs->inner, slice = inner > 1 ? at.slice : at.slice * NT_BUNDLE;
    return ((slice * lengths[NT_DEPTH] + at.z) * lengths[NT_HEIGHT] + at.y) * lengths[NT_WIDTH] *
           inner;
}

/* Moves a line of a bundle between its slices and `packed`, in the array's own dtype. */
static inline void nt_transpose_line(const nt_lines *all, nt_line_place at, void *packed,
                                     bool writes) {
    const int32_t *lengths = all->lengths;
    const nt_dtype dtype = all->array->dtype;
    const int64_t slices = nt_min64(NT_BUNDLE, all->attrs->outer - at.slice * NT_BUNDLE);
    const nt_tile spread = {nt_element(all->array->data, dtype, nt_line_start(all, at)),
                            (int64_t)lengths[NT_DEPTH] * lengths[NT_HEIGHT] * lengths[NT_WIDTH], 1};
    const nt_tile together = {packed, 1, NT_BUNDLE};
    if (!writes && slices < NT_BUNDLE)
        memset(packed, 0, (size_t)nt_line_length(all) * nt_dtype_size(dtype));
    nt_copy_tile(writes ? spread : together, writes ? together : spread, slices, lengths[NT_WIDTH],
                 nt_dtype_size(dtype));
}

/* `buffer` holds two lines. */
static inline const real *nt_read_line(const nt_lines *all, nt_line_place at, real *buffer) {
    const int64_t length = nt_line_length(all);
    if (all->attrs->inner > 1)
        return nt_read_run(all->array->data, all->array->dtype, nt_line_start(all, at), length,
                           buffer);
    nt_transpose_line(all, at, buffer + length, false);
    return nt_read_run(buffer + length, all->array->dtype, 0, length, buffer);
}

/* `buffer` holds one line. */
static inline void nt_write_line(const nt_lines *all, nt_line_place at, real *values,
                                 real *buffer) {
    const nt_array *array = all->array;
    if (all->attrs->inner > 1) {
        nt_write_run(array->data, array->dtype, nt_line_start(all, at), nt_line_length(all),
                     values);
        return;
    }
    if (array->dtype != NT_REAL) nt_write_run(buffer, array->dtype, 0, nt_line_length(all), values);
    nt_transpose_line(all, at, array->dtype == NT_REAL ? values : buffer, true);
}

/* Runs `body` on the lines of `to`, with scratch for four lines of either array. */
static inline void nt_for_each_line(const nt_lines *from, const nt_lines *to,
                                    nt_share_function *body, const void *context) {
    const int64_t count = nt_line_count(to),
                  longest = nt_max64(nt_line_length(from), nt_line_length(to));
    const int64_t moved = nt_array_count(from->array) + nt_array_count(to->array);
    nt_parallel_for((nt_work){count, 2 * moved / count, 4 * (size_t)longest * sizeof(real)}, body,
                    context);
}

#endif
