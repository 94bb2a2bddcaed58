/* The arguments of fft.cu. This file is C and CUDA. */
#ifndef NT_CUDA_FFT_FFT_ARGS_H
#define NT_CUDA_FFT_FFT_ARGS_H

#include "cuda/device/divisor.h"

enum { NT_FFT_THREADS = 128, NT_FFT_LARGEST_RADIX = 16 };

/* [outer, count, inner]: an operand of the op, or the whole lines between two passes. */
typedef struct {
    float *data;
    int64_t count;
    float scale;
    int is_complex;
    int swapped; /* its real and imaginary parts change places */
    int doubles; /* as in nt_fft_attrs */
} nt_fft_side;

typedef struct {
    nt_fft_side from, to;
    int64_t length, threads;
    nt_divisor inner, butterflies; /* the latter of one line */
    nt_divisor done;               /* the product of the earlier passes' radices */
} nt_fft_arguments;

#endif
