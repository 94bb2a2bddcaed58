/* The arguments of the kernels that scale a matrix into float8. This file is C and CUDA. */
#ifndef NT_CUDA_QUANTIZED_FLOAT8_CAST_ARGS_H
#define NT_CUDA_QUANTIZED_FLOAT8_CAST_ARGS_H

#define NT_FLOAT8_PEAK_THREADS 1024
#define NT_FLOAT8_CAST_TILE 128

typedef struct {
    const void *x;
    int64_t rows, columns;
    uint8_t *straight, *turned; /* either may be NULL */
    int64_t straight_pitch, turned_pitch;
    float *scale;
    uint32_t *peaks; /* the bits of the largest size that each block of the first kernel met */
    uint32_t peak_count, column_tiles;
    float largest; /* of the float8 type */
} nt_float8_cast_args;

#endif
