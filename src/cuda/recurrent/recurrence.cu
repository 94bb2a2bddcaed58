// recurrence: all steps of a recurrent layer of the kind KIND, or with BACKWARD of its gradient.
// Defines: DTYPE; HIDDEN; UNITS, the hidden units of a block, a multiple of 4; THREADS.
// Tiling:  the blocks along x share the units, and those along y the slices of `rows` sequences. A
//          block multiplies each sequence's vector, which is h or backwards the gates' gradients,
//          by its part of the weight. A thread keeps 4 outputs by 128 bytes of that in registers.
//          Then one thread for each unit of each sequence adds the partial sums, runs the cell, and
//          writes its part of the next vector. Several blocks exchange those in global memory.
// Assumes: with more than one phase, all blocks along x run at once; `exchange` and `signals` start
//          as zeros.
// Why:     the time is the latency of a step, so the weight and the state never leave the chip, and
//          a step's operands are loaded during the multiplication before it.
#include "cuda/device/fault.h"
#include "dispatch/both/recurrence_job.h"

enum { NT_RECURRENCE_TILE_OUTPUTS = 4, NT_RECURRENCE_TILE_BYTES = 128 };

/* Phase p multiplies the vector of phase p - 1 and makes its own, so there are steps + 1. */
typedef struct {
    nt_recurrence_job job;
    void *exchange;    /* [2, slices * rows, the padded length of a vector] */
    uint32_t *signals; /* for each slice */
    int64_t first_phase, end_phase, slices;
    int rows;
    nt_fault_sink sink;
} nt_recurrence_arguments;

#ifdef __CUDACC_RTC__
#include "cuda/device/signal.cuh"

using real = element<DTYPE>;
NT_DEVICE real real_sigmoid(real x) { return 1 / (1 + exp(-x)); }
#define real_tanh tanh
#include "dispatch/both/cells.h"

constexpr int GATES = NT_GATES_OF(KIND), SAVED = NT_SAVED_OF(KIND),
              OUT = NT_RECURRENCE_TILE_OUTPUTS;
constexpr int WIDTH = 16 / sizeof(real), DEPTH = NT_RECURRENCE_TILE_BYTES / sizeof(real);
constexpr int INPUTS = BACKWARD ? GATES * HIDDEN : HIDDEN,
              OUTPUTS = BACKWARD ? UNITS : GATES * UNITS;
constexpr int PARTS = (INPUTS + DEPTH - 1) / DEPTH, PADDED = PARTS * DEPTH, ACROSS = OUTPUTS / OUT;
constexpr bool IS_ALONE = UNITS >= HIDDEN;
using inputs = packet<real, WIDTH>;

// A thread's packets of inputs are PARTS apart, so that a warp reads neighbouring ones.
struct weight_tile {
    real values[DEPTH][OUT];

    NT_DEVICE void load(const real *weight) {
#pragma unroll
        for (int d = 0; d < DEPTH; d++) {
#pragma unroll
            for (int i = 0; i < OUT; i++) {
                const int k = (d / WIDTH * PARTS + threadIdx.x / ACROSS) * WIDTH + d % WIDTH;
                const int output = threadIdx.x % ACROSS * OUT + i,
                          unit = blockIdx.x * UNITS + output % UNITS;
                const int at =
                    BACKWARD ? k * HIDDEN + unit : (output / UNITS * HIDDEN + unit) * HIDDEN + k;
                values[d][i] = k < INPUTS && unit < HIDDEN ? weight[at] : 0;
            }
        }
    }

    // `partials` is [PARTS, OUTPUTS].
    NT_DEVICE void multiply(const real *vector, real *partials) const {
        real sums[OUT] = {};
#pragma unroll
        for (int q = 0; q < DEPTH / WIDTH; q++) {
            const inputs x = inputs::load(vector + (q * PARTS + threadIdx.x / ACROSS) * WIDTH);
#pragma unroll
            for (int e = 0; e < WIDTH; e++)
#pragma unroll
                for (int i = 0; i < OUT; i++) sums[i] += x.parts[e] * values[q * WIDTH + e][i];
        }
        packet<real, OUT>::pack(sums).store(partials + threadIdx.x * OUT);
    }
};

NT_DEVICE real total_of(const real *partials) {
    real sums[2] = {};
#pragma unroll 16
    for (int part = 0; part < PARTS; part++) sums[part % 2] += partials[part * OUTPUTS];
    return sums[0] + sums[1];
}

// One unit of one sequence.
struct cell {
    const nt_recurrence_job &job;
    int64_t sequence; // the batch's size, for a thread that has none
    int unit;
    real h, c;
    int64_t row; // of the step that was fetched, or -1 if the sequence has none there
    real operands[BACKWARD ? SAVED + 1
                           : 2 * GATES]; // what was saved and dy, or from_input and the bias

    NT_DEVICE bool exists() const { return sequence < job.batch; }

    NT_DEVICE void load_state(bool is_first) {
        const int64_t at = sequence * HIDDEN + unit;
        h = exists() ? ((const real *)(is_first ? job.first[0] : job.last[0]))[at] : 0;
        c = exists() && KIND == NT_RECUR_LSTM
                ? ((const real *)(is_first ? job.first[1] : job.last[1]))[at]
                : 0;
#pragma unroll
        for (int g = 0; !BACKWARD && g < GATES; g++)
            operands[GATES + g] =
                exists() && job.bias ? ((const real *)job.bias)[g * HIDDEN + unit] : 0;
    }

