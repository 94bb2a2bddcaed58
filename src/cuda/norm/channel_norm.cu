// channel_norm: batch, group and instance norm of DTYPE, or with BACKWARD their gradient, in three
// launches: sum_channels, derive_factors and apply_factors. Both passes over the data read x, or
// dy, through a prologue, and the last writes through an epilogue.
// Defines: PARAMETER_DTYPE of the vectors; BLOCKS on each SM, which bounds the registers; UNROLL,
//          the packets that a thread loads at once from each operand.
// Tiling:  a team keeps its channels for life, so sums and factors stay in registers. With PLANES
//          (inner > 1), it is a warp on one channel. Otherwise it is a block on a tile of columns,
//          with x across and y down. Teams take chunks of positions in turn; all fit in one wave.
// Assumes: whole, aligned packets of VECTOR, along `inner` with PLANES and else along the channels.
// Why:     the first pass runs from the end, where x's producer has just been, and the last from
//          the start, where the first has, so that both begin in L2. Sums have a fixed order.
#include "cuda/device/stage_args.h"

#define NT_CHANNEL_NORM_THREADS 256
/* The values of the wide type in a partial sum, and in a channel's factors. */
#define NT_CHANNEL_ENTRY_VALUES 4

/* Pointers are NULL for what is absent. */
typedef struct {
    const void *x; /* of the backward pass; the forward pass reads x through its prologue */
    const void *weight, *bias;
    void *running_mean, *running_var;
    int64_t *batches;
    void *mean, *rstd, *dweight, *dbias;
    void *partials; /* [batch, channels, splits] */
    void *factors;  /* [batch, channels] */
    int64_t batch, outer, channels, inner, groups;
    int64_t positions;  /* the packets that hold one channel of one sample */
    nt_divisor packets; /* in `inner` */
    nt_divisor group_channels;
    uint32_t tiles;  /* the teams that share out the channels */
    uint32_t splits; /* and those that share out the positions */
    int32_t frozen;
    int32_t first_pass; /* no launch has yet stored the prologue's results */
    double eps, momentum;
    nt_stage_args prologue, epilogue;
} nt_channel_norm_arguments;

#ifdef __CUDACC_RTC__
#include "cuda/device/ptx_dependent_launch.cuh"
#include "cuda/device/team.cuh"
#include "cuda/device/walk.h"

using T = element<DTYPE>;
using P = element<PARAMETER_DTYPE>;
using W = wide<T>;
using position = offset_type<WIDE_OFFSETS>;
using arguments_type = nt_channel_norm_arguments;
constexpr int THREADS = NT_CHANNEL_NORM_THREADS;
constexpr int CHANNELS = PLANES ? 1 : VECTOR; // of a thread

// With d = x - centre: forward, the sums of d and d^2; backward, those of dy and dy d. A forward
// centre is one of the team's own values, so a mean far from zero does not cancel the variance.
struct alignas(16) partial {
    W count, centre, first, second;
};

// The result is slope (x - mean) + shift, and backward gain dy more.
struct alignas(16) factors {
    W mean, slope, shift, gain;
};

// One packet of each large operand. A load whose values a pass leaves unused is compiled away.
struct packets {
    prologue<VECTOR> before;
    epilogue<VECTOR> after;
    packet<T, VECTOR> saved_x = {};

    NT_DEVICE void load(const arguments_type &a, position offset) {
        before.load(a.prologue, offset), after.load(a.epilogue, offset);
        if (BACKWARD) saved_x = saved_x.load((const T *)a.x + offset);
    }
};

struct member {
    int64_t sample, channel;
    uint32_t split;
    bool active; // otherwise it is past the edge, and repeats another's work without storing it

