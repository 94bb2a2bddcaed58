// conv_patches: a depthwise convolution with a small window, or with IS_WEIGHT_GRADIENT the partial
// sums of its weight's gradient. The input's gradient is the same with the window reversed.
// Defines: DTYPE; the window's TAP_ROWS and TAP_COLUMNS, ROW_STRIDE and COLUMN_STRIDE.
// Tiling:  x goes along channels, VECTOR to a thread, and y along patches of ROWS by COLUMNS
// results.
//          A thread keeps its channels for life, and takes patches in turn.
// Assumes: two spatial dimensions, no dilation, and one filter for each channel.
// Why:     the window and a patch stay in registers while the input's rows pass by, so each value
// is
//          loaded once for all its taps, and nearly every instruction is a multiply-add.
#include "cuda/device/stage_args.h"

enum { NT_PATCH_THREADS = 128 };

typedef struct {
    const void *source, *other, *bias; /* `other` is w, or for the weight's gradient y */
    float *partials;                   /* [blocks along y, channels, taps] */
    int channels, is_reversed;
    int source_rows, source_columns, rows, columns, top, left; /* the last two are the padding */
    nt_divisor row_patches, column_patches;
    uint32_t patches;
    nt_stage_args epilogue;
} nt_conv_patch_arguments;

#ifdef __CUDACC_RTC__
#include "cuda/conv/conv_epilogue.cuh"
#include "cuda/device/team.cuh"

using T = element<DTYPE>;
using arguments = nt_conv_patch_arguments;
constexpr int TAPS = TAP_ROWS * TAP_COLUMNS, POINTS = ROWS * COLUMNS;

struct patch {
    const arguments &args;
    int channel, image, row, column;

    NT_DEVICE patch(const arguments &args, int channel, uint32_t index)
        : args(args), channel(channel) {
        column = take_coordinate(index, args.column_patches) * COLUMNS;
        row = take_coordinate(index, args.row_patches) * ROWS;
        image = index;
    }

    NT_DEVICE bool has(int point) const {
        return row + point / COLUMNS < args.rows && column + point % COLUMNS < args.columns;
    }

    NT_DEVICE int64_t offset_of(int point) const {
        const int64_t first = ((int64_t)image * args.rows + row) * args.columns + column;
        return first * args.channels + channel +
               (point / COLUMNS * args.columns + point % COLUMNS) * args.channels;
    }

    // Calls use(point, tap, lane, the source's value) for every term of the patch.
    template <class Use> NT_DEVICE void each_term(Use use) const {
        constexpr int WIDTH = (COLUMNS - 1) * COLUMN_STRIDE + TAP_COLUMNS;
        const int top = row * ROW_STRIDE - args.top, left = column * COLUMN_STRIDE - args.left;
        const T *line = (const T *)args.source + channel +
                        (((int64_t)image * args.source_rows + top) * args.source_columns + left) *
                            args.channels;
#pragma unroll
        for (int r = 0; r < (ROWS - 1) * ROW_STRIDE + TAP_ROWS; r++) {
            float values[WIDTH][VECTOR];
#pragma unroll
            for (int c = 0; c < WIDTH; c++) {
                const bool inside = (uint32_t)(top + r) < (uint32_t)args.source_rows &&
                                    (uint32_t)(left + c) < (uint32_t)args.source_columns;
                (inside ? packet<T, VECTOR>::load(line + c * args.channels) : packet<T, VECTOR>{})
                    .unpack(values[c]);
            }
            line += args.source_columns * args.channels;
#pragma unroll
            for (int i = 0; i < TAP_ROWS; i++) {
                if (r < i || (r - i) % ROW_STRIDE || (r - i) / ROW_STRIDE >= ROWS) continue;
#pragma unroll
                for (int term = 0; term < TAP_COLUMNS * COLUMNS * VECTOR; term++) {
                    const int lane = term % VECTOR, c = term / VECTOR % COLUMNS,
                              j = term / VECTOR / COLUMNS;
                    use((r - i) / ROW_STRIDE * COLUMNS + c, i * TAP_COLUMNS + j, lane,
                        values[c * COLUMN_STRIDE + j][lane]);
                }
            }
        }
    }
};

