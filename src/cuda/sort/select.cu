// select: the positions of each row's first values in sorted order, or of the one at some rank.
// Defines: DTYPE and WIDE_ENTRIES; DIGITS, how many leading bytes of a key tell values apart.
// Tiling:  each warp has one segment of a row. A histogram for each digit, from the highest,
//          narrows down the key at the last rank wanted. Warps then tally the keys below it and
//          equal to it, and so learn where to write. A row with one block does all in one launch.
//          With several, each step is a launch, which finds the digits so far again from their
//          histograms.
// Assumes: contiguous rows of fewer than 2^31 values.
// Why:     ties go to the earliest positions, as in a stable sort, and nothing as large as the
//          input is written.
#include "cuda/device/prefix_sum.cuh"
#include "cuda/sort/keys.cuh"

constexpr int KEY_BITS = 8 * sizeof(word);
constexpr word TELLING_BITS = ~(word)0 << (KEY_BITS - 8 * DIGITS);

struct segment {
    const T *row;
    uint32_t begin, end;
    bool descending;

    // The whole warp calls use(key, position, exists) together.
    template <class F> NT_DEVICE void for_each(F use) const {
#pragma unroll 1
        for (uint32_t start = begin; start < end; start += 32 * NT_SELECT_BATCH) {
            T values[NT_SELECT_BATCH];
#pragma unroll
            for (int b = 0; b < NT_SELECT_BATCH; b++) {
                const uint32_t at = start + 32 * b + threadIdx.x % 32;
                values[b] = row[at < end ? at : end - 1];
            }
#pragma unroll
            for (int b = 0; b < NT_SELECT_BATCH; b++) {
                const uint32_t at = start + 32 * b + threadIdx.x % 32;
                if (start + 32 * b < end)
                    use(key_of(values[b], descending) & TELLING_BITS, at, at < end);
            }
        }
    }
};

// The keys that start with the digits of `prefix` are left, and the one at `rank` among them is
// sought.
struct candidates {
    word prefix;
    uint32_t rank;
};

// Thread i gets how many of the block's candidates have the digit i at `shift`.
NT_DEVICE uint32_t count_digits(const segment &own, word prefix, int shift) {
    __shared__ uint32_t counts[NT_SELECT_BUCKETS];
    counts[threadIdx.x] = 0;
    __syncthreads();
    own.for_each([&](word key, uint32_t, bool exists) {
        if (exists && (key ^ prefix) >> shift < NT_SELECT_BUCKETS)
            atomicAdd(&counts[(key >> shift) % NT_SELECT_BUCKETS], 1u);
    });
    __syncthreads();
    return counts[threadIdx.x];
}

// Thread i brings the row's count of the digit i.
NT_DEVICE candidates choose_digit(candidates left, uint32_t count, int shift) {
    __shared__ candidates chosen;
    const uint32_t before = sum_before_thread(count);
    if (before <= left.rank && left.rank < before + count)
        chosen = {left.prefix | (word)threadIdx.x << shift, left.rank - before};
    __syncthreads();
    return chosen;
}

NT_DEVICE void tally(const segment &own, word sought, uint32_t *tallies) {
    uint32_t below = 0, equal = 0;
    own.for_each([&](word key, uint32_t, bool exists) {
        below += exists && key < sought;
        equal += exists && key == sought;
    });
    below = warp_sum(below), equal = warp_sum(equal);
    if (threadIdx.x % 32 == 0) tallies[0] = below, tallies[1] = equal;
}

// The keys below the one sought come first, and then its equals up to itself. `warp` counts in the
// row.
NT_DEVICE void write_positions(const nt_select_arguments &args, const segment &own,
                               candidates sought, const uint32_t *tallies, uint32_t warp,
                               int64_t *picked) {
    if (tallies[2 * warp + 1] == 0 && (tallies[2 * warp] == 0 || args.first > 0)) return;
    const uint32_t lane = threadIdx.x % 32;
    uint32_t below = 0, equal = 0;
    for (uint32_t earlier = lane; earlier < warp; earlier += 32)
        below += tallies[2 * earlier], equal += tallies[2 * earlier + 1];
    below = warp_sum(below);
    equal = warp_sum(equal) + (args.first + args.count - 1 - sought.rank);
    own.for_each([&](word key, uint32_t position, bool exists) {
        const uint32_t are_below = __ballot_sync(ALL_LANES, exists && key < sought.prefix);
        const uint32_t are_equal = __ballot_sync(ALL_LANES, exists && key == sought.prefix);
        const uint32_t place = key < sought.prefix ? below + __popc(are_below & earlier_lanes())
                                                   : equal + __popc(are_equal & earlier_lanes());
        if (exists && key <= sought.prefix && place - args.first < args.count)
            picked[place - args.first] = position;
        below += __popc(are_below), equal += __popc(are_equal);
    });
}

extern "C" __global__ void __launch_bounds__(NT_SELECT_BUCKETS)
    select_ranks(const nt_select_arguments args) {
    const int64_t row = blockIdx.x / args.blocks;
    const uint32_t warp = blockIdx.x % args.blocks * NT_SELECT_WARPS + threadIdx.x / 32;
    const uint32_t begin = warp * args.segment, end = begin + args.segment;
    const segment own = {(const T *)args.in + row * args.length, begin,
                         end < args.length ? end : args.length, args.descending != 0};
    const bool is_alone = args.step == NT_SELECT_ALL_STEPS;

    candidates left = {0, args.first + args.count - 1};
#pragma unroll 1
    for (int digit = 0; digit < DIGITS; digit++) {
        const int shift = KEY_BITS - 8 * (digit + 1);
        uint32_t *total =
            args.histograms + (row * DIGITS + digit) * NT_SELECT_BUCKETS + threadIdx.x;
        const uint32_t count =
            is_alone || args.step == digit ? count_digits(own, left.prefix, shift) : *total;
        if (args.step == digit) {
            if (count) atomicAdd(total, count);
            return;
        }
        left = choose_digit(left, count, shift);
    }
    uint32_t *tallies = args.tallies + row * args.blocks * NT_SELECT_WARPS * 2;
    if (args.step <= DIGITS) tally(own, left.prefix, tallies + 2 * warp);
    if (args.step == DIGITS) return;
    __syncthreads();
    write_positions(args, own, left, tallies, warp, args.picked + row * args.count);
}
