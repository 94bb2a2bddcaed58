// pointwise: the kernel of any expression. Generated text comes first and gives `expression`
// (expression.h), the lists NT_INPUTS and NT_OUTPUTS, and the constants in capitals.
// Tiling:  a thread takes UNROLL packets of VECTOR neighbours, and loads them all before it
//          computes.
// Assumes: the launcher chose each nt_access truthfully; an output is an input exactly, or apart.
// Why:     memory is the limit, and needs wide accesses and some 32 KB in flight on each SM. Blocks
//          are short-lived rather than persistent, which balances the SMs at no cost.
#include "cuda/device/ptx_dependent_launch.cuh"
#include "cuda/pointwise/pointwise_operands.cuh"

NT_DEVICE auto flat_offsets(uint64_t position) {
    return [position](int, int access) { return access == NT_ACCESS_RUN ? position : 0; };
}

// Block `block` of a flat run. The first block also takes the elements after the last whole packet.
template <class Word> NT_DEVICE void run_flat(uint64_t block, uint64_t count, Word word) {
    const uint64_t packets = count / VECTOR;
    if (packets > 0) {
        uint64_t positions[UNROLL];
        bool valid[UNROLL];
        claim_positions<THREADS>(block, packets, positions, valid);
        inputs<VECTOR> rows[UNROLL];
#pragma unroll
        for (int n = 0; n < UNROLL; n++) rows[n].load(word, flat_offsets(positions[n] * VECTOR));
#pragma unroll
        for (int n = 0; n < UNROLL; n++)
            if (valid[n]) finish(rows, n, word, flat_offsets(positions[n] * VECTOR));
    }
    if (block == 0 && threadIdx.x < count % VECTOR) {
        const auto at = flat_offsets(packets * VECTOR + threadIdx.x);
        inputs<1> single;
        single.load(word, at);
        finish(&single, 0, word, at);
    }
}

#if LAYOUT == NT_LAYOUT_FLAT

extern "C" __global__ void __launch_bounds__(THREADS) pointwise(const nt_flat_arguments arguments) {
    follow_previous_kernel();
    // Most kernels run upwards, so downwards starts and ends on what is in L2 for its neighbours.
    const uint32_t block = gridDim.x - 1 - blockIdx.x;
    run_flat(block, arguments.count, [&](int o) { return arguments.words[o]; });
}

#elif LAYOUT == NT_LAYOUT_GROUPS

extern "C" __global__ void __launch_bounds__(THREADS)
    pointwise(const __grid_constant__ nt_groups_arguments arguments) {
    follow_previous_kernel();
    const nt_group_table &table = arguments.table;
    const int group = group_of_block(table, blockIdx.x);
    const uint64_t *entry = &table.words[group * (1 + NT_OPERANDS - SHARED)];
    run_flat(blockIdx.x - table.first_blocks[group], entry[0], [&](int o) {
        if (o < OUTPUTS) return entry[1 + o];
        return o < OUTPUTS + SHARED ? arguments.shared[o - OUTPUTS] : entry[1 + o - SHARED];
    });
}

#elif LAYOUT == NT_LAYOUT_STRIDED

extern "C" __global__ void __launch_bounds__(THREADS)
    pointwise(const __grid_constant__ nt_strided_arguments arguments) {
    follow_previous_kernel();
    offset positions[UNROLL], offsets[UNROLL][NT_OPERANDS] = {};
    bool valid[UNROLL];
    claim_positions<THREADS>((offset)blockIdx.x, (offset)arguments.walk.count, positions, valid);
    locate(arguments.walk, arguments.operands, 0, positions, offsets);

    const auto word = [&](int o) { return arguments.operands[o].word; };
    inputs<VECTOR> rows[UNROLL];
#pragma unroll
    for (int n = 0; n < UNROLL; n++) rows[n].load(word, [&](int o, int) { return offsets[n][o]; });
#pragma unroll
    for (int n = 0; n < UNROLL; n++)
        if (valid[n]) finish(rows, n, word, [&](int o, int) { return offsets[n][o]; });
}

#else

// A thread takes UNROLL squares of VECTOR x VECTOR elements and transposes them in registers, so no
// shared memory or barrier is needed. A warp covers 8 x 4 squares, which with 16-byte packets makes
// stores of 128 and loads of 64 adjacent bytes.
extern "C" __global__ void __launch_bounds__(THREADS)
    pointwise(const __grid_constant__ nt_tiled_arguments arguments) {
    follow_previous_kernel();
    const nt_walk &walk = arguments.strided.walk;
    const nt_walker *operands = arguments.strided.operands;
    offset outer[1] = {blockIdx.x}, base[1][NT_OPERANDS] = {};
    const offset fast = take_coordinate(outer[0], walk.sizes[arguments.across_first]);
    const offset slow = take_coordinate(outer[0], walk.sizes[!arguments.across_first]);
    locate(walk, operands, 2, outer, base);

    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const offset tile_x = arguments.across_first ? slow : fast;
    const offset tile_y = arguments.across_first ? fast : slow;
    const offset x = (tile_x * NT_TILE_SIDE + warp % 2 * 8 + lane % 8) * VECTOR;
    const offset first_y = (tile_y * NT_TILE_SIDE * UNROLL + warp / 2 * 4 + lane / 8) * VECTOR;
    const offset last_y = (offset)arguments.extents[1] - VECTOR;
    if (x >= (offset)arguments.extents[0]) return;

    const auto word = [&](int o) { return operands[o].word; };
    const auto row_offsets = [&](offset y, int row) {
        return [&, y, row](int o, int access) {
            const bool across = access == NT_ACCESS_ACROSS;
            return base[0][o] + (x + (across ? row : 0)) * (offset)operands[o].strides[0] +
                   (y + (across ? 0 : row)) * (offset)operands[o].strides[1];
        };
    };
    inputs<VECTOR> squares[UNROLL][VECTOR];
#pragma unroll
    for (int n = 0; n < UNROLL; n++) {
        const offset y = first_y + n * NT_TILE_SIDE * VECTOR;
#pragma unroll
        for (int row = 0; row < VECTOR; row++)
            squares[n][row].load(word, row_offsets(y < last_y ? y : last_y, row));
    }
#pragma unroll
    for (int n = 0; n < UNROLL; n++) {
        const offset y = first_y + n * NT_TILE_SIDE * VECTOR;
        if (y > last_y) return;
#pragma unroll
        for (int row = 0; row < VECTOR; row++) finish(squares[n], row, word, row_offsets(y, row));
    }
}

#endif
