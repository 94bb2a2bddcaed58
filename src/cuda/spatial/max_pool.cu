// max_pool: the greatest value of each window, and the point that it came from.
// Tiling:  one thread for each site (site.cuh) of the result.
// Why:     the backward pass gathers, asking each window over a point whether that point won. So it
//          needs no atomics and no zeroed result.
#include "cuda/device/ptx_dependent_launch.cuh"
#include "cuda/spatial/site.cuh"

extern "C" __global__ void __launch_bounds__(NT_SPATIAL_THREADS)
    max_pool(const __grid_constant__ nt_spatial_arguments arguments) {
    follow_previous_kernel();
    site here;
    if (!here.find(arguments.sites)) return;
    const nt_axis *axes = arguments.axes;
    nt_span box[NT_MAX_AXES];
    int32_t steps[NT_MAX_AXES];
#pragma unroll
    for (int a = 0; a < NT_MAX_AXES; a++) {
        box[a] = is_real(a) ? nt_window_of(&axes[a], here.at[a]) : nt_span{0, 1};
        steps[a] = is_real(a) ? axes[a].dilation : 1;
    }
    const auto point_at = [&](int32_t z, int32_t y, int32_t x) {
        return (z * axes[1].inputs + y) * axes[2].inputs + x;
    };
    W greatest[LANES], values[LANES];
    int32_t points[LANES];
#pragma unroll
    for (int i = 0; i < LANES; i++)
        greatest[i] = -INFINITY, points[i] = point_at(box[0].begin, box[1].begin, box[2].begin);
    for_each_in_box(box, steps, [&](int32_t z, int32_t y, int32_t x) {
        const int32_t point = point_at(z, y, x);
        here.load((const T *)arguments.source, point, values);
#pragma unroll
        for (int i = 0; i < LANES; i++)
            if (values[i] > greatest[i] || values[i] != values[i])
                greatest[i] = values[i], points[i] = point;
    });
    here.store((T *)arguments.destination, greatest);
    if (arguments.points) here.store(arguments.points, points);
}

// The outputs whose windows span `input`, whether or not their dilation skips it.
NT_DEVICE nt_span windows_over(const nt_axis &axis, const nt_divisor &stride, int32_t input) {
    if (axis.kernel == 0) {
        const int64_t scaled = (int64_t)input * axis.outputs;
        return {(int32_t)(scaled / axis.inputs),
                (int32_t)((scaled + axis.outputs - 1) / axis.inputs + 1)};
    }
    const int32_t padded = input + axis.padding, reach = (axis.kernel - 1) * axis.dilation + 1;
    const int32_t begin = padded < reach ? 0 : quotient((uint32_t)(padded - reach), stride) + 1;
    return {begin, nt_clamp32(quotient((uint32_t)padded, stride) + 1, 0, axis.outputs)};
}

extern "C" __global__ void __launch_bounds__(NT_SPATIAL_THREADS)
    max_pool_backward(const __grid_constant__ nt_spatial_arguments arguments) {
    follow_previous_kernel();
    site here;
    if (!here.find(arguments.sites)) return;
    const nt_axis *axes = arguments.axes;
    nt_span box[NT_MAX_AXES];
#pragma unroll
    for (int a = 0; a < NT_MAX_AXES; a++)
        box[a] =
            is_real(a) ? windows_over(axes[a], arguments.strides[a], here.at[a]) : nt_span{0, 1};
    W sums[LANES] = {}, gradients[LANES];
    int32_t winners[LANES];
    for_each_in_box(box, {1, 1, 1}, [&](int32_t z, int32_t y, int32_t x) {
        const int32_t window = (z * axes[1].outputs + y) * axes[2].outputs + x;
        here.load((const T *)arguments.source, window, gradients);
        here.load(arguments.points, window, winners);
#pragma unroll
        for (int i = 0; i < LANES; i++) sums[i] += winners[i] == here.point ? gradients[i] : 0;
    });
    here.store((T *)arguments.destination, sums);
}
