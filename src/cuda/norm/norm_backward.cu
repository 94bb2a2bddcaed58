// norm_backward: with n = (x - mean) rstd and g = dy weight,
//     dx = rstd (g - mean(g) - n mean(g n)),  dweight = sum over rows of dy n,  dbias = of dy.
// RMSNorm has no mean, and no mean(g).
// Defines: DTYPE, PARAMETER_DTYPE and GRADIENT_DTYPE (of dy); NARROW_DTYPE and NARROW_SUM_DTYPE, 0
//          if absent; HAS_ADDEND; VECTOR, the elements of a packet; HELD, a thread's packets;
//          RESIDENT_THREADS, how many share an SM's registers.
// Tiling:  a team of blockDim.x threads keeps the same columns for all the rows that it visits, so
//          its sums over rows stay in registers. Each of `groups` blocks along y writes one row of
//          partials for each sum, and norm_finish adds those up in order. With TILED, a row is
//          wider than a team's registers: blocks along x share it, and norm_row_sums runs first.
// Assumes: aligned rows of whole packets.
// Why:     the grid is one wave of few threads, so a team loads its next row before it works on the
//          present one.
#include "cuda/device/row_args.h"
#include "cuda/device/team.cuh"

using T = element<DTYPE>;
using P = element<PARAMETER_DTYPE>;
using W = wide<T>;
using G = element<GRADIENT_DTYPE>;
using Narrow = element<NARROW_DTYPE ? NARROW_DTYPE : DTYPE>;
using NarrowSum = element<NARROW_SUM_DTYPE ? NARROW_SUM_DTYPE : DTYPE>;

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
    packet<G, VECTOR> dy;
    packet<T, VECTOR> x;
    NT_DEVICE void load(const nt_norm_backward_arguments &args, int64_t position) {
        dy = packet<G, VECTOR>::load((const G *)args.dy + position);
        x = packet<T, VECTOR>::load((const T *)args.x + position);
    }
};

// The terms of the formulas, for one packet.
struct terms {
    W dy[VECTOR], n[VECTOR], g[VECTOR];

    NT_DEVICE terms(const input_packets &in, const packet<P, VECTOR> &weight, row_statistics row) {
        wide<G> given[VECTOR];
        in.dy.unpack(given), in.x.unpack(n), weight.unpack(g);
#pragma unroll
        for (int i = 0; i < VECTOR; i++)
            dy[i] = given[i], n[i] = (n[i] - row.mean) * row.rstd, g[i] *= dy[i];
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

// Writes one packet of dx in each form that is wanted. `means` are those of g and of g n.
NT_DEVICE void write_dx(const nt_norm_backward_arguments &args, int64_t position, const terms &t,
                        W rstd, row_sums means, const packet<T, VECTOR> &addend, W *column_sums) {
    W dx[VECTOR];
    addend.unpack(dx);
#pragma unroll
    for (int i = 0; i < VECTOR; i++) {
        const W gradient = rstd * (t.g[i] - means.plain - t.n[i] * means.scaled);
        dx[i] = HAS_ADDEND ? dx[i] + gradient : gradient;
        column_sums[i] += dx[i];
    }
    if (args.dx) packet<T, VECTOR>::pack(dx).store_global((T *)args.dx + position);
    if (NARROW_DTYPE)
        packet<Narrow, VECTOR>::pack(dx).store_global((Narrow *)args.narrow + position);
}

extern "C" __global__ void __launch_bounds__(RESIDENT_THREADS)
    norm_backward(const nt_norm_backward_arguments args) {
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
        packet<T, VECTOR> addend[HELD] = {};
        columns.each([&](int h, int64_t column) {
            weight[h] = weight_at(args, column);
            if (HAS_ADDEND && row < args.rows)
                addend[h] =
                    packet<T, VECTOR>::load((const T *)args.addend + row * args.width + column);
        });
        next = row_inputs(args, columns, row + step);
        row_sums sums = {};
        columns.each([&](int h, int64_t) {
            const terms t(now.packets[h], weight[h], now.statistics);
            t.add_to(sums);
#pragma unroll
            for (int i = 0; i < VECTOR; i++)
                dweight[h][i] += t.dy[i] * t.n[i], dbias[h][i] += t.dy[i];
        });
        if (!args.dx && !NARROW_DTYPE && !NARROW_SUM_DTYPE) continue;
        if (!TILED) sums = combine_along_x(sums);
        if (row >= args.rows) continue;
        if (TILED) sums = ((const row_sums *)args.row_sums)[row];
        const row_sums means = {args.mean ? sums.plain * inverse_width : 0,
                                sums.scaled * inverse_width};
        columns.each([&](int h, int64_t column) {
            write_dx(args, row * args.width + column,
                     terms(now.packets[h], weight[h], now.statistics), now.statistics.rstd, means,
                     addend[h], dx_sums[h]);
        });
    }

    if (args.dweight) write_partials(dweight, columns, partials_of(args, 0, blockIdx.y));
    if (args.dbias) write_partials(dbias, columns, partials_of(args, 1, blockIdx.y));
    if (NARROW_SUM_DTYPE) write_partials(dx_sums, columns, partials_of(args, 2, blockIdx.y));
}

// x goes along columns and y along groups. blockIdx.y says which sum.
extern "C" __global__ void __launch_bounds__(NT_NORM_FINISH_THREADS)
    norm_finish(const nt_norm_backward_arguments args) {
    follow_previous_kernel();
    void *out = blockIdx.y == 0 ? args.dweight : blockIdx.y == 1 ? args.dbias : args.narrow_sum;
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
    else ((NarrowSum *)out)[column] = narrow<NarrowSum>(sum[0]);
}
