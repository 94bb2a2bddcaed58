// variates: gamma, Poisson or binomial draws, as KIND says.
// Tiling:  one thread for each.
#include "dispatch/both/variates.h"

enum { NT_VARIATE_THREADS = 128 };

typedef struct {
    const double *first, *second;
    const uint64_t *keys;
    double *out;
    int64_t count;
} nt_variates_arguments;

#ifdef __CUDACC_RTC__
extern "C" __global__ void __launch_bounds__(NT_VARIATE_THREADS)
    variates(const nt_variates_arguments a) {
    const int64_t i = (int64_t)blockIdx.x * NT_VARIATE_THREADS + threadIdx.x;
    if (i < a.count)
        a.out[i] = nt_draw_variate((nt_variate_kind)KIND, a.keys[i], a.first[i],
                                   a.second ? a.second[i] : 0);
}
#endif