    NT_DEVICE void store_state() const {
        if (exists()) ((real *)job.last[0])[sequence * HIDDEN + unit] = h;
        if (exists() && KIND == NT_RECUR_LSTM) ((real *)job.last[1])[sequence * HIDDEN + unit] = c;
    }

    template <int COUNT> NT_DEVICE real *in(void *array) const {
        return (real *)array + row * (COUNT * HIDDEN) + unit;
    }

    NT_DEVICE void fetch(int64_t phase) {
        const int64_t turn = BACKWARD ? phase : phase - 1;
        row = -1;
        if (!exists() || turn < 0 || turn >= job.steps) return;
        const nt_step_rows rows = nt_rows_at_turn(&job, turn);
        if (sequence >= rows.count) return;
        row = rows.first + sequence;
#pragma unroll
        for (int i = 0; i < (BACKWARD ? SAVED : GATES); i++)
            operands[i] = (BACKWARD ? in<SAVED>(job.saved) : in<GATES>(job.from_input))[i * HIDDEN];
#if BACKWARD
        operands[SAVED] = *in<1>(job.y);
#endif
    }

    // `partials` is NULL in the first phase. The unit's values of the next vector are HIDDEN apart.
    NT_DEVICE void run(const real *partials, real *vector) {
        [[maybe_unused]] real x[NT_MOST_GATES], s[NT_MOST_GATES] = {}, saved[NT_MOST_SAVED];
#if BACKWARD
        if (partials) h += total_of(partials);
        if (row >= 0) {
            h += operands[SAVED];
            nt_cell_backward(KIND, operands, &h, &c, x, s);
        }
#pragma unroll
        for (int g = 0; g < GATES; g++) {
            vector[g * HIDDEN] = s[g];
            if (row >= 0) in<GATES>(job.from_input)[g * HIDDEN] = x[g];
            if (row >= 0 && KIND == NT_RECUR_GRU) in<GATES>(job.dfrom_hidden)[g * HIDDEN] = s[g];
        }
#else
        if (row >= 0) {
#pragma unroll
            for (int g = 0; g < GATES; g++)
                s[g] = operands[GATES + g] + total_of(partials + g * UNITS);
            nt_cell_forward(KIND, operands, s, &h, &c, saved);
            *in<1>(job.y) = h;
#pragma unroll
            for (int i = 0; i < SAVED; i++)
                if (job.saved) in<SAVED>(job.saved)[i * HIDDEN] = saved[i];
        }
        *vector = h;
#endif
    }
};

// Copies what the blocks wrote, past the L1 cache.
NT_DEVICE void gather(real *vectors, const real *exchanged, int rows) {
#pragma unroll 4
    for (int i = threadIdx.x; i < rows * (PADDED / WIDTH); i += THREADS)
        ((uint4 *)vectors)[i] = __ldcg((const uint4 *)exchanged + i);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    recurrence(const __grid_constant__ nt_recurrence_arguments args) {
    const nt_recurrence_job &job = args.job;
    const int rows = args.rows, own_row = threadIdx.x / UNITS,
              unit = blockIdx.x * UNITS + threadIdx.x % UNITS;
    real *vectors = (real *)dynamic_shared(), *partials = vectors + rows * PADDED;
    const bool multiplies = threadIdx.x < PARTS * ACROSS;
    weight_tile weights;
    if (multiplies) weights.load((const real *)job.weight);
    for (int i = threadIdx.x; i < rows * PADDED; i += THREADS) vectors[i] = 0;

    for (int64_t slice = blockIdx.y; slice < args.slices; slice += gridDim.y) {
        const auto exchanged = [&](int64_t phase) {
            return (real *)args.exchange + (phase % 2 * args.slices + slice) * rows * PADDED;
        };
        cell own = {job, own_row < rows && unit < HIDDEN ? slice * rows + own_row : job.batch,
                    unit};
        own.load_state(args.first_phase == 0);
        own.fetch(args.first_phase);
        for (int64_t phase = args.first_phase; phase < args.end_phase; phase++) {
            __syncthreads();
            if (!IS_ALONE && phase > args.first_phase) {
                bool has_failed = false;
                if (threadIdx.x == 0) {
                    signal_once(args.signals + slice);
                    has_failed = !await_signals(args.signals + slice, gridDim.x * (uint32_t)phase,
                                                args.sink);
                }
                if (__syncthreads_or(has_failed)) return;
            }
            if (!IS_ALONE && phase > 0) {
                gather(vectors, exchanged(phase - 1), rows);
                __syncthreads();
            }
#pragma unroll 1
            for (int row = 0; multiplies && phase > 0 && row < rows; row++)
                weights.multiply(vectors + row * PADDED, partials + row * (PARTS * OUTPUTS));
            __syncthreads();
            if (own.exists())
                own.run(phase ? partials + own_row * (PARTS * OUTPUTS) + threadIdx.x % UNITS
                              : nullptr,
                        (IS_ALONE ? vectors : exchanged(phase)) + own_row * PADDED + unit);
            own.fetch(phase + 1);
        }
        own.store_state();
    }
}
#endif
