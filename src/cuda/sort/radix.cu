// radix: a stable sort of long rows, one byte of the key at a time, from the lowest.
// Defines: DTYPE, WIDE_ENTRIES and DIGITS, as for select.cu.
// Tiling:  a pass is three launches. radix_count counts each tile's digits, radix_offsets sums the
//          counts of the tiles before it, and radix_move orders the tile in shared memory, so that
//          each digit's run is stored together.
// Assumes: contiguous rows of fewer than 2^32 values.
// Why:     no block waits for another. The first count also finds the bytes in which keys differ,
//          and the other passes end at once, so small integers cost what their range needs.
#include "cuda/device/prefix_sum.cuh"
#include "cuda/sort/keys.cuh"

constexpr int THREADS = NT_SELECT_BUCKETS, WARPS = THREADS / 32, EACH = NT_RADIX_TILE / THREADS;
constexpr int LOWEST_SHIFT = 8 * (sizeof(word) - DIGITS);

NT_DEVICE uint32_t digit_of(word key, int pass) {
    return (uint32_t)(key >> (LOWEST_SHIFT + 8 * pass)) % NT_SELECT_BUCKETS;
}

// A bit for each pass that runs. If all keys are equal, one must still write the results.
NT_DEVICE uint32_t live_passes(const nt_radix_arguments &args) {
    return *args.varying ? *args.varying : 1;
}

struct tile {
    const nt_radix_arguments &args;
    int64_t row;
    uint32_t first, count;
    int turn; // the number of passes that have run

    NT_DEVICE tile(const nt_radix_arguments &args, uint32_t live)
        : args(args), row(blockIdx.x / args.tiles), first(blockIdx.x % args.tiles * NT_RADIX_TILE),
          turn(__popc(live & ((1u << args.pass) - 1))) {
        const int64_t left = args.rows.length - first;
        count = left < NT_RADIX_TILE ? (uint32_t)left : NT_RADIX_TILE;
    }

    // A warp has neighbouring entries, and goes through them 32 at a time.
    static NT_DEVICE uint32_t index(int i) {
        return (threadIdx.x / 32 * EACH + i) * 32 + threadIdx.x % 32;
    }
    NT_DEVICE int64_t offset(uint32_t at) const { return row * args.rows.length + at; }

    NT_DEVICE uint32_t position(uint32_t at) const {
        if (turn) return args.positions[(turn - 1) % 2][offset(at)];
        return args.rows.picked ? (uint32_t)args.rows.picked[offset(at)] : at;
    }

    NT_DEVICE word key(uint32_t at) const {
        if (turn) return ((const word *)args.keys[(turn - 1) % 2])[offset(at)];
        return key_of(((const T *)args.rows.in)[row * args.rows.pitch + position(at)],
                      args.rows.descending);
    }

    // What lies past the row's end gets a key that stays last.
    NT_DEVICE void load(word (&keys)[EACH]) const {
#pragma unroll
        for (int i = 0; i < EACH; i++)
            keys[i] = index(i) < count ? key(first + index(i)) : ~(word)0;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS)
    radix_count(const __grid_constant__ nt_radix_arguments args) {
    __shared__ uint32_t counts[NT_SELECT_BUCKETS];
    const uint32_t live = args.pass ? live_passes(args) : 1;
    if (!(live >> args.pass & 1)) return;
    const tile own(args, live);
    word keys[EACH], differences = 0;
    own.load(keys);
    const word model = args.pass ? 0 : own.key(0);
    counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        if (tile::index(i) >= own.count) continue;
        atomicAdd(&counts[digit_of(keys[i], args.pass)], 1u);
        differences |= keys[i] ^ model;
    }
    __syncthreads();
    args.counts[(int64_t)blockIdx.x * NT_SELECT_BUCKETS + threadIdx.x] = counts[threadIdx.x];
    if (args.pass) return;
    uint32_t varying = 0;
#pragma unroll
    for (int pass = 0; pass < DIGITS; pass++) varying |= (digit_of(differences, pass) != 0) << pass;
    varying = warp_reduce(varying, [](uint32_t a, uint32_t b) { return a | b; });
    if (threadIdx.x % 32 == 0 && varying & ~__ldcg(args.varying)) atomicOr(args.varying, varying);
}

