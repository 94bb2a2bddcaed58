/* Matmuls. */
#ifndef NT_DISPATCH_ATTRS_MATMUL_H
#define NT_DISPATCH_ATTRS_MATMUL_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(matmul);
NT_DECLARE_OP(scaled_matmul);
NT_DECLARE_OP(matmul_sum);
NT_DECLARE_OP(grouped_matmul);
NT_DECLARE_OP(float8_cast);

/* nt_op_matmul: out = a b + bias, accumulated in the compute dtype.
 * in:  a [m, k], b [k, n], bias? [n] (contiguous), or a [batch, m, k], b [batch, k, n], bias?.
 * out: [m, n] or [batch, m, n], contiguous.
 * All have one dtype: a float, or on the CPU int64 too. With 16-bit operands and no bias, out may
 * be float32. k is at least 1. Batch strides are free, zero included. Each matrix is as BLAS wants
 * it; nt_matrix_of tells which way. */
typedef struct {
    bool tf32;      /* float32 operands may be rounded to TF32 */
    bool fast_sums; /* sums of float8 may keep only what the tensor cores do, some 14 bits */
} nt_matmul_attrs;

/* nt_op_scaled_matmul: out = (a b) * a_scale * b_scale + bias, with the same attributes.
 * in:  a [m, k] and b [k, n] as above, bias? [n] of out's dtype, then contiguous float32 a_scale?
 *      of 1 or m values, and b_scale? of 1 or n.
 * out: [m, n], contiguous.
 *
 *     a and b           scales   out
 *     int8              none     int32, which wraps; no bias
 *     int8, or float8   both     float16, bfloat16 or float32
 *     bfloat16          none     float16, bfloat16 or float32
 *
 * a and b may be different kinds of float8. */
enum {
    NT_MATMUL_A,
    NT_MATMUL_B,
    NT_MATMUL_BIAS,
    NT_MATMUL_A_SCALE,
    NT_MATMUL_B_SCALE,
    NT_MATMUL_INPUTS
};

/* Either may take an epilogue, which has room for so many further inputs beside one result.
 * nt_op_matmul may take a prologue that only sums the rows of a. */
#define NT_MATMUL_MAX_OPERANDS 8

/* nt_op_matmul_sum: out = a b + bias + c d, for matrices of one 16-bit dtype as above. Only
 * rewrites make it. in: a, b, bias?, c [m, j], d [j, n]. It may take an epilogue. */
enum { NT_MATMUL_C = NT_MATMUL_BIAS + 1, NT_MATMUL_D };

/* nt_op_grouped_matmul: a matmul for each group, on a GPU, with nt_op_matmul's attributes.
 * in:  a [m, k], b, no bias, and contiguous int32 or int64 ends [groups]. With b [groups, k, n]
 *      they divide the rows, and out is [m, n], with zeros past the last. With b [k, n] they divide
 *      k, along which neither a nor b has unit stride, and out is [groups, m, n].
 * A row of out is whole runs of 16 bytes. m and k are from 2 to 2^30. Ends that fall, or pass the
 * total, are an error at the next wait. */
enum { NT_MATMUL_ENDS = NT_MATMUL_BIAS + 1, NT_MOST_GROUPED_LINES = 1 << 30 };
#define NT_BAD_GROUP_ENDS "grouped_mm: offs must rise from 0 to at most the size that they divide"

/* nt_op_float8_cast: x * (1 / scale), where scale = max(max|x| / nt_float8_largest, FLT_MIN).
 * in:  x [rows, columns], contiguous and not empty: float16, bfloat16 or float32.
 * out: straight? [rows, columns] and its transpose, turned?, both contiguous and of one float8
 *      dtype, with their rows filled up with zeros to a multiple of NT_FLOAT8_RUN; then 0-d float32
 *      scale. At least one of the first two is there.
 * If x is not all finite, neither is the scale, and their values mean nothing. */
enum { NT_FLOAT8_STRAIGHT, NT_FLOAT8_TURNED, NT_FLOAT8_SCALE, NT_FLOAT8_CAST_RESULTS };
#define NT_FLOAT8_RUN 16

static inline float nt_float8_largest(nt_dtype dtype) {
    return dtype == NT_FLOAT8_E5M2 ? 57344.0f : 448.0f;
}

typedef struct {
    bool valid;      /* false if neither dimension has unit stride, or its lines overlap */
    bool transposed; /* neighbours in memory are in one column, not in one row */
    int64_t pitch;   /* elements between rows, or between columns if transposed */
} nt_matrix;

static inline nt_matrix nt_matrix_of(const int64_t *shape, const int64_t *strides, int ndim) {
    const int64_t rows = shape[ndim - 2], columns = shape[ndim - 1];
    const int64_t down = strides[ndim - 2], across = strides[ndim - 1];
    if ((columns == 1 || across == 1) && (rows == 1 || down >= columns))
        return (nt_matrix){true, false, rows == 1 ? columns : down};
    if ((rows == 1 || down == 1) && (columns == 1 || across >= rows))
        return (nt_matrix){true, true, columns == 1 ? rows : across};
    return (nt_matrix){false, false, 0};
}

static inline nt_matrix nt_matrix_in(const nt_layout *layout) {
    return nt_matrix_of(layout->shape, layout->strides, layout->ndim);
}

#endif
