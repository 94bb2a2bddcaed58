// matmul_pack: copies an operand into aligned lines, for the kernels that load 16 bytes at a time.
// Tiling:  256 threads take 64 x 64 elements, with the lanes along the source's lines. If TURN,
//          those are the columns of the copy.
// Why:     the source has no alignment, so it is read element by element, sixteen loads in flight
//          for each thread. Passing through shared memory lets the copy be written in whole runs.
#include "cuda/matmul/matmul_args.h"

using bits = choose<BYTES <= 2, choose<BYTES == 1, uint8_t, uint16_t>::type,
                    choose<BYTES == 4, uint32_t, uint64_t>::type>::type;
constexpr int TILE = NT_PACK_TILE, THREADS = 256, RUN = 16 / BYTES;

extern "C" __global__ void __launch_bounds__(THREADS) matmul_pack(const nt_matmul_pack_args args) {
    __shared__ bits tile[TILE][TILE + (BYTES < 4 ? 4 / BYTES : 1)];
    const uint32_t strip = blockIdx.x / args.length_tiles;
    const int64_t batch = strip / args.line_tiles,
                  first_line = (int64_t)(strip % args.line_tiles) * TILE;
    const int64_t first_place = (int64_t)(blockIdx.x % args.length_tiles) * TILE;
    const int lines = (int)min(args.lines - first_line, (int64_t)TILE);
    const int length = (int)min(args.length - first_place, (int64_t)TILE);
    const bits *from = (const bits *)args.from.data + batch * args.from.batch_stride +
                       (TURN ? first_place * args.from.pitch + first_line
                             : first_line * args.from.pitch + first_place);
#pragma unroll
    for (int pass = 0; pass < TILE * TILE / THREADS; pass++) {
        const int down = pass * (THREADS / TILE) + threadIdx.x / TILE, along = threadIdx.x % TILE;
        const int line = TURN ? along : down, place = TURN ? down : along;
        tile[line][place] =
            line < lines && place < length ? from[down * args.from.pitch + along] : 0;
    }
    __syncthreads();
    bits *to = (bits *)args.to + (batch * args.lines + first_line) * args.pitch + first_place;
#pragma unroll
    for (int index = threadIdx.x * RUN; index < TILE * TILE; index += THREADS * RUN) {
        const int line = index / TILE, place = index % TILE;
        packet<bits, RUN> values;
#pragma unroll
        for (int i = 0; i < RUN; i++) values.parts[i] = tile[line][place + i];
        if (line < lines && first_place + place < args.pitch)
            values.store_global(to + line * args.pitch + place);
    }
}
