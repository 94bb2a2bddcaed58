// norm_backward: with n = (x - mean) rstd and g = dy weight,
//     dx = rstd (g - mean(g) - n mean(g n)),  dweight = sum over rows of dy n,  dbias = of dy.
// RMSNorm has no mean, and no mean(g).
// Defines: DTYPE and PARAMETER_DTYPE; SUM_DTYPE of the epilogue's column sums, 0 if it has none;
//          VECTOR, the elements of a packet; HELD, a thread's packets; RESIDENT_THREADS, how many
//          share an SM's registers. It reads dy through a prologue, and writes dx through an
//          epilogue.
// Tiling:  a team of blockDim.x threads keeps the same columns for all the rows that it visits, so
//          its sums over rows stay in registers. Each of `groups` blocks along y writes one row of
//          partials for each sum, and norm_finish adds those up in order. With TILED, a row is
//          wider than a team's registers: blocks along x share it, and norm_row_sums runs first.
// Assumes: aligned rows of whole packets.
// Why:     the grid is one wave of few threads, so a team loads its next row before it works on the
//          present one.
#include "cuda/device/team.cuh"
#include "cuda/norm/norm_args.h"

using T = element<DTYPE>;
using P = element<PARAMETER_DTYPE>;
using W = wide<T>;
using Sum = element<SUM_DTYPE ? SUM_DTYPE : DTYPE>;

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
    prologue<VECTOR> dy;
    packet<T, VECTOR> x;
    NT_DEVICE void load(const nt_norm_backward_arguments &args, int64_t position) {
        dy.load(args.prologue, position);
        x = packet<T, VECTOR>::load((const T *)args.x + position);
    }
};

NT_DEVICE packet<P, VECTOR> parameter_at(const void *vector, int64_t column, W absent) {
    if (vector) return packet<P, VECTOR>::load((const P *)vector + column);
    W values[VECTOR];
#pragma unroll
    for (W &value : values) value = absent;
    return packet<P, VECTOR>::pack(values);
}

// The terms of the formulas, for one packet.
struct terms {
    W dy[VECTOR], n[VECTOR], g[VECTOR];

    // The prologue may read the forward result. If it does not, that is compiled away.
    NT_DEVICE terms(const nt_norm_backward_arguments &args, int64_t row, int64_t column,
                    const input_packets &in, const packet<P, VECTOR> &weight,
                    row_statistics statistics, bool stores) {
        in.x.unpack(n), weight.unpack(g), parameter_at(args.bias, column, 0).unpack(dy);
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            n[i] = (n[i] - statistics.mean) * statistics.rstd, dy[i] += n[i] * g[i];
        in.dy.apply(args.prologue, row * args.width + column, dy, stores);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) g[i] *= dy[i];
    }

    NT_DEVICE void add_to(row_sums &sums) const {
#pragma unroll
        for (int i = 0; i < VECTOR; i++) sums.plain += g[i], sums.scaled += g[i] * n[i];
    }
};

