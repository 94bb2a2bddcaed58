// norm: y = (x - mean) / sqrt(variance + eps) * weight + bias over each row; with RMS, mean = 0.
// Defines: PARAMETER_DTYPE of weight and bias; RAGGED_ROWS, for a width that is no multiple of
//          VECTOR. It reads through a prologue and writes through an epilogue.
// Tiling:  that of row_reader.cuh.
// Assumes: every operand starts on a packet's boundary, so only a row's own start is off it.
// Why:     the variance is taken about the mean, in a second visit, because the mean of squares
//          less the square of the mean cancels for rows far from zero.
#include "cuda/device/row_reader.cuh"
#include "cuda/norm/norm_args.h"

using P = element<PARAMETER_DTYPE>;

NT_DEVICE float inverse_root(float x) { return rsqrtf(x); }
NT_DEVICE double inverse_root(double x) { return 1 / sqrt(x); }

// Sets each x to apply(x, its parameter), unless the parameter is absent. A ragged row's packets do
// not line up with the parameter's, whose single values the cache serves fast enough.
template <class Piece, class F>
NT_DEVICE void apply_parameter(Piece &piece, const void *parameter, F apply) {
    if (!parameter) return;
    const P *first = (const P *)parameter + piece.column;
    W values[Piece::count];
    if (!RAGGED_ROWS) packet<P, Piece::count>::load(first).unpack(values);
#pragma unroll
    for (int i = 0; i < Piece::count; i++)
        piece.values[0][i] = apply(piece.values[0][i], RAGGED_ROWS ? widen(first[i]) : values[i]);
}

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS, 2)
    normalize(const __grid_constant__ nt_norm_arguments args) {
    follow_previous_kernel();
    row_reader<1, RAGGED_ROWS> reader(args.shape, &args.x);
#if HAS_PROLOGUE
    reader.stage = &args.prologue;
#endif
    const W width = (W)args.shape.width;
    W mean = 0, squares = 0;
    const auto add_squares = [&](auto piece) {
#pragma unroll
        for (const W x : piece.values[0]) squares += (x - mean) * (x - mean);
    };
    if constexpr (RMS) {
        reader.read(add_squares);
    } else {
        reader.read([&](auto piece) {
#pragma unroll
            for (const W x : piece.values[0]) mean += x;
        });
        mean = combine_along_x(mean) / width;
        reader.read_again(add_squares);
    }
    const W rstd = inverse_root(combine_along_x(squares) / width + (W)args.eps);
    if (threadIdx.x == 0 && reader.exists) {
        if (args.mean) ((W *)args.mean)[reader.row] = mean;
        ((W *)args.rstd)[reader.row] = rstd;
    }
    reader.read_again([&](auto piece) {
        epilogue<decltype(piece)::count> after;
        after.load(args.epilogue, reader.start + piece.column);
#pragma unroll
        for (W &x : piece.values[0]) x = (x - mean) * rstd;
        apply_parameter(piece, args.weight, [](W x, W weight) { return x * weight; });
        apply_parameter(piece, args.bias, add_values());
        after.apply(args.epilogue, reader.start + piece.column, piece.values[0]);
    });
}
