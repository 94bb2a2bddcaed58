// What the Hopper attention kernels share. A block stays on its SM and works through tiles. One
// producer thread loads by TMA; each of CONSUMERS warpgroups owns a strip of 64 rows of the tile,
// and all of them read the other side from a ring of SLOTS slots of COLUMNS rows. The producer runs
// ahead into the next tile, so that only a block's first loads are waited for.
//
// Defines: CONSUMERS, COLUMNS, SLOTS, OWN_STAGES (the tiles whose own rows are held at once) and
// HOLD (see await_after). DEPTH is 64, 128 or 256, and T has 16 bits.
#pragma once

#include "cuda/attention/attention_hopper_args.h"
#include "cuda/attention/attention_softmax.cuh"
#include "cuda/device/tma_pipeline.cuh"

constexpr int BOX = NT_ATTENTION_BOX, LINE_BYTES = 128, PANELS = DEPTH / BOX;
constexpr int THREADS = 128 * (CONSUMERS + 1);
static_assert(CONSUMERS == 2 || CONSUMERS == 3);
static_assert(sizeof(T) == 2 && DEPTH % BOX == 0 && COLUMNS % BOX == 0);

using result_fragment = float[DEPTH / 2];

NT_DEVICE box_corner corner_in(const nt_head_map &map, int batch, int head, int row, int column) {
    return {column, row, head * map.head_step, batch * map.batch_step};
}

// ---- Tiles in shared memory: a panel for each 64 columns, of swizzled lines of 128 bytes ----

template <int HEIGHT, int WIDTH = DEPTH> struct shared_tile {
    static constexpr int PANEL_BYTES = HEIGHT * LINE_BYTES, BYTES = WIDTH / BOX * PANEL_BYTES;
    uint32_t address;

    NT_DEVICE void load(const nt_head_map &map, int batch, int head, int row,
                        uint32_t barrier) const {
#pragma unroll
        for (int column = 0; column < WIDTH; column += BOX)
#pragma unroll
            for (int line = 0; line < HEIGHT; line += BOX)
                load_box(chunk(line, column), map.map,
                         corner_in(map, batch, head, row + line, column), barrier);
    }

    NT_DEVICE shared_tile panel(int index) const { return {address + index * PANEL_BYTES}; }
    NT_DEVICE shared_tile below(int rows) const { return {address + rows * LINE_BYTES}; }

    // The address of the 16 bytes from this column on.
    NT_DEVICE uint32_t chunk(int row, int column) const {
        return address + column / BOX * PANEL_BYTES + row * LINE_BYTES +
               (column % BOX / CHUNK ^ row % 8) * 16;
    }

    // As an operand whose sum runs over 16 columns, or over 16 rows.
    NT_DEVICE wgmma_tile columns_from(int column) const {
        return wgmma_tile(address) + (column / BOX * PANEL_BYTES + column % BOX * sizeof(T));
    }

    NT_DEVICE wgmma_tile rows_from(int row) const {
        return wgmma_tile(address, PANEL_BYTES) + row * LINE_BYTES;
    }
};

using own_tile = shared_tile<BOX>;
using streamed_tile = shared_tile<COLUMNS>;

// A block's shared memory, where each strip has OWNED tiles and each slot a float for each row.
template <int OWNED> struct pipeline {
    static constexpr int OWN_STAGE_BYTES = CONSUMERS * OWNED * own_tile::BYTES;
    static constexpr int SLOTS_AT = OWN_STAGES * OWN_STAGE_BYTES;
    static constexpr int FLOATS_AT = SLOTS_AT + SLOTS * streamed_tile::BYTES;
    static constexpr int BARRIERS_AT = FLOATS_AT + SLOTS * COLUMNS * sizeof(float);

    static constexpr int BYTES = BARRIERS_AT + 16 * (OWN_STAGES + SLOTS);

    // Through a shuffle, or each step would work it out again from a slow special register.
    uint32_t base = __shfl_sync(ALL_LANES, shared_address(dynamic_shared()), 0);
    tma_ring own = {base, OWN_STAGE_BYTES, OWN_STAGES, base + BARRIERS_AT};
    tma_ring stream = {base + SLOTS_AT, streamed_tile::BYTES, SLOTS, own.full(OWN_STAGES)};

    NT_DEVICE own_tile owned(uint32_t stage, int strip, int which) const {
        return {own.slot(stage) + (strip * OWNED + which) * own_tile::BYTES};
    }

    NT_DEVICE streamed_tile slot(uint32_t stage) const { return {stream.slot(stage)}; }

    NT_DEVICE float *floats(uint32_t stage) const {
        return (float *)(dynamic_shared() + FLOATS_AT) + stage * COLUMNS;
    }

    // Fills the next slot with rows from `row` on, and with their floats unless those are null.
    NT_DEVICE void send(const nt_head_map &map, int batch, int head, int row,
                        const float *row_floats = nullptr) {
        constexpr int FLOAT_BYTES = COLUMNS * sizeof(float);
        const uint32_t stage = stream.claim(streamed_tile::BYTES + (row_floats ? FLOAT_BYTES : 0));
        slot(stage).load(map, batch, head, row, stream.full(stage));
        if (row_floats)
            load_bytes(shared_address(floats(stage)), row_floats, FLOAT_BYTES, stream.full(stage));
    }
};