    NT_DEVICE explicit member(const arguments_type &a) {
        const uint32_t team = PLANES ? blockIdx.x * blockDim.y + threadIdx.y : blockIdx.x;
        const uint32_t rest = team / a.tiles, tile = team % a.tiles;
        sample = rest / a.splits, split = rest % a.splits;
        channel = PLANES ? tile : ((int64_t)tile * blockDim.x + threadIdx.x) * VECTOR;
        active = sample < a.batch && channel < a.channels;
        if (!active) sample = channel = 0;
    }

    static NT_DEVICE uint32_t rank() { return PLANES ? threadIdx.x : threadIdx.y; }
    static NT_DEVICE uint32_t team_size() { return PLANES ? 32 : blockDim.y; }
    static NT_DEVICE position chunks(const arguments_type &a) {
        return ((position)a.positions - 1) / (team_size() * UNROLL) + 1;
    }

    NT_DEVICE int64_t slot(const arguments_type &a) const { return sample * a.channels + channel; }

    NT_DEVICE position offset_of(const arguments_type &a, position at) const {
        const position within = PLANES ? take_coordinate(at, a.packets) * VECTOR : 0;
        const position row = (position)(sample * a.outer) + at;
        return (row * (position)a.channels + (position)channel) * (PLANES ? (position)a.inner : 1) +
               within;
    }

    // Calls use(valid, offset, packets) for each of this thread's packets.
    template <bool FROM_END, class F> NT_DEVICE void visit(const arguments_type &a, F use) const {
        const position count = (position)a.positions, chunk_count = chunks(a);
#pragma unroll 1
        for (position turn = split; turn < chunk_count; turn += a.splits) {
            const position chunk = FROM_END ? chunk_count - 1 - turn : turn;
            const position first = chunk * team_size() * UNROLL + rank();
            position offsets[UNROLL];
            packets loaded[UNROLL];
#pragma unroll
            for (int n = 0; n < UNROLL; n++) {
                const position at = first + n * team_size();
                offsets[n] = offset_of(a, at < count ? at : count - 1);
                loaded[n].load(a, offsets[n]);
            }
#pragma unroll
            for (int n = 0; n < UNROLL; n++)
                use(first + n * team_size() < count, offsets[n], loaded[n]);
        }
    }
};

// The forward result. The backward pass repeats it bit for bit, for a prologue that reads it.
NT_DEVICE W normalised(W deviation, W slope, W bias) { return fma(deviation, slope, bias); }

NT_DEVICE W parameter_at(const void *vector, int64_t channel, W absent) {
    return vector ? (W)widen(((const P *)vector)[channel]) : absent;
}

// What the first pass knows of a channel. The last two serve only to repeat the forward result.
struct channel_terms {
    W centre, gain, bias;
};

NT_DEVICE channel_terms terms_of(const arguments_type &a, const member &me, int c) {
    if constexpr (!BACKWARD) {
        const position own = (member::chunks(a) - 1 - me.split) * member::team_size() * UNROLL;
        prologue<1> before;
        W centre[1];
        before.load(a.prologue, me.offset_of(a, own) + c);
        before.apply(a.prologue, me.offset_of(a, own) + c, centre, false);
        return {centre[0], 0, 0};
    } else {
        const int64_t channel = me.channel + c;
        const int64_t group = me.sample * a.groups + quotient((uint32_t)channel, a.group_channels);
        return {((const W *)a.mean)[group],
                ((const W *)a.rstd)[group] * parameter_at(a.weight, channel, 1),
                parameter_at(a.bias, channel, 0)};
    }
}

// With d = x - centre. `given` is what the prologue makes: x, or in the backward pass dy.
struct values {
    W d[VECTOR], given[VECTOR];

