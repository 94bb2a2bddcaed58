// row_reduction: an expression over [rows, width] that may use the sums of its own rows.
// Generated text comes first, as for pointwise.cuh. It also gives NT_RESULTS, with the kind of
// each, and NT_FEEDBACK, the inputs that are row sums, and NT_INDEX_OF an operand.
// UNROLL is how many packets a thread holds.
// Tiling:  the threads of one threadIdx.y share a row, which stays in their registers. The grid
//          goes through the rows, and each thread keeps the sums of its columns as it goes.
// Why:     the whole expression is evaluated for each row sum in turn, and again for the rest. The
//          compiler drops what each round does not need, so one expression serves them all.
#include "cuda/device/atomic.cuh"
#include "cuda/device/team.cuh"
#include "cuda/pointwise/pointwise_operands.cuh"
#include "cuda/reduce/row_reduction_args.h"

using arguments = nt_row_reduction_arguments;
using column_sums = float[UNROLL * VECTOR];

NT_DEVICE int packet_of(int n) { return threadIdx.x + n * blockDim.x; }

struct held_row {
    const arguments &args;
    const int64_t row;
    int64_t rows[NT_OPERANDS]; // of each operand
    bool is_valid = true;      // whether its indices are
    inputs<VECTOR> held[UNROLL];

    NT_DEVICE bool exists(int n) const { return row < args.rows && packet_of(n) < args.packets; }

    template <class T> NT_DEVICE T *start_of(int output) const {
        return (T *)args.operands[output].word + rows[output] * args.operands[output].row_stride;
    }

    // A place outside the matrix gets the values of the last one inside.
    NT_DEVICE held_row(const arguments &args, int64_t row) : args(args), row(row) {
#pragma unroll
        for (int o = 0; o < NT_OPERANDS; o++) {
            rows[o] = min(row, args.rows - 1);
            if (NT_INDEX_OF(o) == 0) continue;
            const auto &index = args.indices[max(NT_INDEX_OF(o) - 1, 0)];
            const int64_t given = index.rows[rows[o] * index.stride];
            rows[o] = given < 0 ? given + index.wrap : given;
            if ((uint64_t)rows[o] < (uint64_t)index.table_rows) continue;
            report_bad_index(args.sink, given, index.table_rows);
            rows[o] = 0, is_valid = false;
        }
#pragma unroll
        for (int n = 0; n < UNROLL; n++) {
            const int column = min(packet_of(n), args.packets - 1) * VECTOR;
            held[n].load([&](int o) { return args.operands[o].word; },
                         [&](int o, int access) {
                             return rows[o] * args.operands[o].row_stride +
                                    (access == NT_ACCESS_RUN ? column : 0);
                         });
        }
    }

    NT_DEVICE expression at(int n, int lane) const {
        expression e;
#define FEED_HELD(I, T, ACCESS) e.input##I = held[n].input##I[lane];
        NT_INPUTS(FEED_HELD)
        e.evaluate();
        return e;
    }

    template <int OUTPUT, class T, class Pick> NT_DEVICE void sum_along(Pick pick) {
        float total = 0;
#pragma unroll
        for (int i = 0; i < UNROLL * VECTOR; i++)
            if (exists(i / VECTOR)) total += pick(at(i / VECTOR, i % VECTOR));
        total = combine_along_x(total) / args.operands[OUTPUT].divisor;
        if (threadIdx.x == 0 && exists(0)) *start_of<T>(OUTPUT) = narrow<T>(total);
#define FEED_BACK(J, I) \
    if constexpr (J == OUTPUT) held[n].input##I.values = packet<T, 1>::pack(&total);
#pragma unroll
        for (int n = 0; n < UNROLL; n++) {
            NT_FEEDBACK(FEED_BACK)
        }
    }

    template <int OUTPUT, class T, int KIND, class Pick>
    NT_DEVICE void deliver(int n, const expression *evaluated, Pick pick, column_sums &sums) const {
        decltype(pick(*evaluated)) values[VECTOR];
#pragma unroll
        for (int lane = 0; lane < VECTOR; lane++) {
            values[lane] = pick(evaluated[lane]);
            if constexpr (KIND == NT_RESULT_COLUMN_SUM) sums[n * VECTOR + lane] += values[lane];
        }
        T *start = start_of<T>(OUTPUT);
        if constexpr (KIND == NT_RESULT_FULL)
            packet<T, VECTOR>::pack(values).store_global(start + packet_of(n) * VECTOR);
        if constexpr (KIND == NT_RESULT_SCATTERED) {
            float added[VECTOR];
#pragma unroll
            for (int lane = 0; lane < VECTOR; lane++) added[lane] = values[lane];
            if (is_valid) atomic_add(start + packet_of(n) * VECTOR, added);
        }
        if constexpr (KIND == NT_RESULT_OF_ROW)
            if (packet_of(n) == 0) *start = narrow<T>(values[0]);
    }
};

NT_DEVICE void store_column_sums(const arguments &args, int output, column_sums &sums) {
#pragma unroll
    for (int n = 0; n < UNROLL; n++) {
        float own[VECTOR];
        memcpy(own, sums + n * VECTOR, sizeof own);
        combine_along_y<NT_ROW_REDUCTION_THREADS>(own);
        if (threadIdx.y != 0 || packet_of(n) >= args.packets) continue;
        float *to = (float *)args.operands[output].word +
                    ((int64_t)blockIdx.x * args.packets + packet_of(n)) * VECTOR;
#pragma unroll
        for (int lane = 0; lane < VECTOR; lane++)
            to[lane] = own[lane] / args.operands[output].divisor;
    }
}

#define PICK(J) [](const expression &e) { return e.result##J; }
#define SUM_ALONG(J, T, KIND) \
    if constexpr (KIND == NT_RESULT_ROW_SUM) row.sum_along<J, T>(PICK(J));
#define DELIVER(J, T, KIND) row.deliver<J, T, KIND>(n, evaluated, PICK(J), sums[J]);
#define STORE_SUMS(J, T, KIND) \
    if constexpr (KIND == NT_RESULT_COLUMN_SUM) store_column_sums(args, J, sums[J]);

extern "C" __global__ void __launch_bounds__(NT_ROW_REDUCTION_THREADS, UNROLL *VECTOR > 8 ? 1 : 2)
    row_reduction(const __grid_constant__ arguments args) {
    follow_previous_kernel();
    column_sums sums[OUTPUTS] = {};
    for (int64_t first = (int64_t)blockIdx.x * blockDim.y; first < args.rows;
         first += (int64_t)gridDim.x * blockDim.y) {
        held_row row(args, first + threadIdx.y);
        NT_RESULTS(SUM_ALONG)
#pragma unroll
        for (int n = 0; n < UNROLL; n++) {
            if (!row.exists(n)) continue;
            expression evaluated[VECTOR];
#pragma unroll
            for (int lane = 0; lane < VECTOR; lane++) evaluated[lane] = row.at(n, lane);
            NT_RESULTS(DELIVER)
        }
    }
    NT_RESULTS(STORE_SUMS)
}
