// matmul_hopper: out = a b + bias in int8, float8, float16, bfloat16 or TF32, by wgmma.
// Tiling:  one block an SM, which walks through tiles of TILE_ROWS x TILE_COLUMNS. One thread feeds
//          a ring of STAGES buffers by TMA, each with 128 bytes of k; one warpgroup for each 64
//          rows multiplies. The CLUSTER blocks of a cluster take tiles below each other, and each
//          loads its share of b for all.
// Assumes: sizes below 2^31; only 16-bit operands may be other than k-major. The TMA deals with
//          every edge.
// Why:     with a short k, writing a tile takes a good part of the time of computing it. So 16-bit
//          results are packed into spare registers, and leave during the next tile's wgmmas.
//          The tensor cores keep only some 14 bits of a sum of float8. With PROMOTES each step's
//          sums start afresh in those spare registers, and are then added to the tile's as floats,
//          while the other warpgroup multiplies.
#include "cuda/device/tma_pipeline.cuh"
#include "cuda/matmul/matmul_tile.cuh"

constexpr int CONSUMERS = TILE_ROWS / 64, CONSUMER_WARPS = 4 * CONSUMERS;
constexpr int DEPTH = NT_LINE_BYTES / sizeof(operand);
constexpr int PANEL_BYTES = 64 * NT_LINE_BYTES; // 64 of m or n, by DEPTH of k
constexpr int A_BYTES = TILE_ROWS * NT_LINE_BYTES,
              STAGE_BYTES = A_BYTES + TILE_COLUMNS * NT_LINE_BYTES;
constexpr int SUMS = TILE_COLUMNS / 2, CHUNKS = TILE_COLUMNS / CHUNK_COLUMNS;
constexpr bool PACKED = sizeof(result) == 2;
constexpr int PROMOTED_COLUMNS = TILE_COLUMNS == 256 ? 128 : TILE_COLUMNS; // at a time
static_assert(TILE_ROWS % 64 == 0 && CONSUMERS <= 3 && TILE_COLUMNS % 64 == 0 && STAGES >= 2);

// Shared memory holds the ring, SLOTS chunks of results for each warp, the ring's barriers, and one
// for each half of a slot.
constexpr int SLOTS_AT = STAGES * STAGE_BYTES;
constexpr int BARRIERS_AT = SLOTS_AT + CONSUMER_WARPS * SLOTS * NT_CHUNK_BYTES;

NT_DEVICE uint32_t shared_at(uint32_t offset) { return shared_address(dynamic_shared()) + offset; }
NT_DEVICE tma_ring stage_ring() {
    return {shared_at(0), STAGE_BYTES, STAGES, shared_at(BARRIERS_AT)};
}
NT_DEVICE uint32_t slots_of(int warp) { return SLOTS_AT + warp * SLOTS * NT_CHUNK_BYTES; }
NT_DEVICE uint32_t box_barrier(int warp, int box) {
    return stage_ring().full(STAGES) + 8 * (2 * SLOTS * warp + box);
}
NT_DEVICE int block_rank() { return CLUSTER > 1 ? cluster_rank() : 0; }

// The items of this block, in the same order for the producer and the consumers.
struct schedule {
    uint32_t index, stride, end;

    NT_DEVICE explicit schedule(const nt_matmul_hopper_args &args) : index(blockIdx.x / CLUSTER) {
        end = count_items(args.common);
        stride = index < args.single_item_clusters
                     ? end
                     : gridDim.x / CLUSTER - args.single_item_clusters;
    }

    NT_DEVICE work_item item(const nt_matmul_hopper_args &args) const {
        work_item found = find_item<CLUSTER * TILE_ROWS, TILE_COLUMNS>(args.common, index);
        found.depth += args.added_depth;
        found.row += block_rank() * TILE_ROWS;
        return found;
    }
};