    NT_DEVICE values(const arguments_type &a, const packets &loaded, position offset,
                     const channel_terms *own, bool stores) {
        loaded.saved_x.unpack(d);
#pragma unroll
        for (int i = 0; BACKWARD && i < VECTOR; i++) {
            const channel_terms &t = own[i % CHANNELS];
            d[i] -= t.centre, given[i] = normalised(d[i], t.gain, t.bias);
        }
        loaded.before.apply(a.prologue, offset, given, stores && a.first_pass);
#pragma unroll
        for (int i = 0; !BACKWARD && i < VECTOR; i++) d[i] = given[i] - own[i % CHANNELS].centre;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    sum_channels(const __grid_constant__ arguments_type a) {
    follow_previous_kernel();
    const member me(a);
    channel_terms own[CHANNELS];
    W sums[2 * CHANNELS + 1] = {};
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) own[c] = terms_of(a, me, c);
    me.visit<true>(a, [&](bool valid, position offset, const packets &loaded) {
        const values v(a, loaded, offset, own, valid && me.active);
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
            const W term = BACKWARD ? v.given[i] : v.d[i];
            if (valid) sums[i % CHANNELS] += term, sums[CHANNELS + i % CHANNELS] += term * v.d[i];
        }
        if (valid) sums[2 * CHANNELS] += VECTOR / CHANNELS;
    });
    if constexpr (PLANES) {
#pragma unroll
        for (W &sum : sums) sum = warp_sum(sum);
    } else {
        combine_along_y<THREADS>(sums);
    }
    if (!me.active || member::rank() != 0) return;
#pragma unroll
    for (int c = 0; c < CHANNELS; c++)
        ((partial *)a.partials)[(me.slot(a) + c) * a.splits + me.split] = {
            sums[2 * CHANNELS], own[c].centre, sums[c], sums[CHANNELS + c]};
}

struct totals {
    double first, second;
    NT_DEVICE totals operator+(const totals &other) const {
        return {first + other.first, second + other.second};
    }
};

// A block of derive_factors has one group of one sample, with x across splits and y down channels.
struct group {
    int64_t size, first_channel, first_slot;
    double count;

    NT_DEVICE explicit group(const arguments_type &a) : size(a.group_channels.value) {
        first_channel = blockIdx.x % (uint32_t)a.groups * size, first_slot = blockIdx.x * size;
        count = (double)(a.outer * a.inner * size);
    }

    // Sums term(partial) over the splits, passes that through of_channel(c, sums), and sums again.
    template <class F, class G>
    NT_DEVICE totals sum(const arguments_type &a, F term, G of_channel) const {
        totals whole[1] = {};
        for (int64_t c = threadIdx.y; c - threadIdx.y < size; c += blockDim.y) {
            const partial *partials = (const partial *)a.partials + (first_slot + c) * a.splits;
            totals sums = {};
#pragma unroll 4
            for (uint32_t s = threadIdx.x; s < a.splits && c < size; s += blockDim.x)
                sums = sums + term(partials[s]);
            sums = combine_along_x(sums);
            if (c < size) whole[0] = whole[0] + of_channel(c, sums);
        }
        if (size > 1) combine_along_y<THREADS>(whole);
        return whole[0];
    }

    // Every thread of the first row, or with more channels of the block, gets the first's totals.
    NT_DEVICE totals share(totals value) const {
        if (size == 1) return value;
        __shared__ totals shared;
        if (threadIdx.x == 0 && threadIdx.y == 0) shared = value;
        __syncthreads();
        return shared;
    }

    template <class F> NT_DEVICE void write_factors(const arguments_type &a, F of_channel) const {
        for (int64_t c = threadIdx.y * blockDim.x + threadIdx.x; c < size;
             c += blockDim.x * blockDim.y)
            ((factors *)a.factors)[first_slot + c] = of_channel(c);
    }

    NT_DEVICE W parameter(const void *vector, int64_t c, W absent) const {
        return parameter_at(vector, first_channel + c, absent);
    }
};

#if BACKWARD

