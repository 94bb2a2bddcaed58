/* The constants are those of Matsumoto and Nishimura's 1998 paper and their seeding of 2002. */
#include "ops/twister.h"

#include <math.h>
#include <stdlib.h>

#include "cpu/normal_pairs.h"
#include "ops/ops.h"

#define MIDDLE_WORD 397
#define TWO_PI 6.283185307179586
#define BLOCK ((int64_t)2 * NT_BLOCK_PAIRS)

_Static_assert(sizeof(nt_twister) == NT_GENERATOR_BYTES, "the size of PyTorch's saved state");

void nt_twister_seed(nt_twister *twister, uint64_t seed) {
    *twister = (nt_twister){.seed = seed, .left = 1, .seeded = 1};
    uint32_t word = (uint32_t)seed;
    for (uint32_t i = 0; i < NT_TWISTER_WORDS; i++) {
        twister->words[i] = word;
        word = 1812433253U * (word ^ word >> 30) + i + 1;
    }
}

bool nt_twister_is_valid(const nt_twister *twister) {
    return twister->seeded && twister->left >= 1 && twister->next <= NT_TWISTER_WORDS &&
           twister->next + (uint64_t)twister->left <= NT_TWISTER_WORDS + 1;
}

static void refill(nt_twister *twister) {
    uint64_t *words = twister->words;
    for (int i = 0, after = 1, middle = MIDDLE_WORD; i < NT_TWISTER_WORDS; i++) {
        const uint64_t joined = (words[i] & 0x80000000U) | (words[after] & 0x7fffffffU);
        words[i] = words[middle] ^ joined >> 1 ^ (joined & 1) * 0x9908b0dfU;
        if (++after == NT_TWISTER_WORDS) after = 0;
        if (++middle == NT_TWISTER_WORDS) middle = 0;
    }
    twister->left = NT_TWISTER_WORDS;
    twister->next = 0;
}

static inline uint32_t next_word(nt_twister *twister) {
    if (--twister->left == 0) refill(twister);
    uint32_t word = (uint32_t)twister->words[twister->next++];
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680U;
    word ^= word << 15 & 0xefc60000U;
    return word ^ word >> 18;
}

static uint64_t next_two_words(nt_twister *twister) {
    const uint64_t high = next_word(twister);
    return high << 32 | next_word(twister);
}

/* From 0 up to 1, with as many bits as a float64 holds if `wide`, and otherwise a float32. */
static inline double next_unit(nt_twister *twister, bool wide) {
    return wide ? (double)(int64_t)(next_two_words(twister) << 11 >> 11) * 0x1p-53
                : (double)(next_word(twister) & 0xffffff) * 0x1p-24;
}

static double next_normal(nt_twister *twister) {
    twister->has_spare_normal = !twister->has_spare_normal;
    if (!twister->has_spare_normal) return twister->spare_normal;
    const double angle = TWO_PI * next_unit(twister, true);
    const double radius = sqrt(-2 * log1p(-next_unit(twister, true)));
    twister->spare_normal = radius * sin(angle);
    return radius * cos(angle);
}

static inline void store(void *values, int64_t at, bool wide, double value) {
    if (wide) ((double *)values)[at] = value;
    else ((float *)values)[at] = (float)value;
}

static void fill_uniform(nt_twister *twister, void *values, int64_t count, bool wide, double shift,
                         double scale) {
    for (int64_t i = 0; i < count; i++)
        store(values, i, wide, shift + scale * next_unit(twister, wide));
}

static void fill_blocks(nt_twister *twister, void *values, int64_t blocks, nt_dtype dtype,
                        const nt_random_attrs *attrs) {
    fill_uniform(twister, values, blocks * BLOCK, dtype == NT_FLOAT64, 0, 1);
    NT_FLOAT_VARIANT(nt_cpu_normal_pairs, dtype)(values, blocks, attrs->shift, attrs->scale);
}

