// arange: out[i] = start + i * step, as DTYPE. One thread for each element.
#include "cuda/pointwise/sequences_args.h"

using T = element<DTYPE>;

extern "C" __global__ void __launch_bounds__(NT_SEQUENCE_THREADS)
    arange(const nt_arange_arguments arguments) {
    const int64_t i = thread_number();
    if (i >= arguments.count) return;
    T *out = (T *)arguments.out;
    if (arguments.integral)
        out[i] = narrow<T>(arguments.integer_start + i * arguments.integer_step);
    else out[i] = narrow<T>(arguments.start + (double)i * arguments.step);
}
