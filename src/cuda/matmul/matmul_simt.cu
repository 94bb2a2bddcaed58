// matmul_simt: out = a b + bias by plain multiply-adds, in float or double, for every float dtype.
// Tiling:  256 threads take TILE_ROWS x TILE_COLUMNS as 4 x 2 warps of 4 x 8 lanes. A thread keeps
//          several blocks of 4 x 4 sums, a warp's width apart. Each step brings DEPTH of k.
// Assumes: nothing, unless ALIGNED: then each line of both operands is whole runs of 16 bytes.
// Why:     shared memory holds both operands with k outermost, so that a thread reads four values
//          at once. The next step waits in registers, and two buffers leave one barrier a step.
#include "cuda/matmul/matmul_tile.cuh"

constexpr int THREADS = 256, ROWS = TILE_ROWS / 16, COLUMNS = TILE_COLUMNS / 16; // of a thread
static_assert(ROWS % 4 == 0 && COLUMNS % 4 == 0);

// Moves one operand's tiles to shared memory, in runs of up to four neighbours.
template <bool K_MAJOR, int EXTENT> struct tile_copier {
    static constexpr int RUN = sizeof(operand) == 8 ? 2 : 4;
    static constexpr int LINE_RUNS = (K_MAJOR ? DEPTH : EXTENT) / RUN,
                         PASS_LINES = THREADS / LINE_RUNS;
    static constexpr int PASSES = EXTENT * DEPTH / RUN / THREADS;
    static_assert(PASSES >= 1);
    using tile = sum[DEPTH][EXTENT + NT_SIMT_PADDING];

    const operand *from;
    int64_t pitch;
    int extent;
    packet<operand, RUN> held[PASSES];

    static NT_DEVICE int own_line() { return threadIdx.x / LINE_RUNS; }
    static NT_DEVICE int own_place() { return threadIdx.x % LINE_RUNS * RUN; }

    NT_DEVICE tile_copier(const nt_matmul_operand &matrix, const work_item &item, int64_t index,
                          int64_t whole_extent)
        : from(corner_of<K_MAJOR>(matrix, item, index) + own_line() * matrix.pitch + own_place()),
          pitch(matrix.pitch), extent(inside(whole_extent - index, EXTENT)) {}

    NT_DEVICE void fetch(int depth) {
        const int lines = (K_MAJOR ? extent : depth) - own_line();
        const int length = (K_MAJOR ? depth : extent) - own_place();
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            held[pass] = load_some<RUN, ALIGNED>(from + pass * PASS_LINES * pitch,
                                                 pass * PASS_LINES < lines ? length : 0);
        from += K_MAJOR ? DEPTH : DEPTH * pitch;
    }

    NT_DEVICE void place(tile &to) const {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const int line = own_line() + pass * PASS_LINES;
            sum values[RUN];
            held[pass].unpack(values);
            if constexpr (K_MAJOR) {
#pragma unroll
                for (int i = 0; i < RUN; i++) to[own_place() + i][line] = values[i];
            } else {
                packet<sum, RUN>::pack(values).store(&to[line][own_place()]);
            }
        }
    }
};

using a_copier = tile_copier<A_K_MAJOR, TILE_ROWS>;
using b_copier = tile_copier<B_K_MAJOR, TILE_COLUMNS>;

struct alignas(16) stage {
    a_copier::tile a;
    b_copier::tile b;
};

// A thread's operands for one value of k.
struct fragments {
    sum a[ROWS], b[COLUMNS];

    NT_DEVICE void load(const stage &from, int k, int row, int column) {
#pragma unroll
        for (int i = 0; i < ROWS; i += 4)
            packet<sum, 4>::load(&from.a[k][row + 4 * i]).unpack(a + i);
#pragma unroll
        for (int j = 0; j < COLUMNS; j += 4)
            packet<sum, 4>::load(&from.b[k][column + 8 * j]).unpack(b + j);
    }

    // Every other row goes backwards, so that each multiply-add shares an operand with the last.
    NT_DEVICE void multiply(sum (&sums)[ROWS][COLUMNS]) const {
#pragma unroll
        for (int i = 0; i < ROWS; i++)
#pragma unroll
            for (int step = 0; step < COLUMNS; step++) {
                const int j = i % 2 ? COLUMNS - 1 - step : step;
                sums[i][j] += a[i] * b[j];
            }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    matmul_simt(const nt_matmul_args args) {
    stage *stages = (stage *)dynamic_shared();
    if (GROUPING && blockIdx.x >= count_items(args)) return;
    const work_item item = find_item<TILE_ROWS, TILE_COLUMNS>(args, blockIdx.x);
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    // Neighbouring lanes share their columns, which lets shared memory serve them together.
    const int row = warp / 2 * (TILE_ROWS / 4) + (lane / 16 * 2 + lane % 2) * 4;
    const int column = warp % 2 * (TILE_COLUMNS / 2) + lane / 2 % 8 * 4;
    a_copier a(args.a, item, item.row, item.row_end);
    b_copier b(args.b, item, item.column, args.n);
    a.fetch(inside(item.depth, DEPTH));
    b.fetch(inside(item.depth, DEPTH));
    a.place(stages[0].a);
    b.place(stages[0].b);
    __syncthreads();

    sum sums[ROWS][COLUMNS] = {};
    fragments held[2];
    held[0].load(stages[0], 0, row, column);
    int reading = 0;
    for (int depth_left = (int)item.depth - DEPTH; depth_left > -DEPTH; depth_left -= DEPTH) {
        a.fetch(depth_left);
        b.fetch(depth_left);
#pragma unroll
        for (int k = 0; k < DEPTH; k++) {
            if (k == DEPTH - 1) {
                reading ^= 1;
                a.place(stages[reading].a);
                b.place(stages[reading].b);
                __syncthreads();
            }
            held[(k + 1) % 2].load(stages[reading], (k + 1) % DEPTH, row, column);
            held[k % 2].multiply(sums);
        }
    }
#pragma unroll
    for (int i = 0; i < ROWS; i++)
#pragma unroll
        for (int j = 0; j < COLUMNS; j += 4)
            finish<4>(within_group(args, item), item.matrix, item.row + row + i / 4 * 16 + i % 4,
                      item.column + column + 8 * j, &sums[i][j]);
}