#if TILED
// One block a row.
extern "C" __global__ void __launch_bounds__(NT_ROW_MAX_THREADS)
    norm_row_sums(const __grid_constant__ nt_norm_backward_arguments args) {
    follow_previous_kernel();
    const int64_t row = blockIdx.x;
    row_statistics statistics;
    statistics.load(args, row);
    row_sums sums = {};
#pragma unroll 2
    for (int64_t column = threadIdx.x * VECTOR; column < args.width;
         column += blockDim.x * VECTOR) {
        input_packets in;
        in.load(args, row * args.width + column);
        terms(args, row, column, in, parameter_at(args.weight, column, 1), statistics, false)
            .add_to(sums);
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

NT_DEVICE W *partials_of(const nt_norm_backward_arguments &args, int sum, int group) {
    return (W *)args.partials + (sum * args.groups + group) * args.width;
}

NT_DEVICE void write_partials(W (&sums)[HELD][VECTOR], const owned_columns &columns, W *partials) {
#pragma unroll
    for (int h = 0; h < HELD; h++) combine_along_y<NT_ROW_MAX_THREADS>(sums[h]);
    if (threadIdx.y != 0) return;
    columns.each([&](int h, int64_t column) {
        packet<W, VECTOR>::pack(sums[h]).store_global(partials + column);
    });
}

extern "C" __global__ void __launch_bounds__(RESIDENT_THREADS)
    norm_backward(const __grid_constant__ nt_norm_backward_arguments args) {
    follow_previous_kernel();
    const owned_columns columns(args.width);
    const W inverse_width = 1 / (W)args.width;
    W dweight[HELD][VECTOR] = {}, dbias[HELD][VECTOR] = {}, dx_sums[HELD][VECTOR] = {};

    const int64_t step = (int64_t)gridDim.y * blockDim.y;
    int64_t row = blockIdx.y * blockDim.y + threadIdx.y;
    row_inputs next(args, columns, row);
    for (; row - threadIdx.y < args.rows; row += step) {
        const row_inputs now = next;
        packet<P, VECTOR> weight[HELD];
        epilogue<VECTOR> after[HELD];
        const bool exists = row < args.rows;
        columns.each([&](int h, int64_t column) {
            weight[h] = parameter_at(args.weight, column, 1);
            if (exists) after[h].load(args.epilogue, row * args.width + column);
        });
        next = row_inputs(args, columns, row + step);
        row_sums sums = {};
        // A plain row past the last is all zeros, which add nothing.
        if (exists || !HAS_PROLOGUE)
            columns.each([&](int h, int64_t column) {
                const terms t(args, row, column, now.packets[h], weight[h], now.statistics, true);
                t.add_to(sums);
#pragma unroll
                for (int i = 0; i < VECTOR; i++)
                    dweight[h][i] += t.dy[i] * t.n[i], dbias[h][i] += t.dy[i];
            });
        if (!args.wants_dx) continue;
        if (!TILED) sums = combine_along_x(sums);
        if (!exists) continue;
        if (TILED) sums = ((const row_sums *)args.row_sums)[row];
        const row_sums means = {args.mean ? sums.plain * inverse_width : 0,
                                sums.scaled * inverse_width};
        columns.each([&](int h, int64_t column) {
            const terms t(args, row, column, now.packets[h], weight[h], now.statistics, false);
            W dx[VECTOR];
#pragma unroll
            for (int i = 0; i < VECTOR; i++)
                dx[i] = now.statistics.rstd * (t.g[i] - means.plain - t.n[i] * means.scaled);
            after[h].apply(args.epilogue, row * args.width + column, dx, true, dx_sums[h]);
        });
    }

    if (args.dweight) write_partials(dweight, columns, partials_of(args, 0, blockIdx.y));
    if (args.dbias) write_partials(dbias, columns, partials_of(args, 1, blockIdx.y));
    if (SUM_DTYPE) write_partials(dx_sums, columns, partials_of(args, 2, blockIdx.y));
}

// x goes along columns and y along groups. blockIdx.y says which sum.
extern "C" __global__ void __launch_bounds__(NT_NORM_FINISH_THREADS)
    norm_finish(const __grid_constant__ nt_norm_backward_arguments args) {
    follow_previous_kernel();
    void *out = blockIdx.y == 0 ? args.dweight : blockIdx.y == 1 ? args.dbias : args.column_sums;
    if (!out) return;
    const int64_t column = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    W sum[1] = {};
    if (column < args.width) {
#pragma unroll 4
        for (int group = threadIdx.y; group < args.groups; group += blockDim.y)
            sum[0] += partials_of(args, blockIdx.y, group)[column];
    }
    combine_along_y<NT_NORM_FINISH_THREADS>(sum);
    if (threadIdx.y != 0 || column >= args.width) return;
    if (blockIdx.y < 2) ((P *)out)[column] = narrow<P>(sum[0]);
    else ((Sum *)out)[column] = narrow<Sum>(sum[0]);
}