// ---- The schedule ----

// CONSUMERS strips of one head. Strips are numbered from the one with most causal work: the last
// of the queries, or the first of the keys.
template <bool OF_QUERIES> struct work_tile {
    int batch, head, first_strip, strips;
    bool mirrored;

    // Consumers take the longer strip in turn.
    NT_DEVICE int strip_of(int consumer) const {
        return mirrored ? CONSUMERS - 1 - consumer : consumer;
    }

    NT_DEVICE bool has(int strip) const { return first_strip + strip < strips; }

    NT_DEVICE int row_of(int strip) const {
        return BOX * (OF_QUERIES ? strips - 1 - first_strip - strip : first_strip + strip);
    }
};

template <class Tile, class Visit>
NT_DEVICE void for_each_tile(const nt_attention_schedule &schedule, Visit visit) {
#pragma unroll 1
    for (uint32_t unit = blockIdx.x; unit < schedule.units; unit += gridDim.x) {
        const uint32_t flat_head = unit / schedule.units_per_head;
        const int batch = flat_head / schedule.heads, head = flat_head % schedule.heads;
        const int first = unit % schedule.units_per_head, second = schedule.tiles - 1 - first;
        const int count = schedule.units_per_head < schedule.tiles && second != first ? 2 : 1;
#pragma unroll 1
        for (int i = 0; i < count; i++)
            visit(Tile{batch, head, (i ? second : first) * CONSUMERS, schedule.strips, i == 1});
    }
}

// Loads the rows that a tile owns, from one array for each of the pipeline's OWNED tiles.
template <int OWNED, bool OF_QUERIES>
NT_DEVICE void send_own(pipeline<OWNED> &pipe, const work_tile<OF_QUERIES> &tile,
                        const nt_head_map *const (&maps)[OWNED]) {
    const uint32_t stage = pipe.own.claim(pipe.OWN_STAGE_BYTES);
    publish_shared(); // results were written here last
#pragma unroll 1
    for (int strip = 0; strip < CONSUMERS; strip++)
#pragma unroll
        for (int which = 0; which < OWNED; which++)
            pipe.owned(stage, strip, which)
                .load(*maps[which], tile.batch, tile.head, tile.row_of(strip),
                      pipe.own.full(stage));
}

// Of the spans that `of_strip` gives for a tile's strips, one that holds all that are not empty.
// Without a packed mask that is strip 0's.
template <class Span> NT_DEVICE nt_row_span span_of_tile(Span of_strip) {
    nt_row_span all = of_strip(0);
#pragma unroll
    for (int strip = 1; PACKED && strip < CONSUMERS; strip++) {
        const nt_row_span span = of_strip(strip);
        if (span.begin < span.end) all = {min(all.begin, span.begin), max(all.end, span.end)};
    }
    return all;
}

// The keys that a strip of queries sees, from the start of a step on.
NT_DEVICE nt_row_span keys_of(const nt_attention_args &args, const work_tile<true> &tile,
                              int strip) {
    if (!tile.has(strip)) return {0, 0};
    const nt_row_span seen = keys_seen(args, tile.batch, tile.head, tile.row_of(strip), BOX);
    return {(int)((uint32_t)seen.begin / COLUMNS * COLUMNS), seen.end};
}

NT_DEVICE nt_row_span keys_of(const nt_attention_args &args, const work_tile<true> &tile) {
    const nt_row_span all = span_of_tile([&](int strip) { return keys_of(args, tile, strip); });
    return {PACKED ? all.begin : 0, all.end};
}

// Keys stream from last to first, so that the causal mask and their end touch only a first step.
NT_DEVICE int last_step_of(nt_row_span keys) {
    return (uint32_t)(keys.end - 1) / COLUMNS * COLUMNS;
}

// A step's keys and values, in the order in which the consumers release them.
template <int OWNED>
NT_DEVICE void send_keys(pipeline<OWNED> &pipe, const nt_hopper_attention_args &args,
                         const work_tile<true> &tile, const nt_head_map &first,
                         const nt_head_map &second) {
    const int kv_head = (uint32_t)tile.head / args.common.group;
    const nt_row_span keys = keys_of(args.common, tile);
#pragma unroll 1
    for (int key = last_step_of(keys); key >= keys.begin; key -= COLUMNS) {
        pipe.send(first, tile.batch, kv_head, key);
        pipe.send(second, tile.batch, kv_head, key);
    }
}

