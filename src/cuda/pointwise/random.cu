// random: fills `out`, of DTYPE, with integers if INTEGRAL, and else with uniform or normal floats.
// Tiling:  one thread for each Philox block, which dispatch/philox.h maps to 2 or 4 neighbours.
// Why:     a value then depends on its position alone, and the CPU draws the same.
#include "cuda/pointwise/sequences_args.h"
#include "dispatch/philox.h"

using T = element<DTYPE>;

#if INTEGRAL

using W = int64_t;
constexpr int LANES = 2;

NT_DEVICE void draw(const nt_random_arguments &arguments, nt_philox_block bits, W *values) {
#pragma unroll
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = (W)((uint64_t)arguments.low + nt_philox_wide(bits, lane) % arguments.span);
}

#else

using W = wide<T>;
constexpr int LANES = 16 / sizeof(W);

NT_DEVICE void draw_standard(bool normal, nt_philox_block bits, float *values) {
#pragma unroll
    for (int lane = 0; lane < 4; lane += 2) {
        const uint32_t first = bits.word[lane], second = bits.word[lane + 1];
        if (normal) nt_normal_floats(first, second, &values[lane]);
        else values[lane] = nt_unit_float(first), values[lane + 1] = nt_unit_float(second);
    }
}

NT_DEVICE void draw_standard(bool normal, nt_philox_block bits, double *values) {
    if (normal) return nt_normal_doubles(bits, values);
    values[0] = nt_unit_double(nt_philox_wide(bits, 0));
    values[1] = nt_unit_double(nt_philox_wide(bits, 1));
}

NT_DEVICE void draw(const nt_random_arguments &arguments, nt_philox_block bits, W *values) {
    draw_standard(arguments.normal, bits, values);
    const W shift = (W)arguments.shift, scale = (W)arguments.scale;
    const W excluded = widen(narrow<T>(shift + scale));
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        values[lane] = shift + scale * values[lane];
        if (!arguments.normal && widen(narrow<T>(values[lane])) == excluded) values[lane] = shift;
    }
}

#endif

extern "C" __global__ void __launch_bounds__(NT_SEQUENCE_THREADS)
    fill_random(const nt_random_arguments arguments) {
    const int64_t block = thread_number(), left = arguments.count - block * LANES;
    if (left <= 0) return;
    W values[LANES];
    draw(arguments, nt_philox(arguments.seed, arguments.offset, block), values);
    store_some((T *)arguments.out + block * LANES, left, values);
}