// An empty group takes one step of zeros.
NT_DEVICE int steps_of(const work_item &item) {
    const int steps = ((uint32_t)item.depth + DEPTH - 1) / DEPTH;
    return GROUPING == NT_GROUPS_OF_K ? max(steps, 1) : steps;
}

// The corner, in a ragged map (see matmul_hopper.c), of a box of LINES lines from `line` on, of
// which only those before `end` are moved.
template <int LINES> NT_DEVICE box_corner ragged_corner(int x, int line, int end) {
    const int count = max(min(end - line, LINES), 0);
    return {x, LINES - count, line + count, 0};
}

// Loads this block's share of the lines of an operand's tile, for the SHARERS blocks that use it.
template <bool K_MAJOR, int EXTENT, int SHARERS>
NT_DEVICE void load_operand(uint32_t to, const nt_tensor_map &map, int index, int k, int batch,
                            uint32_t barrier) {
    const int line = SHARERS > 1 ? block_rank() * ((K_MAJOR ? EXTENT : DEPTH) / SHARERS) : 0;
#pragma unroll
    for (int panel = 0; panel < (K_MAJOR ? 1 : EXTENT / 64); panel++) {
        const uint32_t address = to + panel * PANEL_BYTES + line * NT_LINE_BYTES;
        const box_corner corner = K_MAJOR ? box_corner{k, index + line, batch, 0}
                                          : box_corner{index + 64 * panel, k + line, batch, 0};
        if constexpr (SHARERS > 1)
            load_box_multicast(address, map, corner, barrier, (1 << SHARERS) - 1);
        else load_box(address, map, corner, barrier);
    }
}

NT_DEVICE void produce(const nt_matmul_hopper_args &args) {
    tma_ring ring = stage_ring();
    for (schedule work(args); work.index < work.end; work.index += work.stride) {
        const work_item item = work.item(args);
        const int a_batch = args.common.a.batch_stride ? item.batch : 0;
        const int b_batch = args.common.b.batch_stride ? item.batch : 0;
#pragma unroll 1
        for (int step = 0; step < steps_of(item); step++) {
            int k = (int)item.first_k + step * DEPTH;
            const bool is_second = k >= args.second_from;
            if (is_second) k -= args.second_from;
            const uint32_t stage = ring.claim(STAGE_BYTES);
            const uint32_t slot = ring.slot(stage), full = ring.full(stage);
            box_corner a = {0, k, a_batch}, b = {0, k, b_batch};
            if constexpr (GROUPING == NT_GROUPS_OF_K)
                a = b = ragged_corner<DEPTH>(0, k, item.first_k + item.depth);
            load_operand<A_K_MAJOR, TILE_ROWS, 1>(slot, is_second ? args.c : args.a, item.row, a.y,
                                                  a.z, full);
            load_operand<B_K_MAJOR, TILE_COLUMNS, CLUSTER>(
                slot + A_BYTES, is_second ? args.d : args.b, item.column, b.y, b.z, full);
        }
    }
    if constexpr (CLUSTER > 1) ring.drain();
}

// Either file has an `outbox`, which holds a warp's part of a finished tile until it has left.
#if BOXED_RESULTS
#include "cuda/matmul/matmul_hopper_epilogue.cuh"
#else
#include "cuda/matmul/matmul_hopper_outbox.cuh"
#endif

// Starts the wgmmas of one stage, for the 64 rows of warpgroup `consumer`, from `column` on.
template <class T, int N>
NT_DEVICE void multiply_stage(T (&sums)[N], uint32_t stage, int consumer, int column, bool add) {
    const uint32_t address = stage_ring().slot(stage);
    const wgmma_tile a(address + consumer * PANEL_BYTES, A_K_MAJOR ? 16 : PANEL_BYTES);
    const wgmma_tile b(address + A_BYTES + column * NT_LINE_BYTES, B_K_MAJOR ? 16 : PANEL_BYTES);
    start_matmul<operand, b_operand, A_K_MAJOR, B_K_MAJOR>(sums, a, b, add);
}

