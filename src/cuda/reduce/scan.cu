// scan: running totals of the kind KIND, along the middle of [outer, length, inner].
// Tiling:  `lanes` neighbouring threads go through one chunk of one line, carrying its total. Lines
//          are cut into chunks only where they are too few to fill the GPU. Three launches then
//          total each chunk, scan those totals, and scan each chunk from the total before it.
//          Contiguous lines that would be cut go through scan_tiles instead, in one pass.
// Assumes: contiguous arrays of DTYPE.
// Why:     totals are joined in an order that depends only on the shape, so results repeat.
#include "cuda/device/fault.h"

enum {
    NT_SCAN_THREADS = 128,
    NT_SCAN_BATCH = 8, /* loads that a thread has in flight */
    NT_SCAN_TILE_THREADS = 256,
    NT_SCAN_TILE = 16 * NT_SCAN_TILE_THREADS,
    NT_SCAN_TOTAL_BYTES = 16 /* the most that the total of a chunk takes */
};

/* Each line along the middle of [outer, length, inner] is cut into `chunks` of `chunk_length`. */
typedef struct {
    const void *in, *factors;
    void *out;    /* NULL: write each chunk's total instead */
    void *totals; /* [outer, inner, chunks]; beside `out`, their running totals, or NULL */
    int64_t outer, length, inner, chunks, chunk_length;
    int lanes; /* threads of a chunk: a power of two, at most 32 */
    int reverse;
    /* For scan_tiles, whose chunks are tiles. `totals` then has two zeroed mailboxes for each. */
    uint32_t *tickets;
    nt_fault_sink sink;
} nt_scan_arguments;

#ifdef __CUDACC_RTC__
#include "cuda/device/signal.cuh"

using T = element<DTYPE>;
using W = wide<T>;
using result = choose<same_type<W, int64_t>, int64_t, T>::type;

// nt_scan_kind. The total of a stretch is a `total`, and `then` appends the next stretch's.
#define SUM 0
#define PRODUCT 1
#define MAXIMUM_POSITION 2
#define MINIMUM_POSITION 3
#define LOG_SUM_EXP 4
#define RECURRENCE 5

NT_DEVICE W value_at(const void *array, int64_t at) { return widen(((const T *)array)[at]); }

#if KIND == SUM || KIND == PRODUCT
struct total {
    W value;
    static NT_DEVICE total none() { return {KIND == PRODUCT}; }
    static NT_DEVICE total load(const nt_scan_arguments &args, int64_t at, int64_t) {
        return {value_at(args.in, at)};
    }
    NT_DEVICE total then(total next) const {
        return {KIND == PRODUCT ? value * next.value : value + next.value};
    }
    NT_DEVICE void store(void *out, int64_t at) const {
        ((result *)out)[at] = narrow<result>(value);
    }
};
#elif KIND == LOG_SUM_EXP
struct total {
    W peak, sum; // of exp(x - peak)
    static NT_DEVICE total none() { return {(W)-INFINITY, 0}; }
    static NT_DEVICE total load(const nt_scan_arguments &args, int64_t at, int64_t) {
        return {value_at(args.in, at), 1};
    }
    NT_DEVICE total then(total next) const {
        const W ratio = peak == next.peak ? (W)1 : (W)exp(-fabs(peak - next.peak));
        return next.peak > peak ? total{next.peak, sum * ratio + next.sum}
                                : total{peak, sum + next.sum * ratio};
    }
    NT_DEVICE void store(void *out, int64_t at) const {
        ((T *)out)[at] = narrow<T>(peak + (W)log(sum));
    }
};
#elif KIND == RECURRENCE
struct total {
    W factor, value; // the stretch maps y to factor * y + value
    static NT_DEVICE total none() { return {1, 0}; }
    static NT_DEVICE total load(const nt_scan_arguments &args, int64_t at, int64_t position) {
        const bool starts = position == (args.reverse ? args.length - 1 : 0);
        return {starts ? 0 : value_at(args.factors, args.reverse ? at + args.inner : at),
                value_at(args.in, at)};
    }
    // A product of many factors may overflow where no y does, since it only ever meets a zero.
    NT_DEVICE total then(total next) const {
        return {factor * next.factor, value == 0 && next.factor == next.factor
                                          ? next.value
                                          : value * next.factor + next.value};
    }
    NT_DEVICE void store(void *out, int64_t at) const { ((T *)out)[at] = narrow<T>(value); }
};
#else
struct total {
    W value;
    int64_t position; // -1: the stretch is empty
    static NT_DEVICE total none() { return {0, -1}; }
    static NT_DEVICE total load(const nt_scan_arguments &args, int64_t at, int64_t position) {
        return {value_at(args.in, at), position};
    }
    NT_DEVICE total then(total next) const {
        const bool reaches = KIND == MAXIMUM_POSITION ? next.value >= value : next.value <= value;
        const bool wins =
            position < 0 || (next.position >= 0 && (reaches || next.value != next.value));
        return {wins ? next.value : value, wins ? next.position : position};
    }
    NT_DEVICE void store(void *out, int64_t at) const { ((int64_t *)out)[at] = position; }
};
#endif
static_assert(sizeof(total) <= NT_SCAN_TOTAL_BYTES, "the workspace is too small");

