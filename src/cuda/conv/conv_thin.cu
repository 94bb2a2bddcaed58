// conv_thin: the forward pass and the weight's gradient of a 16-bit convolution whose window has at
// most 32 terms, such as the first layer on an image.
// Tiling:  a warp takes 16 pixels at a time, and a block 64 filters along x. Warps go through the
//          pixels in turn. Operands go from global memory straight into the registers of mma.sync.
// Assumes: one group, two axes, and filters in whole runs of 16 aligned bytes.
// Why:     such a layer is bound by the bytes of y. The whole window is one step, so where each of
//          a lane's terms lies is worked out once, and the filters are dealt out so that y moves in
//          whole runs.
#include "cuda/conv/conv_window.cuh"
#include "cuda/device/team.cuh"

using T = element<DTYPE>;

struct term {
    window_offset tap;
    uint32_t channel;

    NT_DEVICE void locate(const nt_conv_arguments &args, uint32_t index) {
        channel = take_coordinate(index, args.source_channels);
        tap = offset_of_tap(args.phases[0], index);
    }

    // The bits of this term in a pixel's window.
    NT_DEVICE uint32_t read(const nt_conv_arguments &args, const window_offset &window) const {
        const window_offset position = window + tap;
        const uint64_t offset =
            (uint64_t)position.pixels * (uint32_t)args.source_channels.value + channel;
        return position.is_inside(args.phases[0]) ? ((const uint16_t *)args.source)[offset] : 0;
    }
};

// Calls work(the first of 16 pixels) for each turn of this warp.
template <class F> NT_DEVICE void for_turns(const nt_conv_arguments &args, F work) {
#pragma unroll 1
    for (uint32_t first = 16 * (blockIdx.y * blockDim.y + threadIdx.y);
         first < (uint32_t)args.phases[0].pixels; first += 16 * gridDim.y * blockDim.y)
        work(first);
}

#if !IS_WEIGHT_GRADIENT

// Column c of mma j stands for this filter, which gives each lane runs of eight.
NT_DEVICE uint32_t filter_of(int j, int c) {
    return 64 * blockIdx.x + j / 4 * 32 + c / 2 * 8 + j % 4 * 2 + c % 2;
}

// A lane's term i is the i'th of the eight values of k that mma.sync gives it in two calls.
NT_DEVICE uint32_t term_of(int i) { return i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2; }

NT_DEVICE uint32_t weight_bits(const nt_conv_arguments &args, uint32_t filter, uint32_t index) {
    const uint32_t terms = args.taps * (uint32_t)args.source_channels.value;
    const bool exists = filter < (uint32_t)args.out_channels && index < terms;
    return exists ? ((const uint16_t *)args.other)[(uint64_t)filter * terms + index] : 0;
}

// Writes one of the lane's two pixels, for one run of filters.
NT_DEVICE void write_run(const nt_conv_arguments &args, uint32_t pixel, uint32_t filter,
                         const float (&sums)[4][4], int half) {
    if (pixel >= (uint32_t)args.phases[0].pixels || filter >= (uint32_t)args.out_channels) return;
    float values[8] = {};
    if (args.bias) packet<T, 8>::load((const T *)args.bias + filter).unpack(values);
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] += sums[i / 2][2 * half + i % 2];
    store_packet(args.epilogue, (int64_t)pixel * args.out_channels + filter, values);
}

extern "C" __global__ void __launch_bounds__(NT_THIN_THREADS, NT_THIN_BLOCKS)
    conv_thin(const nt_conv_arguments args) {
    follow_previous_kernel();
    term terms[8];
    uint32_t weights[8][4];
#pragma unroll
    for (int i = 0; i < 8; i++) terms[i].locate(args, term_of(i));
#pragma unroll
    for (int i = 0; i < 32; i++) {
        const uint32_t filter = filter_of(i / 4, threadIdx.x / 4), first = term_of(i % 4 * 2);
        weights[i / 4][i % 4] =
            weight_bits(args, filter, first) | weight_bits(args, filter, first + 1) << 16;
    }
    for_turns(args, [&](uint32_t first) {
        const uint32_t pixel = first + threadIdx.x / 4;
        uint32_t a[2][4];
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const window_offset window = window_of_pixel(args.phases[0], pixel + 8 * half);
#pragma unroll
            for (int i = 0; i < 4; i++)
                a[i / 2][i % 2 * 2 + half] =
                    terms[2 * i].read(args, window) | terms[2 * i + 1].read(args, window) << 16;
        }
#pragma unroll
        for (int run = 0; run < 2; run++) {
            float sums[4][4] = {};
#pragma unroll
            for (int i = 0; i < 8; i++) {
                const uint32_t *b = weights[4 * run + i % 4] + i / 4 * 2;
                mma<T>(sums[i % 4], a[i / 4], b[0], b[1]);
            }
#pragma unroll
            for (int half = 0; half < 2; half++)
                write_run(args, pixel + 8 * half, filter_of(4 * run, threadIdx.x % 4 * 2), sums,
                          half);
        }
    });
}

#else

// Here k goes along pixels, of which a lane has four. Rows r and r + 8 of mma i are filters
// 8 r + 2 i and the next, so that a lane's share of a pixel of y is one run.
extern "C" __global__ void __launch_bounds__(NT_THIN_THREADS, NT_THIN_BLOCKS)
    conv_thin(const nt_conv_arguments args) {
    follow_previous_kernel();
    const nt_conv_phase &phase = args.phases[0];
    const uint32_t filter = 64 * blockIdx.x + threadIdx.x / 4 * 8, filters = args.out_channels;
    term terms[4];
#pragma unroll
    for (int j = 0; j < 4; j++) terms[j].locate(args, 8 * j + threadIdx.x / 4);
    float sums[4][4][4] = {};
    for_turns(args, [&](uint32_t first) {
        packet<T, 8> y[4] = {};
        uint32_t b[4][2] = {};
#pragma unroll
        for (int p = 0; p < 4; p++) {
            const uint32_t pixel = first + 4 * p + threadIdx.x % 4;
            if (pixel < (uint32_t)phase.pixels && filter < filters)
                y[p] =
                    packet<T, 8>::load((const T *)args.other + (uint64_t)pixel * filters + filter);
            const window_offset window = window_of_pixel(phase, pixel);
#pragma unroll
            for (int j = 0; j < 4; j++) b[j][p / 2] |= terms[j].read(args, window) << p % 2 * 16;
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            uint32_t a[4];
#pragma unroll
            for (int r = 0; r < 4; r++) { // the low or the high halves of two pixels' pairs
                const uint32_t even = y[r / 2 * 2].parts[i], odd = y[r / 2 * 2 + 1].parts[i];
                a[r] = r % 2 ? even >> 16 | (odd & 0xffff0000u) : (even & 0xffffu) | odd << 16;
            }
#pragma unroll
            for (int j = 0; j < 4; j++) mma<T>(sums[i][j], a, b[j][0], b[j][1]);
        }
    });

    const uint32_t count = args.taps * (uint32_t)args.source_channels.value;
    float *out = (float *)args.out + ((uint64_t)blockIdx.y * filters + filter) * count;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        float totals[16];
        memcpy(totals, sums[i], sizeof totals);
        combine_along_y<NT_THIN_THREADS>(totals);
#pragma unroll
        for (int e = 0; e < 16; e++) {
            const uint32_t index = e / 4 * 8 + threadIdx.x % 4 * 2 + e % 2;
            if (threadIdx.y == 0 && filter < filters && index < count)
                out[(2 * i + e / 2 % 2) * count + index] = totals[e];
        }
    }
}

#endif