// A block has blockDim.x digits of one row, and each threadIdx.y a stretch of its tiles.
extern "C" __global__ void __launch_bounds__(NT_RADIX_OFFSET_THREADS)
    radix_offsets(const nt_radix_arguments args) {
    __shared__ uint32_t sums[NT_RADIX_OFFSET_THREADS];
    if (!(live_passes(args) >> args.pass & 1)) return;
    const int64_t flat = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    uint32_t *counts = args.counts + flat / NT_SELECT_BUCKETS * args.tiles * NT_SELECT_BUCKETS +
                       flat % NT_SELECT_BUCKETS;
    const uint32_t each = (args.tiles + blockDim.y - 1) / blockDim.y, begin = threadIdx.y * each;
    const uint32_t end = begin + each < args.tiles ? begin + each : args.tiles;
    uint32_t sum = 0;
#pragma unroll 8
    for (uint32_t t = begin; t < end; t++) sum += counts[t * NT_SELECT_BUCKETS];
    sums[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    sum = 0;
    for (uint32_t y = 0; y < threadIdx.y; y++) sum += sums[y * blockDim.x + threadIdx.x];
#pragma unroll 8
    for (uint32_t t = begin; t < end; t++) {
        const uint32_t count = counts[t * NT_SELECT_BUCKETS];
        counts[t * NT_SELECT_BUCKETS] = sum;
        sum += count;
    }
    if (threadIdx.y == blockDim.y - 1) args.totals[flat] = sum;
}

// Each key's rank among the warp's keys with its digit. `counts` ends up with their numbers.
NT_DEVICE void rank_in_warp(const word (&keys)[EACH], int pass, uint32_t *counts,
                            uint32_t (&ranks)[EACH]) {
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const uint32_t digit = digit_of(keys[i], pass);
        uint32_t peers = ALL_LANES; // eight votes take less time than one match of many values
#pragma unroll
        for (int bit = 0; bit < 8; bit++) {
            const uint32_t votes = __ballot_sync(ALL_LANES, digit >> bit & 1);
            peers &= digit >> bit & 1 ? votes : ~votes;
        }
        ranks[i] = counts[digit] + __popc(peers & earlier_lanes());
        __syncwarp();
        if (peers >> threadIdx.x % 32 == 1) counts[digit] = ranks[i] + 1;
        __syncwarp();
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, WIDE_ENTRIES ? 2 : 3)
    radix_move(const __grid_constant__ nt_radix_arguments args) {
    __shared__ word ordered[NT_RADIX_TILE];
    __shared__ uint32_t of_warp[WARPS][NT_SELECT_BUCKETS], shifts[NT_SELECT_BUCKETS];
    const uint32_t live = live_passes(args);
    if (!(live >> args.pass & 1)) return;
    const tile own(args, live);
    word keys[EACH];
    uint32_t places[EACH], positions[EACH], *counts = of_warp[threadIdx.x / 32];
    own.load(keys);
    const uint32_t total = args.totals[own.row * NT_SELECT_BUCKETS + threadIdx.x];
    const uint32_t earlier = args.counts[(int64_t)blockIdx.x * NT_SELECT_BUCKETS + threadIdx.x];
    for (auto &warp : of_warp) warp[threadIdx.x] = 0;
    __syncthreads();
    rank_in_warp(keys, args.pass, counts, places);
#pragma unroll
    for (int i = 0; i < EACH; i++)
        positions[i] = tile::index(i) < own.count ? own.position(own.first + tile::index(i)) : 0;
    __syncthreads();

    // Thread d finds where the digit d starts: in the tile, in the low half, and in the row.
    uint32_t in_tile = 0;
    for (auto &warp : of_warp) in_tile += warp[threadIdx.x];
    const uint64_t starts = sum_before_thread((uint64_t)total << 32 | in_tile);
    uint32_t start = (uint32_t)starts;
    shifts[threadIdx.x] = (uint32_t)(starts >> 32) + earlier - start;
    for (auto &warp : of_warp) {
        const uint32_t count = warp[threadIdx.x];
        warp[threadIdx.x] = start;
        start += count;
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < EACH; i++) {
        places[i] += counts[digit_of(keys[i], args.pass)];
        ordered[places[i]] = keys[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < EACH; i++) keys[i] = ordered[i * THREADS + threadIdx.x];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < EACH; i++) ordered[places[i]] = positions[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const uint32_t place = i * THREADS + threadIdx.x, position = (uint32_t)ordered[place];
        const uint32_t rank = shifts[digit_of(keys[i], args.pass)] + place;
        if (place >= own.count) continue;
        if (live >> args.pass == 1) {
            write_result(args.rows, own.row, rank, keys[i], position);
        } else {
            ((word *)args.keys[own.turn % 2])[own.offset(rank)] = keys[i];
            args.positions[own.turn % 2][own.offset(rank)] = position;
        }
    }
}
