/* The discrete Fourier transform. */
#ifndef NT_DISPATCH_ATTRS_FFT_H
#define NT_DISPATCH_ATTRS_FFT_H

#include "dispatch/kernel.h"

NT_DECLARE_OP(fft);

/* nt_op_fft: along the middle of [outer, given, inner], padded with zeros to `length`, whose prime
 * factors are at most NT_FFT_LARGEST_PRIME. The result is the first values, [outer, kept, inner].
 * Each side is contiguous, and complex or the real part, of one precision. Its transpose is the
 * same op with `inverse` flipped. */
typedef struct {
    int64_t length;
    double scale; /* of the result */
    bool inverse; /* the exponent is positive, and the spectrum is the input */
    bool doubles; /* a value of the spectrum counts twice if it also stands for its mirror image */
} nt_fft_attrs;

#define NT_FFT_LARGEST_PRIME 7

/* The factor of `length` that the next pass takes: a power of two up to `most`, or else an odd
 * prime. It is 1 if there is none. */
static inline int nt_fft_radix(int64_t length, int most) {
    for (int radix = most; radix > 1; radix /= 2)
        if (length % radix == 0) return radix;
    for (int radix = 3; radix <= NT_FFT_LARGEST_PRIME; radix += 2)
        if (length % radix == 0) return radix;
    return 1;
}

#endif