// The total that lane `from` of this chunk's lanes has.
NT_DEVICE total from_lane(total value, int from, int lanes) {
    uint32_t words[sizeof(total) / 4];
    memcpy(words, &value, sizeof value);
#pragma unroll
    for (uint32_t &word : words) word = __shfl_sync(ALL_LANES, word, from, lanes);
    memcpy(&value, words, sizeof value);
    return value;
}

NT_DEVICE total scan_lanes(total value, int lane, int lanes) {
#pragma unroll
    for (int hop = 1; hop < 32; hop *= 2) {
        if (hop >= lanes) break;
        const total before = from_lane(value, (lane - hop) & (lanes - 1), lanes);
        if (lane >= hop) value = before.then(value);
    }
    return value;
}

// With OF_TOTALS, `in` and `out` hold the totals of chunks.
template <bool OF_TOTALS> NT_DEVICE void scan_chunk(const nt_scan_arguments &args) {
    const int lanes = args.lanes, lane = threadIdx.x & (lanes - 1);
    const int64_t task = ((int64_t)blockIdx.x * NT_SCAN_THREADS + threadIdx.x) / lanes;
    const int64_t within = task % args.inner, chunk = task / args.inner % args.chunks;
    const int64_t outer = task / args.inner / args.chunks, first = chunk * args.chunk_length;
    const bool exists = outer < args.outer;
    const int64_t left = exists ? args.length - first : 0;
    const int64_t length = left < args.chunk_length ? left : args.chunk_length;
    const int64_t line = outer * args.length * args.inner + within;
    const auto position_of = [&](int64_t step) {
        return args.reverse ? args.length - 1 - first - step : first + step;
    };
    total *own_total = (total *)args.totals + (outer * args.inner + within) * args.chunks + chunk;

    total carry = exists && args.out && chunk > 0 ? own_total[-1] : total::none();
    // Every thread makes as many trips, since all of a warp must join its shuffles.
    for (int64_t done = 0; done < args.chunk_length; done += NT_SCAN_BATCH * lanes) {
        total values[NT_SCAN_BATCH];
#pragma unroll
        for (int b = 0; b < NT_SCAN_BATCH; b++) {
            const int64_t step = done + b * lanes + lane,
                          at = line + position_of(step) * args.inner;
            values[b] = step >= length ? total::none()
                        : OF_TOTALS    ? ((const total *)args.in)[at]
                                       : total::load(args, at, position_of(step));
        }
#pragma unroll
        for (int b = 0; b < NT_SCAN_BATCH; b++) {
            const int64_t step = done + b * lanes + lane,
                          at = line + position_of(step) * args.inner;
            const total value = carry.then(scan_lanes(values[b], lane, lanes));
            carry = lanes > 1 ? from_lane(value, lanes - 1, lanes) : value;
            if (!args.out || step >= length) continue;
            if (OF_TOTALS) ((total *)args.out)[at] = value;
            else value.store(args.out, at);
        }
    }
    if (exists && !args.out && lane == 0) *own_total = carry;
}

