// softmax: y = exp(x - max) / sum(exp(x - max)) over each row, or with LOG its logarithm. With
// BACKWARD, the gradient of x from dy and y. It reads x or dy through a prologue, and writes
// through an epilogue. Tiling and assumptions are those of row_reader.cuh.
#include "cuda/device/row_args.h"
#include "cuda/device/stage_args.h"

typedef struct {
    nt_row_shape shape;
    const void *in[2]; /* x; or dy and y */
    nt_stage_args prologue, epilogue;
} nt_softmax_arguments;

#ifdef __CUDACC_RTC__
#include "cuda/device/exp_sum.cuh"

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS, HAS_PROLOGUE &&BACKWARD ? 1 : 2)
    softmax(const __grid_constant__ nt_softmax_arguments args) {
    follow_previous_kernel();
    row_reader<1 + BACKWARD> reader(args.shape, args.in);
#if HAS_PROLOGUE
    reader.stage = &args.prologue;
#endif
#if BACKWARD
    W sum = 0;
    reader.read([&](auto piece) {
        const W *dy = piece.values[0], *y = piece.values[1];
#pragma unroll
        for (int i = 0; i < piece.count; i++) sum += LOG ? dy[i] : dy[i] * y[i];
    });
    sum = combine_along_x(sum);
    const auto result = [&](W dy, W y) { return LOG ? dy - exponential(y) * sum : y * (dy - sum); };
#else
    exp_sum total;
    reader.read([&](auto piece) { total.add(piece.values[0]); });
    total.combine_team();
    const W scale = LOG ? logarithm(total.sum) : 1 / total.sum;
    const auto result = [&](W x, W) {
        return LOG ? x - total.top - scale : exponential(x - total.top) * scale;
    };
#endif
    reader.read_again([&](auto piece) {
        epilogue<decltype(piece)::count> after;
        after.load(args.epilogue, reader.start + piece.column);
#pragma unroll
        for (int i = 0; i < piece.count; i++)
            piece.values[0][i] = result(piece.values[0][i], piece.values[BACKWARD][i]);
        after.apply(args.epilogue, reader.start + piece.column, piece.values[0]);
    });
}
#endif
