// Lets the pass over keys make dq as well, which spares two matmuls of seven. Each tile of keys
// adds its part to float32 sums in global memory, in no fixed order. The sums are kept as blocks of
// 64 queries by 64 columns, in the order of a warpgroup's registers, so that accesses coalesce.
#pragma once

#include "cuda/attention/attention_pipeline.cuh"

constexpr int BLOCK_FLOATS = BOX * BOX;

// This thread's first four floats of the blocks from `query` on. Its next are 128 float4 further.
NT_DEVICE float4 *dq_sums_at(const nt_attention_args &args, int64_t flat_head, int query) {
    return (float4 *)(args.dq_sums + (flat_head * args.padded_queries + query) * DEPTH) +
           threadIdx.x % 128;
}

// A step's dq is two blocks, one for each consumer, and each needs the score gradients of both.
// They meet in shared memory, and are used a step later, so that neither consumer waits.
struct dq_exchange {
    using gradient_tile = shared_tile<2 * BOX, COLUMNS>; // keys by queries
    static constexpr int TILES_AT = (pipeline<2>::BYTES + 8 + 1023) / 1024 * 1024;

    uint32_t base = shared_address(dynamic_shared());
    uint32_t steps = 0;
    float4 *pending = nullptr,
           *next = nullptr; // where the last step's block belongs, and this one's

    // Its phase s ends when every warp has written the gradients of step s, and read those before.
    NT_DEVICE uint32_t barrier() const { return base + pipeline<2>::BYTES; }

    NT_DEVICE gradient_tile tile_of(uint32_t step) const {
        return {base + TILES_AT + step % 2 * gradient_tile::BYTES};
    }

    // This step's gradients, for the warp's keys from `row` on. It must follow start_block.
    template <int WIDTH>
    NT_DEVICE void write(const weight_operand<WIDTH> &gradients, int row) const {
        const int lane = threadIdx.x % 32;
#pragma unroll
        for (int k = 0; k < WIDTH; k += 16)
            store_matrices(tile_of(steps).chunk(row + lane % 16, k + lane / 16 * CHUNK),
                           gradients.registers[k / 16]);
        publish_shared();
    }

    // The last step's block. Before a tile's first step it is garbage, which add() drops.
    template <class Pipeline>
    NT_DEVICE void start_block(float (&block)[BOX / 2], const Pipeline &pipe, uint32_t own_stage,
                               int consumer) const {
        barrier_wait(barrier(), (steps - 1) % 2);
        const gradient_tile gradients = tile_of(steps - 1).panel(COLUMNS > BOX ? consumer : 0);
        wgmma_begin();
#pragma unroll
        for (int key = 0; key < 2 * BOX; key += 16) {
            const own_tile k =
                pipe.owned(own_stage, key / BOX, 0).panel(DEPTH > BOX ? consumer : 0);
            wgmma<T, true, true>(block, gradients.rows_from(key), k.rows_from(key % BOX), key > 0);
        }
        wgmma_commit();
    }

    NT_DEVICE void end_step() {
        __syncwarp();
        if (threadIdx.x % 32 == 0) barrier_arrive(barrier());
        steps++;
    }

    NT_DEVICE void add(const float (&block)[BOX / 2]) {
        if (pending) {
#pragma unroll
            for (int i = 0; i < BOX / 8; i++) add_four_floats(pending + 128 * i, &block[4 * i]);
        }
        pending = next;
        next += COLUMNS * DEPTH / 4;
    }

    template <class Pipeline>
    NT_DEVICE void end_tile(const Pipeline &pipe, uint32_t own_stage, int consumer) {
        float block[BOX / 2];
        start_block(block, pipe, own_stage, consumer);
        await<0>(block);
        add(block);
        pending = nullptr;
    }
};
