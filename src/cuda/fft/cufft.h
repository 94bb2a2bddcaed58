/* cuFFT as a candidate for calls of nt_op_fft. */
#ifndef NT_CUDA_FFT_CUFFT_H
#define NT_CUDA_FFT_CUFFT_H

#include "dispatch/attrs/fft.h"

/* Whether the library is allowed, and the call transforms whole, contiguous lines to complex ones.
 */
bool nt_cufft_takes(const nt_call *call);
bool nt_cufft_load(void);
/* It leaves out the scale. False, with nothing done, if the library refuses the call or wants more
 * workspace than that. */
bool nt_cufft_run(const nt_call *call, size_t workspace_bytes);

#endif