template <class Visit> NT_DEVICE void each_patch(const arguments &args, int channel, Visit visit) {
#pragma unroll 1
    for (uint32_t index = blockIdx.y * blockDim.y + threadIdx.y;
         index < args.patches && channel < args.channels; index += gridDim.y * blockDim.y)
        visit(patch(args, channel, index));
}

#if IS_WEIGHT_GRADIENT

extern "C" __global__ void __launch_bounds__(NT_PATCH_THREADS) conv_patches(const arguments args) {
    follow_previous_kernel();
    const int channel = (blockIdx.x * blockDim.x + threadIdx.x) * VECTOR;
    float sums[VECTOR * TAPS] = {};
    each_patch(args, channel, [&](const patch &own) {
        float y[POINTS][VECTOR];
#pragma unroll
        for (int point = 0; point < POINTS; point++)
            (own.has(point) ? packet<T, VECTOR>::load((const T *)args.other + own.offset_of(point))
                            : packet<T, VECTOR>{})
                .unpack(y[point]);
        own.each_term([&](int point, int tap, int lane, float x) {
            sums[lane * TAPS + tap] = fmaf(x, y[point][lane], sums[lane * TAPS + tap]);
        });
    });
    combine_along_y<NT_PATCH_THREADS>(sums);
    if (threadIdx.y != 0 || channel >= args.channels) return;
#pragma unroll
    for (int i = 0; i < VECTOR * TAPS; i++)
        args.partials[((int64_t)blockIdx.y * args.channels + channel) * TAPS + i] = sums[i];
}

#else

// An epilogue runs in a loop, from shared memory, so that its code is there only a few times.
NT_DEVICE void store(const patch &own, float (&sums)[POINTS][VECTOR]) {
    if constexpr (HAS_EPILOGUE) {
        __shared__ packet<T, VECTOR> staged[POINTS][NT_PATCH_THREADS];
        const int thread = threadIdx.y * blockDim.x + threadIdx.x;
#pragma unroll
        for (int point = 0; point < POINTS; point++)
            staged[point][thread] = packet<T, VECTOR>::pack(sums[point]);
        store_packets<T, VECTOR, (POINTS + 7) / 8 * 8, 8>(own.args.epilogue, [&](int point) {
            return staged_packet{(const char *)&staged[min(point, POINTS - 1)][thread],
                                 own.offset_of(point), point < POINTS && own.has(point)};
        });
    } else {
#pragma unroll
        for (int point = 0; point < POINTS; point++)
            if (own.has(point)) store_packet(own.args.epilogue, own.offset_of(point), sums[point]);
    }
}

extern "C" __global__ void __launch_bounds__(NT_PATCH_THREADS)
    conv_patches(const __grid_constant__ arguments args) {
    __shared__ T windows[32 * VECTOR * TAPS]; // the block's, which lie together in w
    const int first = blockIdx.x * blockDim.x * VECTOR, channel = first + threadIdx.x * VECTOR;
    const int count = min((int)blockDim.x * VECTOR, args.channels - first) * TAPS;
    follow_previous_kernel();
#pragma unroll 4
    for (int i = threadIdx.y * blockDim.x + threadIdx.x; i < count; i += NT_PATCH_THREADS)
        windows[args.is_reversed ? i + TAPS - 1 - i % TAPS * 2 : i] =
            ((const T *)args.other)[(int64_t)first * TAPS + i];
    __syncthreads();
    float weights[VECTOR * TAPS], bias[VECTOR] = {};
    if (channel >= args.channels) return;
#pragma unroll
    for (int i = 0; i < VECTOR * TAPS; i++)
        weights[i] = widen(windows[threadIdx.x * VECTOR * TAPS + i]);
    if (args.bias) packet<T, VECTOR>::load((const T *)args.bias + channel).unpack(bias);
    each_patch(args, channel, [&](const patch &own) {
        float sums[POINTS][VECTOR];
#pragma unroll
        for (int i = 0; i < POINTS * VECTOR; i++) sums[i / VECTOR][i % VECTOR] = bias[i % VECTOR];
        own.each_term([&](int point, int tap, int lane, float x) {
            sums[point][lane] = fmaf(x, weights[lane * TAPS + tap], sums[point][lane]);
        });
        store(own, sums);
    });
}

#endif
#endif
