#include "profile/roofline.h"

#include <math.h>

/* Dense operations for each clock and processor, from NVIDIA's data sheets. */
static double flops_per_clock(const nt_gpu_peaks *gpu, nt_dtype dtype, bool tf32) {
    const bool for_servers = gpu->capability % 10 == 0 && gpu->capability <= 100;
    const double of_half = for_servers ? 2048 << (gpu->capability / 10 - 8) : 1024;
    if (dtype == NT_FLOAT64) return !for_servers ? 4 : gpu->capability == 90 ? 256 : 128;
    if (dtype == NT_INT8 || (nt_dtype_is_float8(dtype) && gpu->capability >= 89))
        return 2 * of_half;
    if (dtype != NT_FLOAT32) return of_half;
    if (tf32 && gpu->capability >= 80) return of_half / 2;
    return gpu->capability <= 80 ? 128 : 256;
}

double nt_limit_seconds(nt_cost cost, nt_dtype dtype, const nt_gpu_peaks *gpu) {
    if (cost.off_chip || gpu->bytes_per_second == 0 || gpu->processor_clocks_per_second == 0)
        return 0;
    const double rate = gpu->processor_clocks_per_second * flops_per_clock(gpu, dtype, cost.tf32);
    return fmax(cost.bytes / gpu->bytes_per_second, cost.flops / rate);
}
