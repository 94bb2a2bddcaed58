// How a team of threads goes over its row several times while reading it from memory once.
// Defines: DTYPE; VECTOR, the elements of a packet; BATCH, the packets that a thread loads at once.
// Tiling:  a team is blockDim.x threads, and a block has blockDim.y teams. The first batch stays in
//          registers, the next `cached_batches` in shared memory, and any more are read again.
// Assumes: the rows of all operands are aligned alike, to VECTOR elements; a team has a thread for
//          each stray; a block with cached batches has one team.
// Why:     the width is then a run-time value, so one compiled kernel serves every model.
#pragma once

#include "cuda/device/row_args.h"
#include "cuda/device/team.cuh"

using T = element<DTYPE>;
using W = wide<T>;

// COUNT neighbouring values of each operand, from `column` on.
template <int COUNT, int OPERANDS> struct row_piece {
    static constexpr int count = COUNT;
    int64_t column;
    W values[OPERANDS][COUNT];

    // Stores the values of the first operand.
    template <class Out> NT_DEVICE void store(Out *row) const {
        packet<Out, COUNT>::pack(values[0]).store_global(row + column);
    }
};

// Without RAGGED, rows are aligned and hold whole packets. With HAS_PROLOGUE, the first operand is
// what the prologue makes, and its address is null.
template <int OPERANDS, bool RAGGED = (VECTOR > 1)> struct row_reader {
#if HAS_PROLOGUE
    const nt_stage_args *stage;
#endif
    // A team past the last row gets an empty one, so that it can take part in barriers.
    const int64_t row, start;
    const bool exists;

    NT_DEVICE row_reader(const nt_row_shape &shape, const void *const *operands)
        : row((int64_t)blockIdx.x * blockDim.y + threadIdx.y), start(row * shape.width),
          exists(row < shape.rows), run(run_of((const T *)operands[0], exists ? shape.width : 0)),
          cached_batches(shape.cached_batches) {
#pragma unroll
        for (int o = 0; o < OPERANDS; o++) rows[o] = (const T *)operands[o] + start;
    }

    // These call use(row_piece) for each piece of this thread. The first must come first.
    template <class F> NT_DEVICE void read(F use) {
        load<true>(held, [&](auto step) { for_packets(threadIdx.x, step); });
        load<true>(stray, [&](auto step) {
            if (has_stray()) step(0, run.stray_position(threadIdx.x));
        });
        visit<true>(use);
    }
    template <class F> NT_DEVICE void read_again(F use) { visit<false>(use); }

  private:
    using batch = packet<T, VECTOR>[BATCH][OPERANDS];
    const packet_run<VECTOR> run;
    const int cached_batches;
    const T *rows[OPERANDS];
    batch held;
    packet<T, 1> stray[1][OPERANDS];

    NT_DEVICE packet_run<VECTOR> run_of(const T *operand, int64_t width) const {
        return RAGGED ? packet_run<VECTOR>(operand + start, width) : packet_run<VECTOR>(width);
    }

    NT_DEVICE bool has_stray() const { return RAGGED && (int)threadIdx.x < run.strays; }

    // Calls step(b, column) for each packet b that the row has in the batch from packet `first` on.
    template <class F> NT_DEVICE void for_packets(int64_t first, F step) const {
        const int64_t left = run.packets - first, column = run.packet_position(first);
        const int limit = left < BATCH * NT_ROW_MAX_THREADS ? left : BATCH * NT_ROW_MAX_THREADS;
#pragma unroll
        for (int b = 0; b < BATCH; b++)
            if (b * (int)blockDim.x < limit) step(b, column + b * VECTOR * (int)blockDim.x);
    }

    // for_each(step) calls step(b, column) for each packet b that is wanted.
    template <bool FIRST, int N, int COUNT, class F>
    NT_DEVICE void load(packet<T, N> (&packets)[COUNT][OPERANDS], F for_each) const {
#if HAS_PROLOGUE
        prologue<N> loaded[COUNT];
        for_each([&](int b, int64_t column) {
            loaded[b].load(*stage, start + column);
            if constexpr (OPERANDS > 1) packets[b][1] = packet<T, N>::load(rows[1] + column);
        });
        for_each([&](int b, int64_t column) {
            W values[N];
            loaded[b].apply(*stage, start + column, values, FIRST);
            packets[b][0] = packet<T, N>::pack(values);
        });
#else
        for_each([&](int b, int64_t column) {
#pragma unroll
            for (int o = 0; o < OPERANDS; o++) packets[b][o] = packet<T, N>::load(rows[o] + column);
        });
#endif
    }

    // A thread reads back only what it wrote, so the cache needs no barrier.
    template <bool WRITE> NT_DEVICE void access_cache(batch &packets, int index) const {
        auto *cache = (packet<T, VECTOR> *)dynamic_shared() + threadIdx.x;
#pragma unroll
        for (int i = 0; i < BATCH * OPERANDS; i++) {
            auto &cached = cache[(index * BATCH * OPERANDS + i) * blockDim.x];
            if (WRITE) cached = packets[i / OPERANDS][i % OPERANDS];
            else packets[i / OPERANDS][i % OPERANDS] = cached;
        }
    }

    template <int COUNT, class F>
    static NT_DEVICE void offer(const packet<T, COUNT> *packets, int64_t column, F use) {
        row_piece<COUNT, OPERANDS> piece;
        piece.column = column;
#pragma unroll
        for (int o = 0; o < OPERANDS; o++) packets[o].unpack(piece.values[o]);
        use(piece);
    }

    template <bool FIRST, class F> NT_DEVICE void visit(F use) const {
        for_packets(threadIdx.x, [&](int b, int64_t column) { offer(held[b], column, use); });
        if (has_stray()) offer(stray[0], run.stray_position(threadIdx.x), use);
        const int step = BATCH * blockDim.x;
        int index = 0;
#pragma unroll 1
        for (int64_t first = step + threadIdx.x; first < run.packets; first += step, index++) {
            batch packets = {};
            if (FIRST || index >= cached_batches)
                load<FIRST>(packets, [&](auto each) { for_packets(first, each); });
            if (index < cached_batches) access_cache<FIRST>(packets, index);
            for_packets(first, [&](int b, int64_t column) { offer(packets[b], column, use); });
        }
    }
};