template <class T> NT_DEVICE void add_stage(T (&sums)[SUMS], uint32_t stage, int consumer) {
#pragma unroll
    for (int column = 0; column < TILE_COLUMNS; column += PROMOTED_COLUMNS) {
        T part[PROMOTED_COLUMNS / 2];
        multiply_stage(part, stage, consumer, column, false);
        await<0>(part);
        if (column + PROMOTED_COLUMNS == TILE_COLUMNS) stage_ring().release<CLUSTER>(stage);
#pragma unroll
        for (int i = 0; i < PROMOTED_COLUMNS / 2; i++) sums[column / 2 + i] += part[i];
        pin_registers(sums);
    }
}

NT_DEVICE void consume(const nt_matmul_hopper_args &args, int warp) {
    tma_ring ring = stage_ring();
    outbox finished(warp);
    accumulator sums[SUMS];
    define_sums(sums);
    schedule work(args);
    work_item next = work.item(args);
    while (work.index < work.end) {
        const work_item item = next;
        uint32_t previous = 0;
#pragma unroll
        for (int i = 0; PROMOTES && i < SUMS; i++) sums[i] = 0;
#pragma unroll 1
        for (int step = 0; step < steps_of(item); step++) {
            const uint32_t stage = ring.receive();
            if constexpr (PROMOTES) {
                add_stage(sums, stage, warp / 4);
                continue;
            }
            multiply_stage(sums, stage, warp / 4, 0, step > 0);
            wgmma_wait<1>();
            if (step > 0) ring.release<CLUSTER>(previous);
            previous = stage;
            // Spaced out, the stores of all SMs do not come as one burst.
            if (finished.waiting() && step % finished.STEPS_A_PIECE == finished.STEPS_A_PIECE - 1)
                finished.send_packed(args);
        }
        // All that needs no sums is done while the last wgmmas run.
        while (!PROMOTES && finished.waiting()) finished.send_packed(args);
        finished.expect(args, item);
        warp_scales<TILE_COLUMNS> scales;
        scales.load(args.common, item.row + 16 * warp, item.column);
        lane_bias<TILE_COLUMNS> bias;
        bias.load(args.common, item.column);
        work.index += work.stride;
        next = work.item(args);
        await<0>(sums);
        if constexpr (!PROMOTES) ring.release<CLUSTER>(previous);
        scales.multiply(sums);
        if (has_bias(args.common)) bias.add_to(sums);
        finished.accept(args, sums, item);
        while (PROMOTES && finished.waiting()) finished.send_packed(args);
    }
    while (!PROMOTES && finished.waiting()) finished.send_packed(args);
    if constexpr (STORE_BY_TMA || BOXED_RESULTS) stores_wait_read<0>();
}

#include "cuda/matmul/matmul_hopper_sums.cuh"

extern "C" __global__ void __launch_bounds__(128 * (CONSUMERS + 1), 1)
    matmul_hopper(const __grid_constant__ nt_matmul_hopper_args args) {
    start_pipeline<CLUSTER>([&] {
        prefetch_map(args.a), prefetch_map(args.b);
        if constexpr (STORE_BY_TMA) prefetch_map(args.results[0]);
        stage_ring().initialize(CLUSTER * CONSUMER_WARPS + (SUMS_A ? CONSUMERS : 0));
        for (int box = 0; BOXED_INPUTS && box < 2 * SLOTS * CONSUMER_WARPS; box++)
            barrier_init(box_barrier(0, box), 1);
    });
    if (!outbox::has_work(args.common)) return;
    const auto assist = [&](int warp) {
        if (warp == 0 && elect_one()) produce(args);
        if constexpr (SUMS_A)
            if (warp > 0 && warp <= CONSUMERS) sum_rows_of_a<operand>(args, warp - 1);
    };
    specialize_warps<CONSUMERS, CONSUMERS == 2 ? 40 : 32>(
        assist, [&](int group, int warp) { consume(args, 4 * group + warp); });
}