// A consumer warp, with the first of its 16 rows within a strip.
template <int OWNED, bool OF_QUERIES> struct consumer_warp {
    using pipeline_type = pipeline<OWNED>;
    using tile_type = work_tile<OF_QUERIES>;

    const nt_attention_args &args;
    pipeline<OWNED> &pipe;
    int consumer, warp_row;

    // Lets a step, which is two slots, go by.
    NT_DEVICE void skip_step() {
        pipe.stream.release(pipe.stream.receive());
        pipe.stream.release(pipe.stream.receive());
    }

    // Skips the steps from `key` down to `least`, and returns the next one's first key.
    NT_DEVICE int skip_keys(int key, int least) {
#pragma unroll 1
        for (; key >= least; key -= COLUMNS) skip_step();
        return key;
    }
};

// The body of a kernel. For each tile of the block, one thread calls send(pipe, tile), and each
// consumer warp the method consume(tile) of its Consumer, a kind of consumer_warp.
template <class Consumer, class Send>
NT_DEVICE void run_tiles(const nt_hopper_attention_args &args, Send send) {
    using tile_type = typename Consumer::tile_type;
    typename Consumer::pipeline_type pipe;
    start_pipeline(
        [&] { pipe.own.initialize(4 * CONSUMERS), pipe.stream.initialize(4 * CONSUMERS); });
    const auto produce = [&](int warp) {
        if (warp == 0 && elect_one())
            for_each_tile<tile_type>(args.schedule,
                                     [&](const tile_type &tile) { send(pipe, tile); });
    };
    specialize_warps<CONSUMERS, CONSUMERS == 2 ? 24 : 32>(produce, [&](int group, int warp) {
        Consumer worker = {{args.common, pipe, group, warp * 16}};
        for_each_tile<tile_type>(args.schedule,
                                 [&](const tile_type &tile) { worker.consume(tile); });
    });
}

// ---- A consumer's matmuls. Each is one committed group. ----

// scores = own streamed^T. The own rows stay in shared memory: ptxas 13.0 can overwrite a register
// operand of wgmma that a later turn of the loop still needs.
template <int COUNT>
NT_DEVICE void start_scores(float (&scores)[COUNT], own_tile own, streamed_tile streamed) {
    wgmma_begin();
#pragma unroll
    for (int k = 0; k < DEPTH; k += 16)
        wgmma<T>(scores, own.columns_from(k), streamed.columns_from(k), k > 0);
    wgmma_commit();
}

// WIDTH columns of weights or their gradients, rounded to T.
template <int WIDTH> struct weight_operand {
    uint32_t registers[WIDTH / 16][4];

    // Columns that `values` lacks become zero.
    template <int COUNT> NT_DEVICE void pack(const float (&values)[COUNT]) {
#pragma unroll
        for (int k = 0; k < WIDTH / 16; k++) {
            if (k < COUNT / 8) pack_operand(registers[k], values, k);
            else registers[k][0] = registers[k][1] = registers[k][2] = registers[k][3] = 0;
            pin_registers(registers[k]);
        }
    }

    // result += weights streamed
    NT_DEVICE void start_sum(result_fragment &result, streamed_tile streamed) const {
        pin_registers(result);
        wgmma_begin();
#pragma unroll
        for (int k = 0; k < WIDTH; k += 16)
            wgmma_from_registers<T, true>(result, registers[k / 16], streamed.rows_from(k), true);
        wgmma_commit();
    }
};

// Waits for all matmuls. With HOLD, the work on `done` surely runs under them; without, ptxas may
// wait first, and mix that work with what follows.
template <int COUNT, int DONE>
NT_DEVICE void await_after(float (&values)[COUNT], float (&done)[DONE], int nonzero) {
    pin_registers(done);
    if constexpr (HOLD) hold_order(nonzero);
    await<0>(values);
}

// Writes a warp's 16 rows to `to` and on, of which `rows` exist. They pass through the warp's lines
// of a tile that it is done with, so that global memory gets whole lines.
NT_DEVICE void store_rows(T *to, int64_t row_stride, int rows, int depth,
                          const result_fragment &values, own_tile through, int warp_row) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int k = 0; k < DEPTH; k += 16) {
        uint32_t packed[4];
        pack_operand(packed, values, k / 16);
        store_matrices(through.chunk(warp_row + lane % 16, k + lane / 16 * CHUNK), packed);
    }
    __syncwarp();
    constexpr int ACROSS = DEPTH / CHUNK, DOWN = 32 / ACROSS;
    const int column = lane % ACROSS * CHUNK;
    const char *shared = dynamic_shared() - shared_address(dynamic_shared());
    packet<T, CHUNK> chunks[16 / DOWN];
#pragma unroll
    for (int i = 0; i < 16 / DOWN; i++)
        chunks[i] = packet<T, CHUNK>::load(
            (const T *)(shared + through.chunk(warp_row + i * DOWN + lane / ACROSS, column)));
    if (column >= depth) rows = 0;
    to += lane / ACROSS * row_stride + column;
#pragma unroll
    for (int i = 0; i < 16 / DOWN; i++, to += DOWN * row_stride)
        if (i * DOWN + lane / ACROSS < rows) chunks[i].store_global(to);
    __syncwarp();
}
