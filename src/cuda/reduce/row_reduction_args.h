/* The arguments of row_reduction.cuh. This file is C and CUDA. */
#ifndef NT_CUDA_REDUCE_ROW_REDUCTION_ARGS_H
#define NT_CUDA_REDUCE_ROW_REDUCTION_ARGS_H

#include "cuda/device/fault.h"
#include "cuda/pointwise/pointwise_args.h"

#define NT_ROW_REDUCTION_THREADS 512 /* at most, in a block; an SM holds twice as many */

typedef enum {
    NT_RESULT_FULL,
    NT_RESULT_OF_ROW,
    NT_RESULT_ROW_SUM,
    NT_RESULT_COLUMN_SUM,
    NT_RESULT_SCATTERED
} nt_result;

/* Operands are numbered as in pointwise.h. A column sum's is a row of float32 for each block. */
typedef struct {
    int64_t rows;
    int packets; /* in a row */
    nt_fault_sink sink;
    struct {
        const int64_t *rows;
        int64_t stride, table_rows, wrap; /* `wrap` is added to a negative one */
    } indices[4];
    struct {
        uint64_t word;
        int64_t row_stride;
        float divisor; /* of a sum */
    } operands[NT_OPERANDS];
} nt_row_reduction_arguments;

#endif
