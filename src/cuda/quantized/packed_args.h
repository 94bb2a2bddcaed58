/* The arguments of the kernels on packed matrices. dispatch/attrs/packed.h has the contracts. */
#ifndef NT_CUDA_QUANTIZED_PACKED_ARGS_H
#define NT_CUDA_QUANTIZED_PACKED_ARGS_H

#define NT_PACKED_THREADS 256
/* Floats after each line of sums, so that stores meet no bank twice. */
#define NT_PACKED_PADDING 4

typedef struct {
    void *codes;
    const void *scales;
    void *values; /* the unpacked matrix, or x */
    const void *bias;
    void *out;
    int64_t rows;
    int32_t runs, groups, group_shift, batch;
} nt_packed_arguments;

#endif
