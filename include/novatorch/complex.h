/* Complex numbers, computed on their real and imaginary parts, with gradients. They are taken by
 * the primitives of pointwise.h that need no order, by sums, products and norms, and by matmuls. */
#ifndef NOVATORCH_COMPLEX_H
#define NOVATORCH_COMPLEX_H

#include "novatorch/tensor.h"

/* Views. The real part of a real tensor is that tensor. */
NT_API nt_tensor *nt_real(nt_tensor *x);
NT_API nt_tensor *nt_imag(nt_tensor *x);
/* From float32 or float64 parts, which broadcast. */
NT_API nt_tensor *nt_complex(nt_tensor *real, nt_tensor *imaginary);
NT_API nt_tensor *nt_polar(nt_tensor *magnitude, nt_tensor *angle);
/* A copy; or x itself if it is real. */
NT_API nt_tensor *nt_conj(nt_tensor *x);
NT_API nt_tensor *nt_angle(nt_tensor *x);

/* Fourier transforms along `dim` of a signal of any `length`, times `scale`: pass 1 to one
 * direction and 1 / length to the other. x is cut, or padded with zeros, to fit. They compute in
 * float64 if x has that precision, and otherwise in float32. The spectrum of a real signal has only
 * its first length / 2 + 1 values. */
NT_API nt_tensor *nt_fft(nt_tensor *x, int64_t length, int64_t dim, double scale);
NT_API nt_tensor *nt_ifft(nt_tensor *x, int64_t length, int64_t dim, double scale);
NT_API nt_tensor *nt_rfft(nt_tensor *x, int64_t length, int64_t dim, double scale);
NT_API nt_tensor *nt_irfft(nt_tensor *x, int64_t length, int64_t dim, double scale);

#endif