extern "C" __global__ void __launch_bounds__(THREADS)
    derive_factors(const __grid_constant__ arguments_type a) {
    follow_previous_kernel();
    const group g(a);
    const W mean = ((const W *)a.mean)[blockIdx.x], rstd = ((const W *)a.rstd)[blockIdx.x];
    const totals whole = g.share(g.sum(
        a,
        [](const partial &p) {
            return totals{p.first, p.second};
        },
        [&](int64_t c, totals sums) {
            if (threadIdx.x == 0 && a.dbias) ((W *)a.dbias)[g.first_slot + c] = (W)sums.first;
            if (threadIdx.x == 0 && a.dweight)
                ((W *)a.dweight)[g.first_slot + c] = (W)sums.second * rstd;
            const double weight = g.parameter(a.weight, c, 1);
            return totals{weight * sums.first, weight * sums.second};
        }));
    const double share = -rstd / g.count;
    const W slope = a.frozen ? 0 : (W)(share * whole.second * rstd * rstd);
    const W shift = a.frozen ? 0 : (W)(share * whole.first);
    g.write_factors(a, [&](int64_t c) {
        return factors{mean, slope, shift, rstd * g.parameter(a.weight, c, 1)};
    });
}

#else

NT_DEVICE void measure(const arguments_type &a, const group &g, double &mean, double &variance) {
    const double origin = ((const partial *)a.partials)[g.first_slot * a.splits].centre;
    const auto moved_to_origin = [&](const partial &p) {
        const double away = p.centre - origin;
        return totals{p.first + p.count * away, p.second + (2.0 * p.first + p.count * away) * away};
    };
    const totals whole =
        g.share(g.sum(a, moved_to_origin, [](int64_t, totals sums) { return sums; }));
    const double lead = whole.first / g.count, spread = whole.second / g.count - lead * lead;
    mean = origin + lead, variance = spread < 0 ? 0 : spread;
}

extern "C" __global__ void __launch_bounds__(THREADS)
    derive_factors(const __grid_constant__ arguments_type a) {
    follow_previous_kernel();
    const group g(a);
    const double old_mean = g.parameter(a.running_mean, 0, 0);
    const double old_variance = g.parameter(a.running_var, 0, 1);
    double mean = old_mean, variance = old_variance;
    if (!a.frozen) measure(a, g, mean, variance);
    const W rstd = 1 / sqrt((W)(variance + a.eps));
    g.write_factors(a, [&](int64_t c) {
        return factors{(W)mean, rstd * g.parameter(a.weight, c, 1), g.parameter(a.bias, c, 0), 0};
    });
    if (threadIdx.x != 0 || threadIdx.y != 0) return;
    ((W *)a.mean)[blockIdx.x] = (W)mean, ((W *)a.rstd)[blockIdx.x] = rstd;
    if (a.frozen || !a.running_mean) return;
    const double kept = 1 - a.momentum, unbiased = variance * g.count / (g.count - 1);
    ((P *)a.running_mean)[blockIdx.x] = narrow<P>(kept * old_mean + a.momentum * mean);
    ((P *)a.running_var)[blockIdx.x] = narrow<P>(kept * old_variance + a.momentum * unbiased);
    if (blockIdx.x == 0 && a.batches) ++*a.batches;
}

#endif

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
    apply_factors(const __grid_constant__ arguments_type a) {
    follow_previous_kernel();
    const member me(a);
    if (!me.active) return;
    factors own[CHANNELS];
    channel_terms terms[CHANNELS];
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
        own[c] = ((const factors *)a.factors)[me.slot(a) + c];
        terms[c] = {own[c].mean, own[c].gain, parameter_at(a.bias, me.channel + c, 0)};
    }
    me.visit<false>(a, [&](bool valid, position offset, const packets &loaded) {
        const values v(a, loaded, offset, terms, valid);
        W results[VECTOR];
#pragma unroll
        for (int i = 0; i < VECTOR; i++) {
            const factors &f = own[i % CHANNELS];
            // With frozen statistics, x has no part in its gradient, even if it is NaN.
            results[i] = BACKWARD && a.frozen ? (W)0 : normalised(v.d[i], f.slope, f.shift);
            if (BACKWARD) results[i] += f.gain * v.given[i];
        }
        loaded.after.apply(a.epilogue, offset, results, valid);
    });
}
#endif