extern "C" __global__ void __launch_bounds__(NT_SCAN_THREADS) scan(const nt_scan_arguments args) {
    scan_chunk<false>(args);
}

extern "C" __global__ void __launch_bounds__(NT_SCAN_THREADS)
    scan_totals(const nt_scan_arguments args) {
    scan_chunk<true>(args);
}

// Gives each thread the join of the values of the warps before its own, and in `all` of every warp.
// The value of a warp is that of its last lane.
NT_DEVICE total join_warps(total value, total &all) {
    __shared__ total of_warp[NT_SCAN_TILE_THREADS / 32];
    __syncthreads(); // the previous call may still be reading
    if (threadIdx.x % 32 == 31) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    total before = all = total::none();
#pragma unroll
    for (uint32_t warp = 0; warp < NT_SCAN_TILE_THREADS / 32; warp++) {
        if (warp == threadIdx.x / 32) before = all;
        all = all.then(of_warp[warp]);
    }
    return before;
}

NT_DEVICE uint64_t *mailbox(const nt_scan_arguments &args, int64_t slot) {
    return (uint64_t *)args.totals + slot * (NT_SCAN_TOTAL_BYTES / 4);
}

// A decoupled look-back with a fixed order. Tiles form groups of one for each thread. A tile joins
// the own totals of those before it in its group, which wait for nothing, to the running total that
// the previous group's last tile left. Tickets make sure that all of those have started.
extern "C" __global__ void __launch_bounds__(NT_SCAN_TILE_THREADS, sizeof(total) > 8 ? 2 : 3)
    scan_tiles(const __grid_constant__ nt_scan_arguments args) {
    constexpr int GROUP = NT_SCAN_TILE_THREADS, EACH = NT_SCAN_TILE / NT_SCAN_TILE_THREADS;
    __shared__ uint32_t ticket;
    const int64_t tiles = args.outer * args.chunks;
    if (threadIdx.x == 0) ticket = atomicAdd(args.tickets, 1u);
    __syncthreads();
    const uint32_t tile = ticket, in_line = tile % (uint32_t)args.chunks,
                   in_group = in_line % GROUP;
    const int lane = threadIdx.x % 32;
    const int64_t line = tile / (uint32_t)args.chunks * args.length,
                  first = (int64_t)in_line * NT_SCAN_TILE + threadIdx.x / 32 * 32 * EACH + lane;
    const auto position_of = [&](int64_t step) {
        return args.reverse ? args.length - 1 - step : step;
    };

    total values[EACH], carry = total::none(), own, before;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const int64_t step = first + 32 * i;
        values[i] = step < args.length
                        ? total::load(args, line + position_of(step), position_of(step))
                        : total::none();
    }
#pragma unroll
    for (total &value : values) {
        value = carry.then(scan_lanes(value, lane, 32));
        carry = from_lane(value, 31, 32);
    }
    carry = join_warps(carry, own);
    if (threadIdx.x == 0) post(mailbox(args, tile), own);

    // Thread 0 fetches the running total, and the next ones the totals of the group's tiles.
    const int64_t slot = (int64_t)tile - in_group + threadIdx.x - 1 + (threadIdx.x ? 0 : tiles);
    const bool fetches = threadIdx.x ? threadIdx.x <= in_group : in_line >= GROUP;
    const total fetched =
        fetches ? await_post<total>(mailbox(args, slot), args.sink) : total::none();
    join_warps(scan_lanes(fetched, lane, 32), before);
    if (threadIdx.x == 0 && in_group == GROUP - 1)
        post(mailbox(args, tiles + tile), before.then(own));

    carry = before.then(carry);
#pragma unroll
    for (int i = 0; i < EACH; i++)
        if (first + 32 * i < args.length)
            carry.then(values[i]).store(args.out, line + position_of(first + 32 * i));
}
#endif
