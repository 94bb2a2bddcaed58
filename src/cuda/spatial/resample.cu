// resample: a separable linear map, or with ADJOINT its transpose. Average pooling and every kind
// of interpolation are such maps.
// Tiling:  fill_tap_tables has a thread for each position of each axis (blockIdx.y); resample one
//          for each site (site.cuh) of the result.
// Why:     both directions gather through the same tables, so neither needs atomics.
#include "cuda/device/ptx_dependent_launch.cuh"
#include "cuda/spatial/site.cuh"

extern "C" __global__ void __launch_bounds__(NT_SPATIAL_THREADS)
    fill_tap_tables(const __grid_constant__ nt_spatial_arguments arguments) {
    follow_previous_kernel();
    const int a = NT_MAX_AXES - 1 - blockIdx.y;
    nt_fill_taps(&arguments.axes[a], &arguments.tables[a],
                 blockIdx.x * NT_SPATIAL_THREADS + threadIdx.x, same_type<W, double>);
}

extern "C" __global__ void __launch_bounds__(NT_SPATIAL_THREADS)
    resample(const __grid_constant__ nt_spatial_arguments arguments) {
    follow_previous_kernel();
    site here;
    if (!here.find(arguments.sites)) return;
    const nt_tap_table *tables = arguments.tables;
    nt_span box[NT_MAX_AXES];
#pragma unroll
    for (int a = 0; a < NT_MAX_AXES; a++)
        box[a] =
            is_real(a) ? (ADJOINT ? tables[a].reaches : tables[a].taps)[here.at[a]] : nt_span{0, 1};
    const auto weight = [&](int a, int32_t source) -> W {
        if (!is_real(a)) return 1;
        return (
            (const W *)tables[a].weights)[nt_weight_index(&tables[a], ADJOINT, here.at[a], source)];
    };
    const auto length = [&](int a) {
        return ADJOINT ? arguments.axes[a].outputs : arguments.axes[a].inputs;
    };
    W sums[LANES] = {}, values[LANES];
    for_each_in_box(box, {1, 1, 1}, [&](int32_t z, int32_t y, int32_t x) {
        here.load((const T *)arguments.source, (z * length(1) + y) * length(2) + x, values);
        const W product = weight(0, z) * weight(1, y) * weight(2, x);
#pragma unroll
        for (int i = 0; i < LANES; i++) sums[i] += product * values[i];
    });
    here.store((T *)arguments.destination, sums);
}