/* A contiguous tensor is filled in blocks, of which the last may overlap the one before it. */
static void fill_normal(nt_twister *twister, void *values, const nt_tensor *x, bool wide,
                        const nt_random_attrs *attrs) {
    const int64_t count = nt_numel(x);
    if (count < BLOCK || !nt_is_contiguous(x, NT_CONTIGUOUS_FORMAT)) {
        for (int64_t i = 0; i < count; i++)
            store(values, i, wide, attrs->shift + attrs->scale * next_normal(twister));
        return;
    }
    const nt_dtype dtype = wide ? NT_FLOAT64 : NT_FLOAT32;
    fill_blocks(twister, values, count / BLOCK, dtype, attrs);
    if (count % BLOCK == 0) return;
    /* In float32 and float64, PyTorch has by now drawn for the last values once. */
    for (int64_t i = 0; nt_dtype_size(nt_dtype_of(x)) > 2 && i < count % BLOCK; i++)
        next_unit(twister, wide);
    fill_blocks(twister, (char *)values + (size_t)(count - BLOCK) * nt_dtype_size(dtype), 1, dtype,
                attrs);
}

static void fill_integers(nt_twister *twister, uint64_t *values, int64_t count,
                          const nt_random_attrs *attrs) {
    const uint64_t span = attrs->span;
    for (int64_t i = 0; i < count; i++)
        values[i] = (uint64_t)attrs->low + (span < 1 << 28 ? next_word(twister) % (uint32_t)span
                                                           : next_two_words(twister) % span);
}

nt_tensor *nt_twister_draw(nt_generator *generator, const nt_tensor *x,
                           const nt_random_attrs *attrs) {
    const nt_dtype dtype = nt_dtype_of(x);
    const bool integers = attrs->distribution == NT_DRAW_INTEGER, wide = dtype == NT_FLOAT64;
    const nt_options drawn = {integers ? NT_INT64 : wide ? NT_FLOAT64 : NT_FLOAT32, NT_CPU};
    /* Values are drawn in the order of x's memory. */
    nt_layout layout;
    if (nt_failed() || !nt_layout_like(&layout, "random", &x->layout, dtype, NT_PRESERVE_FORMAT))
        return NULL;
    const int64_t count = nt_numel(x);
    void *values = nt_allocate((size_t)count, nt_dtype_size(drawn.dtype));
    if (!values) return NULL;
    nt_twister *twister = nt_lock_twister(generator);
    if (integers) fill_integers(twister, values, count, attrs);
    else if (attrs->distribution == NT_DRAW_NORMAL) fill_normal(twister, values, x, wide, attrs);
    else fill_uniform(twister, values, count, wide, attrs->shift, attrs->scale);
    nt_unlock_twister(generator);
    nt_tensor *result = nt_cast(
        nt_wrap(values, nt_shape(x), nt_layout_strides(&layout), drawn, free, values), dtype);
    if (attrs->distribution != NT_DRAW_UNIFORM) return result;
    /* Rounding can reach the upper bound, which the range excludes. */
    nt_tensor *high =
        nt_full((nt_ints){0}, nt_number(attrs->shift + attrs->scale), (nt_options){dtype, NT_CPU});
    return nt_evaluate("where(v == high, low, v)", "v high low",
                       NT_LIST(result, high, nt_number(attrs->shift)));
}

static void swap(int64_t *a, int64_t *b) {
    const int64_t first = *a;
    *a = *b;
    *b = first;
}

nt_tensor *nt_twister_permutation(nt_generator *generator, int64_t count) {
    int64_t *order = nt_allocate((size_t)count, sizeof *order);
    if (!order) return NULL;
    for (int64_t i = 0; i < count; i++) order[i] = i;
    nt_twister *twister = nt_lock_twister(generator);
    /* A remainder of one word is too uneven for long orders, which are shuffled inside out. */
    if (count >= UINT32_MAX / 20)
        for (int64_t i = 0; i < count; i++)
            swap(order + i, order + next_two_words(twister) % (uint64_t)(i + 1));
    else
        for (int64_t left = count; left > 1; left--)
            swap(order + count - left, order + count - left + next_word(twister) % (uint32_t)left);
    nt_unlock_twister(generator);
    return nt_wrap(order, NT_SHAPE(count), (nt_ints){0}, (nt_options){NT_INT64, NT_CPU}, free,
                   order);
}
