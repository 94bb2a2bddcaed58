// norm_backward: with n = (x - mean) rstd and g = dy weight,
//     dx = rstd (g - mean(g) - n mean(g n)),  dweight = sum over rows of dy n,  dbias = of dy.
// RMSNorm has no mean, and no mean(g).
// Defines: DTYPE, PARAMETER_DTYPE; VECTOR, the elements of a packet; HELD, a thread's packets.
// Tiling:  a team of blockDim.x threads keeps the same columns for all the rows that it visits, so
//          its share of dweight and dbias stays in registers. Each of `groups` blocks along y
//          writes one row of partials, and norm_finish adds those up in order. With TILED, a row is
//          wider than a team's registers: blocks along x share it, and norm_row_sums runs first.
// Assumes: aligned rows of whole packets.
// Why:     the grid is one wave of few threads, so a team loads its next row before it works on the
//          present one.
#include "cuda/kernels/rows.h"
#include "cuda/kernels/team.cuh"

using T = element<DTYPE>;
using P = element<PARAMETER_DTYPE>;
using W = wide<T>;

// Of g and of g n.
struct row_sums {
    W plain, scaled;
    NT_DEVICE row_sums operator+(row_sums other) const {
        return {plain + other.plain, scaled + other.scaled};
    }
};

struct row_statistics {
    W mean, rstd;
    NT_DEVICE void load(const nt_norm_backward_arguments &args, int64_t row) {
        mean = args.mean ? ((const W *)args.mean)[row] : 0;
        rstd = ((const W *)args.rstd)[row];
    }
};

struct input_packets {
    packet<T, VECTOR> dy, x;
    NT_DEVICE void load(const nt_norm_backward_arguments &args, int64_t position) {
        dy = packet<T, VECTOR>::load((const T *)args.dy + position);
        x = packet<T, VECTOR>::load((const T *)args.x + position);
    }
};

// The terms of the formulas, for one packet.
struct terms {
    W dy[VECTOR], n[VECTOR], g[VECTOR];

    NT_DEVICE terms(const input_packets &in, const packet<P, VECTOR> &weight, row_statistics row) {
        in.dy.unpack(dy), in.x.unpack(n), weight.unpack(g);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) n[i] = (n[i] - row.mean) * row.rstd, g[i] *= dy[i];
    }

    NT_DEVICE void add_to(row_sums &sums) const {
#pragma unroll
        for (int i = 0; i < VECTOR; i++) sums.plain += g[i], sums.scaled += g[i] * n[i];
    }
};

NT_DEVICE packet<P, VECTOR> weight_at(const nt_norm_backward_arguments &args, int64_t column) {
    if (args.weight) return packet<P, VECTOR>::load((const P *)args.weight + column);
    W ones[VECTOR];
#pragma unroll
    for (W &one : ones) one = 1;
    return packet<P, VECTOR>::pack(ones);
}

#if TILED
// One block a row.
extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS)
    norm_row_sums(const nt_norm_backward_arguments args) {
    const int64_t row = blockIdx.x;
    row_statistics statistics;
    statistics.load(args, row);
    row_sums sums = {};
#pragma unroll 2
    for (int64_t column = threadIdx.x * VECTOR; column < args.width;
         column += blockDim.x * VECTOR) {
        input_packets in;
        in.load(args, row * args.width + column);
        terms(in, weight_at(args, column), statistics).add_to(sums);
    }
    sums = combine_along_x(sums);
    if (threadIdx.x == 0) ((row_sums *)args.row_sums)[row] = sums;
}
#endif

// The columns of this thread.
struct owned_columns {
    int64_t first;
    int packets = 0;

    NT_DEVICE explicit owned_columns(int64_t width)
        : first(((int64_t)blockIdx.x * HELD * blockDim.x + threadIdx.x) * VECTOR) {
#pragma unroll
        for (int h = 0; h < HELD; h++) packets += at(h) < width;
    }

    NT_DEVICE int64_t at(int h) const { return first + h * VECTOR * (int)blockDim.x; }

