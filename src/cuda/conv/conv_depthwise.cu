// conv_depthwise: a convolution whose groups have one channel each, by plain multiply-adds.
// Tiling:  a thread has VECTOR neighbouring channels, and neighbouring threads neighbouring ones.
// Assumes: VECTOR is 1 unless each group has one filter, and the groups are whole aligned packets.
// Why:     a matmul with one column would leave the tensor cores idle; this work is bound by
//          memory.
#include "cuda/conv/conv_window.cuh"
#include "cuda/device/team.cuh"

using T = element<DTYPE>;
using W = wide<T>;

// Zeros outside the source.
NT_DEVICE void read_source(const nt_conv_arguments &args, const window_offset &position,
                           uint32_t channel, W *values) {
    const uint32_t pitch = args.groups * (uint32_t)args.source_channels.value;
    const T *from = (const T *)args.source + (uint64_t)position.pixels * pitch + channel;
    (position.is_inside(phase_of_block(args)) ? packet<T, VECTOR>::load(from) : packet<T, VECTOR>{})
        .unpack(values);
}

#if !IS_WEIGHT_GRADIENT

// Transposes w, in `other`, to [taps, groups * filters] in `out`, so that it loads in packets.
extern "C" __global__ void __launch_bounds__(NT_DEPTHWISE_THREADS)
    depthwise_weights(const nt_conv_arguments args) {
    follow_previous_kernel();
    const int64_t filters = args.groups * args.source_channels.value * args.out_channels;
    const int64_t index = (int64_t)blockIdx.x * NT_DEPTHWISE_THREADS + threadIdx.x;
    if (index < filters * args.taps)
        ((T *)args.out)[index] =
            ((const T *)args.other)[index % filters * args.taps + index / filters];
}

// A thread has several pixels, which share each weight that it loads.
extern "C" __global__ void __launch_bounds__(NT_DEPTHWISE_THREADS)
    depthwise(const nt_conv_arguments args) {
    follow_previous_kernel();
    const nt_conv_phase &phase = phase_of_block(args);
    const uint32_t pitch = args.groups * args.out_channels, ins = args.source_channels.value;
    const uint64_t index = (uint64_t)blockIdx.x * NT_DEPTHWISE_THREADS + threadIdx.x;
    const uint32_t channel = index % (pitch / VECTOR) * VECTOR;
    const uint32_t first = index / (pitch / VECTOR) * NT_DEPTHWISE_PIXELS;
    if (first >= (uint32_t)phase.pixels) return;
    window_offset windows[NT_DEPTHWISE_PIXELS];
    W sums[NT_DEPTHWISE_PIXELS][VECTOR] = {};
#pragma unroll
    for (int p = 0; p < NT_DEPTHWISE_PIXELS; p++) {
        windows[p] = window_of_pixel(phase, first + p);
        if (args.bias) packet<T, VECTOR>::load((const T *)args.bias + channel).unpack(sums[p]);
    }
    const uint32_t first_in = channel / args.out_channels * ins;
    for (uint32_t in = first_in; in < first_in + ins; in++) {
        const T *filter = (const T *)args.other + (IS_TRANSPOSED ? in : channel);
        for (int tap = 0; tap < phase.taps; tap++) {
            const window_offset offset = offset_of_tap(phase, tap);
            W weights[VECTOR], values[VECTOR];
            packet<T, VECTOR>::load(filter + (uint64_t)tap_in_weight(phase, tap) * (pitch * ins))
                .unpack(weights);
#pragma unroll
            for (int p = 0; p < NT_DEPTHWISE_PIXELS; p++) {
                read_source(args, windows[p] + offset, in, values);
#pragma unroll
                for (int i = 0; i < VECTOR; i++) sums[p][i] += values[i] * weights[i];
            }
        }
    }
#pragma unroll
    for (int p = 0; p < NT_DEPTHWISE_PIXELS; p++)
        if (first + p < (uint32_t)phase.pixels)
            store_packet(args.epilogue,
                         (int64_t)pixel_in_output(phase, first + p) * pitch + channel, sums[p]);
}

#else

// x goes along filters, y along pixels, and blocks along z take a few taps each.
extern "C" __global__ void __launch_bounds__(NT_DEPTHWISE_THREADS, NT_DEPTHWISE_BLOCKS)
    depthwise(const nt_conv_arguments args) {
    follow_previous_kernel();
    const nt_conv_phase &phase = args.phases[0];
    const uint32_t filters = args.groups * args.out_channels;
    const uint32_t filter = (blockIdx.x * blockDim.x + threadIdx.x) * VECTOR;
    const int first_tap = blockIdx.z * NT_DEPTHWISE_TAPS, first = blockIdx.y * args.split_pixels;
    const int end = filter < filters ? first + min(args.split_pixels, phase.pixels - first) : 0;
    W sums[NT_DEPTHWISE_TAPS][VECTOR] = {};
    for (int pixel = first + threadIdx.y; pixel < end; pixel += blockDim.y) {
        const window_offset window = window_of_pixel(phase, pixel);
        W y[VECTOR], x[VECTOR];
        packet<T, VECTOR>::load((const T *)args.other + (uint64_t)pixel * filters + filter)
            .unpack(y);
#pragma unroll
        for (int t = 0; t < NT_DEPTHWISE_TAPS; t++) {
            read_source(args, window + offset_of_tap(phase, first_tap + t),
                        filter / args.out_channels, x);
#pragma unroll
            for (int i = 0; i < VECTOR; i++) sums[t][i] += x[i] * y[i];
        }
    }
    W *out = (W *)args.out + ((uint64_t)blockIdx.y * filters + filter) * args.taps + first_tap;
#pragma unroll
    for (int t = 0; t < NT_DEPTHWISE_TAPS; t++) {
        combine_along_y<NT_DEPTHWISE_THREADS>(sums[t]);
        if (threadIdx.y != 0 || filter >= filters || first_tap + t >= args.taps) continue;
#pragma unroll
        for (int i = 0; i < VECTOR; i++) out[(int64_t)i * args.taps + t] = sums[t][i];
    }
}

#endif