    template <class F> NT_DEVICE void each(F step) const {
#pragma unroll
        for (int h = 0; h < HELD; h++)
            if (h < packets) step(h, at(h));
    }
};

// A row past the last is all zeros, which add nothing.
struct row_inputs {
    input_packets packets[HELD] = {};
    row_statistics statistics = {};

    NT_DEVICE row_inputs(const nt_norm_backward_arguments &args, const owned_columns &columns,
                         int64_t row) {
        if (row >= args.rows) return;
        columns.each(
            [&](int h, int64_t column) { packets[h].load(args, row * args.width + column); });
        statistics.load(args, row);
    }
};

NT_DEVICE void write_partials(W (&sums)[HELD][VECTOR], const owned_columns &columns, W *partials) {
#pragma unroll
    for (int h = 0; h < HELD; h++) combine_along_y<NT_ROW_MAX_THREADS>(sums[h]);
    if (threadIdx.y != 0) return;
    columns.each([&](int h, int64_t column) {
        packet<W, VECTOR>::pack(sums[h]).store_global(partials + column);
    });
}

extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS)
    norm_backward(const nt_norm_backward_arguments args) {
    const owned_columns columns(args.width);
    const W inverse_width = 1 / (W)args.width;
    packet<P, VECTOR> weight[HELD];
    columns.each([&](int h, int64_t column) { weight[h] = weight_at(args, column); });
    W dweight[HELD][VECTOR] = {}, dbias[HELD][VECTOR] = {};

    const int64_t step = (int64_t)gridDim.y * blockDim.y;
    int64_t row = blockIdx.y * blockDim.y + threadIdx.y;
    row_inputs next(args, columns, row);
    for (; row - threadIdx.y < args.rows; row += step) {
        const row_inputs now = next;
        next = row_inputs(args, columns, row + step);
        row_sums sums = {};
        columns.each([&](int h, int64_t) {
            const terms t(now.packets[h], weight[h], now.statistics);
            t.add_to(sums);
#pragma unroll
            for (int i = 0; i < VECTOR; i++)
                dweight[h][i] += t.dy[i] * t.n[i], dbias[h][i] += t.dy[i];
        });
        if (!args.dx) continue;
        if (!TILED) sums = combine_along_x(sums);
        if (row >= args.rows) continue;
        if (TILED) sums = ((const row_sums *)args.row_sums)[row];
        const W shift = args.mean ? sums.plain * inverse_width : 0;
        const W slope = sums.scaled * inverse_width;
        columns.each([&](int h, int64_t column) {
            const terms t(now.packets[h], weight[h], now.statistics);
            W dx[VECTOR];
#pragma unroll
            for (int i = 0; i < VECTOR; i++)
                dx[i] = now.statistics.rstd * (t.g[i] - shift - t.n[i] * slope);
            packet<T, VECTOR>::pack(dx).store_global((T *)args.dx + row * args.width + column);
        });
    }

    W *partials = (W *)args.partials + 2 * blockIdx.y * args.width;
    if (args.dweight) write_partials(dweight, columns, partials);
    if (args.dbias) write_partials(dbias, columns, partials + args.width);
}

// x goes along columns and y along groups. Blocks with blockIdx.y == 0 make dweight, the rest
// dbias.
extern "C" __global__ void __launch_bounds__(NT_NORM_FINISH_THREADS)
    norm_finish(const nt_norm_backward_arguments args) {
    P *out = (P *)(blockIdx.y == 0 ? args.dweight : args.dbias);
    if (!out) return;
    const int64_t column = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    const W *partials = (const W *)args.partials + blockIdx.y * args.width + column;
    W sum[1] = {};
    if (column < args.width) {
#pragma unroll 4
        for (int group = threadIdx.y; group < args.groups; group += blockDim.y)
            sum[0] += partials[2 * group * args.width];
    }
    combine_along_y<NT_NORM_FINISH_THREADS>(sum);
    if (threadIdx.y == 0 && column < args.width) out[column] = narrow<P>(sum[0]);
}
